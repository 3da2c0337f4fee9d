"""When to publish a reduction while ranks are still writing."""

import time
from collections import deque

import numpy as np

from tbmux._format.arrays import Array, least_by, padded
from tbmux._merge.plan import Pace
from tbmux._store.index import Index
from tbmux._store.points import ALWAYS, NEVER

WAIT_SECONDS = 1.5
"""How long a step waits for the ranks that have not reported it."""

CORRECTED_STEPS_PER_SECOND = 200
"""A rank that stays far behind would otherwise have its whole lag rewritten in every pass."""


class Pacer:
    """Remembers when each series' steps were first seen."""

    def __init__(self) -> None:
        self._seen: deque[tuple[float, Array]] = deque()
        self._ripe: Array = np.zeros(0, np.int64)
        self._rest_until: Array = np.zeros(0)

    def pace(self, index: Index) -> Pace:
        """Return how far each series may be reduced now."""
        now, count, rows = time.monotonic(), len(index.catalog.series), index.rows
        self._seen.append((now, index.highs()))
        while self._seen and now - self._seen[0][0] >= WAIT_SECONDS:
            self._ripe = self._seen.popleft()[1]
        writing = np.array([not (s.end or s.foreign) for s in index.sources], bool)[rows.source]
        writing &= rows.replaced_from == NEVER
        reported = least_by(rows.series[writing], rows.last_step[writing], count, NEVER)
        self._rest_until = padded(self._rest_until, count, 0.0)
        return Pace(
            np.maximum(reported, padded(self._ripe, count, ALWAYS)), self._rest_until <= now
        )

    def corrected(self, steps: Array) -> None:
        """Note how many published steps of each series were written again."""
        rest = time.monotonic() + steps / CORRECTED_STEPS_PER_SECOND
        self._rest_until = np.maximum(padded(self._rest_until, len(steps), 0.0), rest)
