"""The notes by which `tbmux status` knows that a quiet rank is alive, and where it sits."""

import time

from tbmux._format.notes import HEARTBEAT_SECONDS, Note

_LONG_TIMER_SECONDS = 1.0


class Heartbeat:
    """Belongs to the store thread, except for `open_timers`."""

    def __init__(self) -> None:
        self.open_timers: dict[object, tuple[str, float]] = {}
        """Each running timer adds its name and start here, and removes them when it ends."""
        self.logged_at = self._beat_at = time.monotonic()
        self._reported_timers: list[str] = []

    def note(self) -> Note | None:
        """Return a note if one is due: every few seconds, or when a timer has run for long."""
        now = time.monotonic()
        running = self.open_timers.copy().values()
        timers = [name for name, start in running if now - start >= _LONG_TIMER_SECONDS]
        if now - self._beat_at < HEARTBEAT_SECONDS and timers == self._reported_timers:
            return None
        self._beat_at, self._reported_timers = now, timers
        note: Note = {"idle": round(now - self.logged_at, 2)}
        if timers:
            note["open_timers"] = timers
        return note
