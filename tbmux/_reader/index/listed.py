"""Where each clip, image and text is, so that one of any step takes a single read.

Finding it as a scalar is found would mean stepping over all the clips before it. The list takes 26
bytes for each, beside the kilobytes that they have in their files.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, groups, least_by, order_by, pair
from tbmux._format.table import Columns, Table, column
from tbmux._reader.index.segments import Preemptions, Segments
from tbmux._reader.model.points import NEVER, Points

_AT_A_TIME = 2**16


class ListedPoints(Table):
    """A row for each point of a listed kind, valid or not. Each source's are in their order."""

    source: Array = column("i4")
    series: Array = column("i4")
    step: Array = column("i8")
    position: Array = column("i8")
    precedes_others: Array = column("?")
    """Whether other points may lie between it and its source's next, or share its record."""
    is_pruned: Array = column("?")

    def __init__(self) -> None:
        super().__init__()
        self.complete = self.columns()
        """The columns, for threads that do not hold the lock. No row of these is half written."""

    def append(self, columns: Mapping[str, Array]) -> None:
        """Add rows."""
        super().append(columns)
        self.complete = self.columns()

    def absorb(self, points: Points, source: Array, marks: Array) -> None:
        """Add the marked ones of some decoded points."""
        record = np.cumsum(changes(source, points.position))
        goes_on = np.append(marks[1:] & (source[1:] == source[:-1]), False)
        ends = ~goes_on | np.isin(record, record[~marks], kind="table")
        columns = source, points.segment, points.step, points.position, ends, points.weight == 0
        self.append({name: own[marks] for name, own in zip(self.complete, columns, strict=True)})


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
            is_valid &= ~listed["is_pruned"][at]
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


def stretches_beside(listed: Columns, step: int) -> Iterator[tuple[int, int, int]]:
    """Yield where other points were logged along with the listed ones of a step.

    Each stretch is a source, a position and the position after its end. For a source that has
    clips at 100, 200 and 300, those of 200 lie between the last clip of 100 and the first of 300.
    """
    source, position = listed["source"], listed["position"]
    own, count = np.flatnonzero(listed["step"] == step), int(source.max(initial=0)) + 1
    first = least_by(source[own], position[own], count, NEVER)[source]
    last = greatest_by(source[own], position[own], count, -1)[source]
    before, after = (position < first) & (last >= 0), position > last
    start = greatest_by(source[before], position[before], count, 0)
    end = least_by(source[after], position[after], count, NEVER)
    rows = np.flatnonzero(~before & ~after)
    rows = rows[order_by(source[rows])]
    for row in groups(rows, source[rows]):
        number = int(source[row[0]])
        bounds = [int(start[number]), *position[row].tolist(), int(end[number])]
        for at in np.flatnonzero(np.append(True, listed["precedes_others"][row])).tolist():
            yield number, bounds[at], bounds[at + 1]
