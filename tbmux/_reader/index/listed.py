"""Where each clip, image and text is, so that one of any step takes a single read.

Finding it as a scalar is found would mean stepping over all the clips before it. The list takes 24
bytes for each, beside the kilobytes that they have in their files.
"""

from collections.abc import Mapping

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, least_by, pair
from tbmux._format.table import Columns, Table, column
from tbmux._reader.index.segments import Preemptions, Segments
from tbmux._reader.model.points import NEVER

_AT_A_TIME = 2**16


class ListedPoints(Table):
    """A row for each point of a listed kind, valid or not. Each source's are in their order."""

    source: Array = column("i4")
    series: Array = column("i4")
    step: Array = column("i8")
    position: Array = column("i8")

    def __init__(self) -> None:
        super().__init__()
        self.complete = self.columns()
        """The columns, for threads that do not hold the lock. No row of these is half written."""

    def append(self, columns: Mapping[str, Array]) -> None:
        """Add rows."""
        super().append(columns)
        self.complete = self.columns()


class ValidPoints:
    """Those of the listed points that are valid in some segments. It reads no file."""

    def __init__(
        self, listed: Columns, segments: Segments, preemptions: Mapping[int, Preemptions]
    ) -> None:
        self._count, self._step, self._position = len(segments), listed["step"], listed["position"]
        self._segment = np.full(len(self._step), self._count, np.int32)  # that is, none
        for start in range(0, len(self._step), _AT_A_TIME):
            some = slice(start, start + _AT_A_TIME)
            row = segments.find(listed["source"][some], listed["series"][some])
            at = start + np.flatnonzero(row >= 0)
            row = row[row >= 0]
            is_valid = segments.hold(preemptions, row, self._step[at], self._position[at])
            self._segment[at[is_valid]] = row[is_valid]

    def steps(self, wanted: Array) -> Array:
        """Return the steps that any of the marked segments has."""
        steps = self._step[np.append(wanted, False)[self._segment]]
        return np.unique(steps[changes(steps)])

    def count_steps(self, group: Array) -> Array:
        """Return how many distinct steps each group of segments has. Groups count from 0."""
        is_valid = self._segment < self._count
        steps = self.steps(np.ones(self._count, bool))
        keys = pair(group[self._segment[is_valid]], steps.searchsorted(self._step[is_valid]))
        keys.sort()
        return np.bincount(keys[changes(keys)] >> 32, minlength=group.max(initial=-1) + 1)

    def latest(self, step: int) -> tuple[Array, Array, Array]:
        """Return the segments with a point up to a step, and the last one's step and position."""
        return self._last_of(self._step <= step)

    def earliest(self) -> tuple[Array, Array, Array]:
        """Do the same for each segment's lowest step."""
        lowest = least_by(self._segment, self._step, self._count + 1, NEVER)
        return self._last_of(self._step == lowest[self._segment])

    def _last_of(self, marks: Array) -> tuple[Array, Array, Array]:
        rows = np.flatnonzero(marks)
        last = greatest_by(self._segment[rows], rows, self._count + 1, -1)[:-1]
        segments = np.flatnonzero(last >= 0)
        return segments, self._step[last[segments]], self._position[last[segments]]

    def positions(self, segment: int, step: int) -> Array:
        """Return where all of a segment's points at one step are."""
        positions: Array = self._position[(self._segment == segment) & (self._step == step)]
        return positions


def surroundings(listed: Columns, step: int, sources: int) -> tuple[Array, Array]:
    """Return for each source the two positions between which it listed only points of a step.

    A source that logged clips at 100, 200, 200 and 300 gets those of the first and the last for
    200. One without a point at the step gets NEVER and -1.
    """
    source, position = listed["source"], listed["position"]
    own = np.flatnonzero(listed["step"] == step)
    first = least_by(source[own], position[own], sources, NEVER)
    last = greatest_by(source[own], position[own], sources, -1)
    before, after = position < first[source], position > last[source]
    return (
        np.where(last < 0, NEVER, greatest_by(source[before], position[before], sources, 0)),
        np.where(last < 0, -1, least_by(source[after], position[after], sources, NEVER)),
    )
