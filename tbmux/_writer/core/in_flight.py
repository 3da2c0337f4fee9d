"""The callers' side of the values that are on their way from a device: waiting, and asking."""

import time
from collections import deque
from threading import get_ident
from typing import Any

from tbmux._kinds.scalars import FIELDS
from tbmux._writer.core.entries import Deferred
from tbmux._writer.process import threads

_POLL_SECONDS = 0.001
_SUSPECT_SECONDS = 0.5
_LAST_SECONDS = 1.0
_LATEST = 32
_TIMER_SECONDS = 0.005


class InFlight:
    """A recorder's deferred entries, for as long as the reorder buffer holds them.

    Asking a device breaks the capture of a CUDA graph in any other thread. So our threads never
    ask, and timers are read by the thread that does the timing, which knows when it captures.
    """

    def __init__(self, entries: dict[Deferred, None]) -> None:
        self._entries = entries
        self.timers: deque[Deferred] = deque()
        """The entries that arrive only once their device has been asked."""
        self._timing_thread = 0
        self._read_at = 0.0

    def add_timer(self, entry: Deferred) -> None:
        """Have later calls from this thread ask for a value."""
        self._timing_thread = get_ident()
        self.timers.append(entry)

    def read_timers(self) -> None:
        """Ask for the timers that the device has finished. This never waits."""
        if not self._is_timing_thread() or (now := time.monotonic()) < self._read_at:
            return
        self._read_at = now + _TIMER_SECONDS
        try:
            while self.timers[0].ask():
                if not (entry := self.timers.popleft()).is_settled():  # an interruption came first
                    self.timers.appendleft(entry)
        except IndexError:
            pass

    def is_device_busy(self, slots: list[Any]) -> bool:
        """Tell whether any of the latest copies has yet to arrive. `slots` are the inbox's."""
        latest, timers = slots[-_LATEST * FIELDS :], set(self.timers.copy())
        cells = zip(latest[1::FIELDS], latest[2::FIELDS], strict=True)
        if any(not (step is None or type(v) is float or v.has_arrived()) for v, step in cells):
            return True
        entries = *latest[::FIELDS], *[*dict(self._entries)][-_LATEST:]
        copies = (e for e in entries if type(e) is Deferred and e not in timers)
        return not all(entry.is_settled() for entry in copies)

    def wait(self, patience: float, *, is_final: bool = False) -> list[Deferred]:
        """Sleep until all that is here now is settled. If one takes too long, return the rest.

        Each entry gets `patience` once, however many calls wait for it: behind a device that hangs,
        only the first flush is slow. A wait that `is_final` always gives the device another second,
        and also takes in other threads' timers.
        """
        timers, began = set(self.timers.copy()), time.monotonic()
        may_read = is_final or self._is_timing_thread()
        entries = [
            entry
            for entry in dict(self._entries)
            if entry not in timers or (may_read and entry.arrival.may_ask())
        ]
        for entry in entries:
            entry.awaited_since = since = entry.awaited_since or time.monotonic()
            while not entry.is_settled():
                now = time.monotonic()
                # A copy that is late may be behind a failure, which only asking brings to light.
                if (entry in timers or now - min(began, since) >= _SUSPECT_SECONDS) and entry.ask():
                    break
                if now - since >= patience and (not is_final or now - began >= _LAST_SECONDS):
                    return [entry for entry in entries if not entry.is_settled()]
                time.sleep(_POLL_SECONDS)
        return []

    def _is_timing_thread(self) -> bool:
        return get_ident() == self._timing_thread and not threads.is_ours()
