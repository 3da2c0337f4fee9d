"""The fingerprint callback of `lightning.pytorch` and `pytorch_lightning`."""

from typing import Any

from tbmux._errors import UsageError
from tbmux._warnings import warn_once
from tbmux.integrations._trainer import logged_step, writer_of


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
        step = logged_step(trainer)
        if step % self.every_n_steps or step == self._checked_at or trainer.world_size == 1:
            return
        self._checked_at = step
        if (writer := writer_of(trainer)) is None:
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
