"""When to write a new generation, if appending has left the streams less than right."""

import time

SETTLE_SECONDS = 30.0
"""A live merge waits until nothing more has gone stale for this long. After a resume, the ranks
log their images again over several passes, and each can take the place of a stale one."""

_MAX_SETTLE_SECONDS = 600.0


class Schedule:
    """The clock of one merger."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._latest = 0.0

    def note(self, *, is_stale: bool, has_more: bool) -> None:
        """Take the news of a pass."""
        now = time.monotonic()
        if not is_stale:
            self._first = None
        elif self._first is None:
            self._first = self._latest = now
        elif has_more:
            self._latest = now

    def is_due(self) -> bool:
        """Tell whether a live merge should rebuild now."""
        if self._first is None:
            return False
        return time.monotonic() >= min(
            self._latest + SETTLE_SECONDS, self._first + _MAX_SETTLE_SECONDS
        )
