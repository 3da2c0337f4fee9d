"""The writers that keep a recorder open."""

import time
import weakref

ORPHAN_SECONDS = 1.0
"""A recorder outlives its last writer by this long, if that was collected without `close()`.

That lets `SummaryWriter(path).add_scalar(...)` in a loop go on in one file.
"""


class Writers:
    """A set that does not keep its members alive. Nothing runs when one is collected."""

    def __init__(self) -> None:
        self._references: set[weakref.ref[object]] = set()
        self._orphaned_at: float | None = None

    def __bool__(self) -> bool:
        return any(reference() is not None for reference in self._references.copy())

    def add(self, writer: object) -> None:
        """Count a writer that has begun to log."""
        self._references.add(weakref.ref(writer))

    def discard(self, writer: object) -> None:
        """Stop counting a writer that is closing."""
        self._references.discard(weakref.ref(writer))

    def have_been_collected(self) -> bool:
        """Return True once, `ORPHAN_SECONDS` after the last was collected. For the store thread."""
        collected = {reference for reference in self._references.copy() if reference() is None}
        self._references -= collected
        if self:
            self._orphaned_at = None
        elif collected:
            self._orphaned_at = time.monotonic()
        elif self._orphaned_at and time.monotonic() - self._orphaned_at >= ORPHAN_SECONDS:
            self._orphaned_at = None
            return True
        return False
