"""Read this process's GPU about once a second, and sum up the last 15 s.

One reading says little: utilisation and throttling change within a step. NVML can hang for minutes
on a failing card. So the readings have one thread of their own, for which nothing ever waits: no
caller, no fork and no exit.
"""

import random
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from tbmux._format.health import Gpu
from tbmux._writer.health import nvml
from tbmux._writer.process import threads

_WINDOW_SECONDS, _MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 15.0, 1.0, 8.0
_SHARE_OF_A_CORE = 0.001
"""Where readings would cost more than this, they come less often."""
_THROTTLED_SHARE = 0.25
"""A reason counts if this many of the busy readings have it."""
_MAX_FAILURES = 3


class GpuWatch:
    """Any thread may call `report`, which makes no call into the driver."""

    def __init__(self, is_wanted: Callable[[], bool]) -> None:
        self._is_wanted = is_wanted
        self._number, self._failures = -1, 0
        self._card: nvml.Card | None = None
        self._readings: deque[tuple[float, nvml.Card, nvml.Reading]] = deque(maxlen=32)
        self._running = threading.Lock()  # only ever tried, never waited for
        self._dice = random.Random()

    def report(self, number: int) -> Gpu | None:
        """Return what is known of the GPU that has a number in torch, and go on watching it."""
        self._number = number
        is_due = self._is_wanted() and self._failures < _MAX_FAILURES
        if is_due and self._running.acquire(blocking=False) and not threads.start("gpu", self._run):
            self._running.release()
        card, since = self._card, time.monotonic() - _WINDOW_SECONDS
        if card is None or card.number != number:
            return None
        return _summary(
            card, [r for at, of, r in self._readings.copy() if of is card and at > since]
        )

    def _run(self) -> None:
        try:
            while self._is_wanted():
                if self._card is None or self._card.number != self._number:
                    self._card = nvml.Card(self._number)
                began, used = time.monotonic(), time.thread_time()
                self._readings.append((began, self._card, self._card.read()))
                pause = max((time.thread_time() - used) / _SHARE_OF_A_CORE, _MIN_PAUSE_SECONDS)
                time.sleep(min(pause, _MAX_PAUSE_SECONDS) * self._dice.uniform(0.5, 1.5))
        except Exception:  # noqa: BLE001 - many containers have no NVML, which is worth no warning
            self._failures += 1
        finally:
            self._running.release()


def _summary(card: nvml.Card, readings: Sequence[nvml.Reading]) -> Gpu:
    def over(field: str, reduce: Callable[[list[int]], float]) -> int | None:
        known = [value for r in readings if (value := getattr(r, field)) is not None]
        return round(reduce(known)) if known else None

    busy = [r.throttled for r in readings if r.throttled is not None and not r.is_idle]
    counts = Counter(reason for reasons in busy for reason in reasons)
    throttled = sorted(name for name, n in counts.items() if n >= _THROTTLED_SHARE * len(busy))
    return {
        "name": card.name,
        "uuid": card.uuid,
        "utilization_percent": over("utilization", statistics.fmean),
        "temperature_celsius": over("temperature", max),
        "clock_mhz": over("clock", statistics.median),
        "throttled": throttled if any(r.throttled is not None for r in readings) else None,
        "ecc_errors": over("ecc_errors", max),
    }
