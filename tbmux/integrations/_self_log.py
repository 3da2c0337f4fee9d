"""Find out what `self.log` was told about the values that Lightning hands to its logger.

The logger gets only names and numbers. `reduce_fx` and the sum of the batch sizes stay in the
Trainer's results, which the logger can reach only through the code that is calling it.
"""

import inspect
import itertools
import traceback
from collections.abc import Collection
from typing import Any, NamedTuple

from tbmux._format.events import REDUCTIONS
from tbmux._warnings import warn_once

_PACKAGES = ("lightning", "pytorch_lightning", "lightning_fabric")
_MAX_DEPTH = 8  # a subclass of the logger and its decorators may lie between


class Origin(NamedTuple):
    """What is known of one call of `log_metrics`."""

    keywords: dict[str, dict[str, Any]]
    """For `add_scalar`, by name."""
    repeating: Collection[str]
    """The names that Lightning itself logs more than once at a step. The user cannot help it."""


def origin_of(names: Collection[str]) -> Origin:
    """Describe the call of `log_metrics` that is running."""
    for frame, _ in itertools.islice(traceback.walk_stack(inspect.currentframe()), _MAX_DEPTH):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if module.partition(".")[0] not in _PACKAGES:
            continue
        if module.endswith(".logger_connector") and function == "log_metrics":
            return _from_results(frame.f_locals["self"], names)
        if ".callbacks." in module or function == "log_hyperparams":
            return Origin({}, names)
        break
    return Origin({}, ())


def _from_results(connector: Any, names: Collection[str]) -> Origin:
    trainer, keywords = connector.trainer, {}
    try:
        results, on_step = trainer._results or {}, connector._first_loop_iter is not None  # noqa: SLF001
        # Two hooks may log one name. The result that has not been reset is the one in this call.
        current = {
            results._forked_name(result, on_step)[1]: result  # type: ignore[union-attr]  # noqa: SLF001
            for result in sorted(results.values(), key=lambda result: not result.has_reset)
            if result.meta.logger and (result.meta.on_step if on_step else result.meta.on_epoch)
        }
        for name in current.keys() & names:
            keywords[name] = _keywords(current[name], trainer, name, on_step=on_step)
    except (AttributeError, TypeError):
        for name in names:
            _warn(trainer, name, "this version of Lightning hides its reduce_fx and batch_size")
        return Origin({}, names)
    # An evaluation counts its own steps, and each new evaluation loop begins at 0.
    return Origin(keywords, names if on_step and not trainer.training else ["epoch"])


def _keywords(result: Any, trainer: Any, name: str, *, on_step: bool) -> dict[str, Any]:
    """Return how the merge gets what `sync_dist=True` would. The default is the plain mean."""
    sync, reduce = result.meta.sync, getattr(result.meta.reduce_fx, "__name__", "")
    if not result.is_tensor:  # a torchmetrics Metric, which has its own way to combine the ranks
        if not (on_step or result.value.sync_on_compute):
            _warn(trainer, name, "its Metric has sync_on_compute=False", "Let the Metric sync")
    elif sync.rank_zero_only:
        return {"weight": float(trainer.is_global_zero)}
    elif sync.should:
        pass  # every rank has the result already
    elif reduce not in REDUCTIONS:
        _warn(trainer, name, "its reduce_fx is a custom function")
    elif on_step or reduce != "mean":
        return {"reduce": reduce}
    elif result.has_reset:
        _warn(trainer, name, "Lightning has already forgotten its batch sizes")
    else:
        return {"weight": result.cumulated_batch_size}
    return {}


def _warn(trainer: Any, name: str, cause: str, fix: str = "Pass sync_dist=True") -> None:
    if trainer.world_size > 1 and trainer.is_global_zero:
        warn_once(
            f"{name!r} is shown as the plain mean of the ranks' values, because {cause}. {fix} "
            "for the value of the whole job."
        )
