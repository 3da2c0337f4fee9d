"""How long a reduction waits for a rank, on a clock that the test moves."""

import types

import pytest

from tbmux._merge import pacing
from tbmux._merge.merger import Merger
from tbmux._storage import processes
from tests.support import streams
from tests.support.ranks import RankFile, curve


@pytest.fixture
def after(run, monkeypatch):
    """`after(seconds)` makes a live pass that much later, and returns the steps of the mean."""
    clock, merger = types.SimpleNamespace(now=0.0), Merger(str(run))
    monkeypatch.setattr(pacing, "time", types.SimpleNamespace(monotonic=lambda: clock.now))

    def live_pass(seconds):
        clock.now += seconds
        merger.merge(live=True)
        return [step for step, _ in streams.shown(run).get("x", ())]

    return live_pass


def two_ranks(run, after, **header):
    files = [RankFile(run, rank, **header).curve("x", [0], 2 * rank).write() for rank in range(2)]
    assert after(0) == after(5) == [0]
    return files


def values_of_the_mean(run):
    return sum(v.tag == "x" for e in streams.events(streams.stream(run)) for v in e.summary.value)


def test_a_rank_on_this_machine_gets_a_moment_and_a_late_point_corrects(run, after):
    fast, slow = two_ranks(run, after, process=processes.token())
    fast.curve("x", [1, 2]).write()
    assert (after(1), after(1), after(1)) == ([0], [0], [0, 1, 2])
    assert streams.steps(run, "workers/x/rank0") == [0, 1, 2]
    slow.curve("x", [1], 2).write()
    after(1)
    assert streams.shown(run)["x"] == curve([0, 1], 1) + curve([2])
    assert len(streams.streams(run)) == 1


def test_a_rank_that_is_catching_up_is_waited_for_but_not_for_good(run, after):
    fast, slow = two_ranks(run, after, process=processes.token())
    fast.curve("x", range(1, 100)).write()
    for step in range(1, 15):
        slow.curve("x", [step], 2).write()
        assert after(1) == list(range(step + 1))
    assert values_of_the_mean(run) == 15
    slow.curve("x", [15], 2).write()
    assert len(after(3)) == 100


def test_a_rank_on_another_host_is_waited_for_as_long_as_its_storage_is_late(run, after):
    fast, slow = two_ranks(run, after)
    fast.curve("x", [1]).write()
    assert after(1) == after(9) == [0]
    slow.note(idle=1.0).write()  # this was on its way already
    assert after(1) == after(9) == [0]
    slow.curve("x", [1], 2).write()
    assert (after(1), values_of_the_mean(run)) == ([0, 1], 2)


@pytest.mark.parametrize("fate", ["goes on without the tag", "goes silent"])
def test_a_rank_on_another_host_is_not_waited_for_once_it_has_had_its_chance(run, after, fate):
    fast, slow = two_ranks(run, after)
    fast.curve("x", [1]).write()
    assert after(1) == [0]
    for _ in range(2 * (fate != "goes silent")):
        slow.note(idle=1.0).write()
        after(1)
    assert after(25 if fate == "goes silent" else 0) == [0, 1]


def test_a_tag_waits_once_for_ranks_that_have_not_logged_it_yet(run, after):
    first = RankFile(run, 0, process=processes.token()).curve("x", [0]).write()
    assert (after(0), after(1), after(1)) == ([], [], [0])
    first.curve("x", [1]).write()
    assert after(0) == [0, 1]


def test_a_rank_that_has_closed_holds_nothing_back(run, after):
    RankFile(run, 0).curve("x", range(3)).write()
    RankFile(run, 1).curve("x", [0]).close()
    assert after(0) == [0, 1, 2]
    assert not Merger(str(run)).merge(live=True)
