"""How quickly a launch's steps have followed each other."""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, changes
from tbmux._reader.model.launches import Steps

OFTEN = 6
"""What happens this many times in a minute is a part of training, and no pause."""

_FAR_LONGER = 3


def are_regular(lengths: Array) -> Array:
    """Mark all but the few that are far longer than the rest, as for a checkpoint.

    A loader that stalls at every eighth step makes long steps too, but many of them.
    """
    if not len(lengths):
        return np.zeros(0, bool)
    recurring = np.sort(lengths)[-min(OFTEN, len(lengths) // 2 + 1)]
    return np.asarray(lengths <= _FAR_LONGER * recurring)


class Pace(NamedTuple):
    """The intervals between the logged steps."""

    end: Array
    """When each has ended."""
    seconds: Array
    steps: Array

    @classmethod
    def of(cls, logged: Steps) -> "Pace":
        """Take them from a launch's steps. To go back, as at a new epoch, counts as one step."""
        is_new = changes(logged.step) if len(logged.step) else np.zeros(0, bool)
        is_new &= np.isfinite(logged.wall_time)
        time = np.maximum.accumulate(logged.wall_time[is_new])
        return cls(time[1:], np.diff(time), np.diff(logged.step[is_new].astype(float)).clip(1))

    @property
    def span(self) -> tuple[float, float]:
        """The times of the first step and the last. There must be an interval."""
        return float(self.end[0] - self.seconds[0]), float(self.end[-1])

    @property
    def seconds_per_step(self) -> float:
        """The mean. There must be an interval."""
        return float(self.seconds.sum() / self.steps.sum())

    @property
    def usual_interval(self) -> float:
        """The median seconds between the latest logged steps. There must be an interval."""
        return float(np.median(self.seconds[-100:]))

    def take(self, which: Array | slice) -> "Pace":
        """Keep some intervals."""
        return Pace(self.end[which], self.seconds[which], self.steps[which])

    def during(self, start: float, end: float, *, at_least: int = 0) -> "Pace":
        """Keep the intervals that overlap a span of time, and earlier ones if those are few."""
        first, last = self.end.searchsorted([start, end]).tolist()
        last = min(last + 1, len(self.end))
        return self.take(slice(max(min(first, last - at_least), 0), last))

    def regular(self) -> "Pace":
        """Leave out the intervals that have a pause."""
        return self.take(are_regular(self.seconds))

    def inside(self, start: float, end: float) -> Array:
        """Return how much of each interval, from 0 to 1, lies in a span of time."""
        overlap = np.minimum(self.end, end) - np.maximum(self.end - self.seconds, start)
        is_instant = (start < self.end) & (self.end <= end)  # some loops log many steps at once
        share = overlap.clip(0) / np.maximum(self.seconds, 1e-9)
        return np.where(self.seconds > 0, share, is_instant)
