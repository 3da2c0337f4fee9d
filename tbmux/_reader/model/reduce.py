"""Combine the ranks' values of a scalar at each step."""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, changes, run_lengths
from tbmux._reader.model.points import Points


class Reduced(NamedTuple):
    """One element for each step of each series."""

    output: Array
    step: Array
    wall_time: Array
    value: Array
    lowest: Array
    highest: Array
    banded: Array
    """Whether a rank of a larger job took part."""
    disputed: Array
    """Whether the ranks asked for different reductions. The lowest rank has its way."""
    points: Points
    """Those that took part."""
    first: Array
    """Where each element's points begin."""

    def differs(self) -> Array:
        """Mark the elements whose ranks have not all the same value. NaN is the same as NaN."""
        has_a_number = ~np.isnan(np.fmin.reduceat(self.points.value, self.first))
        differs: Array = (self.lowest != self.highest) & has_a_number
        return differs

    def counts(self) -> Array:
        """Return how many ranks took part in each element."""
        return run_lengths(self.first, self.points.size)

    def segment_of(self, extreme: Array) -> Array:
        """Given `lowest` or `highest`, return the segment of the lowest rank that has the value."""
        values = self.points.value
        holders = np.flatnonzero((values == np.repeat(extreme, self.counts())) | np.isnan(values))
        segments: Array = self.points.segment[holders[holders.searchsorted(self.first)]]
        return segments


def reduce_ranks(points: Points, output: Array, distributed: Array) -> Reduced:
    """Reduce points that are sorted by step, series and rank. The arrays run along the points.

    A rank's point of weight 0 is a placeholder, and takes no part. One in a job of one process
    stays, since the reduction is the only curve that such a job has. So does each of its repeats.
    """
    if not points.weight.all():
        counts = (points.weight != 0.0) | ~distributed
        points, output, distributed = points.take(counts), output[counts], distributed[counts]
    first = np.flatnonzero(changes(points.step, output) | ~changes(points.segment))
    values, weights = points.value, points.weight
    if len(first) == points.size and (weights == 1.0).all():  # as in a job of one process
        undisputed = np.zeros(points.size, bool)
        stamps = output, points.step, points.wall_time
        return Reduced(*stamps, values, values, values, distributed, undisputed, points, first)
    with np.errstate(all="ignore"):
        total = np.add.reduceat(values, first)
        mean = total / run_lengths(first, points.size)
        if (weights != 1.0).any():
            weight = np.add.reduceat(weights, first)
            weighted = np.add.reduceat(values * weights, first) / weight
            mean = np.where(weight == 0.0, mean, weighted)
        lowest, highest = np.minimum.reduceat(values, first), np.maximum.reduceat(values, first)
    asked = points.reduction
    return Reduced(
        output=output[first],
        step=points.step[first],
        wall_time=np.maximum.reduceat(points.wall_time, first),
        value=np.choose(asked[first], [mean, total, lowest, highest]),
        lowest=lowest,
        highest=highest,
        banded=np.logical_or.reduceat(distributed, first),
        disputed=np.minimum.reduceat(asked, first) != np.maximum.reduceat(asked, first),
        points=points,
        first=first,
    )
