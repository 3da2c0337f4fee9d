"""Notice when a rank stops issuing collectives, and remember where that has passed before."""

from collections import Counter

from tbmux._format.health import Place
from tbmux._writer.health import collectives

STANDSTILL_SECONDS = 10.0

_LOOK_SECONDS, _SETTLED_SECONDS = 0.45, 3.0
_LAST_SAMPLES = 9


def _whereabouts(place: Place) -> tuple[str, str]:
    """Leave out the line's number: a checkpoint takes several lines, and is sampled at any."""
    return place.line.rpartition(":")[0], place.function


class Standstills:
    """Belongs to the sampler's thread. Others may read it."""

    def __init__(self, now: float) -> None:
        self.round = 0
        """Rises whenever the rank is seen to have issued a collective."""
        self.moved_at = self._looked_at = now
        self._counters: list[int | None] = []
        self._places: Counter[tuple[str, str]] = Counter()
        self._survived: dict[tuple[str, str], float] = {}

    def has_moved(self, place: Place, now: float) -> bool:
        """Take in a sample, and tell whether there has been a collective since the last look."""
        seconds = now - self.moved_at
        if seconds >= _SETTLED_SECONDS:
            self._places[_whereabouts(place)] += 1
        if now - self._looked_at < _LOOK_SECONDS:
            return False
        self._looked_at, counters = now, collectives.counters()
        if counters == self._counters:
            return False
        if seconds >= STANDSTILL_SECONDS:
            # The last few samples are from after its end.
            for where in (where for where, count in self._places.items() if count > _LAST_SAMPLES):
                self._survived[where] = max(self._survived.get(where, 0.0), seconds)
        self._counters, self._places, self.moved_at = counters, Counter(), now
        self.round += 1
        return True

    def is_under_way(self, now: float) -> bool:
        """Tell whether the rank has groups, and has issued nothing in them for some time."""
        is_long = bool(self._counters) and now - self.moved_at >= STANDSTILL_SECONDS
        return is_long and collectives.counters() in (self._counters, [])  # or they are destroyed

    def survived_at(self, place: Place) -> float:
        """Return the longest standstill that the rank has come through in this function."""
        return self._survived.get(_whereabouts(place), 0.0)
