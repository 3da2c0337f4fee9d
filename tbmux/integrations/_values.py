"""Log what Hugging Face's libraries hand to a tracker."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tbmux._writer.api.writer import SummaryWriter


def _is_number(value: object) -> bool:
    if isinstance(value, torch.Tensor | np.ndarray):
        return bool(np.prod(value.shape) == 1)
    return isinstance(value, numbers.Real)


def log_values(
    writer: SummaryWriter, values: Mapping[str, Any], step: int, **keywords: Any
) -> None:
    """Log numbers, text and dictionaries of numbers. The rest is meant for other trackers."""
    for tag, value in values.items():
        if _is_number(value):
            writer.add_scalar(tag, value, step, **keywords)
        elif isinstance(value, str):
            writer.add_text(tag, value, step, keywords.get("walltime"))
        elif isinstance(value, Mapping):
            group = {str(name): each for name, each in value.items() if _is_number(each)}
            writer.add_scalars(tag, group, step, **keywords)
