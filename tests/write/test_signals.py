"""What a process leaves when a signal or a `SystemExit` ends it, and that it ends as it would."""

import signal
import textwrap
from pathlib import Path

import pytest

from tbmux._diagnose.status import take_status
from tbmux._reader.query.run import Run
from tests.support.processes import python

START = """
import ctypes, faulthandler, os, resource, signal, sys, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler); from tbmux import get_logger
def begin(run="run"):
    flush(get_logger(run))
def flush(logger):
    logger.warning("hello")
    [handler.flush() for handler in logger.handlers]
def die(number):
    os.kill(os.getpid(), number)
"""


def end(source, status, **options):
    result = python(START + textwrap.dedent(source), status=status, **options)
    report = take_status(Run("run"))
    return report.ranks[0], "".join(finding.message for finding in report.findings), result


def signal_files():
    return list(Path().glob("*/ranks/0000/.cache"))


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("die(signal.SIGTERM)", "SIGTERM", "stopped by SIGTERM"),
        ("ctypes.string_at(0)", "SIGSEGV", "failed: SIGSEGV: Segmentation fault (script0.py:13)"),
        ("os.abort()", "SIGABRT", "failed: SIGABRT: Aborted (script0.py:13)"),
    ],
)
def test_a_signal_leaves_its_name_and_the_users_line(source, name, words):
    rank, message, _ = end(f"\nbegin(); {source}", -getattr(signal, name))
    assert (rank.state, rank.signal.name, words in message) == ("dead", name, True)
    assert rank.signal.place.line == f"script0.py:{11 if name == 'SIGTERM' else 13}"


def test_sigkill_leaves_an_empty_file_and_a_forked_childs_signal_is_not_its_parents():
    source = """
        begin()
        if not (child := os.fork()):
            die(signal.SIGTERM)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGTERM
        die(signal.SIGKILL)
    """
    rank, message, _ = end(source, -signal.SIGKILL)
    assert (rank.signal, rank.shows_sigterm, rank.shows_fatal_signals) == (None, True, True)
    assert "OOM killer" in message


HANDLER = "signal.signal(signal.SIGTERM, lambda *_: print('saved', flush=True))"


@pytest.mark.parametrize("is_earlier", [True, False])
def test_the_programs_own_handler_runs_once_for_each_signal(is_earlier):
    steps = [HANDLER, "begin()"] if is_earlier else ["begin()", HANDLER, "begin()"]
    rank, _, result = end("\n".join([*steps, "die(15); die(15); die(9)"]), -signal.SIGKILL)
    assert result.stdout.count("saved") == 2
    assert (rank.shows_sigterm, bool(rank.signal)) == (is_earlier, is_earlier)


@pytest.mark.parametrize(
    ("before", "number", "status"),
    [
        ("faulthandler.enable()", signal.SIGSEGV, -signal.SIGSEGV),
        ("faulthandler.register(signal.SIGTERM)", signal.SIGTERM, 3),
        (f"{HANDLER}; faulthandler.register(signal.SIGTERM)", signal.SIGTERM, 3),
        (f"{HANDLER}; faulthandler.register(15); signal.signal(2, signal.SIG_IGN)", 15, 3),
    ],
)
def test_the_programs_own_faulthandler_keeps_its_output(before, number, status):
    rank, _, result = end(f"{before}\nbegin(); die({int(number)}); os._exit(3)", status)
    assert "line 11 in die" in result.stderr
    assert (rank.signal, rank.shows_sigterm and rank.shows_fatal_signals) == (None, False)


def test_a_clean_end_leaves_no_file_and_an_ignored_signal_stays_so():
    source = """
        import glob, subprocess
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        begin(); begin("other"); die(signal.SIGTERM)
        assert len(glob.glob("*/ranks/0000/.cache/*/*.signal")) == 1
        subprocess.run(["sh", "-c", "kill $$"], check=True)
    """
    assert (end(source, 0)[0].state, signal_files()) == ("finished", [])


def test_without_health_nothing_is_watched():
    source = "begin(); assert not faulthandler.is_enabled(); die(signal.SIGTERM)"
    assert end(source, -signal.SIGTERM, env={"TBMUX_HEALTH": 0})[0].signal is None
    assert signal_files() == []


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("raise SystemExit(1)", 1, "exit status 1"),
        ("exit('no data')", 1, "SystemExit: no data"),
        ("try: {}['x']\nexcept KeyError: raise SystemExit(2)", 2, "KeyError: 'x' (script0.py:13)"),
        ("e = SystemExit(1); e.code = 0; raise e", 0, ""),
        ("try: raise SystemExit(1)\nexcept SystemExit as e: assert e.code == 1", 0, ""),
    ],
)
def test_a_bare_system_exit(source, status, words):
    rank, message, _ = end(f"begin()\n{source}", status)
    assert (rank.state, words in message) == ("dead" if status else "finished", True)


def test_an_exception_keeps_its_cause_however_long_both_are():
    source = """
        begin()
        try:
            raise ValueError("label out of range\\n" + "x\\n" * 3000)
        except ValueError as error:
            raise RuntimeError("step failed\\n" + "y\\n" * 9000) from error
    """
    assert end(source, 1)[1].endswith(
        "step failed (script0.py:17), after ValueError: label out of range (script0.py:15)"
    )
