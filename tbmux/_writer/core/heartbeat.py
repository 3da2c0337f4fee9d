"""The notes by which `tbmux status` knows that a quiet rank is alive, and where it sits."""

import os
import time
from collections.abc import Callable
from threading import get_ident

from tbmux._format.notes import HEARTBEAT_SECONDS, Note
from tbmux._writer.health.sampler import Sampler, sampler_of
from tbmux._writer.process import forks, switches

HEALTH_SECONDS = 15.0

_FIRST_HEALTH_SECONDS = 0.25
_LONG_TIMER_SECONDS = 1.0


class Heartbeat:
    """Belongs to the store thread, except for its public fields and `has_a_caller`."""

    def __init__(self) -> None:
        self.open_timers: dict[object, tuple[str, float]] = {}
        """Each running timer adds its name and start here, and removes them when it ends."""
        self.collectives_are_activity = False
        """Whether a rank that logs nothing is still not idle, as long as it joins collectives."""
        self.is_device_busy: Callable[[], bool] = lambda: False
        """Tells the sampler whether a value that was logged is still on its way."""
        self._logged_at = self._beat_at = time.monotonic()
        self._still = 0.0  # as last reported
        self._reported_timers: list[str] = []
        self.sampler: Sampler | None = None
        self._health_at, self._health_pause, self._ended_at = 0.0, 0.0, -HEALTH_SECONDS

    def begin(self, *, is_a_rank: bool) -> None:
        """Start to record health, unless this process only works for a rank."""
        if is_a_rank and switches.records_health():
            self.sampler = sampler_of(os.getpid())
            self.sampler.start(self)
            if not self._health_pause:
                self._health_pause = _FIRST_HEALTH_SECONDS
                self._health_at = time.monotonic() + self._health_pause

    def end(self) -> Note:
        """Undo `begin`, and return a last note on health. Frequent closes get one in 15 s."""
        if self.sampler is None:
            return {}
        self.sampler.stop(self)
        now = time.monotonic()
        # What ends a hang, such as a signal's handler, moves the thread. Where it hung says more.
        has_hung = self._still >= HEALTH_SECONDS and self.sampler.is_in_a_standstill()
        if has_hung or now < self._ended_at + HEALTH_SECONDS:
            return {}
        self._ended_at = self._health_at = now
        return self._health_if_due(now)

    def has_a_caller(self) -> None:
        """Take note that the calling thread logs scalars, and so may be the one that trains."""
        if sampler := self.sampler:
            sampler.logging_thread = get_ident()

    def has_logged(self) -> None:
        """Take note that the rank is making progress."""
        self._logged_at = time.monotonic()
        if self.sampler:
            self.sampler.has_logged = True

    def note(self) -> Note | None:
        """Return a note if one is due: every few seconds, or when a timer has run for long."""
        now = time.monotonic()
        running = dict(self.open_timers).values()
        timers = [name for name, start in running if now - start >= _LONG_TIMER_SECONDS]
        health = self._health_if_due(now)
        if (
            now - self._beat_at < HEARTBEAT_SECONDS
            and timers == self._reported_timers
            and not health
        ):
            return None
        self._beat_at, self._reported_timers = now, timers
        if self.sampler and self.collectives_are_activity:
            self._logged_at = max(self._logged_at, self.sampler.last_collective)
        note: Note = {"idle": round(now - self._logged_at, 2)}
        if timers:
            note["open_timers"] = timers
        self._still = round(self.sampler.still(), 1) if self.sampler else 0.0
        if self._still >= 1:
            note["still"] = self._still
        return note | health

    def _health_if_due(self, now: float) -> Note:
        """Return a note if one is due. They come sooner at first, so that a short job has some."""
        if self.sampler is None or now < self._health_at:
            return {}
        self._health_pause = min(max(2 * self._health_pause, 2), HEALTH_SECONDS)
        self._health_at = now + self._health_pause
        with forks.held_off():
            health = self.sampler.health(idle=now - self._logged_at)
        return {"health": health} if health else {}
