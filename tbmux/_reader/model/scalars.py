"""The forms in which a query returns scalars, besides plain `Points`."""

from collections.abc import Mapping, Sequence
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

    def of_columns(self, columns: Array) -> "Grid":
        """Keep some ranks, given by their rising columns, and the steps that any of them has."""
        if len(columns) == len(self.ranks):
            return self
        values, is_nonfinite = self.values[:, columns], self.is_nonfinite[:, columns]
        rows = (is_nonfinite | ~np.isnan(values)).any(axis=1)
        return Grid(
            self.tag, self.steps[rows], self.ranks[columns], values[rows], is_nonfinite[rows]
        )


class Peak(NamedTuple):
    """The greatest magnitude that any rank's scalar has had, after its first few points."""

    lead: float
    """How many times it is the greatest of any rank outside that one's group."""
    tag: str
    step: int


class Onset(NamedTuple):
    """Where the run of NaN or infinity began, in which a scalar ends."""

    tag: str
    step: int
    ranks: list[int]
    behind: list[int]
    """The ranks whose points stop short of that step."""
    spared: Sequence[int] = ()
    """The other ranks that log the scalar, unless with weight 0."""
    times: Mapping[int, float] = {}
    """When each rank logged that step, by its own clock."""
