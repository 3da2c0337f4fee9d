"""Points, held as columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.events import REDUCTIONS
from tbmux._format.notes import Note

NEVER = 2**63 - 1
"""A step or position after all real ones."""
ALWAYS = -NEVER
"""A step before all real ones."""
ACCUMULATE = len(REDUCTIONS)
"""Is added to the `reduction` of a point that was logged with `accumulate=True`."""


def reduction_of(note: Note) -> int:
    """Return the `reduction` of the scalars in an event."""
    return REDUCTIONS.index(note.get("reduce", "mean")) + ACCUMULATE * note.get("accumulate", False)


class Points(NamedTuple):
    """Things that were logged. Only scalars carry their value; the rest stay in their files."""

    segment: Array
    """A row of the `Selection` that they were read from."""
    position: Array
    step: Array
    wall_time: Array
    value: Array
    weight: Array
    reduction: Array
    """An index into `REDUCTIONS`. Until a step's points are joined, it may hold `ACCUMULATE`."""

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.segment)

    def take(self, which: Array | slice) -> "Points":
        """Pick points by index, mask or slice."""
        if isinstance(which, np.ndarray) and which.dtype == bool:
            if which.all():
                return self
            which = np.flatnonzero(which)
        return Points(*(column[which] for column in self))


_DTYPES = (np.int64, np.int64, np.int64, np.float64, np.float64, np.float64, np.int8)


def from_tuples(points: Sequence[tuple[float, ...]]) -> Points:
    """Turn one tuple for each point into columns."""
    return Points(*(np.array([p[i] for p in points], dtype) for i, dtype in enumerate(_DTYPES)))


def concatenate(batches: Sequence[Points]) -> Points:
    """Join batches in the order given."""
    if len(batches) == 1:
        return batches[0]
    return Points(*map(np.concatenate, zip(*batches, strict=True))) if batches else from_tuples([])
