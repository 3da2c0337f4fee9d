"""How often status is right, and what health and findings cost."""

import shutil
import statistics
import threading
import time
import timeit
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

import tbmux
from benchmarks.measure import TBMUX, Row, command, duration
from tbmux._diagnose.status import take_status
from tbmux._reader.query.run import Run
from tests.support.simulated_jobs import FAULTS, simulate

HEALTHY_RUNS, RUNS_OF_A_FAULT = 500, 50
FIRST_SEED = 30_000  # the thresholds were chosen with lower ones


def _findings(run: Path) -> list[tuple[str, list[int]]]:
    found = [(f.kind, f.ranks) for f in take_status(Run(run)).findings]
    shutil.rmtree(run)
    return found


def accuracy(scratch: Path) -> Iterator[Row]:
    run, missed, alarms = scratch / "run", Counter(), 0
    for seed in range(FIRST_SEED, FIRST_SEED + HEALTHY_RUNS):
        simulate(run, seed, ranks=1024 if seed % 100 == 0 else None)
        alarms += bool(_findings(run))
    for fault in FAULTS:
        for seed in range(FIRST_SEED, FIRST_SEED + RUNS_OF_A_FAULT):
            missed[fault] += simulate(run, seed, fault) not in _findings(run)
    total = len(FAULTS) * RUNS_OF_A_FAULT
    found, wrong = 1 - missed.total() / total, alarms / HEALTHY_RUNS
    cells = f"{total - missed.total()} of {total}", f"missed: {dict(+missed)}", f"{found:.1%}"
    yield Row("Faults found", *cells, "95%", found >= 0.95)
    cells = f"{alarms} of {HEALTHY_RUNS}", "", f"{wrong:.1%}"
    yield Row("Healthy runs with a finding", *cells, "under 1%", wrong < 0.01)


def costs(scratch: Path) -> Iterator[Row]:
    yield from _health(scratch / "health")

    model = torch.nn.Sequential(*(torch.nn.Linear(2000, 2000) for _ in range(25)))
    with tbmux.SummaryWriter(scratch / "fingerprints") as writer:
        ours, copy = (
            statistics.median(timeit.repeat(action, number=1, repeat=7))
            for action in (
                lambda: writer.add_fingerprint("weights", model),
                lambda: [parameter.detach().clone() for parameter in model.parameters()],
            )
        )
    cells = duration(ours), f"a copy {duration(copy)}", f"{ours / copy:.2f} times"
    yield Row("A fingerprint of 100M parameters", *cells, "at most 2", ours <= 2 * copy)

    run = scratch / "large"
    planted = simulate(run, 0, "spike", ranks=1024, steps=1060)
    [summary] = tbmux.merge(run)
    seconds = statistics.median(command(*TBMUX, "status", run).seconds for _ in range(5))
    if planted not in _findings(run):
        raise SystemExit("status has missed the planted spike")
    work = f"`status` of 1,024 ranks and {summary.points / 1e6:.0f}M points"
    yield Row(work, duration(seconds), "", "", "under 3 s", seconds < 3)


def _health(run: Path) -> Iterator[Row]:
    """Take the sampling thread's own CPU time: it is far too little to show in the step's."""
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    batch = torch.randn(256, 256)

    def train(seconds: float, depth: int = 30) -> None:  # as deep as under a framework
        if depth:
            return train(seconds, depth - 1)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            model(batch).square().mean().backward()
        return None

    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_scalar("loss", 0, 0)
        train(35)
        [file], [thread] = (
            run.rglob("*.tbmux"),
            (t for t in threading.enumerate() if "health" in t.name),
        )
        clock = time.pthread_getcpuclockid(thread.ident)
        size, used = file.stat().st_size, time.clock_gettime(clock)
        train(60)
        share, daily = (time.clock_gettime(clock) - used) / 60, (file.stat().st_size - size) * 1440
    yield Row("Health: share of a step", f"{share:.2%}", "", "", "under 0.5%", share < 0.005)
    yield Row(
        "Health: bytes a rank a day", f"{daily / 1e6:.1f} MB", "", "", "under 10 MB", daily < 1e7
    )
