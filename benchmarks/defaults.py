"""What a user gets who changes only the import: a sweep of short trials, and a very large job."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

import tbmux
from benchmarks.measure import Row, check_values, duration, merged_files
from benchmarks.simulated import Writer, scalars
from tests.support.browser import new_page
from tests.support.tensorboard import LOADERS, Server

TRIALS, REPEATS = 200, 5
RANKS, TAGS, STEPS = 1024, [f"train/metric_{number}" for number in range(100)], 200

_SWEEP = """
import importlib, sys, time
SummaryWriter = importlib.import_module(sys.argv[1]).SummaryWriter
began = time.perf_counter()
for trial in range(int(sys.argv[3])):
    with SummaryWriter(f"{sys.argv[2]}/{trial}") as writer:
        for step in range(int(sys.argv[4])):
            writer.add_scalar("loss", 1 / (step + 1), step)
            writer.add_scalar("accuracy", step / 100, step)
        writer.add_hparams({"lr": trial / 1000}, {"best": 0.5})
print(time.perf_counter() - began)
"""


def _sweep(module: str, directory: Path, steps: int) -> tuple[float, float]:
    """Return the seconds of the whole script, and those of its trials alone."""
    line = [sys.executable, "-c", _SWEEP, module, directory, str(TRIALS), str(steps)]
    began = time.perf_counter()
    trials = float(subprocess.check_output(line))
    seconds = time.perf_counter() - began
    for trial in range(TRIALS):
        check_values(merged_files(directory / str(trial)), 2 * steps)
    return seconds, trials


def sweep(scratch: Path) -> Iterator[Row]:
    for steps in (10, 50):
        modules = "tbmux", "torch.utils.tensorboard"
        pairs = [
            [_sweep(module, scratch / f"{module}-{steps}-{repeat}", steps) for module in modules]
            for repeat in range(REPEATS)
        ]
        for part, name in enumerate(["the whole script", "without Python's start and the imports"]):
            ours, theirs = (statistics.median(pair[n][part] for pair in pairs) for n in range(2))
            work = f"{TRIALS} trials of {steps} steps, with a writer each: {name}"
            cells = work, duration(ours), f"torch {duration(theirs)}", f"{ours / theirs:.2f} times"
            yield Row(*cells, "at most 1.5 times", ours <= 1.5 * theirs)


def first_chart(scratch: Path) -> Iterator[Row]:
    """Time TensorBoard from its start until a browser has drawn a whole curve."""
    run, records = scratch / "run", scalars(range(STEPS), TAGS)
    for rank in range(RANKS):
        Writer(run, rank, RANKS).write(records).close()
    tbmux.merge(run)
    for loader in LOADERS:
        with new_page(viewport={"width": 1280, "height": 800}) as page:
            began, server = time.perf_counter(), Server(run, loader, "--reload_interval=5")
            try:
                while not _draws_a_chart(page, server):
                    if time.perf_counter() - began > 120:
                        break
                seconds = time.perf_counter() - began
            finally:
                server.stop()
        work = f"The first chart of {RANKS:,} ranks and {len(TAGS)} tags, in the {loader} loader"
        yield Row(work, duration(seconds), "", "", "15 s", seconds <= 15)


def _draws_a_chart(page: Page, server: Server) -> bool:
    """Load the page once the last step of a curve is there, as a person would by reloading."""
    try:
        is_loaded = len(server.scalars(TAGS[0])) == STEPS
    except OSError:
        is_loaded = False
    if not is_loaded:
        time.sleep(0.1)
        return False
    page.goto(f"{server.url}/#timeseries")
    page.locator("scalar-card line-chart svg path[d*=L]").first.wait_for(
        state="attached", timeout=60_000
    )
    return True
