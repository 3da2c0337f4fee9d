"""Pinned host memory: cells for single numbers, and pages for all else."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import torch

from tbmux._writer.devices import accelerator

T = TypeVar("T")

_BLANKS = {
    torch.float32: 0x7FA5_C3D2,
    torch.float64: 0x7FF5_C3D2_96E1_B487,
    torch.int64: 0x7FF5_C3D2_96E1_B487,
}
"""The bits of an empty cell. As floats they are signalling NaNs, which no arithmetic gives."""
_CELLS_AT_ONCE, _MOST_CELLS = 2**9, 2**15
_SMALL_PAGE, _LARGE_PAGE, _SLAB_BYTES = 2**15, 2**20, 2**22
_SMALL_BYTES, LARGE_BYTES = 32 * 2**20, 128 * 2**20
"""The most that the pages of each size add up to."""


class PinnedMemoryFullError(Exception):
    """All the pinned memory that there may be is in use."""


class Pool(Generic[T]):
    """Grows on demand, up to a bound. Callers take, and any thread gives back. It has no lock."""

    def __init__(self, grow: Callable[["Pool[T]"], list[T]], most: int) -> None:
        self._grow, self._most, self._made = grow, most, 0
        self._free: deque[T] = deque()
        self.give_back = self._free.append

    def take(self) -> T:
        """Return one that is free."""
        while True:
            try:
                return self._free.pop()
            except IndexError:
                if self._made >= self._most:
                    raise PinnedMemoryFullError from None
            with torch.inference_mode(False):  # or they could be written only in that mode
                new = self._grow(self)
            self._made += len(new)
            self._free.extend(new)


class Cell:
    """Room for one number, which has arrived once the cell is no longer blank. An `Arrival`."""

    __slots__ = ("_at", "_bits", "_blank", "_numbers", "_pool", "_source", "_stream", "_tensor")

    def __init__(
        self,
        tensor: torch.Tensor,
        at: int,
        numbers: memoryview,
        bits: memoryview,
        pool: "Pool[Cell]",
    ) -> None:
        """`tensor` is element `at` of a block of pinned memory, which the memoryviews show."""
        self._tensor, self._at, self._pool, self._blank = tensor, at, pool, _BLANKS[tensor.dtype]
        self._numbers, self._bits = numbers, bits
        bits[at] = self._blank

    def fetch(self, number: torch.Tensor, source: accelerator.Accelerator) -> "Cell":
        """Begin to copy a tensor of this cell's dtype, which has no dimensions and no gradient."""
        self._source, self._stream = source, source.stream()
        number.record_stream(self._stream)  # if it is another stream's, that must not reuse it yet
        copy(number, self._tensor)
        return self

    def has_arrived(self) -> bool:
        """Look at the cell."""
        return self._bits[self._at] != self._blank

    def may_ask(self) -> bool:
        """Tell whether `ask` would leave a capture alone."""
        return not self._source.is_capturing()

    def ask(self) -> bool:
        """Tell whether the stream is empty. If so, even a number that looks blank has arrived."""
        return self._stream.query()

    def collect(self) -> float:
        """Return the number, and free the cell."""
        number = self._numbers[self._at]
        self._bits[self._at] = self._blank
        self._pool.give_back(self)
        return number


class Page:
    """Room for some bytes, as torch sees it and as numpy does."""

    def __init__(self, tensor: torch.Tensor, pool: "Pool[Page]") -> None:
        self.tensor, self.array = tensor, tensor.numpy()
        self.give_back = functools.partial(pool.give_back, self)


def copy(source: torch.Tensor, target: torch.Tensor) -> None:
    """Add a copy to the stream. The device writes later, and so outside any inference mode."""
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            target.copy_(source, True)
    else:
        target.copy_(source, True)


def _new_cells(dtype: torch.dtype, pool: Pool[Cell]) -> list[Cell]:
    slab = accelerator.pinned(_CELLS_AT_ONCE, dtype)
    numbers, bits = slab.numpy().data, slab.numpy().view(f"i{slab.itemsize}").data
    return [Cell(tensor, at, numbers, bits, pool) for at, tensor in enumerate(slab.unbind())]


def _new_pages(size: int, pool: Pool[Page]) -> list[Page]:
    return [Page(each, pool) for each in accelerator.pinned(_SLAB_BYTES, torch.uint8).split(size)]


CELLS = {dtype: Pool(functools.partial(_new_cells, dtype), _MOST_CELLS) for dtype in _BLANKS}
_SMALL_PAGES = Pool(functools.partial(_new_pages, _SMALL_PAGE), _SMALL_BYTES // _SMALL_PAGE)
_LARGE_PAGES = Pool(functools.partial(_new_pages, _LARGE_PAGE), LARGE_BYTES // _LARGE_PAGE)


def pages_for(size: int) -> Pool[Page]:
    """Return the pool whose pages suit some bytes: few of them, and not mostly empty."""
    return _SMALL_PAGES if size <= 8 * _SMALL_PAGE else _LARGE_PAGES
