"""Hangs, from counters and flight recorders that are written down."""

import pytest

from tbmux._diagnose import findings, layout
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import Collective, Group, Place
from tbmux._reader.model.launches import Attempt

BACKWARD = Place("train.py:91", "backward", "collective")
BARRIER = Place("train.py:99", "barrier", "collective")
ITEM, FORWARD = Place("train.py:93", "item", "device"), Place("model.py:30", "forward")
OPTIMIZER, SAVING = Place("train.py:92", "main"), Place("train.py:97", "save")
LOADING, RECEIVING = Place("data.py:14", "load", "loader"), Place("stage.py:2", "recv", "exchange")


def world(issued, size=3):
    return Group("0", 0, "default_pg", size, 0, issued)


def pair(dimension, first, issued, place=0):
    return Group(f"{dimension}{first}", first, f"mesh_{dimension}", 2, place, issued)


def call(group, operation="all_reduce", state="queued", sizes="[8]"):
    return Collective(group.name, group.issued, operation, sizes, state)


def rank(place, *groups, gpu=False, seconds=40, **more):
    health = {"place": place, "places": [(place, 600)], "samples": 600, "waits": [], "machine": {}}
    return {
        "health": {**health, "groups": groups, **({"busy": [0]} if gpu else {}), **more},
        "still": seconds,
    }


def pending(place, group, *others, gpu=False, **how):
    return rank(place, group, *others, gpu=gpu, collectives=[call(group, **how)])


def finding(*ranks, state="running"):
    attempts = [
        Attempt(n, host=f"n{n}", **{"state": state, **facts}) for n, facts in enumerate(ranks)
    ]
    found = findings.find(Snapshot(attempts))
    assert [each.kind for each in found] in ([], ["stuck"])
    return found[0] if found else None


def gpu(place, *groups, **more):
    return rank(place, *groups, gpu=True, **more)


W8, W9 = world(8), world(9)
OTHER = Group("1", 0, "undefined", 3, 0, 0)
FIRST_REPLICA = [pending(BACKWARD, pair("dp", first, 5), pair("tp", 0, 20)) for first in (0, 1)]
"""Ranks 0 and 1 of a 2 x 2 mesh, which wait for ranks 2 and 3."""
CASES = {
    "a rank has not joined": (
        [pending(BACKWARD, W9), rank(LOADING, W8), pending(BACKWARD, W9)],
        [1],
        "2 ranks wait in backward (train.py:91), for all_reduce 9 of the default group. Rank 1 on "
        "n1 has been in load (data.py:14), under the DataLoader, for 40 s.",
    ),
    "on GPUs the others are blocked anywhere": (
        [gpu(FORWARD, world(12)), gpu(SAVING, W8), gpu(OPTIMIZER, W9)],
        [1],
        "for collective 9 of the default group",
    ),
    "a rank that is behind only because it waits for its GPU": (
        [gpu(ITEM, W8), gpu(FORWARD, world(50)), gpu(FORWARD, world(50))],
        [],
        "ranks 1-2 got to 50",
    ),
    "NCCL says that it has nothing pending": (
        [gpu(ITEM, W8, collectives=[]), *[pending(FORWARD, W9, gpu=True)] * 2],
        [0],
        "Rank 0 on n0 has been in item",
    ),
    "one has issued an extra collective": (
        [gpu(ITEM, W8), gpu(ITEM, W9), gpu(ITEM, W8)],
        [1],
        "unequally many collectives",
    ),
    "the same behind a full queue": (
        [gpu(FORWARD, W8), gpu(OPTIMIZER, W9), gpu(FORWARD, W8)],
        [],
        "flight recorder",
    ),
    "a GPU hangs, and nothing tells which": ([gpu(ITEM, W9)] * 3, [], "A GPU hangs, or"),
    "the same under NCCL": ([pending(ITEM, W9, gpu=True)] * 3, [], "TORCH_NCCL_ENABLE_TIMING"),
    "NCCL has started on the others": (
        [pending(ITEM, W9, gpu=True, state=state) for state in ("started", "started", "queued")],
        [2],
        "its GPU has not got there",
    ),
    "NCCL has started on all": ([pending(ITEM, W9, gpu=True, state="started")] * 3, [], "network"),
    "another operation": (
        [pending(BACKWARD, W9), pending(BARRIER, W9, operation="barrier"), pending(BACKWARD, W9)],
        [1],
        "mismatch in collective 9 of the default group: rank 1 called barrier",
    ),
    "other sizes": (
        [pending(ITEM, W9, gpu=True, sizes=sizes) for sizes in ("[8]", "[8]", "[1]")],
        [2],
        "rank 2 called all_reduce on [1]; ranks 0-1 called all_reduce on [8]",
    ),
    "two ranks with loaders of unequal length": (
        [pending(BACKWARD, world(9, 2)), pending(BARRIER, world(9, 2), operation="barrier")],
        [],
        "in barrier (train.py:99)",
    ),
    "the same line on another group": (
        [*[pending(BACKWARD, W9, OTHER)] * 2, pending(BACKWARD, OTHER._replace(issued=1), W8)],
        [2],
        "in different groups: rank 2 in the group 1",
    ),
    "one of a pair has skipped its collective": (
        [
            pending(BACKWARD, world(13, 4), pair("ep", 0, 13), pair("dp", 0, 18)),
            pending(BACKWARD, pair("dp", 1, 18), pair("ep", 0, 13), world(12, 4)),
            pending(BACKWARD, world(13, 4), pair("ep", 2, 12), pair("dp", 0, 18)),
            pending(BACKWARD, pair("ep", 2, 13), pair("dp", 1, 17), world(12, 4)),
        ],
        [2],
        "Rank 2 on n2 has skipped or added a collective.",
    ),
    "a wait through two groups": (
        [
            *FIRST_REPLICA,
            pending(FORWARD, pair("tp", 2, 19), pair("dp", 0, 4)),
            rank(SAVING, pair("tp", 2, 18), pair("dp", 1, 4)),
        ],
        [3],
        "for all_reduce 19 of the group mesh_tp",
    ),
    "a rank that is busy elsewhere, and that nobody waits for": (
        [pending(BACKWARD, pair("tp", 0, 9)), rank(LOADING, pair("tp", 0, 8)), rank(SAVING, W8)],
        [1],
        "Rank 1",
    ),
    "a wait through two groups for a rank that has left": (
        [
            *FIRST_REPLICA,
            pending(BACKWARD, pair("tp", 2, 19), pair("dp", 0, 4)),
            {"state": "finished"},
        ],
        [3],
        "will not join them",
    ),
    "a compiled victim keeps the GIL": (
        [gpu(ITEM, W9), gpu(LOADING, W8), {**gpu(FORWARD, world(7), seconds=0), "silence": 40}],
        [1],
        "Rank 1",
    ),
    "the culprit keeps the GIL": (
        [gpu(OPTIMIZER, W9), gpu(FORWARD, W9), {**gpu(FORWARD, W8, seconds=0), "silence": 40}],
        [2],
        "GIL held",
    ),
    "a rank sleeps before the first barrier": (
        [pending(BARRIER, world(1, 2)), rank(SAVING, world(0, 2), machine={"cpu_percent": 1})],
        [1],
        "in save",
    ),
    "two ranks have no writer": (
        [pending(BACKWARD, world(9, 4))] * 2 + [{"state": "missing"}] * 2,
        [],
        "`tbmux run` would tell",
    ),
    "a stage waits to receive": (
        [rank(RECEIVING, world(7, 2)), rank(SAVING, world(9, 2))],
        [1],
        "save",
    ),
    "a finally that hangs": (
        [
            pending(BACKWARD, W9),
            rank(
                SAVING,
                W8,
                handling={"type": "KeyError", "message": "'x'", "line": "a.py:3", "traceback": ""},
            ),
            pending(BACKWARD, W9),
        ],
        [1],
        "Rank 1 is still handling KeyError: 'x' (a.py:3).",
    ),
    "a checkpoint that takes far longer than before": (
        [pending(BACKWARD, W9), rank(SAVING, W8, survived=15), pending(BACKWARD, W9)],
        [1],
        "in save",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hang(case):
    ranks, culprits, words = CASES[case]
    found = finding(*ranks)
    assert (found.ranks, words in found.message) == (culprits, True), found.message


@pytest.mark.parametrize(
    "ranks",
    [
        [pending(BACKWARD, W9), rank(SAVING, W8, survived=40), pending(BACKWARD, W9)],
        [gpu(ITEM, W9, survived=35)] * 3,
        [gpu(SAVING, W9)] * 3,
        [gpu(FORWARD, W9, seconds=0), gpu(LOADING, W8, seconds=20), gpu(ITEM, W9, seconds=20)],
        [rank(SAVING, world(99)), rank(SAVING, W8), rank(SAVING, W9)],
        [pending(BARRIER, world(1, 2)), rank(SAVING, world(0, 2), machine={"cpu_percent": 99})],
    ],
    ids=[
        "a usual checkpoint",
        "long steps",
        "all save",
        "not yet",
        "sends count on gloo",
        "preparing",
    ],
)
def test_no_hang(ranks):
    assert finding(*ranks) is None


STOPPED = {"error": {"type": "SignalException", "message": "15", "traceback": "-", "line": ""}}


@pytest.mark.parametrize(
    ("waiter", "kind", "ranks"), [({}, "stuck", [1]), (STOPPED, "crashed", [])]
)
@pytest.mark.parametrize("seconds", [20, 60])
def test_a_usual_checkpoint_is_the_cause_only_if_a_watchdog_ends_it(waiter, kind, ranks, seconds):
    waiting = {**gpu(FORWARD, W9, seconds=seconds), **waiter}
    saving = {**gpu(SAVING, W8, seconds=seconds, survived=40), **STOPPED}
    attempts = [Attempt(n, "dead", **facts) for n, facts in enumerate([waiting, saving, waiting])]
    assert [found[:2] for found in findings.find(Snapshot(attempts))] == [(kind, ranks)]


def test_coordinates_and_stages_come_from_the_groups():
    def attempt(number):
        groups = W8, pair("pp", number % 2, 0, number // 2), pair("tp", number & 2, 9, number % 2)
        return Attempt(number, **rank(FORWARD, *groups))

    ranks = [*map(attempt, range(4))]
    assert layout.coordinates(ranks[2]) == {"pp": 1, "tp": 0}
    assert layout.stages(ranks) == layout.along(ranks, "tp") == [[0, 1], [2, 3]]
    assert layout.coordinates(Attempt(0, **rank(FORWARD, W8))) is None


def test_of_several_ranks_without_a_writer_none_is_said_to_have_crashed():
    error = {
        "type": "RuntimeError",
        "message": "Connection closed by peer",
        "traceback": "-",
        "line": "",
    }
    ranks = [Attempt(0, "dead", error=error, has_said_goodbye=True), Attempt(1), Attempt(2)]
    assert [found[:2] for found in findings.find(Snapshot(ranks))] == [("crashed", [])]


def test_ranks_that_were_stopped_in_one_long_wait_are_said_to_have_been_there():
    joining = rank(Place("train.py:5", "init_process_group", "collective"), seconds=80)
    [found] = findings.find(Snapshot([Attempt(n, "dead", **joining, **STOPPED) for n in range(2)]))
    assert "Before that, for 80 s: 2 ranks wait in init_process_group" in found.message
