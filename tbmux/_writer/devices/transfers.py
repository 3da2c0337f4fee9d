"""Copy a call's tensors to the host, in their stream's order."""

import contextlib
import os
import time
from typing import NamedTuple

import numpy as np
import torch

from tbmux._format.arrays import Array
from tbmux._kinds.media import NoDataError
from tbmux._writer.devices import accelerator, pinned
from tbmux._writer.devices.accelerator import Accelerator
from tbmux._writer.devices.pinned import Cell, Page, PinnedMemoryFullError
from tbmux._writer.process import switches, threads

_CHECK_SECONDS = 2.0
_AS_CELL = {
    **dict.fromkeys([torch.float32, torch.float16, torch.bfloat16], torch.float32),
    **dict.fromkeys([torch.int64, torch.int32, torch.bool], torch.int64),
    torch.float64: torch.float64,
}


class _Source(NamedTuple):
    """A device that has passed the check."""

    accelerator: Accelerator
    mark: torch.Tensor
    """A number to copy behind a call's bytes. Once it has arrived, so have they."""


_sources: dict[torch.device, _Source | None] = {}
os.register_at_fork(after_in_child=lambda: _sources.update(dict.fromkeys(_sources)))


def _source_of(tensor: torch.Tensor) -> _Source | None:
    """Return a tensor's device, if it can deliver the tensor later."""
    if accelerator.is_inherited():
        raise NoDataError("it is on a device of the process that forked this one")
    if accelerator.capture_test(device := tensor.device)():
        raise NoDataError("it has no value while a graph is captured. Log it after each replay")
    if device not in _sources:
        _sources[device] = None if switches.choice("TBMUX_WAIT_FOR_DEVICE") else _checked(device)
    return _sources[device]


def _checked(device: torch.device) -> _Source | None:
    """Try both ways of copying against a blocking copy. This is the one wait for a device."""
    try:
        probe = torch.arange(1, 100, dtype=torch.float32, device=device)
        expected = probe.cpu()
        source = _Source(Accelerator(device), probe[0])
        number = _fetch(probe[-1], source)
        copies = _Copies([(probe, copied := np.zeros(expected.nbytes, np.uint8), source)])
        deadline = time.monotonic() + _CHECK_SECONDS
        while not copies.has_arrived():
            if time.monotonic() > deadline:
                if copies.ask():
                    raise ValueError("a copy does not arrive by itself")
                deadline += _CHECK_SECONDS  # another thread has added work
            time.sleep(0.0002)
        copies.collect()
        if (number.collect(), copied.tobytes()) != (
            expected[-1].item(),
            expected.numpy().tobytes(),
        ):
            raise ValueError("a trial gave wrong values")
    except Exception as error:  # noqa: BLE001 - each kind of device has its own ways to refuse
        torch.ones(1, device=device).cpu()  # if the device itself has failed, the program must hear
        threads.warn_once(
            f"logging a tensor waits for its device, as with torch's writer. tbmux cannot copy "
            f"from {device} in the background: {error}.",
            topic="blocking copy",
        )
        return None
    return source


def _fetch(number: torch.Tensor, source: _Source) -> Cell:
    return pinned.CELLS[number.dtype].take().fetch(number, source.accelerator)


def number(tensor: torch.Tensor) -> Cell | None:
    """Begin to copy a device's plain tensor, if it is a scalar. Any other needs a `Transfer`."""
    if (source := _sources.get(tensor.device)) is None:
        return None
    if tensor.ndim or (dtype := _AS_CELL.get(tensor.dtype)) is None:
        return None
    if source.accelerator.is_capturing():
        return None
    try:
        cell = pinned.CELLS[dtype].take()
    except PinnedMemoryFullError:
        return None
    if tensor.requires_grad:
        tensor = tensor.data  # as detach(), in half the time
    return cell.fetch(tensor if tensor.dtype is dtype else tensor.to(dtype), source.accelerator)


class _Copies:
    """Tensors on their way, through pages, into arrays of bytes. An `Arrival`."""

    def __init__(self, planned: list[tuple[torch.Tensor, Array, _Source]]) -> None:
        """Begin the copies. If they have no room, raise before the first."""
        self._parts: list[tuple[Page, Array]] = []
        self._marks: list[Cell] = []
        pieces, sources = [], {id(source): source for _, _, source in planned}.values()
        try:
            for tensor, target, source in planned:
                tensor.record_stream(source.accelerator.stream())
                data, pool, at = bytes_of(tensor), pinned.pages_for(len(target)), 0
                while at < len(target):
                    page = pool.take()
                    self._parts.append((page, part := target[at : at + len(page.array)]))
                    pieces.append(data[at : (at := at + len(part))])
            self._marks.extend(pinned.CELLS[source.mark.dtype].take() for source in sources)
        except PinnedMemoryFullError:
            self._free()
            raise
        for (page, part), piece in zip(self._parts, pieces, strict=True):
            page.tensor[: len(part)].copy_(piece, non_blocking=True)
        for cell, source in zip(self._marks, sources, strict=True):
            cell.fetch(source.mark, source.accelerator)

    def has_arrived(self) -> bool:
        return all(mark.has_arrived() for mark in self._marks)

    def may_ask(self) -> bool:
        return all(mark.may_ask() for mark in self._marks)

    def ask(self) -> bool:
        return all(mark.ask() for mark in self._marks)

    def collect(self) -> None:
        for page, part in self._parts:
            part[:] = page.array[: len(part)]
        self._free()

    def _free(self) -> None:
        for page, _ in self._parts:
            page.give_back()
        for mark in self._marks:
            mark.collect()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Return a tensor's bytes in a row, on its device. It is a view where it can be."""
    flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


class Transfer:
    """The tensors that one call needs from devices. It is false if there are none.

    `bring` returns a tensor on the host at once, so that the call can check its shape and make
    views of it. But it holds zeros until the transfer is complete, and must not be copied or read.
    """

    def __init__(self) -> None:
        self._planned: list[tuple[torch.Tensor, Array, _Source]] = []

    def __bool__(self) -> bool:
        return bool(self._planned)

    @property
    def size(self) -> int:
        """The bytes that it will bring."""
        return sum(len(target) for _, target, _ in self._planned)

    @staticmethod
    def can_bring(tensor: torch.Tensor) -> bool:
        """Tell whether a tensor is on a device that need not be waited for."""
        # A subclass that dispatches for itself, as a quantised one does, has no plain bytes.
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if tensor.is_cpu or tensor.is_meta or tensor.is_quantized or not is_plain:
            return False
        return _source_of(tensor) is not None

    def bring(self, tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Return a copy on the host: later where that can be done, and otherwise now."""
        dtype = dtype or tensor.dtype
        if tensor.numel() and self.can_bring(tensor) and (source := _source_of(tensor)):
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                ready = tensor.detach().as_subclass(torch.Tensor).to(dtype).contiguous()
                self._planned.append((ready, target := np.zeros(ready.nbytes, np.uint8), source))
                return torch.from_numpy(target).view(dtype).view(tensor.shape)
        return tensor.detach().cpu().to(dtype)

    def start(self) -> _Copies:
        """Begin the copies. Raises `PinnedMemoryFullError`."""
        if self.size > pinned.LARGE_BYTES:
            raise PinnedMemoryFullError
        return _Copies(self._planned)

    def complete_now(self) -> None:
        """Wait for the devices instead."""
        for tensor, target, _ in self._planned:
            torch.from_numpy(target).copy_(bytes_of(tensor))
        self._planned.clear()
