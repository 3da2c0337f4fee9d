"""The Overview's launches, and the other views' answers for one of them."""

import os
import time

import pytest

from tests.support.nights import ECC, Night, bad_night
from tests.support.ranks import RankFile
from tests.support.simulated_jobs import FORWARD, health


def test_each_view_answers_for_the_chosen_launch(run, tab):
    bad_night(run)
    history = tab.ask("history")
    assert history["summary"].startswith("6 launches. Rank 3 on gpu-b failed twice")
    assert [ECC in (row["cause"] or "") for row in history["launches"]][:3] == [True, False, True]
    assert [row["hosts"] for row in history["launches"]] == [2, 2, 2, 2, 2, 1]
    assert (tab.ask("overview")["launch"], tab.ask("overview")["findings"]) == (6, [])
    assert [finding["ranks"] for finding in tab.ask("overview", launch=3)["findings"]] == [[3]]
    assert tab.ask("rank", launch=3, rank=3)["place"] == "RuntimeError at train.py:88"
    assert {line["text"] for line in tab.ask("logs", launch=2)["lines"]} == {"launch 2"}
    assert "has no launch 9" in tab.ask("overview", 400, launch=9)
    assert tab.ask("heatmap", tag="loss")["resumes"] == [[2, 201], [3, 601], [4, 801], [6, 1001]]


def test_the_timeline_follows_a_run_that_is_launched_again(run, tab):
    night = Night(run)
    night.launch(range(50), ECC)
    assert [row["seconds"]["repeated"] for row in tab.ask("history")["launches"]] == [0]
    night.launch(range(40, 60))
    assert [row["seconds"]["repeated"] for row in tab.ask("history")["launches"]] == [100, 0]


def test_a_ranks_memory_is_shown_over_time(run, tab):
    def use(*sizes):
        for size in sizes:
            own = health(FORWARD, samples=0)
            file.curve("loss", [size]).note(
                health=own | {"machine": own["machine"] | {"memory_bytes": size}}
            )
        file.write()
        return tab.ask("rank", rank=0)["memoryOverTime"]

    file = RankFile(run, 0)
    assert (use(1, 2), use(), use(3)) == ([1, 2], [1, 2], [1, 2, 3])


@pytest.mark.parametrize("where", [-2000, -300])
def test_damage_in_a_finished_run_is_no_crash(run, tab, where):
    files = [RankFile(run, rank).curve("loss", range(200)).close() for rank in range(2)]
    with files[1].path.open("r+b") as file:
        file.seek(where, os.SEEK_END)
        file.write(b"\xff" * 300)
    for file in files:
        os.utime(file.path, (time.time() - 100,) * 2)
    answer = tab.ask("overview")
    assert (answer["states"], answer["findings"]) == ({"finished": 2}, [])
    assert ["skipped" in problem for problem in answer["problems"]] == [True]


def test_a_rank_is_not_taken_for_dead_while_damage_has_time_to_heal(run, tab):
    file = RankFile(run, 0, world_size=1).curve("loss", range(5)).write()
    tab.ask("overview")
    file.data += bytes(300)
    os.utime(file.curve("loss", [5]).close().path, (time.time() - 100,) * 2)
    assert tab.ask("overview")["findings"] == []
