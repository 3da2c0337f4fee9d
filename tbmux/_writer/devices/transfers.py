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
    **dict.fromkeys(
        [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool], torch.int64
    ),
    torch.float64: torch.float64,
}


class _Source(NamedTuple):
    """A device that has passed the check."""

    accelerator: Accelerator
    mark: torch.Tensor
    """A number to copy behind a call's bytes. Once it has arrived, so have they."""


_sources: dict[torch.device, _Source | None] = {}
os.register_at_fork(after_in_child=lambda: _sources.update(dict.fromkeys(_sources)))


def _checked(device: torch.device) -> _Source | None:
    """Try both ways of copying against a blocking copy. This is the one wait for a device."""
    try:
        probe = torch.arange(1, 100, dtype=torch.float32, device=device)
        expected = probe.cpu()
        source = _Source(Accelerator(device), probe[0])
        copied, last = np.zeros(expected.nbytes, np.uint8), Number()
        copies = _Copies([(probe, copied, source)], [(probe[-1], last, source)])
        deadline = time.monotonic() + _CHECK_SECONDS
        while not copies.has_arrived():
            if time.monotonic() > deadline:
                if copies.ask():
                    raise ValueError("a copy does not arrive by itself")
                deadline += _CHECK_SECONDS  # another thread has added work
            time.sleep(0.0002)
        copies.collect()
        if (last.value, copied.tobytes()) != (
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


def number(tensor: torch.Tensor) -> Cell | None:
    """Begin to copy a device's plain tensor, if it is a scalar. Any other needs a `Transfer`."""
    if (source := _sources.get(tensor.device)) is None:
        return None
    if tensor.ndim or (dtype := _AS_CELL.get(tensor.dtype)) is None:
        return None
    if source.accelerator.is_capturing() or accelerator.is_transforming():
        return None
    try:
        cell = pinned.CELLS[dtype].take()
    except PinnedMemoryFullError:
        return None
    if tensor.requires_grad:
        tensor = tensor.data  # as detach(), in half the time
    return cell.fetch(tensor if tensor.dtype is dtype else tensor.to(dtype), source.accelerator)


class Number:
    """Stands for a tensor's one number. It is 0 until its transfer is complete."""

    value: float = 0

    def __float__(self) -> float:
        return float(self.value)

    def __int__(self) -> int:
        return int(self.value)


class _Copies:
    """Tensors on their way: through pages into arrays of bytes, or through cells. An `Arrival`."""

    def __init__(
        self,
        planned: list[tuple[torch.Tensor, Array, _Source]],
        numbers: list[tuple[torch.Tensor, Number, _Source]],
    ) -> None:
        """Begin the copies. If they have no room, raise before the first."""
        self._parts: list[tuple[Page, Array]] = []
        self._cells: list[tuple[Cell, Number]] = []
        sources = {id(source): source for _, _, source in planned}.values()
        pieces, last = [], [*numbers, *((source.mark, Number(), source) for source in sources)]
        try:
            for tensor, target, source in planned:
                tensor.record_stream(source.accelerator.stream())
                data, pool, at = bytes_of(tensor), pinned.pages_for(len(target)), 0
                while at < len(target):
                    page = pool.take()
                    self._parts.append((page, part := target[at : at + len(page.array)]))
                    pieces.append(data[at : (at := at + len(part))])
            self._cells.extend((pinned.CELLS[each.dtype].take(), to) for each, to, _ in last)
        except PinnedMemoryFullError:
            self._free()
            raise
        for (page, part), piece in zip(self._parts, pieces, strict=True):
            pinned.copy(piece, page.tensor[: len(part)])
        for (cell, _), (tensor, _, source) in zip(self._cells, last, strict=True):
            cell.fetch(tensor, source.accelerator)

    def has_arrived(self) -> bool:
        return all(cell.has_arrived() for cell, _ in self._cells)

    def may_ask(self) -> bool:
        return all(cell.may_ask() for cell, _ in self._cells)

    def ask(self) -> bool:
        return all(cell.ask() for cell, _ in self._cells)

    def collect(self) -> None:
        for page, part in self._parts:
            part[:] = page.array[: len(part)]
        self._free()

    def _free(self) -> None:
        for page, _ in self._parts:
            page.give_back()
        for cell, number in self._cells:
            number.value = cell.collect()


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
        self._numbers: list[tuple[torch.Tensor, Number, _Source]] = []

    def __bool__(self) -> bool:
        return bool(self._planned or self._numbers)

    @property
    def size(self) -> int:
        """The bytes that it will bring."""
        return sum(len(target) for _, target, _ in self._planned)

    @staticmethod
    def can_bring(tensor: torch.Tensor) -> bool:
        """Tell whether a tensor is on a device that need not be waited for.

        Raises `NoDataError` if waiting would not give its values either.
        """
        # A subclass that dispatches for itself, as a quantised one does, has no plain bytes.
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        if tensor.is_cpu or tensor.is_meta or tensor.is_quantized or not is_plain:
            return False
        if accelerator.is_inherited():
            raise NoDataError("it is on a device of the process that forked this one")
        if accelerator.capture_test(device := tensor.device)():
            raise NoDataError("it has no value while a graph is captured. Log it after each replay")
        if accelerator.is_transforming():
            return False
        if device not in _sources:
            must_wait = switches.choice("TBMUX_WAIT_FOR_DEVICE")
            _sources[device] = None if must_wait else _checked(device)
        return _sources[device] is not None

    def bring(self, tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
        """Return a copy on the host: later where that can be done, and otherwise now."""
        dtype = dtype or tensor.dtype
        if tensor.numel() and self.can_bring(tensor) and (source := _sources[tensor.device]):
            with contextlib.suppress(torch.cuda.OutOfMemoryError):
                ready = tensor.detach().as_subclass(torch.Tensor).to(dtype).contiguous()
                self._planned.append((ready, target := np.zeros(ready.nbytes, np.uint8), source))
                return torch.from_numpy(target).view(dtype).view(tensor.shape)
        return tensor.detach().cpu().to(dtype)

    def bring_number(self, tensor: torch.Tensor) -> Number | None:
        """Do the same for a tensor of one number, or return None if it takes `bring`."""
        dtype = _AS_CELL.get(tensor.dtype)
        if not (dtype and tensor.numel() == 1 and tensor.layout == torch.strided):
            return None
        if not (self.can_bring(tensor) and (source := _sources[tensor.device])):
            return None
        self._numbers.append((tensor.data.view(()).to(dtype), later := Number(), source))
        return later

    def start(self) -> _Copies:
        """Begin the copies. Raises `PinnedMemoryFullError`."""
        if self.size > pinned.LARGE_BYTES:
            raise PinnedMemoryFullError
        return _Copies(self._planned, self._numbers)

    def complete_now(self) -> None:
        """Wait for the devices instead."""
        for tensor, target, _ in self._planned:
            torch.from_numpy(target).copy_(bytes_of(tensor))
        for tensor, later, _ in self._numbers:
            later.value = tensor.item()
