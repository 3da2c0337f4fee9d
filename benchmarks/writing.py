"""What logging costs the training process."""

import os
import shutil
import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorboardX
import torch
import torch.utils.tensorboard

import tbmux
from benchmarks import peers
from benchmarks.measure import Row, check_values, command, duration, faster, merged_files
from benchmarks.simulated import TAGS

SECONDS, REPEATS = 20, 3
WRITERS: dict[str, Callable[[str], Any]] = {
    "tbmux": tbmux.SummaryWriter,
    "torch": torch.utils.tensorboard.SummaryWriter,
    "tensorboardX": tensorboardX.SummaryWriter,
}

Log = Callable[[Any, int], None]


class Timing(NamedTuple):
    """For one item: seconds with close() included, the process's CPU seconds, and bytes."""

    total: float
    cpu: float
    size: float


def sustained(name: str, run: Path, log: Log, items: int) -> Timing:
    """Log as fast as a writer allows for SECONDS, close it, and check what TensorBoard gets."""
    writer, steps = WRITERS[name](str(run)), 0
    began, cpu = time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - began) < SECONDS:
        stride = max(int(steps / elapsed / 100), 1)  # look at the clock a hundred times a second
        for step in range(steps, steps + stride):
            log(writer, step)
        steps += stride
    writer.close()
    costs = time.perf_counter() - began, time.process_time() - cpu
    check_values(merged_files(run), steps * items)
    size = sum(file.stat().st_size for file in merged_files(run))
    shutil.rmtree(run)
    return Timing(*(cost / steps / items for cost in (*costs, size)))


def side_by_side(scratch: Path, log: Log, items: int = 1) -> dict[str, Timing]:
    """Time tbmux and torch in turn, several times over, and tensorboardX once. Returns medians."""
    timings: dict[str, list[Timing]] = {name: [] for name in WRITERS}
    for name in ["tbmux", "torch"] * REPEATS + ["tensorboardX"]:
        timings[name].append(sustained(name, scratch / name, log, items))
    return {
        name: Timing(*map(statistics.median, zip(*runs, strict=True)))
        for name, runs in timings.items()
    }


def against_peers(work: str, times: dict[str, Timing], targets: dict[str, float]) -> Iterator[Row]:
    for peer in ("torch", "tensorboardX"):
        yield faster(work, times["tbmux"].total, peer, times[peer].total, targets.get(peer))


def caller_is_held(work: str, scratch: Path, log: Log) -> Row:
    """Time a call itself, while the queue has room, as it has at the pace of real training."""
    medians = []
    for name in ("tbmux", "torch"):
        with WRITERS[name](str(scratch / f"held-{name}")) as writer:
            calls = []
            for step in range(30):
                began = time.perf_counter()
                log(writer, step)
                calls.append(time.perf_counter() - began)
        medians.append(statistics.median(calls))
    return faster(f"{work}: the caller is held", medians[0], "torch", medians[1], 50)


def disk_seconds(scratch: Path, size: float) -> float:
    """Return what the disk alone needs to take and sync `size` bytes, as a share of 2 GB."""
    block, began = os.urandom(2**22), time.perf_counter()
    with (scratch / "ballast").open("wb") as file:
        for _ in range(500):
            file.write(block)
        os.fsync(file.fileno())
    return (time.perf_counter() - began) * size / (500 * len(block))


class Idle:
    """A writer that does nothing: the least that any call in Python costs."""

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        pass


def beyond_tensorboard(work: str, scratch: Path, log: Log, ours: float) -> Iterator[Row]:
    """Compare a scalar's time with that of other trackers, and with an empty method."""
    for peer in ("Trackio", "W&B offline"):
        try:
            theirs = peers.seconds_per_value(peer, scratch / peer, TAGS, SECONDS)
        except peers.NotIsolatedError as error:
            yield Row(work, duration(ours), peer, f"left out: no network name space ({error})")
        else:
            yield faster(work, ours, peer, theirs, None)
    idle, steps = Idle(), 100_000
    floor = min(timeit.repeat(lambda: log(idle, 0), number=steps)) / steps / len(TAGS)
    compared = f"an empty method {duration(floor)}", f"{ours / floor:.0f} times as long"
    yield Row(work, duration(ours), *compared)


def scalars(scratch: Path) -> Iterator[Row]:
    for what, value in [("a float", 0.5), ("a CPU tensor", torch.tensor(0.5))]:

        def log(writer: Any, step: int, value: Any = value) -> None:
            for tag in TAGS:
                writer.add_scalar(tag, value, step)

        times, work = side_by_side(scratch, log, len(TAGS)), f"`add_scalar` of {what}"
        yield from against_peers(work, times, {"torch": 100})
        if isinstance(value, float):
            yield from beyond_tensorboard(work, scratch, log, times["tbmux"].total)


def audio(scratch: Path) -> Iterator[Row]:
    clip = torch.sin(torch.arange(5 * 22_050) / 9) * 0.5 + 0.05 * torch.randn(5 * 22_050)

    def log(writer: Any, step: int) -> None:
        writer.add_audio("clip", clip, step, 22_050)

    times, work = side_by_side(scratch, log), "`add_audio`, 5 s"
    ours, stock = times["tbmux"], times["torch"]
    yield from against_peers(work, times, {"torch": 45, "tensorboardX": 3})
    yield faster(f"{work}: the job's CPU time", ours.cpu, "torch", stock.cpu, None)
    floor = disk_seconds(scratch, ours.size)
    yield faster(f"{work}: the disk alone, for one copy", floor, "torch", stock.total, None)
    yield caller_is_held(work, scratch, log)


def images(scratch: Path) -> Iterator[Row]:
    smooth = torch.nn.functional.interpolate(torch.rand(1, 3, 8, 8), 512, mode="bicubic")[0]
    image = (smooth + 0.01 * torch.randn(3, 512, 512)).clamp(0, 1)

    def log(writer: Any, step: int) -> None:
        writer.add_image("image", image, step)

    times, work = side_by_side(scratch, log), "`add_image`, 3x512x512"
    ours, stock = times["tbmux"], times["torch"]
    yield from against_peers(work, times, {"torch": 8})
    ratio = ours.size / stock.size
    sizes = f"{ours.size / 1e3:.0f} kB", f"torch {stock.size / 1e3:.0f} kB"
    yield Row(f"{work}: size", *sizes, f"{ratio:.2f} times the bytes", "at most 1.2", ratio <= 1.2)
    yield caller_is_held(work, scratch, log)


def histograms(scratch: Path) -> Iterator[Row]:
    values = torch.randn(1_000_000)
    times = side_by_side(scratch, lambda writer, step: writer.add_histogram("h", values, step))
    yield from against_peers("`add_histogram`, 1M values", times, {"torch": 3, "tensorboardX": 1})

    def peak(module: str, count: int) -> float:
        program = (
            f"import torch, {module} as m\n"
            f"with m.SummaryWriter({str(scratch / module)!r}) as writer:\n"
            f"    writer.add_histogram('h', torch.randn({count}))"
        )
        return command(sys.executable, "-c", program).megabytes - 4 * count / 1e6

    ours, stock = (peak(m, 10**8) - peak(m, 1) for m in ("tbmux", "torch.utils.tensorboard"))
    sizes = f"{ours:.0f} MB", f"torch {stock:.0f} MB", f"{ours / stock:.2f} times"
    yield Row("`add_histogram`, 100M values: more memory", *sizes, "at most 1", ours <= stock)


def training(scratch: Path) -> Iterator[Row]:
    """Alternate short stretches with and without logging, so that drift hits all alike."""
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    optimizer, tags = torch.optim.SGD(model.parameters(), 1e-4), [f"m{n}" for n in range(20)]
    rounds, stretch = 30, 60

    def train(writer: Any, finish: Callable[[], object], batch: torch.Tensor, first: int) -> float:
        began = time.perf_counter()
        for step in range(first, first + stretch):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            for tag in tags if writer else ():
                writer.add_scalar(tag, loss, step)
        finish()  # so that a writer's background work counts against its own stretch
        return (time.perf_counter() - began) / stretch

    batch = torch.randn(256, 256)
    for _ in range(3):
        batch = torch.randn(round(len(batch) * 0.010 / train(None, tuple, batch, 0)), 256)
    flushing, storing = (tbmux.SummaryWriter(scratch / name) for name in ("flushing", "storing"))
    stock = torch.utils.tensorboard.SummaryWriter(scratch / "torch")

    def flush_the_rank_file() -> None:
        """Do all that flush() does on a rank of a larger job."""
        storing._outlet.recorder.flush()  # noqa: SLF001

    cases = {
        "none": (None, tuple),
        "flushing": (flushing, flushing.flush),  # in one process, flush() also merges
        "storing": (storing, flush_the_rank_file),
        "torch": (stock, stock.flush),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for number in range(rounds):
        for name, case in cases.items():
            times[name].append(train(*case, batch, number * stretch))
    added = {}
    for name, (writer, _) in cases.items():
        if writer:
            writer.close()
            check_values(merged_files(scratch / name), rounds * stretch * len(tags))
            pairs = zip(times[name], times["none"], strict=True)
            added[name] = statistics.median(a / b - 1 for a, b in pairs)
    work = f"Training, {duration(statistics.median(times['none']))} and 20 scalars a step"
    for name, note in (("flushing", "and a flush() that merges"), ("storing", "in the helper")):
        yield Row(
            work,
            f"{added[name]:+.1%} step time",
            f"torch {added['torch']:+.1%}",
            f"with the automatic merge {note}",
            "under 2%",
            added[name] < 0.02,
        )
