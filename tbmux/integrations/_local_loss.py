"""Each rank's own loss under the Hugging Face `Trainer`.

The Trainer divides a rank's summed loss by the tokens of *all* ranks, and multiplies it by their
number. That gives the right gradient, but the result tells how many tokens the rank had. Say that
every token costs 2, and two ranks have 10 and 40: their losses are 0.8 and 3.2. Each rank's
*share*, 0.4 and 1.6, takes that out again, and is also its weight in the mean.
"""

import dis
import inspect
import math
from typing import Any, NamedTuple, SupportsFloat

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from tbmux._kinds.scalars import Key
from tbmux._writer.api import arguments
from tbmux._writer.devices.transfers import Transfer

TAG = "train/local_loss"

_IGNORED_LABEL = -100
_COUNT = "num_items_in_batch"


class LocalLoss(NamedTuple):
    """The sums of some steps. They may still be on their way from the device."""

    total: SupportsFloat
    share: SupportsFloat
    steps: int

    def point(self, _step: int) -> tuple[Key, float] | None:
        """Return None if this rank had nothing to learn from.

        With these weights, the ranks' mean is the Trainer's `loss`.
        """
        if (share := float(self.share)) == 0:
            return None
        weight = share / self.steps if math.isfinite(share) else 1.0
        return Key(TAG, weight=arguments.weight(weight)), float(self.total) / share


class LossTap:
    """Stands in for `Trainer.training_step`, and adds up its losses on their device."""

    def __init__(self, trainer: Any, step: int) -> None:
        earlier = vars(trainer).get("training_step")
        if isinstance(earlier, LossTap):  # left by a training that failed
            earlier.remove()
        self._trainer, self._training_step = trainer, trainer.training_step
        self._was_patched = "training_step" in vars(trainer)
        self._scales = _scales_by_all_tokens(trainer)
        self._total: Any = None
        self._share: Any = None
        self._since = step
        trainer.training_step = self

    def __call__(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Take a training step."""
        all_tokens = args[0] if args else kwargs.get(_COUNT)
        if self._scales and all_tokens is not None:
            share = _share(self._trainer, inputs, all_tokens)
            if share is not None:
                self._share = share if self._share is None else self._share + share
        loss = self._training_step(model, inputs, *args, **kwargs)
        part = loss.detach().float()
        self._total = part.clone() if self._total is None else self._total + part
        return loss

    def take(self, step: int, transfer: Transfer) -> LocalLoss | None:
        """Return the loss since the last call, if there has been a step."""
        total, share, steps = self._total, self._share, step - self._since
        self._total, self._share, self._since = None, None, step
        if total is None or steps <= 0:
            return None
        share = arguments.scalar_to_come(steps if share is None else share, transfer)
        return LocalLoss(arguments.scalar_to_come(total, transfer), share, steps)

    def remove(self) -> None:
        """Give the Trainer its method back."""
        self._trainer.training_step = self._training_step
        if not self._was_patched:
            del self._trainer.training_step


def _scales_by_all_tokens(trainer: Any) -> bool:
    return bool(
        trainer.args.world_size > 1
        and getattr(trainer.args, "average_tokens_across_devices", False)
        and getattr(trainer, "loss_is_scaled_for_ga", None) is not False
        and _uses_the_count(trainer.compute_loss)
    )


def _uses_the_count(compute_loss: Any) -> bool:
    """Tell whether a `compute_loss` reads the count. Many subclasses take it and return a mean."""
    function = inspect.unwrap(compute_loss)
    if not hasattr(function, "__code__"):
        return True
    declared = inspect.getargs(function.__code__)
    carriers = {_COUNT} if _COUNT in declared.args else {declared.varargs, declared.varkw}
    for instruction in dis.get_instructions(function):
        if "LOAD" in instruction.opname and instruction.opcode not in dis.hasconst:
            names = instruction.argval  # from Python 3.13, one instruction may load two
            if carriers & {*(names if isinstance(names, tuple) else [names])} - {None}:
                return True
    return False


def _share(trainer: Any, inputs: Any, all_tokens: Any) -> Any:
    """Return this rank's tokens, as a multiple of the average rank's."""
    counted = _count_tokens(trainer, inputs)
    if counted is None:
        return None
    # A causal model never predicts a row's first label, but for some, GPT-2 among them, the
    # Trainer counts it. Every rank has about as many rows, and so about as many of those.
    predicted = counted
    if _is_causal(trainer.model):
        labels = inputs["labels"].clone()
        labels[..., 0] = _IGNORED_LABEL
        predicted = _count_tokens(trainer, {**inputs, "labels": labels})
    batches = getattr(
        trainer, "current_gradient_accumulation_steps", trainer.args.gradient_accumulation_steps
    )
    return predicted / (all_tokens / trainer.args.world_size - batches * (counted - predicted))


def _is_causal(model: Any) -> bool:
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT
    names = {kind.__name__ for kind in type(inner).__mro__}
    return not names.isdisjoint(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())


def _count_tokens(trainer: Any, inputs: Any) -> Any:
    """Count this rank's tokens by the Trainer's own rule, without its collective."""
    count = getattr(trainer, "_get_num_items_in_batch", None)
    if count is None:  # the rule of the versions that have no such method
        return inputs["labels"].ne(_IGNORED_LABEL).sum() if "labels" in inputs else None
    trainer.args.average_tokens_across_devices = False
    try:
        return count([inputs], trainer.args.device)
    finally:
        trainer.args.average_tokens_across_devices = True
