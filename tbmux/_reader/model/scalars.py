"""The forms in which a query returns scalars, besides plain `Points`."""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array


class Curves(NamedTuple):
    """The steps of the curves that TensorBoard shows under the tags themselves, as columns."""

    series: Array
    """An index into `Query.series`."""
    step: Array
    wall_time: Array
    value: Array
    min: Array
    min_rank: Array
    max: Array
    max_rank: Array
    ranks: Array


class Grid(NamedTuple):
    """Some steps of one scalar, with a row for each step and a column for each rank."""

    tag: str
    steps: Array
    ranks: Array
    values: Array
    """NaN where a rank has no finite value."""
    is_nonfinite: Array
    """Marks those of them where it has logged NaN or infinity."""

    def ranks_differ(self) -> Array:
        """Mark the steps at which the ranks have not all the same value."""
        marks: Array = np.fmin.reduce(self.values, axis=1) < np.fmax.reduce(self.values, axis=1)
        return marks


class Peak(NamedTuple):
    """The greatest magnitude that any rank's scalar has had, after its first few points."""

    lead: float
    """How many times the next rank's greatest it is."""
    tag: str
    step: int


class Onset(NamedTuple):
    """Where the run of NaN or infinity began, in which a scalar ends."""

    tag: str
    step: int
    ranks: list[int]
    behind: list[int]
    """The ranks whose points stop short of that step."""
