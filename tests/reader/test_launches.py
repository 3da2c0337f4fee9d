"""Who replaces whom."""

import pytest

import tbmux
from tbmux._reader.index.evidence import Judge
from tests.support import streams
from tests.support.ranks import RankFile, curve


def first_launch(run, ranks=2, **header):
    return [
        RankFile(run, rank, **header).curve("loss", range(10)).curve("acc", range(10)).write()
        for rank in range(ranks)
    ]


def merged(run, tag="loss", rank=0):
    tbmux.merge(run)
    return streams.shown(run).get(f"workers/{tag}/rank{rank}")


@pytest.mark.parametrize("clock", [0.0, 1e6])
def test_a_later_launch_replaces_the_overlap_on_every_rank_whatever_the_clocks_say(run, clock):
    old = first_launch(run)
    RankFile(run, 0, launch="two", after=old[:1], started=clock).curve("loss", [5, 6], 100).write()
    assert merged(run) == curve(range(5)) + curve([5, 6], 100)
    assert merged(run, rank=1) == curve(range(5))
    assert merged(run, "acc", 1) == curve(range(10))


def test_purge_step_covers_all_tags(run):
    old = first_launch(run)
    RankFile(run, 0, launch="two", after=old[:1]).note(purge_step=4).write()
    assert merged(run, "acc", 1) == merged(run, "loss", 0) == curve(range(4))


def test_a_launch_without_a_restarted_rank_erases_nothing(run):
    first_launch(run)
    RankFile(run, 2, launch="two", started=1e6).note(purge_step=0).curve("loss", [0]).write()
    assert merged(run) == curve(range(10))


@pytest.mark.parametrize("launches", [(None, None), ("one", None), (None, "two"), ("one", "one")])
def test_without_another_launch_id_a_rank_replaces_only_itself(run, launches):
    old = first_launch(run, launch=launches[0])
    RankFile(run, 0, launch=launches[1], after=old[:1]).curve("loss", [5, 6], 100).write()
    assert merged(run) == curve(range(5)) + curve([5, 6], 100)
    assert merged(run, rank=1) == curve(range(10))


def test_two_hosts_clocks_are_no_evidence_against_other_ranks(run):
    first_launch(run)
    RankFile(run, 0, launch="two", started=1e6).curve("loss", [5, 6], 100).write()
    assert merged(run) == curve(range(5)) + curve([5, 6], 100)
    assert merged(run, rank=1) == curve(range(10))


def test_one_hosts_clock_orders_launches_whose_ranks_changed_hosts(run):
    clocks = {"fast": 5000.0, "slow": 1000.0}
    for rank, host in enumerate(clocks):
        RankFile(run, rank, host=host, started=clocks[host]).curve("loss", range(10)).write()
    RankFile(run, 0, launch="two", host="slow", started=1060.0).curve("loss", [5, 6], 100).write()
    assert merged(run) == curve(range(5)) + curve([5, 6], 100)
    assert merged(run, rank=1) == curve(range(5))


def test_a_requeue_is_ordered_by_its_restart_count(run):
    first_launch(run, launch="slurm-7.9.0")
    RankFile(run, 0, launch="slurm-7.10.0", started=0.0).curve("loss", [5, 6], 100).write()
    assert merged(run, rank=1) == curve(range(5))


def test_processes_that_claim_one_rank_at_once_are_joined_with_a_warning(run):
    one = RankFile(run, 0).curve("loss", [0, 2, 4]).write()
    RankFile(run, 0, launch="two", after=[one]).curve("loss", [1, 3]).write()
    assert merged(run) == curve([0, 1, 3])
    one.curve("loss", [6]).write()  # so it had not ended after all
    assert merged(run) == curve([0, 1, 2, 3, 4, 6])
    [warning] = tbmux.merge(run)[0].warnings
    assert "two processes logged as rank 0" in warning
    assert "TBMUX_RANK" in warning


def test_workers_never_erase_each_other_or_their_parent(run):
    files = [RankFile(run, 0).curve("loss", [10]).close()]
    for steps in ([4, 8], [1, 5], [2]):
        files.append(RankFile(run, 0, after=files, worker=True).curve("loss", steps).close())
    assert merged(run) == curve([1, 2, 4, 5, 8, 10])
    assert tbmux.merge(run)[0].warnings == ()
    RankFile(run, 0, launch="two", after=files).curve("loss", [3, 4], 100).close()
    assert merged(run) == curve([1, 2]) + curve([3, 4], 100)


def test_a_launch_id_that_comes_back_erases_no_other_rank(run):
    old = first_launch(run)
    between = RankFile(run, 0, launch="two", after=old[:1]).curve("loss", [2, 3], 100).close()
    RankFile(run, 0, after=[old[0], between]).curve("loss", [3, 4], 200).close()
    assert merged(run) == curve(range(2)) + curve([2], 100) + curve([3, 4], 200)
    assert merged(run, rank=1) == curve(range(10))


def test_a_resume_as_one_process_continues_the_curve(run):
    old = first_launch(run)
    RankFile(run, 0, launch="two", after=old[:1], world_size=1).curve("loss", [8, 9], 100).write()
    tbmux.merge(run)
    assert streams.shown(run)["loss"] == curve(range(8)) + curve([8, 9], 100)
    assert streams.shown(run)["workers/loss/max"] == curve(range(8))


def test_each_attempt_is_compared_with_the_next_and_not_with_all(run, monkeypatch):
    files, calls, evidence = [], [], Judge.evidence
    for launch in range(40):  # more than a header remembers
        file = RankFile(run, 0, launch=f"launch{launch}", after=files[-16:])
        files.append(file.curve("loss", range(launch, launch + 5), 100 * launch).write())
    monkeypatch.setattr(Judge, "evidence", lambda *call: calls.append(1) or evidence(*call))
    assert merged(run) == [(step, step + 100 * min(step, 39)) for step in range(44)]
    assert len(calls) == 39


def test_a_launch_replaces_all_before_it_on_ranks_that_it_no_longer_has(run):
    files = first_launch(run)[:1]
    for launch in range(30):
        files.append(RankFile(run, 0, launch=f"launch{launch}", after=files[-1:]).write())
    files[-1].curve("loss", [5, 6], 100).write()
    assert merged(run, rank=1) == curve(range(5))


def test_ranks_that_are_resumed_each_by_a_job_of_its_own_leave_each_other_alone(run):
    for rank, resumed_at in enumerate([7, 3]):
        old = RankFile(run, rank, launch=f"first{rank}").curve("loss", range(10)).write()
        new = RankFile(run, rank, launch=f"second{rank}", after=[old])
        new.curve("loss", [resumed_at, resumed_at + 1], 100).write()
    assert merged(run) == curve(range(7)) + curve([7, 8], 100)


def test_ranks_that_contradict_each_other_on_the_order_of_launches_replace_only_themselves(run):
    for rank, (first, second) in enumerate(["ab", "bc", "ca"]):
        old = RankFile(run, rank, launch=first).curve("loss", range(5, 10)).write()
        RankFile(run, rank, launch=second, after=[old]).curve("loss", [7, 8], 100).write()
    assert [merged(run, rank=n) for n in range(3)] == [curve([5, 6]) + curve([7, 8], 100)] * 3
