"""Log from every rank under the Hugging Face `Trainer`."""

import inspect
import os
import re
import traceback
from typing import Any

from tbmux._errors import missing_extra
from tbmux._warnings import warn

try:
    from transformers import Trainer
    from transformers.integrations import integration_utils
except ImportError as error:
    raise ImportError(missing_extra(__name__, "transformers", "transformers")) from error

from tbmux._writer.api.writer import SummaryWriter, outlet_of
from tbmux._writer.devices.transfers import Transfer
from tbmux._writer.job.directories import default_directory
from tbmux.integrations._local_loss import TAG, LossTap
from tbmux.integrations._values import log_values

__all__ = ["TensorBoardCallback"]

_STAMPED = re.compile(r".*[0-9]{2}_[0-9]{2}-[0-9]{2}-[0-9]{2}_.*")


def _calling_trainer() -> Any:
    """Find the Trainer on the stack. It does not pass itself to callbacks."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
    return next((owner for owner in owners if isinstance(owner, Trainer)), None)


class TensorBoardCallback(integration_utils.TensorBoardCallback):
    """The stock callback on every rank, plus each rank's own loss as `train/local_loss`.

    Pass it in `callbacks=`, and leave "tensorboard" out of `report_to`. It logs where the stock
    callback does, or through a tbmux `SummaryWriter` that is passed as `tb_writer`. Further
    keywords, such as `plain_tags`, are arguments of the writer that it makes.
    """

    tb_writer: Any
    _tap: LossTap | None = None

    def __init__(self, tb_writer: SummaryWriter | None = None, **options: Any) -> None:
        super().__init__(tb_writer)  # type: ignore[no-untyped-call]
        if tb_writer is not None and options:
            raise TypeError(f"pass {', '.join(options)} to the SummaryWriter that is tb_writer.")
        inspect.signature(SummaryWriter).bind("", **options)  # a typo fails here, not in training
        self._options = options

    def _writer(self, args: Any, trial: str | None = None) -> SummaryWriter:
        if self.tb_writer is None or trial:
            directory = os.path.join(self._directory(args), trial or "")
            place = {"rank": args.process_index, "world_size": args.world_size}
            self.tb_writer = SummaryWriter(directory, **{**place, **self._options})
        if not isinstance(self.tb_writer, SummaryWriter):
            raise TypeError("tb_writer must be a tbmux.SummaryWriter, or the ranks would collide.")
        if args.process_index:
            outlet_of(self.tb_writer).trackers.mute()
        return self.tb_writer

    def _directory(self, args: Any) -> str:
        chosen = getattr(self, "logging_dir", None) or os.environ.get("TENSORBOARD_LOGGING_DIR")
        runs = os.path.join(args.output_dir, "runs")
        # Transformers 4 has it as an argument, whose default has each rank's own time and host.
        argument = getattr(args, "logging_dir", None) or ""
        is_default = os.path.dirname(argument) == runs and _STAMPED.fullmatch(argument)
        return os.path.expanduser(
            chosen or ("" if is_default else argument) or default_directory(runs)
        )

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:  # noqa: ARG002
        """Log the configuration on rank 0, and begin to take this rank's losses."""
        writer = self._writer(args, state.trial_name if state.is_hyper_param_search else None)
        outlet_of(writer).declare({"total_steps": int(state.max_steps)})
        outlet_of(writer).watch()
        if state.is_world_process_zero:
            writer.add_text("args", args.to_json_string())
            config = getattr(kwargs.get("model"), "config", None)
            if config is not None and hasattr(config, "to_json_string"):
                writer.add_text("model_config", config.to_json_string())
        if trainer := _calling_trainer():
            self._tap = LossTap(trainer, state.global_step)
        else:
            warn("train/local_loss is not logged, because no Trainer is calling the callback.")

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:  # noqa: ARG002
        """Log the Trainer's values. Only here does the local loss leave its device."""
        writer, values = self._writer(args), integration_utils.rewrite_logs(logs or {})
        if "train/loss" not in values:  # an evaluation repeats the step's `train/runtime` and such
            for tag in filter(lambda tag: tag.startswith("train/"), values):
                outlet_of(writer).expect_repeats(tag)
        elif self._tap and (own := self._tap.take(state.global_step, transfer := Transfer())):
            outlet_of(writer).add_computed(TAG, own.point, state.global_step, None, transfer)
        log_values(writer, values, state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:  # noqa: ARG002
        """Close the writer. It reopens if an evaluation follows."""
        if self._tap:
            self._tap.remove()
            self._tap = None
        self._writer(args).close()
