"""Log from every rank under Hugging Face Accelerate."""

import functools
import os
from typing import Any

import torch

from tbmux._errors import missing_extra

try:
    from accelerate import Accelerator
    from accelerate.tracking import GeneralTracker, TensorBoardTracker
except ImportError as error:
    raise ImportError(missing_extra(__name__, "accelerate", "accelerate")) from error

from tbmux import _storage as storage
from tbmux._writer.api.writer import SummaryWriter, outlet_of
from tbmux.integrations._values import log_values

__all__ = ["attach"]


def attach(
    accelerator: Accelerator, log_dir: str | os.PathLike[str] | None = None, **options: Any
) -> SummaryWriter:
    """Give an accelerator a "tensorboard" tracker that records from every rank.

    `log_with` cannot do this, because Accelerate calls those trackers on the main process only.
    They behave as before. A call of `log` without a step counts on from the one before it.

    Args:
        accelerator: The accelerator, on each rank.
        log_dir: The run's directory or URL.
        **options: Further arguments of `SummaryWriter`.

    Returns:
        The writer, for audio, images and timers.
    """
    place = {"rank": accelerator.process_index, "world_size": accelerator.num_processes}
    writer = SummaryWriter(log_dir, **{**place, **options})
    if not accelerator.is_main_process:
        outlet_of(writer).trackers.mute()
    accelerator.trackers.insert(0, _Tracker(writer))
    # Unlike closures, these can be pickled with the accelerator.
    accelerator.log = functools.partial(_log, accelerator)
    accelerator.get_tracker = functools.partial(_get_tracker, accelerator)
    return writer


class _Tracker(TensorBoardTracker):  # type: ignore[misc]
    """The stock tracker, with our writer, on every rank."""

    main_process_only = False

    def __init__(self, writer: SummaryWriter) -> None:
        self.writer, self.logging_dir = writer, outlet_of(writer).path
        self.run_name = os.path.basename(self.logging_dir)
        self._next_step = 0

    def start(self) -> None:
        """Do nothing: the writer is there already."""

    def store_init_configuration(self, values: dict[str, Any]) -> None:
        """Log the configuration as a session. In a directory, also save it as `hparams.yml`."""
        if storage.is_url(self.logging_dir):
            self.writer.add_hparams(values, {})
        else:
            super().store_init_configuration(values)

    def log(self, values: dict[str, Any], step: int | None = None, **keywords: Any) -> None:
        """Log numbers, text and dictionaries of numbers."""
        step = self._next_step if step is None else step
        step = step if isinstance(step, torch.Tensor) else int(step)  # a GPU's is not waited for
        log_values(self.writer, values, step, **keywords)
        self._next_step = step + 1


def _log(
    accelerator: Accelerator,
    values: dict[str, Any],
    step: int | None = None,
    log_kwargs: dict[str, Any] | None = None,
) -> None:
    keywords = log_kwargs or {}
    type(accelerator).log(accelerator, values, step, keywords)  # on the main process, calls ours
    if accelerator.is_main_process:
        return
    for tracker in accelerator.trackers:
        if isinstance(tracker, _Tracker):
            tracker.log(values, step, **keywords.get(tracker.name, {}))


def _get_tracker(accelerator: Accelerator, name: str, unwrap: bool = False) -> Any:
    # A rank that has no trackers gets a blank one for any name. Ours must not change that.
    if name != _Tracker.name and all(isinstance(each, _Tracker) for each in accelerator.trackers):
        return GeneralTracker(_blank=True)
    return type(accelerator).get_tracker(accelerator, name, unwrap)
