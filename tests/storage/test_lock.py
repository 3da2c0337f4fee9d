import errno
import fcntl
import os
import subprocess
import time

import pytest

from tbmux._format import names
from tbmux._storage import local, lock
from tbmux._storage.lock import Lock, LockLostError
from tests.support import streams
from tests.support.processes import TBMUX, background, eventually, script
from tests.support.ranks import RankFile, curve

HOLDER = """
    import sys, time
    from tbmux._storage.lock import Lock

    assert Lock(sys.argv[1]).try_acquire()
    print("held", flush=True)
    time.sleep(600)
"""


@pytest.fixture(params=["lockf works", "lockf is refused"])
def path(request, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if request.param == "lockf is refused":
        monkeypatch.setattr(fcntl, "lockf", refuse)
    return tmp_path / "lock"


def test_a_live_owner_keeps_the_lock_and_a_killed_one_loses_it_at_once(path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 0)
    with background(*script(HOLDER), path, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        assert not Lock(str(path)).try_acquire()
        holder.kill()
        holder.stdout.read()
        eventually(Lock(str(path)).try_acquire, 5)  # nobody has reaped it yet


def test_an_owner_elsewhere_is_judged_by_its_heartbeat_on_our_clock(path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    path.write_text("key elsewhere-1-1\n")
    waiter = Lock(str(path))
    for beat in range(1, 5):
        os.utime(path, (beat, beat))  # its clock says 1970
        clock[0] += lock.STALE_SECONDS
        assert not waiter.try_acquire()
    clock[0] += lock.STALE_SECONDS
    assert waiter.try_acquire()


@pytest.mark.parametrize("call", ["create", "read_all", "stat"])
def test_a_pause_of_the_server_is_not_taken_for_the_owners_silence(path, monkeypatch, call):
    clock, real = [0.0], getattr(local, call)

    def paused(*arguments):
        clock[0] += 2 * lock.STALE_SECONDS
        return real(*arguments)

    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    path.write_text("key elsewhere-1-1\n")
    waiter = Lock(str(path))
    assert not waiter.try_acquire()
    with monkeypatch.context() as patch:
        patch.setattr(local, call, paused)
        assert not waiter.try_acquire()
    assert not waiter.try_acquire()
    clock[0] += lock.STALE_SECONDS
    assert waiter.try_acquire()


def test_a_lock_that_this_host_cannot_see_yet_is_not_removed(path, monkeypatch):
    owner = Lock(str(path))
    assert owner.try_acquire()
    with monkeypatch.context() as patch:
        patch.setattr(local, "read_all", lambda _: None)
        assert not Lock(str(path)).try_acquire()
    owner.check()


def test_an_owner_that_died_before_it_signed_does_not_block(path):
    path.touch()
    eventually(Lock(str(path)).try_acquire, 10)


def test_an_owner_that_was_given_up_for_dead_is_stopped(path):
    first, second = Lock(str(path)), Lock(str(path))
    assert first.try_acquire()
    assert not second.try_acquire()
    path.unlink()
    assert second.try_acquire()
    with pytest.raises(LockLostError):
        first.check()
    first.release()
    second.check()


def test_a_second_merge_waits_its_turn_and_exits_with_its_data_published(run):
    RankFile(run, 0).curve("x", [1]).write()
    (run / names.SCRATCH).mkdir(parents=True)
    held = Lock(str(run / names.MERGE_LOCK))
    assert held.try_acquire()
    with background(*TBMUX, "merge", run) as second:
        with pytest.raises(subprocess.TimeoutExpired):
            second.wait(2)
        assert not streams.streams(run)
        held.release()
        assert second.wait(60) == 0
    assert streams.shown(run)["x"] == curve([1])
