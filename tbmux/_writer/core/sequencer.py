"""Decide the order in which entries go into the file, while media is still being encoded."""

import time
from collections import deque
from collections.abc import Iterator

from tbmux._writer.core import limits
from tbmux._writer.core.entries import Barrier, Flush, InboxEntry, PendingMedia, Record


class Sequencer:
    """Lets scalars overtake media, so that a slow video does not keep them from the disk.

    Media keeps its order, and nothing passes a barrier. Say the inbox held

        clip 1, loss 1, clip 2, Flush, loss 2

    and no clip is encoded yet. Then `loss 1` comes out at once, each clip when it is done, and
    after them the flush and `loss 2`. But once a clip is overdue, flushes and closes pass it, or
    nothing after them would ever be stored. It belongs to the store thread; others may read it.
    """

    def __init__(self) -> None:
        self._behind_barrier: deque[InboxEntry] = deque()
        self._encoding: deque[PendingMedia] = deque()
        self.size = 0
        self._oldest: tuple[str, float] | None = None  # its tag, and since when it is first

    def __bool__(self) -> bool:
        return bool(self._behind_barrier or self._encoding)

    def holds_a_barrier(self) -> bool:
        """Tell whether a flush, or another barrier, is waiting for media."""
        return bool(self._behind_barrier)

    def overdue(self) -> str | None:
        """Return the tag of the media that has been with the encoder for too long, if any has."""
        oldest = self._oldest
        return (
            oldest[0] if oldest and time.monotonic() - oldest[1] >= limits.ENCODE_SECONDS else None
        )

    def items(self) -> int:
        """Count what the user has logged and is still here."""
        held = [*self._encoding.copy(), *self._behind_barrier.copy()]
        return sum(e.items if isinstance(e, Record) else isinstance(e, PendingMedia) for e in held)

    def extend(self, entries: list[InboxEntry]) -> None:
        """Take the next entries."""
        self._behind_barrier.extend(entries)
        self.size += sum(map(_size, entries))

    def ready(self) -> Iterator[InboxEntry]:
        """Yield the records and barriers that have nothing left to wait for."""
        queue, encoding = self._behind_barrier, self._encoding
        while True:
            if encoding and (record := encoding[0].record):
                yield record
                self.size -= encoding.popleft().size
                self._oldest = None
            elif not queue or (encoding and self._waits_for_media(queue[0])):
                break
            elif isinstance(entry := queue.popleft(), PendingMedia):
                encoding.append(entry)
            else:
                yield entry
                self.size -= _size(entry)
        if encoding and self._oldest is None:
            self._oldest = encoding[0].tag, time.monotonic()

    def _waits_for_media(self, entry: InboxEntry) -> bool:
        return self.overdue() is None if isinstance(entry, Flush) else isinstance(entry, Barrier)


def _size(entry: InboxEntry) -> int:
    if isinstance(entry, Record):
        return len(entry.data)
    return entry.size if isinstance(entry, PendingMedia) else 0
