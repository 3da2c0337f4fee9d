"""`tbmux profile` divides a step, says what it cannot, and compares two runs."""

import json
import math
import random
import re

import numpy as np
import pytest

from tbmux._diagnose.timing import profile as reading
from tbmux._diagnose.timing.costs import Cost, Profile, compare
from tbmux._format.health import Place
from tbmux._reader.files import health
from tbmux._reader.query.run import Run
from tests.support import simulated_jobs
from tests.support.processes import cli
from tests.support.quick import by_length
from tests.support.ranks import RankFile
from tests.support.timed_jobs import BACKWARD, BARRIER, COLLECT, FORWARD, LOADING, SAVE, timed_job

USUAL = [(LOADING, 0.05), (FORWARD, 0.3), (BACKWARD, 0.15)]


def profile(*arguments):
    return json.loads(cli("profile", *arguments, "--json").stdout)


def seconds(found):
    return {place["function"]: place["seconds_per_step"] for place in found["places"]}


@pytest.mark.parametrize(("start_up", "training"), [(0, 600), (20, 35), (200, 45), (200, 100)])
def test_a_step_is_divided_without_the_start_up(run, start_up, training):
    parts = lambda step, _: [(SAVE, start_up * (step == 0)), *USUAL]  # noqa: E731
    timed_job(run, parts, seconds=start_up + training)
    found = profile(run)
    assert found["seconds_per_step"] == pytest.approx(0.5)
    expected = {"forward": 0.3, "backward": 0.15, "__getitem__": 0.05, "save": 0}
    assert {"save": 0} | seconds(found) == pytest.approx(expected, abs=0.04)
    assert [*seconds(found)][:3] == [*expected][:3]


def test_a_line_of_one_rank_has_that_rank(run):
    parts = [*USUAL, (SAVE, np.array([0, 0, 0.2])), (BARRIER, 0)]
    timed_job(run, lambda *_: parts)
    [save] = (place for place in profile(run)["places"] if place["function"] == "save")
    assert (save["line"], save["seconds_per_step"], save["worst_rank"]) == ("train.py:97", 0, 2)
    assert save["worst_seconds_per_step"] == pytest.approx(0.2, abs=0.03)


def test_few_notes_are_read_and_a_pause_between_them_is_not_attributed(run, monkeypatch):
    timed_job(run, lambda s, _: [(SAVE, 200 * (s == 1)), *USUAL], ranks=2, seconds=4000)
    monkeypatch.setattr(reading, "_MAX_NOTES", 8)
    read, sample_at = [], health._sample_at
    monkeypatch.setattr(health, "_sample_at", lambda *at: read.append(at) or sample_at(*at))
    opened = Run(run)
    found = reading.take_profile(opened, opened.launch()).to_json()
    assert len(read) < 100  # of 540
    assert "save" not in seconds(found)
    assert found["unattributed_seconds_per_step"] == pytest.approx(200 / found["steps"], rel=0.1)


def test_the_greatest_difference_comes_first_although_the_lines_have_moved(tmp_path):
    def moved(place):
        file, number = place[0].split(":")
        return f"{file}:{int(number) + 3}", *place[1:]

    today = [(moved(place), spent + 0.1 * (place == LOADING)) for place, spent in USUAL]
    timed_job(tmp_path / "today", lambda *_: today, seconds=300)
    timed_job(tmp_path / "yesterday", lambda *_: USUAL, seconds=300)
    found = profile("today", "yesterday")
    assert (found["seconds_per_step"], found["other_seconds_per_step"]) == (0.6, 0.5)
    first, _, _ = found["places"]
    assert (first["line"], first["other_line"]) == ("data.py:17", "data.py:14")
    figures = first["seconds_per_step"], first["other_seconds_per_step"]
    assert figures == pytest.approx((0.15, 0.05), abs=0.015)
    text = cli("profile", "today", "yesterday").stdout
    assert "600 ms, against 500 ms: 20% more" in text
    assert "is in __getitem__ (data.py:17)." in " ".join(text.split())


def test_a_longer_wait_leads_to_the_rank_that_is_waited_for(tmp_path):
    long_name = ("a" * 37 + ".py:1234", "b" * 40, "")
    parts = [(COLLECT, np.array([0, 0.2, 0])), (long_name, 0.05), *USUAL]
    timed_job(tmp_path / "today", lambda *_: parts)
    timed_job(tmp_path / "yesterday", lambda *_: USUAL)
    text = cli("profile", "today", "yesterday").stdout
    assert "Meanwhile rank 1 spends" in " ".join(text.split())
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("ours", "theirs", "pairs"),
    [
        ([10, 11, 12], [11, 12, 13], {(10, 11), (11, 12), (12, 13)}),
        ([10, 11, 20, 21], [10, 11, 25, 26], {(10, 10), (11, 11), (20, 25), (21, 26)}),
        ([10, 12], [10, 14], {(10, 10), (12, 14)}),
        ([10, 12, 20], [10, 14, 20], {(10, 10), (20, 20)}),
        ([10, 20], [5, 10], {(10, 10)}),
    ],
)
def test_lines_are_matched_as_an_edit_could_have_moved_them(ours, theirs, pairs):
    def of(lines):
        return Profile(1.0, 0.0, [Cost(Place(f"a.py:{n}", "main"), 0.1, 0, 0.1) for n in lines])

    both = (pair for pair in compare(of(ours), of(theirs)) if all(cost.seconds for cost in pair))
    assert {tuple(int(cost.place.line[5:]) for cost in pair) for pair in both} == pairs


def test_two_launches_of_one_run_are_compared(run):
    first = timed_job(run, lambda *_: USUAL, ranks=1)
    timed_job(run, lambda *_: USUAL[1:], ranks=1, header={"launch": "two", "after": first})
    found = profile(run, run, "--launch", 1)
    assert (found["launch"], found["other_launch"]) == (1, 2)
    assert (found["seconds_per_step"], found["other_seconds_per_step"]) == (0.5, 0.45)
    assert "no launch 3" in cli("profile", run, "--launch", 3, status=2).stderr


def test_a_run_without_steps_or_samples_says_so(tmp_path):
    RankFile(tmp_path / "one", 0).curve("loss", [0]).close()
    RankFile(tmp_path / "old", 0).curve("loss", range(9)).close()
    timed_job(tmp_path / "new", lambda *_: USUAL, seconds=10)
    assert (profile("one")["seconds_per_step"], profile("one")["places"]) == (None, [])
    assert "The other launch has not logged two steps" in cli("profile", "new", "one").stdout
    assert profile("old")["unattributed_seconds_per_step"] == 1
    assert "The other launch has no samples" in cli("profile", "new", "old").stdout
    assert "does not exist" in cli("profile", "new", "nowhere", status=1).stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(by_length(usual=10, long=40)))
def test_odd_clocks_steps_and_counts_give_plain_numbers(run, seed):
    dice = random.Random(seed)
    begin, stride = dice.choice([1000.0, 1000.0, 1e14]), dice.choice([1, 1, 100, 2**50])
    for rank in range(ranks := dice.choice([1, 2, 9])):
        file, now = RankFile(run, rank, world_size=ranks), begin
        for step in range(dice.choice([2, 5, 120])):
            now += dice.choice([0, 0, 0.5, 0.5, 0.5, 3, -1][: 1 + seed % 7])
            at = dice.choice([now] * 99 + [0, math.nan, 1e18])
            file.scalars({"loss": 1, "time/a": dice.choice([0, 1, -1])}, step % 70 * stride, at)
            count = lambda: dice.choice([0, 1, 300, 600, 600, 2**30])  # noqa: E731
            odd = {"places": [(p, count()) for p in (LOADING, BACKWARD, ("?", "", ""))]}
            odd |= {"waits": [(count(), count())], "samples": count()}
            file.note(now, health=simulated_jobs.health(FORWARD) | odd)
        file.close()
    status = json.loads(cli("status", run, "--json").stdout)
    assert all(0 < found["share"] <= 1 for found in status["bottlenecks"])
    assert not re.search("NaN|Infinity", cli("profile", run, run, "--json").stdout)
    assert "launch 1" in cli("profile", run).stdout
