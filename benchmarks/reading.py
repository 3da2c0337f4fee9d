"""What it costs to ask a run for its scalars."""

import json
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import tbmux
from benchmarks.measure import Row, duration, faster
from benchmarks.simulated import TAGS, Writer, scalars
from tbmux._reader.query.run import Run

RANKS, STEPS, REPEATS = 1024, 1000, 5
POINTS = RANKS * STEPS * len(TAGS)


def seconds(count_points: Callable[[], int], expected: int) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        if (found := count_points()) != expected:
            raise SystemExit(f"read {found:,} points, and not {expected:,}")
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def rust_loader_seconds(run: Path) -> float:
    """Time the default loader from the server's start until it has the stream's last point."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    options = [f"--logdir={run}", "--host=127.0.0.1", "--port=0", "--load_fast=true"]
    line = [sys.executable, "-m", "tensorboard.main", *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(
                word for text in server.stderr for word in text.split() if "127.0.0.1" in word
            )
            began = time.perf_counter()
            while time.perf_counter() - began < 300:
                time.sleep(0.25)
                try:
                    found = json.load(
                        direct.open(f"{url}data/plugin/scalars/scalars?run=.&tag={TAGS[0]}")
                    )
                except OSError:
                    continue
                if found[-1][1] == STEPS - 1:
                    return time.perf_counter() - began
        finally:
            server.terminate()
    raise SystemExit("TensorBoard never showed the last step")


def questions(scratch: Path) -> Iterator[Row]:
    run, records = scratch / "run", scalars(range(STEPS))
    for rank in range(RANKS):
        Writer(run, rank, RANKS).write(records).close()
    unmerged = seconds(lambda: len(tbmux.read_scalars(run)), POINTS)
    tbmux.merge(run, ranks="all")
    table, loader = seconds(lambda: len(tbmux.read_scalars(run)), POINTS), rust_loader_seconds(run)
    work, peer = "`read_scalars` of 10M points from 1,024 ranks, a point", "the default loader"
    yield faster(work, table / POINTS, peer, loader / POINTS, 4)
    yield faster("… of a run that was never merged", unmerged / POINTS, peer, loader / POINTS, None)

    def count(tags: list[str]) -> int:
        return Run(run).select(lambda series: series.tag in tags).points().size

    of_all = seconds(lambda: count(TAGS), POINTS)
    of_one = seconds(lambda: count(TAGS[3:4]), POINTS // len(TAGS))
    cells = duration(of_one), f"all ten {duration(of_all)}", f"{of_one / of_all:.2f} of the time"
    yield Row("One tag of those ten, from a new reader", *cells, "under 0.2", of_one < of_all / 5)
