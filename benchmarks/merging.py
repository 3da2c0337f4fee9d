"""What one `tbmux merge` costs, as a whole command."""

import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.utils.tensorboard

import tbmux
from benchmarks.measure import (
    TBMUX,
    Cost,
    Row,
    check_values,
    command,
    duration,
    faster,
    merged_files,
    undo_merge,
)

REPEATS = 3


def write_scalars(run: Path, ranks: int, tags: int, steps: int, *, stock: bool = False) -> int:
    names = [f"train/metric_{number}" for number in range(tags)]
    for rank in range(ranks):
        if stock:
            writer = torch.utils.tensorboard.SummaryWriter(run / f"rank{rank}")
        else:
            writer = tbmux.SummaryWriter(run, rank=rank, world_size=ranks, auto_merge=False)
        with writer:
            for step in range(steps):
                for name in names:
                    writer.add_scalar(name, 1 / (step + rank + 1), step)
    return ranks * tags * steps


def median(costs: list[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def merge_from_scratch(run: Path, values: int, *options: str) -> Cost:
    costs = []
    for _ in range(REPEATS):
        undo_merge(run)
        os.sync()
        costs.append(command(*TBMUX, "merge", run, *options))
    check_values(merged_files(run), values)
    return median(costs)


def merge_scalars(run: Path, ranks: int, tags: int, steps: int) -> Cost:
    points = write_scalars(run, ranks, tags, steps)
    return merge_from_scratch(run, points + 3 * tags * steps + 1, "--ranks", "all")


def reduce_with_peer(run: Path, steps: int) -> float:
    write_scalars(run, 8, 10, steps, stock=True)
    program = Path(sys.executable).with_name("tb-reducer")
    cost = command(program, *sorted(run.iterdir()), "-o", run / "out", "-r", "mean,min,max")
    check_values(sorted(run.glob("out*/*")), 3 * 10 * steps)
    return cost.seconds


def memory(work: str, large: Cost, small: Cost) -> Row:
    ratio = large.megabytes / small.megabytes
    sizes = f"{large.megabytes:.0f} MB", f"a tenth of it {small.megabytes:.0f} MB"
    holds = large.megabytes < 150 and ratio < 1.25
    return Row(
        f"{work}: peak memory", *sizes, f"{ratio:.2f} times", "under 150 MB and 1.25 times", holds
    )


def scalars(scratch: Path) -> Iterator[Row]:
    run, work = scratch / "large", "Merge of 8 ranks and 5M points"
    large, small = merge_scalars(run, 8, 10, 62_500), merge_scalars(scratch / "small", 8, 10, 6250)
    # The peer gets a smaller run, and is not charged for its start-up.
    peer = reduce_with_peer(scratch / "peer", 5001) - reduce_with_peer(scratch / "tiny", 1)
    yield faster(
        f"{work}, a point", large.seconds / 5e6, "tensorboard-reducer", peer / 400_000, 100
    )
    yield memory(work, large, small)

    write_scalars(scratch / "one", 1, 1, 1)
    tbmux.merge(scratch / "one")
    for name in ("merge", "status"):
        idle, start = (
            median([command(*TBMUX, name, r) for _ in range(7)]).seconds
            for r in (run, scratch / "one")
        )
        cells = duration(idle), f"a run of one point {duration(start)}", f"{idle / start:.2f} times"
        yield Row(f"`{name}` with nothing new", *cells, "at most 1.25", idle / start <= 1.25)


def media(scratch: Path) -> Iterator[Row]:
    clip, costs = (torch.randn(5 * 22_050) * 3000).short(), {}
    for name, steps in [("small", 114), ("large", 1140)]:
        for rank in range(8):
            with tbmux.SummaryWriter(scratch / name, rank=rank, auto_merge=False) as writer:
                for step in range(steps):
                    writer.add_audio(f"Speaker_{step % 20}/generated", clip, step, 22_050)
        costs[name] = merge_from_scratch(scratch / name, 8 * steps)
    copies = []
    for _ in range(REPEATS):
        shutil.rmtree(scratch / "copy", ignore_errors=True)
        os.sync()
        copy = 'cp -r --reflink=never "$0" "$1" && sync "$1"/*/*'
        copies.append(command("sh", "-c", copy, scratch / "large" / "ranks", scratch / "copy"))
    ours, theirs, work = costs["large"].seconds, median(copies).seconds, "Merge of 2 GB of clips"
    cells = (
        duration(ours),
        f"`cp` and `sync` {duration(theirs)}",
        f"{ours / theirs:.1f} times as long",
    )
    yield Row(work, *cells, "at most 3", ours / theirs <= 3)
    yield memory(work, costs["large"], costs["small"])


def plain_tags(scratch: Path) -> Iterator[Row]:
    def compare(work: str, run: Path, default: int, plain: int) -> Row:
        ours = merge_from_scratch(run, plain, "--plain-tags").seconds
        theirs = merge_from_scratch(run, default, "--no-plain-tags").seconds
        cells = duration(ours), f"default tags {duration(theirs)}", f"{ours / theirs:.2f} times"
        return Row(f"Plain tags, {work}", *cells, "at most 1", ours <= theirs)

    def logged(name: str, ranks: int, steps: int, log: Callable[[Any, int, int], None]) -> Path:
        for rank in range(ranks):
            with tbmux.SummaryWriter(scratch / name, rank=rank, auto_merge=False) as writer:
                for step in range(steps):
                    log(writer, rank, step)
        return scratch / name

    tags, steps = [f"train/metric_{number}" for number in range(200)], 100
    counts = 51_800 * steps + 1, 600 * steps + 1
    for work, differs_from in {"that differ": 0, "that differ only at the end": steps - 1}.items():

        def numbers(writer: Any, rank: int, step: int, first: int = differs_from) -> None:
            for tag in tags:
                writer.add_scalar(tag, float(step + rank * (step >= first)), step)

        yield compare(
            f"256 ranks and 200 scalars {work}", logged(work, 256, steps, numbers), *counts
        )

    weights, sound = torch.randn(10_000), (torch.randn(5 * 22_050) * 3000).short()
    run = logged(
        "h", 64, 200, lambda w, rank, step: w.add_histogram("h", weights * (rank + 1), step)
    )
    yield compare("64 ranks' histograms", run, 64 * 200, 200)
    run = logged("a", 8, 250, lambda w, rank, step: w.add_audio("a", sound + rank, step))
    yield compare("8 ranks' different clips", run, 8 * 250, 8 * 250)


def growth(scratch: Path) -> Iterator[Row]:
    base = merge_scalars(scratch / "base", 32, 10, 2000)
    for what, size in {
        "steps": (32, 10, 20_000),
        "tags": (32, 100, 2000),
        "ranks": (320, 10, 2000),
    }.items():
        cost = merge_scalars(scratch / what, *size)
        time, space = cost.seconds / base.seconds, cost.megabytes / base.megabytes
        yield Row(
            f"Merge of ten times the {what}",
            *(f"{duration(c.seconds)}, {c.megabytes:.0f} MB" for c in (cost, base)),
            f"{time:.1f} times the time, {space:.1f} the memory",
            "at most 10",
            max(time, space) <= 10,
        )
