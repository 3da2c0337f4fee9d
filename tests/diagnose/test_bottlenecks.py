"""What costs time and is no rank's fault, and all that must not be taken for it."""

import json

import numpy as np
import pytest

from tbmux._diagnose.status import take_status
from tbmux._diagnose.timing import recent
from tbmux._reader.query.run import Run
from tests.support.processes import TRAINING, cli, execute, forking_torchrun, script
from tests.support.quick import by_length, only_long
from tests.support.timed_jobs import (
    BACKWARD,
    BARRIER,
    COLLECT,
    FORWARD,
    ITEM,
    LOADING,
    SAVE,
    on_gpu,
    timed_job,
)

SEEDS = range(by_length(usual=1, long=10))
TRAINS = [(FORWARD, 0.1), (BACKWARD, 0.05)]


def report(run):
    status = take_status(Run(run))
    assert status.is_healthy()
    return json.loads(json.dumps(status.to_json()))


def one_of(ranks, chosen, seconds):
    return seconds * (np.arange(ranks) == chosen)


def in_turn(ranks, *, every=2, wait=BACKWARD):
    def parts(step, dice):
        pause = one_of(ranks, dice.integers(ranks), 0.6) * (step % every == 0)
        return [(FORWARD, 0.04), (COLLECT, pause), (wait, 0.01)]

    return parts


def two_stages(rank):
    return [["1", rank % 2, "mesh_pp", 2, rank // 2, 9]]


HEALTHY = {
    "steady": (lambda *_: [(LOADING, 0.02), *TRAINS], {}),
    "a slow network": (lambda *_: [(FORWARD, 0.1), (BACKWARD, 0.6)], {}),
    "a network that varies": (lambda _, d: [(FORWARD, 0.1), (BACKWARD, d.uniform(0.1, 1))], {}),
    "a slow first batch": (lambda s, _: [(LOADING, 30 * (s == 0)), *TRAINS], {"seconds": 50}),
    "a slow first step": (lambda s, _: [(LOADING, 30 * (s == 1)), *TRAINS], {"seconds": 50}),
    "a quick start": (lambda s, _: TRAINS if s > 300 else [(FORWARD, 0.01)], {}),
    "a validation that waits for data": (
        lambda s, d: [(LOADING, d.uniform(20, 30, 3) * (s == 400)), (BARRIER, 0), *TRAINS],
        {},
    ),
    "checkpoints, by each rank in turn": (
        lambda s, _: [(SAVE, one_of(3, s // 70 % 3, 8) * (s % 70 == 0)), (BARRIER, 0), *TRAINS],
        {},
    ),
    "gradients that accumulate": (
        lambda s, _: [(FORWARD, 0.2), *[(BACKWARD, 0.6), (COLLECT, 0.3)] * (s % 4 == 0)],
        {"ranks": 16},
    ),
    "gradients that accumulate, seldom logged": (
        lambda s, _: [(FORWARD, 0.2), *[(BACKWARD, 0.6)] * (s % 2)],
        {"every": 10},
    ),
    "batches that are sorted by length": (
        lambda _, d: [(FORWARD, length := d.uniform(0.05, 0.5)), (BACKWARD, 2 * length)],
        {"timer": FORWARD},
    ),
    "phases": (lambda s, _: [(FORWARD, 0.1 + 0.1 * (s // 150 % 2))], {"seconds": 180}),
    "a loader that a device hides": (lambda *_: [(LOADING, 0.2), (ITEM, 0.2)], {}),
    "a loader that a busy GPU hides": (
        lambda *_: [(LOADING, 0.35), (FORWARD, 0.05)],
        {"machine": on_gpu(busy=97)},
    ),
    "a loader that varies, and that a device hides": (
        lambda _, d: [(LOADING, load := d.uniform(0, 0.45, 3)), (ITEM, 0.5 - load.max())],
        {"timer": LOADING},
    ),
    "a pipeline whose first stage loads": (
        lambda *_: [(LOADING, np.array([0.2, 0.2, 0, 0])), (FORWARD, 0.3), (BACKWARD, 0)],
        {"ranks": 4, "groups": two_stages},
    ),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_has_no_bottleneck(run, name, seed):
    parts, options = HEALTHY[name]
    timed_job(run, parts, seed=seed, **options)
    assert report(run)["bottlenecks"] == []


def slowing(step, _):
    return [*TRAINS, (COLLECT, 0.15 * (step > 900))]


COSTLY = {
    "input": (lambda *_: [(LOADING, 0.45), *TRAINS], {}, 0.75, "data.py:14"),
    "input, in bursts": (lambda s, _: [(LOADING, 1.8 * (s % 8 == 0)), *TRAINS], {}, 0.6, "data.py"),
    "input, seldom logged": (
        lambda *_: [(LOADING, 0.45), *TRAINS],
        {"every": 200, "seconds": 700},
        0.75,
        "data.py:14",
    ),
    "input, for one process": (lambda *_: [(LOADING, 0.45), *TRAINS], {"ranks": 1}, 0.75, "data"),
    "input, of which a GPU hides a part": (
        lambda *_: [(LOADING, 0.45), (FORWARD, 0.05)],
        {"machine": on_gpu(busy=60)},
        0.4,
        "data.py:14",
    ),
    "uneven": (in_turn(3), {}, 0.57, "likely in collect (train.py:70)."),
    "uneven, at each step": (in_turn(2, every=1), {"ranks": 2}, 0.46, "collect (train.py:70)"),
    "uneven, on a device": (in_turn(3, wait=ITEM), {}, 0.57, "collect (train.py:70)"),
    "uneven, among many": (
        in_turn(64, every=4),
        {"ranks": 64},
        0.74,
        "is in collect (train.py:70).",
    ),
    "uneven, by a timer": (
        lambda _, d: [(FORWARD, d.uniform(0, 0.1, 16)), (BACKWARD, 0.01)],
        {"ranks": 16, "timer": FORWARD, "every": 1},
        0.42,
        "The timer 'part'",
    ),
    "slowdown": (slowing, {"seconds": 220}, 0.5, "300 ms, against 150 ms earlier"),
    "slowdown, and its line": (slowing, {"seconds": 220}, 0.5, "is in collect (train.py:70)"),
}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", COSTLY)
def test_a_bottleneck_has_its_share_and_its_line_and_is_no_finding(run, name, seed):
    parts, options, share, words = COSTLY[name]
    timed_job(run, parts, seed=seed, **options)
    found = report(run)
    [bottleneck] = found["bottlenecks"]
    assert (bottleneck["kind"], found["findings"]) == (name.partition(",")[0], [])
    assert bottleneck["share"] == pytest.approx(share, abs=0.12)
    assert words in bottleneck["message"]


def test_what_a_slow_rank_explains_is_no_bottleneck(run):
    timed_job(run, lambda s, _: [(LOADING, one_of(3, 1, 0.4) * (s > 900)), *TRAINS], seconds=220)
    found = report(run)
    assert ([f["kind"] for f in found["findings"]], found["bottlenecks"]) == (["slow"], [])


def test_a_slowdown_is_found_from_the_ends_of_a_long_launch(run, monkeypatch):
    [file] = timed_job(run, slowing, ranks=1, seconds=2000)
    monkeypatch.setattr(recent, "_MOST_BYTES", file.written // 8)
    assert [found["kind"] for found in report(run)["bottlenecks"]] == ["slowdown"]


def test_the_text_has_a_bottleneck_within_80_columns(run):
    timed_job(run, COSTLY["input"][0])
    text = cli("status", "run", "--check").stdout
    assert "\nINPUT  The job waits for data for 7" in text
    assert max(map(len, text.splitlines())) <= 80


def test_a_rank_has_its_coordinates(run):
    timed_job(run, lambda *_: TRAINS, ranks=4, seconds=5, groups=two_stages)
    assert [rank["coordinates"] for rank in report(run)["ranks"]] == [
        {"pp": n} for n in (0, 0, 1, 1)
    ]


JOB = """
    import sys, time, torch, tbmux

    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 40

        def __getitem__(self, index):
            time.sleep(0.2 * (case != "uneven"))
            if case == "head start" and rank == index == 0:
                time.sleep(1)
            return torch.ones(2)

    def collect():
        time.sleep(0.5)

    torch.distributed.init_process_group("gloo")
    rank, case, writer = torch.distributed.get_rank(), sys.argv[2], tbmux.SummaryWriter(sys.argv[1])
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loader = torch.utils.data.DataLoader(Data(), num_workers=int(case in ("workers", "head start")))
    for step, batch in enumerate(loader):
        if case == "uneven" and step % 2 == rank:
            collect()
        model(batch).sum().backward()
        writer.add_scalar("loss", 1.0, step)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["head start", only_long("workers"), only_long("no workers"), only_long("uneven")]
)
def test_a_real_job_shows_where_its_time_goes(run, case):
    execute(*forking_torchrun(2, imports=TRAINING), script(JOB)[1], run, case)
    kind, function = ("uneven", "collect") if case == "uneven" else ("input", "__getitem__")
    [found] = report(run)["bottlenecks"]
    assert (found["kind"], function in found["message"]) == (kind, True)
    places = json.loads(cli("profile", run, "--json").stdout)["places"]
    assert function in [place["function"] for place in places[:2]]
