"""Findings in simulated jobs. The benchmark counts how often they are right."""

import math
import os
import time

import click
import numpy as np
import pytest

import tbmux
from tbmux._cli import status_text
from tbmux._diagnose import observe
from tbmux._diagnose.status import take_status
from tbmux._format import events
from tbmux._reader.query.run import Run
from tests.support.quick import by_length, only_long
from tests.support.ranks import RankFile
from tests.support.simulated_jobs import (
    BACKWARD,
    BARRIER,
    FAULTS,
    FORWARD,
    LOADING,
    health,
    simulate,
)

RECEIVING = ["stage.py:20", "recv", "exchange"]
LOST = {"type": "RuntimeError", "message": "Connection closed by peer", "traceback": "", "line": ""}
OWN = {"type": "KeyError", "message": "'x'", "traceback": "", "line": "train.py:3"}


def status(run, **options):
    return take_status(Run(run), **options)


def found(run):
    return [(finding.kind, finding.ranks) for finding in status(run).findings]


def job(run, ranks):
    return [RankFile(run, rank, world_size=ranks, host=f"n{rank}") for rank in range(ranks)]


def log(run, **tags):
    """Each tag has an array of steps by ranks."""
    for rank, file in enumerate(job(run, next(iter(tags.values())).shape[1])):
        for step in range(len(next(iter(tags.values())))):
            file.scalars({tag: float(values[step, rank]) for tag, values in tags.items()}, step)
        file.close()


def noise(steps, ranks):
    return np.random.default_rng(0).normal(2, 0.1, (steps, ranks))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_the_one_finding(tmp_path, fault):
    missed = 0
    for seed in range(by_length(usual=2, long=4)):
        planted = simulate(tmp_path / str(seed), seed, fault)
        findings = found(tmp_path / str(seed))
        assert findings in ([planted], [])
        missed += not findings
    assert missed <= (fault == "spike")  # under the heaviest tails, one can pass for noise


@pytest.mark.parametrize("seed", range(by_length(quick=3, usual=8, long=20)))
def test_a_healthy_job_has_none(run, seed):
    simulate(run, seed)
    assert found(run) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", [only_long(None), "stuck"])
def test_1024_ranks_read_well_at_80_columns(run, fault):
    planted = simulate(run, 0, fault, ranks=1024, steps=100)
    report = status(run)
    assert [finding[:2] for finding in report.findings] == [planted] * bool(fault)
    lines = status_text.render("run", report).splitlines()
    assert len(lines) < 16
    assert max(len(click.unstyle(line)) for line in lines) <= 80


@pytest.mark.parametrize("merge", [False, True])
def test_a_spike_long_ago_is_found_through_the_index(run, monkeypatch, merge):
    monkeypatch.setattr(observe, "_MAX_STEPS", 40)
    loss = noise(300, 4)
    loss[:5] *= 50  # as training begins
    loss[100, 2] = 20
    log(run, loss=loss)
    if merge:
        tbmux.merge(run)
    assert [finding[:2] + finding[3:5] for finding in status(run).findings] == [
        ("outlier", [2], "loss", 100)
    ]


def test_of_two_ranks_the_one_that_leaves_its_own_curve_has_spiked(run):
    loss = noise(100, 2)
    loss[50, 1], loss[70] = 40, [60, 90]  # the second is the batch's fault
    log(run, loss=loss)
    assert [(f.ranks, f.step) for f in status(run).findings] == [([1], 50)]


def test_a_rank_that_has_always_been_far_from_a_rest_that_is_alike(run):
    log(run, loss=noise(100, 4) * [1, 1, 2, 1], shards=noise(100, 4) * [1, 1.3, 9, 0.8])
    assert [(f.kind, f.ranks, f.tag) for f in status(run).findings] == [("outlier", [2], "loss")]


def test_a_rank_that_falls_behind_in_the_first_steps_has_drifted(run):
    learning = 1 / np.sqrt(1 + np.arange(500) / 4)
    loss = learning[:, None] * [1.15, 1, 0.95, 1] * noise(500, 4) ** 0.1
    loss[:, 1] = 0.6 + 0.4 * learning
    log(run, loss=loss)
    assert found(run) == [("outlier", [1])]


def test_a_rank_has_one_finding_for_one_cause(run, monkeypatch):
    monkeypatch.setattr(observe, "_MAX_STEPS", 40)
    norm, lr, loss = noise(200, 1) * np.ones(4), np.full((200, 4), 0.1), noise(200, 4)
    norm[60:, 3] *= 9
    lr[80:, 3], loss[190, 3] = 0.2, 99
    log(run, norm=norm, lr=lr, loss=loss)
    assert [(f.kind, f.ranks, f.step) for f in status(run).findings] == [("diverged", [3], 60)]


def log_replica(file, what, steps):
    """Rank 0 differs from step 30 on."""
    for step in steps:
        value = step + 0.5 * (file.header.rank == 0 and step >= 30)
        if what == "norm":
            file.scalars({"norm": value}, step)
        else:
            note = {"fingerprint": {"tag": what, "expect": "same", "parts": {"": str(value)}}}
            file.data += events.note_record(2000.0, note, step)
    return file.write()


@pytest.mark.parametrize("what", ["norm", "weights"])
def test_a_tie_waits_for_a_rank_that_has_yet_to_write(run, what):
    first, late, last = job(run, 3)
    for file, steps in [(first, 40), (late, 30), (last, 40)]:
        log_replica(file, what, range(steps))
    assert found(run) == []
    log_replica(late, what, range(30, 32))
    [finding] = status(run).findings
    assert (finding.kind, finding.ranks, finding.step) == ("diverged", [0], 30)


@pytest.mark.parametrize("what", ["norm", "weights"])
@pytest.mark.parametrize(("ranks", "has_ended", "named"), [(5, False, [0]), (3, True, [2])])
def test_nothing_waits_for_a_rank_that_cannot_change_it(run, what, ranks, has_ended, named):
    files = job(run, ranks)
    for file in files:
        log_replica(file, what, range(30 if file is files[1] else 40))
        if has_ended:
            file.close()
    [finding] = status(run).findings
    assert (finding.ranks, "differs on rank" in finding.message) == (named, True)


def test_nan_is_not_said_to_have_begun_on_a_rank_while_another_has_yet_to_write(run):
    loss = noise(50, 3)
    loss[30:, 2] = loss[31:] = math.nan
    files = job(run, 3)
    for rank, file in enumerate(files):
        for step in range(29 if rank == 2 else 50):
            file.scalars({"loss": float(loss[step, rank])}, step)
        file.write()
    [finding] = status(run).findings
    assert finding.message.endswith(
        "NaN or inf: 'loss' at step 31, and ever since. Rank 2 has yet to write that step."
    )
    files[2].scalars({"loss": math.nan}, 30).write()
    [finding] = status(run).findings
    assert (finding.ranks, "NaN or inf first" in finding.message) == ([2], True)


def test_nan_is_traced_to_its_beginning_past_an_earlier_overflow(run):
    loss, norm = noise(50, 3), noise(50, 1) * np.ones(3)
    loss[10, 0] = norm[10] = math.inf
    loss[30:, 2] = loss[31:] = norm[30:] = math.nan
    log(run, norm=norm, loss=loss)
    assert [(f.kind, f.ranks, f.tag, f.step) for f in status(run).findings] == [
        ("nonfinite", [2], "loss", 30)
    ]


def test_nan_that_keeps_coming_back_on_one_rank(run):
    loss = noise(100, 3)
    loss[20::9, 1] = math.nan
    log(run, loss=loss)
    assert found(run) == [("nonfinite", [1])]


@pytest.mark.parametrize(
    ("endings", "ranks", "words"),
    [
        ([LOST, OWN, None], [1], "Rank 1 on n1 failed first: KeyError: 'x' (train.py:3)"),
        ([LOST, LOST | {"type": "ConnectionResetError"}, None], [1], "ConnectionResetError"),
        ([OWN | {"type": "KeyboardInterrupt"}] * 3, [0, 1, 2], "were interrupted"),
        ([OWN, OWN, OWN], [0, 1, 2], "failed: KeyError"),
        ([LOST, LOST, None], [2], "was killed, and left no error"),
        ([None, None, None], [], "time limit"),
        (["closed", LOST, LOST], [0], "ended early"),
        (["crashed", None, None], [0], "recorded no error"),
        ([LOST, LOST, LOST], [0, 1, 2], "no rank recorded a cause"),
    ],
)
def test_who_failed_first_whatever_the_clocks_say(run, endings, ranks, words):
    for rank, (file, ending) in enumerate(zip(job(run, 3), endings, strict=True)):
        file.curve("loss", [7])
        if ending:
            note = (
                {"end": ending} if isinstance(ending, str) else {"end": "crashed", "error": ending}
            )
            file.note(time=9000.0 * (rank in ranks), **note)
        os.utime(file.write().path, (time.time() - 100,) * 2)
    [finding] = status(run).findings
    assert (finding.kind, finding.ranks, finding.step) == ("crashed", ranks, 7)
    assert words in finding.message


@pytest.mark.parametrize(
    ("places", "seconds", "ranks"),
    [
        ([BACKWARD, LOADING], 40, [1]),
        ([BACKWARD, LOADING], 20, None),
        ([LOADING, BACKWARD, LOADING, LOADING], 40, [0, 2, 3]),
        ([BACKWARD, BARRIER, BACKWARD], 40, [1]),
        ([BACKWARD, BACKWARD], 999, None),
        ([LOADING, FORWARD], 999, None),
        ([BACKWARD, None, BACKWARD], 40, [1]),
        ([BACKWARD, None, None], 40, None),
    ],
)
def test_for_whom_the_others_wait(run, places, seconds, ranks):
    for file, place in zip(job(run, len(places)), places, strict=True):
        if place:
            file.note(idle=seconds, still=seconds, health=health(place, samples=600)).write()
    assert found(run) == [("stuck", ranks)] * bool(ranks)


def test_a_rank_on_another_host_that_falls_silent_may_only_hang(run):
    waiting, silent = job(run, 2)
    waiting.note(idle=700, still=700, health=health(BACKWARD, samples=600)).write()
    silent.note(idle=0, health=health(FORWARD, samples=600)).write()
    os.utime(silent.path, (time.time() - 700,) * 2)
    [finding] = status(run).findings
    assert (finding.kind, finding.ranks) == ("stuck", [1])
    assert all(words in finding.message for words in ("12 min", "GIL", "forward (model.py:30)"))


def test_a_hang_is_still_named_after_the_time_out_has_ended_the_job(run):
    for file, place in zip(job(run, 3), [BACKWARD, BACKWARD, LOADING], strict=True):
        file.note(idle=600, still=600, health=health(place, samples=600))
        if file.header.rank == 0:
            file.note(end="crashed", error=LOST)
        os.utime(file.write().path, (time.time() - 9000,) * 2)
    assert found(run) == [("stuck", [2])]


@pytest.mark.parametrize(("wait", "expected"), [(BACKWARD, [("slow", [0])]), (RECEIVING, [])])
def test_the_stages_of_a_pipeline_may_differ(run, wait, expected):
    for rank, file in enumerate(job(run, 3)):
        visits = [(wait if rank and n % 5 else FORWARD, n // 5) for n in range(600)]
        for step in range(9):
            file.scalars({"time/forward": 0.1 if rank else 0.5}, step, time=step / 2)
        file.note(idle=0, health=health(FORWARD, visits)).write()
    assert found(run) == expected


def test_a_timer_that_is_logged_every_tenth_step(run):
    for rank, file in enumerate(job(run, 4)):
        for step in range(0, 100, 10):
            file.scalars({"time/data": 0.21 if rank == 2 else 0.01}, step, time=step * 0.3)
        file.write()
    assert [(f.kind, f.ranks, f.tag) for f in status(run).findings] == [("slow", [2], "time/data")]


@pytest.mark.parametrize(
    ("tag", "stride", "total_steps"),
    [("loss by x", 8_388_608, 1000), ("loss by x", 8_388_608, None), ("loss vs samples", 32, None)],
)
def test_a_loss_that_is_also_logged_against_tokens(run, tag, stride, total_steps):
    [file] = job(run, 1)
    for step in range(1, 101):
        file.scalars({tag: 1.0}, step * stride).scalars({"loss": 1.0}, step)
    file.scalars({tag: 1.0}, 101 * stride).curve("accuracy by epoch", [1, 2]).write()
    assert status(run, total_steps=total_steps).step == 100
