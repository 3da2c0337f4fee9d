"""What logging costs a loop that keeps a GPU busy: a real one if there is one, else simulated."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.utils.tensorboard

import tbmux
from benchmarks.measure import Row, check_values, duration, merged_files
from tests.support import devices

STEP_SECONDS, WARM_UP, STEPS, REPEATS = 0.010, 200, 1000, 5
TAGS = [f"train/metric_{number}" for number in range(20)]


class Copies:
    """The least that any logger must do for a tensor that may be overwritten: queue its copy."""

    def __init__(self, _run: Path) -> None:
        self._cells = dict(zip(TAGS, torch.empty(len(TAGS), pin_memory=True), strict=True))

    def add_scalar(self, tag: str, value: torch.Tensor, _step: int) -> None:
        self._cells[tag].copy_(value.detach(), non_blocking=True)


WRITERS = {
    "none": lambda _: None,
    "tbmux": tbmux.SummaryWriter,
    "copies": Copies,
    "torch": torch.utils.tensorboard.SummaryWriter,
}


def training(scratch: Path) -> Iterator[Row]:
    """Give each loop a process of its own, so that no other pays for a writer's threads."""
    times: dict[str, list[float]] = {name: [] for name in WRITERS}
    for number in range(REPEATS):
        for name in WRITERS:
            command = [sys.executable, "-m", __name__, name, str(scratch / f"{name}{number}")]
            times[name].append(float(subprocess.check_output(command)))
    plain = statistics.median(times["none"])
    added = {name: statistics.median(seconds) / plain - 1 for name, seconds in times.items()}
    yield Row(
        f"Training on a {'real' if devices.cuda_gpus() else 'simulated'} GPU, {duration(plain)} "
        "and 20 of its scalars a step",
        f"{added['tbmux']:+.1%} step time",
        f"torch {added['torch']:+.1%}",
        f"the copies alone {added['copies']:+.1%}",
        "under 2%",
        added["tbmux"] < 0.02,
    )


def seconds_a_step(name: str, run: Path, gpu: Any) -> float:
    """Train with the host as busy as the GPU, so that all that logging costs it shows."""
    torch.set_num_threads(1)
    weights = torch.ones(len(TAGS), device=gpu.device, requires_grad=True)
    writer, batch = WRITERS[name](run), torch.ones(16, 16)
    for step in range(-WARM_UP, STEPS):
        if step == 0:
            torch.accelerator.synchronize()
            began = time.perf_counter()
        gpu.kernel(STEP_SECONDS)
        # Work that is measured in this thread's CPU time takes longer if other threads get the GIL.
        until = time.thread_time() + STEP_SECONDS
        while time.thread_time() < until:
            batch.mul(2).add_(1)
        metrics = (weights * step).unbind()
        for tag, metric in zip(TAGS, metrics, strict=True) if writer else ():
            writer.add_scalar(tag, metric, WARM_UP + step)
    torch.accelerator.synchronize()
    seconds = time.perf_counter() - began
    if isinstance(writer, torch.utils.tensorboard.SummaryWriter):
        writer.close()
        check_values(merged_files(run), (WARM_UP + STEPS) * len(TAGS))
    return seconds / STEPS


if __name__ == "__main__":
    print(seconds_a_step(sys.argv[1], Path(sys.argv[2]), devices.start()))
