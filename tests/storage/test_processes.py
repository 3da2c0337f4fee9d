"""Whether a process runs, also where /proc hides it."""

import os
import subprocess
import sys

import pytest

from tbmux._storage import local, processes
from tbmux._storage.lock import Lock
from tbmux._storage.presence import Marker, Watcher
from tests.support.processes import execute, script

HIDING = [
    *("unshare", "-pfm", "--kill-child", "sh", "-c"),
    'mount -t proc -o hidepid=2 proc /proc && exec "$@"',
    "sh",
]
AS_A_COLLEAGUE = ["setpriv", "--regid=65534", "--clear-groups", "--bounding-set=-sys_ptrace"]


@pytest.mark.skipif(sys.platform != "linux", reason="start times come from /proc")
@pytest.mark.parametrize("error", [FileNotFoundError, PermissionError])
def test_a_hidden_process_is_judged_by_its_heartbeats(run, monkeypatch, error):
    def hide(*_):
        raise error

    run.mkdir()
    with subprocess.Popen(["sleep", "0.1"]) as child:
        ended = processes.token(child.pid)
    running, marker = processes.token(), Marker(str(run))
    marker.refresh()
    assert Lock(f"{run}/lock").try_acquire()
    assert [*map(processes.is_alive, (running, running + "1", ended))] == [True, False, False]

    monkeypatch.setattr(local, "read", hide)
    assert [*map(processes.is_alive, (running, ended))] == [None, False]
    assert not Lock(f"{run}/lock").try_acquire()
    assert Watcher(str(run)).anyone_open()
    os.utime(marker.path, (0, 0))
    assert not Watcher(str(run)).anyone_open()


@pytest.mark.slow
def test_under_hidepid_a_colleague_sees_a_running_rank_and_leaves_its_lock(run):
    if execute("env", *HIDING, *AS_A_COLLEAGUE, "true", status=None).returncode:
        pytest.skip("mounting /proc with hidepid takes root, unshare and setpriv")
    colleague = """
        import os, sys
        from tbmux._cli.main import main
        from tbmux._storage.lock import Lock

        assert not os.path.exists(f"/proc/{os.getppid()}")
        assert not Lock("lock").try_acquire()
        main(["status", sys.argv[1], "--json"])
    """
    rank = """
        import json, subprocess, sys
        import tbmux
        from tbmux._storage.lock import Lock

        logger = tbmux.get_logger(sys.argv[1])
        logger.info("here")
        logger.handlers[0].flush()
        assert Lock("lock").try_acquire()
        status = json.loads(subprocess.check_output([*sys.argv[2:], sys.argv[1]]))
        assert status["ranks"][0]["state"] == "running", status
    """
    execute(*HIDING, *script(rank), run, *AS_A_COLLEAGUE, *script(colleague))
