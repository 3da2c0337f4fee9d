"""Who is named when ranks end by signals, with chained errors, or well but too soon."""

import os
import time
from pathlib import Path

import pytest

from tbmux._diagnose import findings
from tbmux._diagnose.endings import ending_of
from tbmux._diagnose.history import Historian
from tbmux._diagnose.snapshot import Snapshot
from tbmux._diagnose.status import take_status
from tbmux._format import names
from tbmux._format.health import Group, Place
from tbmux._format.tracebacks import Signal, signal_in
from tbmux._reader.model.launches import Attempt
from tbmux._reader.query.run import Run
from tests.support.ranks import RankFile

BACKWARD = Place("train.py:9", "backward", "collective")
REDUCE, LOADING = Place("train.py:12", "all_reduce", "collective"), Place("data.py:4", "load")
GONE = {"shows_sigterm": True, "shows_fatal_signals": True}
UNWATCHED = {}
PEER = "RuntimeError: Connection closed by peer"


def stopped(place=LOADING):
    return GONE | {"signal": Signal("SIGTERM", place)}


def raised(*chain):
    texts = [f'Traceback:\n  File "/a/train.py", line 9, in f\n    f()\n{each}' for each in chain]
    joint = "\n\nThe above exception was the direct cause of the following exception:\n\n"
    kind, _, message = chain[-1].partition(": ")
    error = {"type": kind, "message": message, "traceback": joint.join(texts), "line": "train.py:9"}
    return {"error": error, "has_said_goodbye": True}


def fatal(name, place, *, native=True):
    error = {"type": name, "message": "", "traceback": "Thread", "line": place.line}
    return GONE | {"signal": Signal(name, place, native), "error": error}


def health(place=LOADING, gigabytes=1, **more):
    machine = {"cpu_percent": 1, "memory_bytes": gigabytes * 10**9, "gpu_memory_bytes": None}
    sums = {"stack": [], "samples": 9, "places": [(place, 9)], "waits": []}
    return {"health": {"place": place, "machine": machine, **sums, **more}}


def waiting(state="dead"):
    return health(BACKWARD) | {"still": 600, "state": state}


def closed(issued, place=BACKWARD, *, early=True):
    facts = health(place, groups=[Group("0", 0, "default_pg", 2, 0, issued)])
    return facts | {"state": "finished", "has_said_goodbye": True, "has_closed_early": early}


LOST, SMALL = raised(PEER), stopped() | health()
ABORTED = fatal("SIGABRT", REDUCE)


@pytest.mark.parametrize(
    ("ranks", "outcome", "named", "words"),
    [
        ([SMALL, GONE | health(gigabytes=3), SMALL], "crashed", [1], "3.00 GB of memory, against"),
        ([SMALL, GONE | health(), SMALL], "crashed", [1], "Unless the host was full"),
        ([stopped(), GONE, GONE, UNWATCHED], "crashed", [1, 2], "were killed"),
        ([stopped()] * 3, "killed", [], "time limit"),
        ([stopped(), stopped(), LOST], "killed", [], "time limit"),
        (
            [stopped(), raised("RuntimeError: worker is killed by signal: Terminated")],
            "killed",
            [],
            "Ranks 0-1",
        ),
        ([stopped(), UNWATCHED, stopped()], "killed", [], "Rank 1 may also have failed"),
        ([stopped(), {"state": "missing"}], "killed", [], "Rank 1 may also have failed"),
        ([GONE] * 3, "killed", [], "no SIGTERM"),
        ([LOST, stopped(), LOST], "crashed", [1], "alone was stopped"),
        ([LOST, GONE, GONE], "crashed", [], "all but one"),
        ([LOST, GONE | {"host": "b"}, GONE | {"host": "b"}], "crashed", [1, 2], "on b"),
        ([{"silence": 1}, {"silence": 31}, {"silence": 2}], "crashed", [1], "killed"),
        ([stopped(), fatal("SIGSEGV", LOADING), LOST], "crashed", [1], "SIGSEGV (data.py:4)"),
        ([stopped(), fatal("SIGABRT", LOADING), GONE], "crashed", [1], "SIGABRT (data.py:4)"),
        ([stopped(), fatal("SIGABRT", BACKWARD, native=False)], "crashed", [1], "SIGABRT"),
        ([ABORTED, GONE, ABORTED], "crashed", [1], "killed"),
        ([ABORTED, stopped(REDUCE)], "crashed", [], "may be another rank"),
        ([ABORTED | {"still": 9}, stopped(BACKWARD)], "crashed", [], "may be another rank"),
        (
            [LOST, ABORTED, stopped(BACKWARD)],
            "crashed",
            [],
            "mismatch of collectives, with ranks 0, 2 in backward (train.py:9), and rank 1 in all_",
        ),
        ([ABORTED | waiting(), stopped() | health(), waiting()], "stuck", [1], ""),
        (
            [raised(PEER, "Failed: step"), raised("KeyError: 'x'", "Failed: step"), LOST],
            "crashed",
            [1],
            "Failed: step (train.py:9), after KeyError: 'x' (train.py:9)",
        ),
        ([LOST, raised("KeyError: 'x'", PEER)], "crashed", [1], "KeyError"),
        ([raised("StopIteration", PEER), GONE], "crashed", [1], "killed"),
        ([closed(31), closed(30)], "crashed", [1], "left first"),
        ([closed(30), closed(30)], "finished", None, ""),
        ([closed(31, early=False), closed(30, early=False)], "finished", None, ""),
        ([closed(32), closed(31), closed(31)], "finished", None, ""),
        ([closed(31, Place("a.py:1", "recv", "exchange")), closed(30)], "finished", None, ""),
    ],
)
def test_how_the_ranks_have_ended(ranks, outcome, named, words):
    snapshot = Snapshot([Attempt(n, **{"state": "dead"} | facts) for n, facts in enumerate(ranks)])
    found = findings.find(snapshot)
    assert [finding.ranks for finding in found] == ([] if named is None else [named])
    assert ending_of(snapshot, found).outcome == outcome
    assert words in "".join(finding.message for finding in found)


TORCH = "/env/lib/python3.11/site-packages/torch"
ABORT = f"""Fatal Python error: Aborted

Thread 0x02 (most recent call first):
  File "/usr/lib/python3.11/threading.py", line 320 in wait

Thread 0x01 (most recent call first):
  File "{TORCH}/distributed/distributed_c10d.py", line 3075 in all_reduce
  File "{TORCH}/distributed/c10d_logger.py", line 83 in wrapper
  File "/a/d\\xe9j\\xe0.py", line 12 in step
  File "/a/train.py", line 30 in <module>
"""


def test_a_dump_gives_the_users_place_and_may_be_cut_off_anywhere():
    place = Place("déjà.py:12", "all_reduce", "collective")
    assert signal_in(ABORT)[0] == Signal("SIGABRT", place, is_from_native_thread=True)
    found = [signal_in(ABORT[:size])[0] for size in range(len(ABORT))]
    assert {signal and signal.name for signal in found} == {None, "SIGABRT"}


def test_history_reads_the_signal_files_and_the_memory(run):
    stop = 'Stack (most recent call first):\n  File "/a/train.py", line 3 in f\n'
    for rank, (dump, gigabytes) in enumerate([(stop, 1), ("", 5)]):
        file = RankFile(run, rank).curve("loss", [7]).note(**health(gigabytes=gigabytes)).write()
        os.utime(file.path, (time.time() - 100,) * 2)
        path = Path(names.signal_file(str(file.path)))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dump)
    [report] = Historian(Run(run)).history().reports
    assert (report.ending.outcome, report.ending.cause.ranks) == ("crashed", [1])
    assert "5.00 GB of memory, against 1.00 GB" in report.ending.cause.message
    assert Run(run).problems() == []


@pytest.mark.parametrize(
    ("step", "is_current", "named"), [(29, 1, [[1]]), (99, 1, []), (29, 0, [])]
)
def test_only_counters_from_an_early_close_tell_who_left_first(run, step, is_current, named):
    for rank in range(2):
        file = RankFile(run, rank).note(total_steps=100).curve("loss", [step])
        last = {"health": closed(31 - rank)["health"]}
        file.note(**last).note(end="closed", **(last if is_current else {})).write()
    assert [finding.ranks for finding in take_status(Run(run)).findings] == named


@pytest.mark.parametrize(("outlived", "is_stopped"), [(30, True), (3600, False)])
def test_a_sigterm_long_before_the_end_is_not_its_cause(run, outlived, is_stopped):
    file = RankFile(run, 0, world_size=1).curve("loss", [7]).write()
    path = Path(names.signal_file(str(file.path)))
    path.parent.mkdir(parents=True)
    path.write_text('Stack (most recent call first):\n  File "/a/train.py", line 3 in f\n')
    os.utime(file.path, (time.time() - 100,) * 2)
    os.utime(path, (time.time() - 100 - outlived,) * 2)
    [finding] = take_status(Run(run)).findings
    assert ("stopped by SIGTERM" in finding.message) == is_stopped
