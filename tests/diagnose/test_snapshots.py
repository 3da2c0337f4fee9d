"""Findings and endings from snapshots that are written down. They need no file or process."""

import numpy as np
import pytest

from tbmux._diagnose import findings
from tbmux._diagnose.endings import ending_of
from tbmux._diagnose.findings.hangs import suspects
from tbmux._diagnose.snapshot import Fingerprints, Parting, Snapshot, Timings
from tbmux._format.health import Place
from tbmux._reader.model.launches import Attempt
from tbmux._reader.model.scalars import Grid, Onset

BACKWARD, LOADING = Place("train.py:91", "backward", "collective"), Place("data.py:14", "load")
LOST = "RuntimeError", "Connection closed by peer"
TIMED_OUT = "RuntimeError", "[gloo/transport/tcp/pair.cc:78] Timed out waiting 5000ms for recv"
STOPPED = "SignalException", "Process 7 got signal: 15"


def running(count):
    return [Attempt(rank, "running", f"n{rank}") for rank in range(count)]


def at(place, seconds):
    return {"health": {"place": place, "places": [], "samples": 0, "machine": {}}, "still": seconds}


def died(kind, message, traceback="Traceback"):
    error = {"type": kind, "message": message, "traceback": traceback, "line": "train.py:3"}
    return {"error": error, "has_said_goodbye": True}


def grid(*last_rows):
    values = np.array(last_rows, float)
    steps, ranks = np.arange(len(values)), np.arange(values.shape[1])
    return Grid("norm", steps, ranks, values, np.zeros(values.shape, bool))


def prints(expect, *steps):
    digests = [{rank: {"": own} for rank, own in enumerate(step)} for step in steps]
    return [Fingerprints("x", expect, dict(enumerate(digests)))]


def timer(*seconds):
    steps = np.arange(9)
    return {"data": {r: Timings(steps, steps * 1.0, np.full(9, s)) for r, s in enumerate(seconds)}}


APART = [grid([1, 1, 2], [3, 3, 4], [5, 5, 6])]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({}, []),
        ({"onsets": [Onset("a", 9, [0], [1]), Onset("b", 8, [2], [], [1])]}, [("nonfinite", [2])]),
        ({"recent": APART, "partings": {"norm": Parting(50, 50, {7, 8, 9})}}, [("diverged", [2])]),
        ({"recent": APART, "partings": {"norm": Parting(50, 50, {0})}}, []),
        ({"recent": APART, "partings": {"norm": Parting(3, 3, {7, 8, 9})}}, []),
        ({"fingerprints": prints("same", "aaa", "bcb")}, [("diverged", [1])]),
        ({"fingerprints": prints("same", "aaa", "bc")}, []),
        ({"fingerprints": prints("different", "aab", "ccd", "eef")}, [("same_data", [0, 1])]),
        ({"fingerprints": prints("different", "abc", "ddf", "ggi")}, []),
        ({"timers": timer(0.1, 0.5, 0.1)}, [("slow", [1])]),
        ({"timers": timer(0.1, 0.12, 0.1)}, []),
    ],
)
def test_what_three_running_ranks_have_logged(evidence, expected):
    assert [finding[:2] for finding in findings.find(Snapshot(running(3), **evidence))] == expected


@pytest.mark.parametrize(
    ("ranks", "outcome", "culprits"),
    [
        ([{}, {}, {}], "killed", []),
        ([died(*STOPPED)] * 3, "killed", []),
        ([died("KeyboardInterrupt", "")] * 3, "killed", []),
        ([died("KeyError", "'x'")] * 3, "crashed", [0, 1, 2]),
        ([died(*LOST), {}, died(*LOST)], "crashed", [1]),
        ([died(*STOPPED), {}, died(*STOPPED)], "crashed", [1]),
        ([died("RuntimeError", "", traceback=""), died("KeyError", "'x'"), {}], "crashed", [1]),
        ([at(BACKWARD, 600), at(LOADING, 600), at(BACKWARD, 600)], "stuck", [1]),
        ([died(*TIMED_OUT), {}, died(*LOST)], "stuck", [1]),
        ([died(*TIMED_OUT), died(*STOPPED), died(*TIMED_OUT)], "stuck", [1]),
        ([died(*TIMED_OUT), {}, {}], "stuck", []),
        ([died(*TIMED_OUT), at(LOADING, 4), at(BACKWARD, 4)], "stuck", [1]),
        ([died(*TIMED_OUT), died("KeyError", "'x'"), died(*TIMED_OUT)], "crashed", [1]),
    ],
)
def test_how_three_dead_ranks_have_ended(ranks, outcome, culprits):
    snapshot = Snapshot([Attempt(n, "dead", **facts) for n, facts in enumerate(ranks)])
    ending = ending_of(snapshot, findings.find(snapshot))
    assert (ending.outcome, [rank.rank for rank in ending.culprits]) == (outcome, culprits)


def test_the_suspects_are_the_stalled_ranks_of_the_finding():
    ranks = [
        Attempt(0, "stalled", **at(BACKWARD, 700)),
        Attempt(1, "stalled", **at(LOADING, 700)),
        Attempt(2, "stalled", **at(BACKWARD, 700)),
    ]
    assert list(suspects(Snapshot(ranks))) == [1]
