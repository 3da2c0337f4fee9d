"""The records of one rank on their way to storage.

Three promises:
- What is waiting is bounded in bytes.
- A caller waits only while storage makes progress. After STALL_SECONDS without any, nobody waits,
  and what does not fit is dropped and counted.
- Nothing that storage does raises in a caller.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tbmux._write.outlet import Outlet

MEDIA_BYTES = 128 * 2**20
RESERVE_BYTES = 32 * 2**20
"""Further room for what is small and must not wait behind media: scalars, lines and notes."""
STALL_SECONDS = 15.0

_POLL_SECONDS = 0.05


class Parcel(NamedTuple):
    """Whole records, or an action to take once all before it is stored."""

    records: bytes | bytearray = b""
    items: int = 0
    """How many things the user logged; none for a heartbeat."""
    action: Callable[[], None] | None = None


class Outbox:
    """A queue in front of an outlet. `changed` guards it, and is notified at each change."""

    def __init__(
        self, outlet: Outlet, write_bytes: int, report: Callable[[str, str], None]
    ) -> None:
        # Re-entrant, because a signal handler may log or close in the middle of another call.
        self.changed = threading.Condition(threading.RLock())
        self.dropped = 0
        self.failure: Exception | None = None
        """What the latest try raised."""
        self._outlet, self._write_bytes, self._report = outlet, write_bytes, report
        self._parcels: deque[Parcel] = deque()
        self._current: Parcel | None = None
        self._bytes = 0
        self._ready = 0  # the part of those bytes that is encoded, and not yet being written
        self._blocked_since: float | None = None

    def __bool__(self) -> bool:
        return bool(self._parcels or self._current)

    def unsaved(self) -> int:
        """Count the items that are waiting."""
        with self.changed:
            return sum(parcel.items for parcel in [*self._parcels, self._current] if parcel)

    def has_a_full_write(self) -> bool:
        """Tell whether enough is ready to be worth storing before its time."""
        crowded = self._ready and self._bytes >= MEDIA_BYTES // 2
        return self._ready >= self._write_bytes or bool(crowded)

    def blocked_for(self) -> float:
        """Return the seconds for which storage has had work and made no progress."""
        since = self._blocked_since
        return 0.0 if since is None else time.monotonic() - since

    def wait(
        self, done: Callable[[], bool], patience: float | None = None, grace: float = 0.0
    ) -> bool:
        """Wait for something while storage makes progress, and for `grace` seconds in any case."""
        earliest = time.monotonic() + grace
        with self.changed:
            while not done():
                if (
                    self.blocked_for() >= (patience or STALL_SECONDS)
                    and time.monotonic() >= earliest
                ):
                    return False
                self.changed.wait(_POLL_SECONDS)
        return True

    def reserve(self, size: int, items: int, *, wait: bool) -> bool:
        """Claim room for what is about to be added, or count it as dropped."""
        limit = MEDIA_BYTES if wait else MEDIA_BYTES + RESERVE_BYTES

        def fits() -> bool:
            return self._bytes + size <= limit or self._bytes < self._write_bytes

        with self.changed:
            if self.wait(fits) if wait else fits() or self.blocked_for() < STALL_SECONDS:
                self._bytes += size
                return True
            self.dropped += items
        self._report(
            "full",
            f"storage under {self._outlet.run} has made no progress for {STALL_SECONDS:g} s, and "
            "the queue is full. Training goes on; what does not fit is dropped until it is back.",
        )
        return False

    def add(self, parcel: Parcel, reserved: int = 0) -> None:
        """Queue a parcel, in place of the room that was reserved for it."""
        with self.changed:
            self._bytes += len(parcel.records) - reserved
            self._ready += len(parcel.records)
            self._parcels.append(parcel)
            if self.has_a_full_write() or self._bytes >= MEDIA_BYTES // 2:
                self.changed.notify_all()

    def _take(self, limit: int) -> tuple[Parcel, int]:
        """Join the next parcels, at most `limit` of them, into one write."""
        with self.changed:
            taken = [self._parcels.popleft()]
            size = len(taken[0].records)
            while len(taken) < limit and not taken[-1].action and size < self._write_bytes:
                taken.append(self._parcels.popleft())
                size += len(taken[-1].records)
            self._ready -= size
        records = b"".join(parcel.records for parcel in taken)
        return Parcel(records, sum(parcel.items for parcel in taken), taken[-1].action), len(taken)

    def store(self) -> None:
        """Store what is queued now. After a failure, the next call goes on from there."""
        left = len(self._parcels)
        while self._current or left:
            if self._current is None:
                self._current, count = self._take(left)
                left -= count
            self._blocked_since = self._blocked_since or time.monotonic()
            records, items, action = self._current
            try:
                # A heartbeat alone does not bring back a run that has been deleted.
                if records and (self._outlet.is_open() or items):
                    self._outlet.write(bytes(records))
            except OSError as error:
                self.fail(error)
                return
            try:
                if action:
                    action()
            except OSError as error:
                self.fail(error)
            with self.changed:
                self._bytes -= len(records)
                self._current = self._blocked_since = self.failure = None
                self.changed.notify_all()

    def fail(self, error: Exception) -> None:
        """Note that storing has failed, and start the clock on those who wait for it."""
        self.failure, self._blocked_since = error, self._blocked_since or time.monotonic()
        self._report(
            "storage",
            f"cannot write to {self._outlet.run}: {error}. Training goes on. Up to "
            f"{MEDIA_BYTES >> 20} MiB are kept in memory, and written once storage works again.",
        )
