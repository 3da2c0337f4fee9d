"""The callbacks of `lightning.pytorch` and `pytorch_lightning`."""

import datetime
import functools
import math
import sys
import time
from typing import Any

from tbmux._errors import UsageError
from tbmux._format.names import TIMER_PREFIX
from tbmux._warnings import warn, warn_once
from tbmux._writer.api.timers import record_time
from tbmux._writer.api.writer import SummaryWriter, outlet_of
from tbmux._writer.devices.stopwatch import Stopwatch


def _logged_step(trainer: Any) -> int:
    """Return the step at which the Trainer logs. `global_step` counts each optimizer."""
    return int(getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step))


def _writer_of(trainer: Any) -> SummaryWriter | None:
    """Return the writer of the Trainer's first tbmux logger."""
    writers = (getattr(logger, "experiment", None) for logger in trainer.loggers)
    return next((writer for writer in writers if isinstance(writer, SummaryWriter)), None)


def _clock(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(seconds)))


class TimingHooks:
    """Goes in front of a `Callback`. The hooks take whatever Lightning passes after the trainer."""

    _total: int | None = None
    _first_step = 0
    _began = 0.0
    _is_in_forward = False

    @functools.cached_property
    def _stopwatches(self) -> dict[str, Stopwatch]:
        return {name: Stopwatch() for name in ("data", "forward", "epoch")}

    def _start(self, *names: str) -> None:
        for name in names:
            self._stopwatches[name].start()

    def _record(self, trainer: Any, name: str) -> None:
        if writer := _writer_of(trainer):
            seconds = self._stopwatches[name].stop()
            record_time(outlet_of(writer).open(), name, _logged_step(trainer), seconds)

    def _report_progress(self, trainer: Any, step: int, done: int) -> str:
        figures = {"elapsed": time.monotonic() - self._began}
        if self._total is not None and done > self._first_step:
            pace = figures["elapsed"] / (done - self._first_step)
            figures["remaining"] = pace * max(self._total - done, 0)
        if writer := _writer_of(trainer):
            for name, seconds in figures.items():
                outlet_of(writer).expect_repeats(TIMER_PREFIX + name)  # at each micro-batch
                writer.add_scalar(TIMER_PREFIX + name, seconds, step)
        return ", ".join(f"{_clock(seconds)} {name}" for name, seconds in figures.items())

    def on_train_start(self, trainer: Any, *_: Any) -> None:
        """Start the clock, and tell `tbmux status` where training ends."""
        total = trainer.estimated_stepping_batches
        self._total = int(total) if 0 < total < math.inf else None
        self._began, self._first_step = time.monotonic(), _logged_step(trainer)
        self._start("epoch", "data")
        writer = _writer_of(trainer)
        if writer is None and trainer.is_global_zero:
            warn("TimingCallback only prints, because the Trainer has no tbmux TensorBoardLogger.")
        if writer and self._total:
            outlet_of(writer).declare({"total_steps": self._total})

    def on_train_epoch_start(self, *_: Any) -> None:
        """Begin an epoch, and the wait for its first batch."""
        self._start("epoch", "data")

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        """End the wait for data."""
        self._record(trainer, "data")
        self._start("forward")
        self._is_in_forward = True

    def on_before_backward(self, trainer: Any, *_: Any) -> None:
        """End the forward pass: the last moment before the all-reduce evens the ranks out."""
        if self._is_in_forward:
            self._record(trainer, "forward")
            self._is_in_forward = False

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """Begin the wait for the next batch."""
        step = _logged_step(trainer)
        if trainer.log_every_n_steps and (step + 1) % trainer.log_every_n_steps == 0:
            self._report_progress(trainer, step, step + 1)
        self._start("data")

    def on_validation_end(self, *_: Any) -> None:
        """Keep a validation in mid-epoch out of the wait for data."""
        self._start("data")

    def on_train_epoch_end(self, trainer: Any, *_: Any) -> None:
        """Log the epoch's time, and print it on rank 0."""
        seconds = time.monotonic() - self._stopwatches["epoch"].began
        self._record(trainer, "epoch")
        progress = self._report_progress(trainer, _logged_step(trainer), _logged_step(trainer))
        if trainer.is_global_zero:
            over_the_bar = "\r\x1b[K" if sys.stdout.isatty() else ""
            print(
                f"{over_the_bar}Epoch {trainer.current_epoch} took {seconds:.1f} s, {progress}",
                flush=True,
            )


class ReplicaCheck:
    """Goes in front of a `Callback`. The hooks take whatever else Lightning passes."""

    def __init__(self, every_n_steps: int = 100) -> None:
        if not isinstance(every_n_steps, int) or every_n_steps < 1:
            raise UsageError(
                f"every_n_steps must be a whole number from 1 up, not {every_n_steps!r}."
            )
        self.every_n_steps = every_n_steps
        self._checked_at: int | None = None

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        """Log the fingerprints of the weights and of the batch, once in each step that is due."""
        step = _logged_step(trainer)
        if step % self.every_n_steps or step == self._checked_at or trainer.world_size == 1:
            return
        self._checked_at = step
        if (writer := _writer_of(trainer)) is None:
            warn_once("ReplicaCheckCallback does nothing without a tbmux TensorBoardLogger.")
            return
        writer.add_fingerprint("weights", module, step)
        # Under tensor parallelism, several ranks are meant to get the same batch.
        sampler = getattr(trainer.strategy, "distributed_sampler_kwargs", None) or {}
        if sampler.get("num_replicas", trainer.world_size) == trainer.world_size:
            try:
                writer.add_fingerprint("batch", batch, step, expect="different")
            except (TypeError, ValueError) as error:
                warn_once(f"ReplicaCheckCallback cannot compare the batches: {error}.")
