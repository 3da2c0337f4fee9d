"""Each source of a rank says what its process runs, and since when."""

import json
import os
import platform
import shutil
import sys
import time
from pathlib import Path

import pytest
import torch

import tbmux
from tbmux import _invocation
from tbmux._format import notes
from tbmux._storage import processes
from tbmux._writer.health import program
from tests.support import streams
from tests.support.processes import TBMUX, execute, python, script
from tests.support.repositories import repository

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

LOGS = """
import sys, tbmux
sys.argv[1:] = ["altered"]
tbmux.get_logger("run").info("here")
"""


def programs(run):
    """For each rank file, the notes on its program."""
    return [
        [
            note["program"]
            for record in streams.records(path)
            if "program" in (note := notes.extras_of(record).note)
        ]
        for path in streams.rank_files(run)
    ]


def log(run, **options):
    with tbmux.SummaryWriter(run, auto_merge=False, **options) as writer:
        writer.add_scalar("x", 1.0, 1)


@pytest.fixture
def arguments(monkeypatch):
    monkeypatch.setattr(_invocation, "ARGUMENTS", [])
    program._command.cache_clear()
    yield _invocation.ARGUMENTS
    program._command.cache_clear()


def test_a_script_records_its_command_and_the_time_before_its_import(run):
    source = "import time\nprint(time.time())\ntime.sleep(1)" + LOGS
    before = time.time()
    result = python(source, "--lr", "3e-4", "--api-key", "Hunter2")
    [[found]], [header] = programs(run), streams.headers(run)
    assert before - 0.05 <= found["started"] <= float(result.stdout.split()[0]) < header.started - 1
    assert found["command"] == [str(result.args[1]), "--lr", "3e-4", "--api-key", "***"]
    assert found["versions"] == {"python": platform.python_version(), "tbmux": tbmux.__version__}
    assert found["commit"] is None


def test_it_comes_once_and_before_the_first_point(run):
    log(run)
    log(run)
    first, second = sorted(programs(run), key=len, reverse=True)
    assert (first[0]["versions"]["torch"], len(first), second) == (torch.__version__, 1, [])
    data = min(streams.rank_files(run), key=lambda path: len(path.name)).read_bytes()
    assert data.index(b'{"program":') < data.index(b"\n\x01x\x15")


def test_a_further_source_starts_when_it_begins(run):
    log(run)
    shutil.rmtree(run)
    log(run)
    assert programs(run)[0][0]["started"] == streams.headers(run)[0].started


def test_a_later_trial_starts_when_its_writer_is_made(run, tmp_path):
    tbmux.SummaryWriter(tmp_path / "earlier", auto_merge=False).add_scalar(
        "x", 1.0, 1
    )  # not closed
    before, writer, after = time.time(), tbmux.SummaryWriter(run, auto_merge=False), time.time()
    with writer:
        writer.add_scalar("x", 1.0, 1)
    assert before <= programs(run)[0][0]["started"] <= after


def test_so_does_a_run_in_an_interactive_session(run):
    result = python("import sys, time\nsys.ps1 = '>'\ntime.sleep(0.1)\nprint(time.time())" + LOGS)
    assert float(result.stdout.split()[0]) <= programs(run)[0][0]["started"]


def test_without_proc_the_start_comes_from_psutil(monkeypatch):
    exact = program.process_started()
    monkeypatch.setattr(processes, "age", lambda: None)
    assert program.process_started() == pytest.approx(exact, abs=2)


def test_a_worker_has_none(run):
    source = """
        import multiprocessing, tbmux

        logger = tbmux.get_logger("run")
        child = multiprocessing.get_context("fork").Process(target=logger.info, args=["here"])
        child.start()
        child.join()
    """
    python(source)
    assert programs(run) == [[]]


def test_it_is_turned_off_with_health(run, monkeypatch):
    monkeypatch.setenv("TBMUX_HEALTH", "0")
    log(run)
    assert programs(run) == [[]]


def test_a_command_is_bounded_and_may_have_any_bytes(run, arguments):
    arguments += ["train.py", os.fsdecode(b"caf\xe9"), *["é" * 50] * 1000]
    log(run)
    command = programs(run)[0][0]["command"]
    assert (command[:3], command[-1]) == (["train.py", "caf\\udce9", "é" * 50], "…")
    assert len(json.dumps(command)) < 8400


def test_a_module_and_a_spawned_rank_have_their_command_under_tbmux_run(run):
    Path("train.py").write_text(
        "import multiprocessing, os, sys, tbmux\n"
        "def rank():\n"
        "    os.environ['TBMUX_RANK'] = '1'\n"
        "    tbmux.get_logger('run').info('here')\n"
        "if __name__ == '__main__':\n"
        "    child = multiprocessing.get_context('spawn').Process(target=rank)\n"
        "    child.start()\n"
        "    child.join()\n"
        "    sys.argv[1:] = []\n"
        "    tbmux.get_logger('run').info('here')\n"
    )
    execute(*TBMUX, "run", "--log-dir", run, "--", sys.executable, "-m", "train", "--lr", "1")
    commands = [found["command"] for own in programs(run) for found in own]
    assert commands == [[os.path.abspath("train.py"), "--lr", "1"]] * 2


@needs_git
@pytest.mark.parametrize("home", ["code", "nowhere", "code/site-packages"])
def test_the_commit_is_the_scripts_or_else_the_working_directorys(home):
    commits = {name: repository(name) for name in ("code", "work")}
    Path(home).mkdir(exist_ok=True)
    Path(home, "train.py").write_text(LOGS)
    execute(sys.executable, f"../{home}/train.py", cwd="work")
    assert programs("work/run")[0][0]["commit"] == commits.get(home, commits["work"])


def test_a_repository_that_hangs_delays_one_write_and_no_fork(tmp_path):
    Path(".git").mkdir()
    os.mkfifo(".git/HEAD")
    source = """
        import os, time, tbmux

        for run in "abcd":
            logger = tbmux.get_logger(run)
            logger.info("here")
            began = time.monotonic()
            logger.handlers[0].flush()
            print("took", time.monotonic() - began)
        if os.fork() == 0:
            os._exit(0)
    """
    result = execute(*script(source))
    seconds = [float(line[5:]) for line in result.stdout.splitlines() if line.startswith("took")]
    assert (seconds[0] < 3, min(seconds[1:]) < 0.4, result.stderr) == (True, True, "")
    assert [programs(tmp_path / run)[0][0]["commit"] for run in "abcd"] == [None] * 4
