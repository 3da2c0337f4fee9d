"""Log from every rank under Hugging Face Accelerate."""

import os
from typing import Any

from tbmux._errors import missing_extra

try:
    from accelerate import Accelerator
except ImportError as error:
    raise ImportError(missing_extra(__name__, "accelerate", "accelerate")) from error

from tbmux._write.writer import SummaryWriter
from tbmux.integrations._values import log_values

__all__ = ["attach"]


def attach(
    accelerator: Accelerator, log_dir: str | os.PathLike[str] | None = None, **options: Any
) -> SummaryWriter:
    """Make `accelerator.log` record from every rank, and `end_training` close the writer.

    A tracker cannot do this, because Accelerate calls trackers on the main process only. Other
    trackers behave as before. A call without a step counts on from the one before it.

    Args:
        accelerator: The accelerator, on each rank.
        log_dir: The run's directory or URL.
        **options: Further arguments of `SummaryWriter`.

    Returns:
        The writer, for audio, images and timers.
    """
    place = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
    writer = SummaryWriter(log_dir, **{**place, **options})
    stock_log, stock_end_training = accelerator.log, accelerator.end_training
    next_step = 0

    def log(values: dict[str, Any], step: int | None = None, *args: Any, **kwargs: Any) -> None:
        nonlocal next_step
        own_step = next_step if step is None else int(step)
        log_values(writer, values, own_step)
        next_step = own_step + 1
        stock_log(values, step, *args, **kwargs)

    def end_training() -> None:
        writer.close()
        stock_end_training()

    accelerator.log, accelerator.end_training = log, end_training
    return writer
