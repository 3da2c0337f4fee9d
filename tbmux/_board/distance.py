"""How far each point is from the other ranks, in units of the usual distance.

Say four ranks log 1.0, 1.1, 0.9 and 3.0 at a step. Their median is 1.05. If ranks are usually 0.1
from the median around that step, the last one is 19.5 times as far. A median lies close to the few
ranks that it comes from, so the usual distance is raised by n / (n - 1): the distance is about 15.

Medians keep one bad rank from moving either figure. A few ranks say little about what is usual, so
their steps are pooled in blocks.

Two things raise the usual distance, so that healthy ranks do not look far. A loss that falls from
12 to 0.1 within a block has its noise fall with it, so at each step the usual distance is at least
the usual share of that step's values. And an accuracy on batches of 8 moves in eighths, so even
where most ranks have exactly 1, the usual distance is at least an eighth.
"""

import numpy as np

from tbmux._format.arrays import Array, changes, pair, run_lengths

MAX_DISTANCE = 1e6
"""That of a rank which differs where all others agree exactly."""

POINTS_IN_A_BLOCK = 256
"""The usual distance is taken from about this many. With fewer, plain noise would look far."""

_POINTS_OF_A_LEVEL = 64
_OF_THREE = 2.25
"""One of three ranks is the median itself, so their usual distance is raised by more than 3 / 2."""
_BY_CHANCE, _TIMES_THE_TYPICAL = 8, 4
"""A rank may differ this many times by chance, plus this many times as often as a typical one."""


def _medians(values: Array, begins: Array) -> Array:
    """Return for each value the median of its group. `begins` marks each group's first."""
    starts = np.flatnonzero(begins)
    sizes, medians = run_lengths(starts, len(values)), np.empty(len(starts))
    for size in np.unique(sizes).tolist():
        alike = np.flatnonzero(sizes == size)
        ordered = np.sort(values[starts[alike, None] + np.arange(size)], axis=1)
        medians[alike] = ordered[:, (size - 1) // 2] / 2 + ordered[:, size // 2] / 2
    return np.repeat(medians, sizes)


def _mean_of_the_others(sizes: Array, block: Array, rank: Array) -> Array:
    """Return for each point the mean over its block, leaving out its own rank."""
    own = np.unique(pair(block, rank), return_inverse=True)[1]
    total = np.bincount(block, sizes)[block] - np.bincount(own, sizes)[own]
    count = np.bincount(block)[block] - np.bincount(own)[own]
    means: Array = np.where(count > 0, total.clip(0) / count, sizes)
    return means


def _in_proportion(sizes: Array, value: Array, begins: Array, block: Array) -> Array:
    """Return the usual size for each step's level, or 0 where the values have no one sign."""
    level = np.minimum.reduceat(np.abs(value), np.flatnonzero(begins))[np.cumsum(begins) - 1]
    share = _medians(np.where(level > 0, sizes / level, 0), changes(block))
    is_signed = (np.bincount(block, value < 0) > 0) & (np.bincount(block, value > 0) > 0)
    return np.where(is_signed[block], 0, share * level)


def _repeats(value: Array) -> bool:
    """Tell from a sample whether the same values come again and again, as counts do."""
    sample = value[-POINTS_IN_A_BLOCK:]
    return len(np.unique(sample)) <= len(sample) / 2


def _resolution(value: Array, centre: Array, rank: Array) -> Array:
    """Return the least gap between values, or 0 for a rank that differs too often for chance.

    Where there are just two values, that gap may be a spike. So it is at most their size, or 1.
    """
    own = np.unique(rank, return_inverse=True)[1]
    differs = np.bincount(own, value != centre)
    typical = np.sort(differs)[(len(differs) - 1) // 2]
    gap = np.minimum(np.diff(np.unique(value)).min(), np.maximum(np.abs(centre), 1))
    return np.where(differs[own] <= _BY_CHANCE + _TIMES_THE_TYPICAL * typical, gap, 0)


def distances(step: Array, rank: Array, value: Array) -> Array:
    """Return the signed distances of points that are sorted by step. NaN and inf get NaN."""
    result, finite = np.full(len(value), np.nan), np.isfinite(value)
    if not finite.any():
        return result
    step, rank, value = step[finite], rank[finite], value[finite]
    begins = changes(step)
    starts, step_number = np.flatnonzero(begins), np.cumsum(begins) - 1
    ranks = run_lengths(starts, len(step))[step_number]

    def blocks(size: int) -> Array:
        numbers: Array = np.minimum(starts // size, max(len(step) // size - 1, 0))[step_number]
        return numbers

    centre, block, spread = _medians(value, begins), blocks(POINTS_IN_A_BLOCK), np.zeros(len(step))
    with np.errstate(all="ignore"):
        if (few := ranks <= 2).any():
            # Two ranks are equally far from their median. The odd one is further from the level of
            # the steps around. A rank that is alone at its step has only that level to go by.
            nearby = changes(blocks(_POINTS_OF_A_LEVEL))
            level = _medians(value, nearby)
            spread = _medians(np.abs(value - level), nearby)
            low, high = (f.reduceat(value, starts)[step_number] for f in (np.minimum, np.maximum))
            centre = np.select([ranks == 1, few], [level, level.clip(low, high)], centre)
        offset = value - centre
        # The median is drawn to the ranks that it comes from. With two, their gap is the measure.
        gap = np.add.reduceat(np.abs(offset), starts)[step_number]
        allowance = np.where(ranks == 3, _OF_THREE, ranks / (ranks - 1))
        sizes = np.where(few, gap, np.abs(offset) * allowance)
        usual = np.where(ranks == 1, spread, _medians(sizes, changes(block)))
        if (agree := usual == 0).any() and offset[agree].any():
            usual[agree] = _mean_of_the_others(np.abs(offset[agree]), block[agree], rank[agree])
        if len(starts) > changes(block).sum():  # or each block is one step
            usual = np.fmax(usual, _in_proportion(sizes, value, begins, block))
        if offset.any() and _repeats(value):
            usual = np.maximum(usual, _resolution(value, centre, rank))
        result[finite] = np.nan_to_num(offset / usual).clip(-MAX_DISTANCE, MAX_DISTANCE)
    return result
