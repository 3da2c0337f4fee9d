"""Check and copy what a caller passes. A mistake raises here, at the call, and names the tag.

Given a `Transfer`, these functions do not wait for a tensor's device. What they return for such a
tensor has its shape at once, but its values only when the transfer is complete.
"""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, SupportsFloat

import numpy as np
import torch

from tbmux._format.arrays import Array
from tbmux._format.events import MAX_STEP, REDUCTIONS, utf8
from tbmux._kinds.media import NoDataError
from tbmux._kinds.scalars import Key
from tbmux._writer.api import dtensors
from tbmux._writer.devices.transfers import Transfer

PLAIN_TENSORS = {torch.Tensor, torch.nn.Parameter}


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


def step_to_come(value: Any, transfer: Transfer) -> Any:
    """Check a step, and return something for `step` to read later."""
    if isinstance(value, torch.Tensor) and (later := transfer.bring_number(dtensors.whole(value))):
        return later
    return step(value)


def wall_time(value: float | None) -> float:
    """Return a finite time. TensorBoard stops reading a file at one that is not."""
    seconds = math.nan if value is None else scalar(getattr(value, "real", value))
    return seconds if math.isfinite(seconds) else time.time()


def array(value: Any, transfer: Transfer | None = None, *, allow_empty: bool = False) -> Array:
    """Return a copy of a tensor or array, in a dtype that loses nothing."""
    if transfer is not None:
        value = stacked(value)
    if isinstance(value, torch.Tensor):
        result = _from_tensor(dtensors.whole(value), transfer)
    elif hasattr(value, "__array__") or np.isscalar(value) or isinstance(value, Sequence):
        if isinstance(value, list | tuple) and isinstance(next(iter(value), 0), torch.Tensor):
            value = [array(each, allow_empty=True) for each in value]  # numpy takes only plain ones
        result = np.asarray(value)
        dtype = result.dtype
        if dtype == np.float16 or dtype.type.__name__ == "bfloat16":
            dtype = np.dtype(np.float32)
        # Like torch's writer, this takes objects and strings that are numbers, such as a Decimal.
        result = result.astype(np.float64 if dtype.kind not in "biuf" else dtype)
    else:
        raise TypeError(f"expected a tensor or a numpy array, not {type(value).__name__}")
    if not result.size and not allow_empty:
        raise NoDataError("it is empty")
    return result


def stacked(value: Any) -> Any:
    """Join a list of like tensors on their device. Anything else stays as it is."""
    if isinstance(value, list | tuple) and all(type(each) in PLAIN_TENSORS for each in value):
        is_alike = len({(each.device, each.shape, each.layout) for each in value}) == 1
        if is_alike and Transfer.can_bring(value[0]):
            return torch.stack([each.detach() for each in value])
    return value


def _from_tensor(tensor: torch.Tensor, transfer: Transfer | None) -> Array:
    if tensor.is_meta:
        raise NoDataError("it is a meta tensor, which has no values")
    tensor, dtype = tensor.detach(), tensor.dtype
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        dtype = torch.float64
    elif tensor.is_floating_point() and tensor.element_size() < 4:
        dtype = torch.float32
    if transfer is not None and transfer.can_bring(tensor):
        return transfer.bring(tensor, dtype).numpy()
    is_copied = tensor.device.type != "cpu" or tensor.dtype != dtype
    # A subclass may have a `numpy` of its own, which takes no `force`.
    values = tensor.cpu().to(dtype).resolve_neg().numpy()
    return values if is_copied else values.copy(order="K")


def scalar(value: Any) -> float:
    """Return the one number in a value."""
    return float(scalar_to_come(value, None))


def scalar_to_come(value: Any, transfer: Transfer | None) -> SupportsFloat:
    """Check that a value is one number, and return something for `float` to read later."""
    if isinstance(value, int | float | str | np.floating | np.integer):
        return float(value)
    if isinstance(value, list | tuple):
        raise TypeError(f"expected one number, not a {type(value).__name__}")
    if isinstance(value, complex) or "complex" in str(getattr(value, "dtype", "")):
        raise TypeError("expected a real number, not a complex one; log its .abs() or its .real")
    if isinstance(value, torch.Tensor) and transfer is not None:
        if later := transfer.bring_number(value := dtensors.whole(value)):
            return later
        if type(value) is torch.Tensor and value.numel() == 1 and not value.is_meta:
            with contextlib.suppress(NotImplementedError):  # as from a sparse one
                return float(value.item())
    values = array(value, transfer)
    if values.size != 1:
        raise ValueError(f"expected one number, not shape {values.shape}; reduce it with .mean()")
    return values.reshape(())


def weight(value: SupportsFloat) -> float:
    """Return a scalar's weight."""
    if (share := float(value)) < 0:
        raise ValueError(f"weight must not be negative, and is {share}")
    return share


def key(tag: object, reduce: str, *, accumulate: bool, run: str = "") -> Key:
    """Return a tag, with what `add_scalar` says about how its values combine."""
    if reduce not in REDUCTIONS:
        raise ValueError(f"reduce must be one of {', '.join(REDUCTIONS)}, not {reduce!r}")
    return Key(text(tag), run, reduce, accumulate=bool(accumulate))
