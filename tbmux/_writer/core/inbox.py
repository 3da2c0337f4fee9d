"""The list through which callers hand everything to the store thread."""

from collections.abc import Iterator
from typing import Any

from tbmux._format.notes import LineFields
from tbmux._kinds.lines import LineEncoder
from tbmux._kinds.scalars import FIELDS, ScalarEncoder
from tbmux._writer.core.entries import Barrier, InboxEntry, Lines, Record
from tbmux._writer.core.losses import Losses
from tbmux._writer.core.reorder import ReorderBuffer
from tbmux._writer.process import masking

_SLOT_BYTES = 32  # a pointer, and the float or int behind it
_HELD_BYTES = 256  # four slots, in a tuple of their own
_CHUNK_SLOTS = FIELDS * 2**15
_CHUNK_LINE_BYTES = 2**20


class Inbox:
    """Any thread may add. Only the store thread takes, and only from the front.

    For speed it is one flat list, with four slots to a scalar: the tag or `Key`, the value, the
    step and the time. Any other entry takes four slots too, with its size in the second. After
    `add_scalar("loss", 0.5, 7)` and `flush()` it is:

        ["loss", 0.5, 7, 1798204106.1, Flush(), 512, None, None]
    """

    def __init__(self, losses: Losses, held: ReorderBuffer) -> None:
        self._losses, self.held = losses, held
        self.slots: list[Any] = []
        self._bytes_added = 0  # by callers
        self._bytes_taken = 0  # by the store thread
        self._scalar_encoder, self._line_encoder = ScalarEncoder(), LineEncoder()

    def size(self) -> int:
        """Estimate the memory that the entries hold."""
        return len(self.slots) * _SLOT_BYTES + self._bytes_added - self._bytes_taken

    def held_size(self) -> int:
        """Estimate the same for those that have been taken, and wait for a device."""
        return len(self.held) * _HELD_BYTES + self.held.size

    def items(self) -> int:
        """Count what the user has logged and is still here."""
        return sum(not isinstance(head, Barrier) for head in self.slots[::FIELDS]) + len(self.held)

    def add(self, entry: InboxEntry, size: int) -> None:
        """Add an entry that holds `size` bytes."""
        self.slots.extend((entry, size, None, None))
        self._bytes_added += size  # if an exception skips this, `take` evens it out

    def take(self) -> Iterator[list[InboxEntry]]:
        """Yield what is here now, in chunks, with the scalars and lines packed into records."""
        added, end, taken = self._bytes_added, len(self.slots), 0
        # This comes after `end` is fixed. So what a flush's caller has seen arrive goes before it.
        if released := self.held.release():
            yield list(self._pack(released))
        try:
            while taken < end:
                chunk = self.slots[taken : min(taken + _CHUNK_SLOTS, end)]
                entries = list(self._pack(self.held.admit(chunk)))
                taken += len(chunk)
                yield entries
            self._bytes_taken = added
        finally:
            del self.slots[:taken]

    def _pack(self, chunk: list[Any]) -> Iterator[InboxEntry]:
        """Pack as many scalars and lines together as their order with the rest allows."""
        heads = chunk[::FIELDS]
        if not any(isinstance(head, InboxEntry) for head in set(heads)):
            yield from self._records(chunk, [])
            return
        scalars: list[Any] = []
        lines: list[LineFields] = []
        line_bytes = 0
        for number, head in enumerate(heads):
            if not isinstance(head, InboxEntry):
                scalars += chunk[number * FIELDS : (number + 1) * FIELDS]
            elif isinstance(head, Lines):
                lines += head.cut()
                head.cut = list  # frees the text, which would otherwise be in memory twice
                line_bytes += chunk[number * FIELDS + 1]
                if line_bytes >= _CHUNK_LINE_BYTES:
                    yield from self._records([], lines)
                    lines, line_bytes = [], 0
            else:
                if isinstance(head, Barrier) or (isinstance(head, Record) and head.has_scalars):
                    yield from self._records(scalars, lines)
                    scalars, lines = [], []
                yield head
        yield from self._records(scalars, lines)

    def _records(self, scalars: list[Any], lines: list[LineFields]) -> Iterator[Record]:
        if count := len(scalars) // FIELDS:
            with self._losses.encoding("a batch of scalars", count):
                data, logged = self._scalar_encoder.encode(scalars)
                yield Record(data, count, logged=logged)
        if lines:
            with self._losses.encoding("a batch of lines", len(lines)):
                masked = masking.masker()
                safe = [(when, level, name, masked(text)) for when, level, name, text in lines]
                yield Record(self._line_encoder.encode(safe), len(lines))
