"""Log from every rank under the Hugging Face `Trainer`."""

import os
import traceback
from typing import Any

import torch

from tbmux._errors import missing_extra
from tbmux._warnings import warn

try:
    from transformers import Trainer
    from transformers.integrations import integration_utils
except ImportError as error:
    raise ImportError(missing_extra(__name__, "transformers", "transformers")) from error

from tbmux._job.directories import default_directory
from tbmux._write.writer import SummaryWriter, outlet_of
from tbmux.integrations._values import log_values

__all__ = ["TensorBoardCallback"]


class _LossTap:
    """Stands in for `Trainer.training_step`, and adds up its losses on their device."""

    def __init__(self, trainer: Any, step: int) -> None:
        earlier = vars(trainer).get("training_step")
        if isinstance(earlier, _LossTap):  # left by a training that failed
            earlier.remove()
        self._trainer, self._training_step = trainer, trainer.training_step
        self._was_patched = "training_step" in vars(trainer)
        self._total: torch.Tensor | None = None
        self._since = step
        trainer.training_step = self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        loss = self._training_step(*args, **kwargs)
        share = loss.detach().float()
        self._total = share.clone() if self._total is None else self._total + share
        return loss

    def take_mean(self, step: int) -> torch.Tensor | None:
        """Return the loss for each step since the last call, as the Trainer reckons `loss`."""
        total, steps = self._total, step - self._since
        self._total, self._since = None, step
        return total / steps if total is not None and steps > 0 else None

    def remove(self) -> None:
        self._trainer.training_step = self._training_step
        if not self._was_patched:
            del self._trainer.training_step


def _calling_trainer() -> Any:
    """Find the Trainer on the stack. It does not pass itself to callbacks."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((owner for owner in owners if isinstance(owner, Trainer)), None)


class TensorBoardCallback(integration_utils.TensorBoardCallback):
    """The stock callback on every rank, plus each rank's own loss as `train/local_loss`.

    Pass it in `callbacks=`, and leave "tensorboard" out of `report_to`. It logs where the stock
    callback does, or through a tbmux `SummaryWriter` that is passed as `tb_writer`.
    """

    tb_writer: Any
    _tap: _LossTap | None = None

    def _writer(self, args: Any, trial: str | None = None) -> SummaryWriter:
        if self.tb_writer is None or trial:
            runs = os.path.join(args.output_dir, "runs")
            chosen = os.environ.get("TENSORBOARD_LOGGING_DIR") or getattr(args, "logging_dir", None)
            # The stock default has each rank's own time and host in it.
            if not chosen or os.path.dirname(chosen) == runs:
                chosen = default_directory(runs)
            directory = os.path.join(os.path.expanduser(chosen), trial or "")
            self.tb_writer = SummaryWriter(
                directory, rank=args.process_index, world_size=args.world_size
            )
        if not isinstance(self.tb_writer, SummaryWriter):
            raise TypeError("tb_writer must be a tbmux.SummaryWriter, or the ranks would collide.")
        return self.tb_writer

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:  # noqa: ARG002
        """Log the configuration on rank 0, and begin to take this rank's losses."""
        writer = self._writer(args, state.trial_name if state.is_hyper_param_search else None)
        outlet_of(writer).declare({"total_steps": int(state.max_steps)})
        if state.is_world_process_zero:
            writer.add_text("args", args.to_json_string())
            config = getattr(kwargs.get("model"), "config", None)
            if config is not None and hasattr(config, "to_json_string"):
                writer.add_text("model_config", config.to_json_string())
        if trainer := _calling_trainer():
            self._tap = _LossTap(trainer, state.global_step)
        else:
            warn("train/local_loss is not logged, because no Trainer is calling the callback.")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:  # noqa: ARG002
        """Log the Trainer's values. Only here does the local loss leave its device."""
        values = integration_utils.rewrite_logs(logs or {})
        if self._tap and "train/loss" in values:
            values["train/local_loss"] = self._tap.take_mean(state.global_step)
        log_values(self._writer(args), values, state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:  # noqa: ARG002
        """Close the writer. It reopens if an evaluation follows."""
        if self._tap:
            self._tap.remove()
            self._tap = None
        self._writer(args).close()
