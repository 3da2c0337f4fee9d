"""Torch's device-neutral interface, which is the same for CUDA, ROCm, XPU and others."""

import contextlib
import ctypes
import functools
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from tbmux._writer.health import gpus

T = TypeVar("T")

_LOOK_AGAIN_SECONDS = 10.0

is_transforming: Callable[[], bool] = getattr(torch._C, "_are_functorch_transforms_active", bool)  # noqa: SLF001
"""Whether this is inside `torch.func.grad` or the like, which forbid a copy into our memory."""


class Accelerator:
    """One device. All methods concern the calling thread's current stream, and none waits."""

    def __init__(self, device: torch.device) -> None:
        """Raises if torch is too old, or this kind of device has no streams."""
        if not hasattr(torch, "accelerator"):
            raise NotImplementedError(f"that takes torch 2.6, and this is {torch.__version__}")
        torch.accelerator.current_stream(device)
        self.device = device
        self.stream = functools.partial(torch.accelerator.current_stream, device.index)
        """Return the stream that work is added to."""
        self.is_capturing = capture_test(device)

    def made_current(self) -> contextlib.AbstractContextManager[Any]:
        """Make this the current device, for a block that uses events.

        After each use of an event, CUDA switches back to the device that was current. If that is
        another one, such as GPU 0 in a program that never set its device, it gets a context.
        """
        guard = getattr(getattr(torch, self.device.type), "device", contextlib.nullcontext)
        return guard(self.device)

    def new_event(self) -> torch.Event:
        """Make an event that notes when a stream reaches it."""
        return _immortal(torch.Event(self.device, enable_timing=True))


def capture_test(device: torch.device) -> Callable[[], bool]:
    """Return what tells whether this thread's work goes into a graph, to run at each replay."""
    return getattr(getattr(torch, device.type, None), "is_current_stream_capturing", bool)


def pinned(count: int, dtype: torch.dtype) -> torch.Tensor:
    """Allocate host memory that a device can write while the program goes on."""
    return _immortal(torch.empty(count, dtype=dtype, device="cpu", pin_memory=True))


def _immortal(thing: T) -> T:
    """Keep its destructor from calling the device, in our threads or in a forked child."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


def is_inherited() -> bool:
    """Tell whether this is a forked child of a process that had started a device."""
    return _fork["is_inherited"]


def device_in_use() -> torch.device | None:
    """Return the device that the program works on. Asking any other would make a context there."""
    if is_inherited():
        return None
    if (now := time.monotonic()) >= _in_use["until"]:
        if (found := gpus.device_in_use()) is None:
            return None
        _in_use.update(
            device=torch.device(found.type, found.number), until=now + _LOOK_AGAIN_SECONDS
        )
    device: torch.device = _in_use["device"]
    return device


_in_use: dict[str, Any] = {"until": 0.0}
_fork = {"has_started": False, "is_inherited": False}
os.register_at_fork(
    before=lambda: _fork.update(has_started=is_inherited() or gpus.started_type() is not None),
    after_in_child=lambda: _fork.update(is_inherited=_fork["has_started"]),
)
