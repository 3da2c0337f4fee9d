"""Check and copy what a caller passes. A mistake raises here, at the call, and names the tag."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from tbmux._format.arrays import Array
from tbmux._format.events import MAX_STEP, REDUCTIONS, utf8
from tbmux._kinds.media import NoDataError
from tbmux._kinds.scalars import Key
from tbmux._writer.api import dtensors


@contextlib.contextmanager
def naming(method: str, tag: object) -> Iterator[None]:
    """Put the call and the tag into whatever a wrong argument raises, here or in torch."""
    try:
        yield
    except (TypeError, AttributeError, NotImplementedError) as error:
        raise TypeError(f"{method}({tag!r}): {error}") from error
    except (ValueError, AssertionError, LookupError, ArithmeticError) as error:
        raise ValueError(f"{method}({tag!r}): {' '.join(str(error).split())}") from error


def text(value: object, what: str = "the tag") -> str:
    """Return a string that UTF-8 can encode."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    return utf8(value).decode()


def step(value: Any) -> int:
    """Return a step as torch's writer would: None is 0, and a fraction is cut off."""
    if hasattr(value, "item"):
        value = dtensors.whole(value).item()
    number = 0 if value is None else int(getattr(value, "real", value))
    if not -MAX_STEP < number < MAX_STEP:
        raise ValueError(f"the step {number} is beyond 2**62")
    return number


def wall_time(value: float | None) -> float:
    """Return a finite time. TensorBoard stops reading a file at one that is not."""
    seconds = math.nan if value is None else scalar(getattr(value, "real", value))
    return seconds if math.isfinite(seconds) else time.time()


def array(value: Any, *, allow_empty: bool = False, wide: bool = False) -> Array:
    """Return a copy of a tensor or array, in a dtype that loses nothing: float64 if `wide`."""
    if isinstance(value, torch.Tensor):
        result = _from_tensor(dtensors.whole(value), wide=wide)
    elif hasattr(value, "__array__") or np.isscalar(value) or isinstance(value, Sequence):
        if isinstance(value, list | tuple) and isinstance(next(iter(value), 0), torch.Tensor):
            value = [array(each, allow_empty=True) for each in value]  # numpy takes only plain ones
        result = np.asarray(value)
        dtype = result.dtype
        if dtype == np.float16 or dtype.type.__name__ == "bfloat16":
            dtype = np.dtype(np.float32)
        # Like torch's writer, this takes objects and strings that are numbers, such as a Decimal.
        result = result.astype(np.float64 if wide or dtype.kind not in "biuf" else dtype)
    else:
        raise TypeError(f"expected a tensor or a numpy array, not {type(value).__name__}")
    if not result.size and not allow_empty:
        raise NoDataError("it is empty")
    return result


def _from_tensor(tensor: torch.Tensor, *, wide: bool) -> Array:
    if tensor.is_meta:
        raise NoDataError("it is a meta tensor, which has no values")
    tensor, dtype = tensor.detach(), tensor.dtype
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if wide or tensor.is_complex():
        dtype = torch.float64
    elif tensor.is_floating_point() and tensor.element_size() < 4:
        dtype = torch.float32
    is_copied = tensor.device.type != "cpu" or tensor.dtype != dtype
    # A subclass may have a `numpy` of its own, which takes no `force`.
    values = tensor.cpu().to(dtype).resolve_neg().numpy()
    return values if is_copied else values.copy(order="K")


def scalar(value: Any) -> float:
    """Return the one number in a value."""
    if isinstance(value, int | float | str | np.floating | np.integer):
        return float(value)
    if isinstance(value, list | tuple):
        raise TypeError(f"expected one number, not a {type(value).__name__}")
    if isinstance(value, complex) or "complex" in str(getattr(value, "dtype", "")):
        raise TypeError("expected a real number, not a complex one; log its .abs() or its .real")
    values = array(value)
    if values.size != 1:
        raise ValueError(f"expected one number, not shape {values.shape}; reduce it with .mean()")
    return float(values.item())


def keyed(
    tag: object, value: Any, reduce: str, weight: Any, *, accumulate: bool
) -> tuple[Key, float]:
    """Return a scalar, behind all that `add_scalar` says about it."""
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    number, share = scalar(value), scalar(weight)
    if share < 0:
        raise ValueError(f"weight must not be negative, and is {share}")
    return Key(text(tag), reduce=reduce, weight=share, accumulate=bool(accumulate)), number
