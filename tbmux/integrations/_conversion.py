"""Keep Lightning from waiting for the GPU on a tbmux logger's behalf.

Before it calls its loggers, Lightning turns each metric into a float with `.item()`. Without a
logger it does not. It offers no way to turn that off, so the function is replaced in the one module
that calls it for the loggers. Where any logger is not tbmux's, it works as before.
"""

import importlib
import sys
from typing import Any

import torch

from tbmux.integrations._lightning import EveryRank

_CONVERT = "convert_tensors_to_scalars"


def leave_tensors_on_their_device(module_name: str) -> None:
    """Replace the function in a module. In a Lightning that has it elsewhere, do nothing."""
    try:
        module = importlib.import_module(module_name)
        convert = getattr(module, _CONVERT)
    except (ImportError, AttributeError):
        return

    def convert_for_other_loggers(metrics: Any) -> Any:
        if isinstance(metrics, dict) and any(map(_is_a_devices_number, metrics.values())):
            caller = sys._getframe(1).f_locals.get("self")  # noqa: SLF001 - the connector, or Fabric
            if all(
                map(_takes_tensors, getattr(getattr(caller, "trainer", caller), "loggers", [0]))
            ):
                return {k: v if _is_a_devices_number(v) else convert(v) for k, v in metrics.items()}
        return convert(metrics)

    setattr(module, _CONVERT, convert_for_other_loggers)


def _is_a_devices_number(value: object) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_cpu and value.numel() == 1


def _takes_tensors(logger: object) -> bool:
    """A subclass with a `log_metrics` of its own may count on floats."""
    method = getattr(logger, "log_metrics", None)
    return getattr(method, "__func__", None) is EveryRank.log_metrics
