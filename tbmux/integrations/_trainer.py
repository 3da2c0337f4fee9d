"""What tbmux's callbacks ask of Lightning's Trainer."""

from typing import Any

from tbmux._writer.api.writer import SummaryWriter


def logged_step(trainer: Any) -> int:
    """Return the step at which the Trainer logs. `global_step` counts each optimizer."""
    return int(getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step))


def writer_of(trainer: Any) -> SummaryWriter | None:
    """Return the writer of the Trainer's first tbmux logger."""
    writers = (getattr(logger, "experiment", None) for logger in trainer.loggers)
    return next((writer for writer in writers if isinstance(writer, SummaryWriter)), None)
