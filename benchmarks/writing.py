"""What logging costs the training process."""

import functools
import shutil
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorboardX
import torch
import torch.utils.tensorboard

import tbmux
from benchmarks.measure import Row, check_values, duration, faster, merged_files

REPEATS = 5
TAGS = [f"train/metric_{number}" for number in range(10)]
WRITERS: dict[str, Callable[[str], Any]] = {
    "tbmux": functools.partial(tbmux.SummaryWriter, auto_merge=False),
    "merged": tbmux.SummaryWriter,
    "torch": torch.utils.tensorboard.SummaryWriter,
    "tensorboardX": tensorboardX.SummaryWriter,
}


class Timing(NamedTuple):
    """For one item: seconds with close() included, seconds that a call holds, and bytes."""

    total: float
    held: float
    size: float


def side_by_side(
    scratch: Path, log: Callable[[Any, int], None], steps: dict[str, int], items: int = 1
) -> dict[str, Timing]:
    """Time each writer in turn, several times over, and check what it wrote. Returns medians."""
    timings: dict[str, list[Timing]] = {name: [] for name in steps}
    for repeat in range(REPEATS):
        for name, count in steps.items():
            run, calls = scratch / f"{name}{repeat}", []
            writer = WRITERS[name](str(run))
            began = time.perf_counter()
            for step in range(count):
                before = time.perf_counter()
                log(writer, step)
                calls.append(time.perf_counter() - before)
            writer.close()
            total = time.perf_counter() - began
            files = merged_files(run) or sorted(run.glob("ranks/*/*"))
            check_values(files, count * items)
            size = sum(file.stat().st_size for file in files)
            timings[name].append(
                Timing(
                    *(x / items for x in (total / count, statistics.median(calls), size / count))
                )
            )
            shutil.rmtree(run)
    return {
        name: Timing(*map(statistics.median, zip(*runs, strict=True)))
        for name, runs in timings.items()
    }


def scalars(scratch: Path) -> Iterator[Row]:
    for what, value, target in [("a float", 0.5, 30), ("a CPU tensor", torch.tensor(0.5), 20)]:

        def log(writer: Any, step: int, value: Any = value) -> None:
            for tag in TAGS:
                writer.add_scalar(tag, value, step)

        steps = {"tbmux": 20_000, "merged": 20_000, "torch": 2000, "tensorboardX": 2000}
        times = {name: t.total for name, t in side_by_side(scratch, log, steps, len(TAGS)).items()}
        work = f"`add_scalar` of {what}"
        yield faster(work, times["tbmux"], "torch", times["torch"], target)
        yield faster(work, times["tbmux"], "tensorboardX", times["tensorboardX"], None)
        yield faster(f"{work}, and its merge", times["merged"], "torch", times["torch"], None)


def audio(scratch: Path) -> Iterator[Row]:
    clip = torch.sin(torch.arange(5 * 22_050) / 9) * 0.5 + 0.05 * torch.randn(5 * 22_050)
    steps = {"tbmux": 200, "merged": 200, "torch": 30, "tensorboardX": 200}
    times = side_by_side(scratch, lambda w, step: w.add_audio("clip", clip, step, 22_050), steps)
    ours, stock, work = times["tbmux"], times["torch"], "`add_audio`, 5 s"
    yield faster(work, ours.total, "torch", stock.total, 40)
    yield faster(work, ours.total, "tensorboardX", times["tensorboardX"].total, 3)
    yield faster(f"{work}, and its merge", times["merged"].total, "torch", stock.total, None)
    yield faster(f"{work}: the caller is held", ours.held, "torch", stock.held, 50)


def images(scratch: Path) -> Iterator[Row]:
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), 512, mode="bicubic")[0]
    image = (smooth + 0.01 * torch.randn(3, 512, 512)).clamp(0, 1)
    steps = {"tbmux": 30, "torch": 10, "tensorboardX": 10}
    times = side_by_side(scratch, lambda w, step: w.add_image("image", image, step), steps)
    ours, stock, work = times["tbmux"], times["torch"], "`add_image`, 3x512x512"
    yield faster(work, ours.total, "torch", stock.total, 4)
    yield faster(work, ours.total, "tensorboardX", times["tensorboardX"].total, None)
    ratio = ours.size / stock.size
    sizes = f"{ours.size / 1e3:.0f} kB", f"torch {stock.size / 1e3:.0f} kB"
    yield Row(f"{work}: size", *sizes, f"{ratio:.2f} times the bytes", "at most 1.2", ratio <= 1.2)
    yield faster(f"{work}: the caller is held", ours.held, "torch", stock.held, 50)


def histograms(scratch: Path) -> Iterator[Row]:
    values, steps = torch.randn(1_000_000), {"tbmux": 30, "torch": 30, "tensorboardX": 30}
    times = side_by_side(scratch, lambda w, step: w.add_histogram("h", values, step), steps)
    for peer in ("torch", "tensorboardX"):
        yield faster("`add_histogram`, 1M values", times["tbmux"].total, peer, times[peer].total, 1)


def training(scratch: Path) -> Iterator[Row]:
    """Alternate short stretches with and without logging, so that drift hits all alike."""
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    optimizer, tags = torch.optim.SGD(model.parameters(), 1e-4), [f"m{n}" for n in range(20)]
    rounds, stretch = 30, 60

    def train(writer: Any, batch: torch.Tensor, first: int) -> float:
        began = time.perf_counter()
        for step in range(first, first + stretch):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            for tag in tags if writer else ():
                writer.add_scalar(tag, loss, step)
        if writer:
            writer.flush()  # so that its background work counts against its own stretch
        return (time.perf_counter() - began) / stretch

    batch = torch.randn(256, 256)
    for _ in range(3):
        batch = torch.randn(round(len(batch) * 0.010 / train(None, batch, 0)), 256)
    writers = {name: WRITERS[name](str(scratch / name)) for name in ("merged", "torch")}
    times: dict[str, list[float]] = {"none": [], "merged": [], "torch": []}
    for number in range(rounds):
        for name, seconds in times.items():
            seconds.append(train(writers.get(name), batch, number * stretch))
    for name, writer in writers.items():
        writer.close()
        check_values(merged_files(scratch / name), rounds * stretch * len(tags))
    ours, stock = (
        statistics.median(a / b - 1 for a, b in zip(times[name], times["none"], strict=True))
        for name in writers
    )
    work = f"Training, {duration(statistics.median(times['none']))} and 20 scalars a step"
    yield Row(
        work,
        f"{ours:+.1%} step time",
        f"torch {stock:+.1%}",
        "with the automatic merge",
        "under 2%",
        ours < 0.02,
    )
