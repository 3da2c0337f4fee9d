"""What the merge costs late in a job's life, against the same job ten times younger."""

import logging
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import tbmux
from benchmarks.measure import TBMUX, Row, check_values, command, duration, events, merged_files
from benchmarks.simulated import TAGS, Writer, scalars
from tbmux._merge.merger import Merger

PASSES, CLOSES, FIRST_STEP = 120, 7, 100_000

# A real writer, in a process that has never merged. It replaces rank 0 within the same launch.
_CLOSE = """
import os, sys, time, tbmux
run, world_size, step, lasts = sys.argv[1], *map(int, sys.argv[2:])
state = f"{run}/.tbmux/state"
before, writer = os.stat(state), tbmux.SummaryWriter(run, rank=0, world_size=world_size)
if lasts:  # until the helper has started, and made a pass
    writer.add_scalar("train/metric_0", 1.0, step)
    while os.stat(state).st_mtime_ns == before.st_mtime_ns:
        time.sleep(0.1)
    time.sleep(1)
for number in range(10):
    writer.add_scalar(f"train/metric_{number}", 1.0, step)
writer.flush()
began = time.perf_counter()
writer.close()
print(time.perf_counter() - began)
"""

History = Callable[[Path, int], list[Writer]]
"""Writes a run's past, at some size, and returns the writers that are open now."""


def launches(run: Path, count: int) -> list[Writer]:
    """64 ranks, killed after 50 steps each time and resumed 5 steps back."""
    ranks: list[list[Writer]] = [[] for _ in range(64)]
    for number in range(count):
        records = scalars(range(45 * number, 45 * number + 50))
        for rank, earlier in enumerate(ranks):
            launch = "last" if number == count - 1 else f"launch{number}"
            earlier.append(Writer(run, rank, 64, launch, earlier).write(records))
    return [earlier[-1] for earlier in ranks]


def files(run: Path, count: int) -> list[Writer]:
    """One rank, whose writer is closed and opened again."""
    writer = Writer(run, 0, 1)
    for number in range(count):
        writer.write(scalars([number])).close().reopen()
    return [writer]


def workers(run: Path, count: int) -> list[Writer]:
    """8 ranks, whose DataLoader workers each log a few points and end."""
    ranks = [[Writer(run, rank, 8).write(scalars([0]))] for rank in range(8)]
    for number in range(count // 8):
        records = scalars(range(5 * number, 5 * number + 5), ["data/seconds"])
        for rank, earlier in enumerate(ranks):
            earlier.append(
                Writer(run, rank, 8, earlier=earlier, worker=True).write(records).close()
            )
    return [earlier[0] for earlier in ranks]


def tags(run: Path, count: int) -> list[Writer]:
    """512 ranks, which have logged many tags once and go on with ten."""
    records = scalars([0], [*TAGS, *(f"utterance/{number}" for number in range(count - 10))])
    return [Writer(run, rank, 512).write(records) for rank in range(512)]


class Costs(NamedTuple):
    """Seconds."""

    from_scratch: float
    live_pass: float
    last_close: float
    brief_close: float
    """That of a process that ends before a helper would start, and so loads the state itself."""


def costs(run: Path, history: History, count: int) -> Costs:
    writers = history(run, count)
    os.sync()
    from_scratch = command(*TBMUX, "merge", run, "--ranks", "all").seconds
    merger, passes = Merger(str(run), automatic=True), []
    for step in range(FIRST_STEP, FIRST_STEP + PASSES + 1):
        for writer in writers:
            writer.write(scalars([step]))
        began = time.perf_counter()
        merger.merge(live=True)
        passes.append(time.perf_counter() - began)
    for writer in writers:
        writer.close()
    merger.merge()

    steps = range(FIRST_STEP + PASSES + 1, FIRST_STEP + PASSES + 1 + 2 * CLOSES)
    line = [sys.executable, "-c", _CLOSE, str(run), str(len(writers))]
    env = os.environ | {"TBMUX_LAUNCH": "last"}
    closes = [float(subprocess.check_output([*line, str(n), str(n % 2)], env=env)) for n in steps]
    shown = {e.step for e in events(merged_files(run)) for v in e.summary.value if v.tag == TAGS[0]}
    if not shown >= set(range(FIRST_STEP, steps.stop)):
        raise SystemExit(f"{run} lacks steps")
    shutil.rmtree(run)
    # The first pass loads the state. The mean of the others includes those that save a snapshot.
    brief, lasting = (statistics.median(closes[(n - steps[0]) % 2 :: 2]) for n in (0, 1))
    return Costs(from_scratch, statistics.mean(passes[1:]), lasting, brief)


def at_most(work: str, large: float, small: float, target: float) -> Row:
    cells = (
        work,
        duration(large),
        f"a tenth of them {duration(small)}",
        f"{large / small:.1f} times",
    )
    return Row(*cells, f"at most {target:g}", large / small <= target)


def ageing(history: History, count: int, what: str) -> Callable[[Path], Iterator[Row]]:
    def rows(scratch: Path) -> Iterator[Row]:
        small, large = (costs(scratch / "run", history, size) for size in (count // 10, count))
        yield at_most(f"A live pass after {count:,} {what}", large.live_pass, small.live_pass, 2)
        yield at_most("… the last `close()`", large.last_close, small.last_close, 2)
        yield at_most(
            "… of a process that lives under 2 s", large.brief_close, small.brief_close, 2
        )
        if history is launches:
            yield at_most("… a merge from scratch", large.from_scratch, small.from_scratch, 12)

    return rows


def epochs(scratch: Path) -> Iterator[Row]:
    """Open a writer, log and close it, as a script does that makes a writer for each epoch."""
    seconds = []
    for epoch in range(2000):
        began = time.perf_counter()
        with tbmux.SummaryWriter(scratch / "run") as writer:
            for tag in TAGS:
                writer.add_scalar(tag, 1.0, epoch)
        seconds.append(time.perf_counter() - began)
    check_values(merged_files(scratch / "run"), 2000 * len(TAGS))
    small, large = statistics.mean(seconds[150:200]), statistics.mean(seconds[-50:])
    yield at_most("A writer that is opened and closed, after 2,000 others", large, small, 2)


def stream_bytes(scratch: Path) -> Iterator[Row]:
    """Make a pass after each bit of news, and compare the stream with one from scratch."""

    def new_tags(writers: list[tbmux.SummaryWriter], _: object, step: int) -> None:
        for writer in writers:
            for number in range(20):
                writer.add_scalar(f"utterance/{step}_{number}", 1.0, step)

    def a_line(_: object, handler: tbmux.LogHandler, step: int) -> None:
        text = f"epoch {step}: the loss is 0.123, and the validation took 45.6 s"
        handler.handle(logging.makeLogRecord({"msg": text, "levelno": logging.INFO, "name": "job"}))

    for work, log, passes in [
        ("4,800 tags that appear", new_tags, 240),
        ("150 lines", a_line, 150),
    ]:
        run, size = scratch / log.__name__, 2 if log is new_tags else 1
        writers = [
            tbmux.SummaryWriter(run, rank=r, world_size=size, auto_merge=False) for r in range(size)
        ]
        handler, merger = tbmux.LogHandler(run), Merger(str(run))
        for step in range(passes):
            log(writers, handler, step)
            for each in (handler, *writers):
                each.flush()
            merger.merge(live=True)
        for writer in writers:
            writer.add_scalar("done", 1.0, 0)
            writer.close()
        merger.merge()
        live = sum(file.stat().st_size for file in merged_files(run))
        tbmux.merge(run, out=scratch / f"{log.__name__}-clean")
        clean = merged_files(scratch / f"{log.__name__}-clean")[0].stat().st_size
        cells = (
            f"{live / 1e3:,.0f} kB",
            f"from scratch {clean / 1e3:,.0f} kB",
            f"{live / clean:.2f} times",
        )
        yield Row(
            f"A live stream of {work} over {passes} passes", *cells, "at most 2", live <= 2 * clean
        )
