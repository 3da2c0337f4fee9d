"""Make one point of those that a rank has logged of one series at one step.

The last one counts, unless it was logged with `accumulate=True`. Then it joins those before it,
back to the latest that was logged without. So `2, 9, +1, +5` has the mean 5 and the weight 3.

A job of one process has no ranks to be compared with at a step, so there the stream and the exports
have the 2 as well, as torch's file would.
"""

import numpy as np

from tbmux._format.arrays import Array, changes, run_lengths
from tbmux._reader.model.points import ACCUMULATE, Points


def of_the_last_segment(found: Points, begins: Array) -> Array:
    """Mark the points with which each group's last segment repeats itself, without accumulating."""
    last = found.segment[np.roll(begins, -1)][np.cumsum(begins) - 1]
    marks: Array = (found.segment == last) & ~changes(found.segment)
    marks &= found.reduction < ACCUMULATE
    return marks


def collapse(found: Points, begins: Array) -> Points:
    """Return a point for each group. `begins` marks the first point of each."""
    is_last, joins = np.roll(begins, -1), found.reduction >= ACCUMULATE
    if not joins.any():
        return found.take(is_last)
    first = np.flatnonzero(begins | ~joins)
    last = first + run_lengths(first, found.size) - 1
    latest = found.take(last)
    reduction = latest.reduction % ACCUMULATE

    # As across ranks, a point of weight 0 takes no part.
    counts, values = found.weight != 0, found.value
    weight = np.add.reduceat(found.weight, first)
    with np.errstate(all="ignore"):
        combined = [
            np.add.reduceat(np.where(counts, values * found.weight, 0), first) / weight,
            np.add.reduceat(np.where(counts, values, 0), first),
            np.minimum.reduceat(np.where(counts, values, np.inf), first),
            np.maximum.reduceat(np.where(counts, values, -np.inf), first),
        ]
    value = np.where((first == last) | (weight == 0), latest.value, np.choose(reduction, combined))
    return latest._replace(value=value, weight=weight, reduction=reduction).take(is_last[last])
