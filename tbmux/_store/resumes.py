"""Work out from which step later attempts and launches replace each segment.

Say three launches log "loss" from the steps 0, 80 and 60. Then the first is replaced from step 60
on, the lowest at which any later one begins, and so is the second. This module does no I/O.
"""

from collections.abc import Mapping

import numpy as np

from tbmux._format.arrays import Array, pair
from tbmux._store.launches import Order
from tbmux._store.points import NEVER


def replaced_from(
    order: Order, source: Array, series: Array, min_step: Array, purges: Mapping[int, int]
) -> Array:
    """Return the step from which each segment is replaced, or NEVER.

    The arrays run along all segments of some series. `purges` has each source's `purge_step`.
    """
    places = order.places
    purgers, purge_steps = np.array([*purges.items()], np.int64).reshape(-1, 2).T
    rank, place, main = places.rank[source], places.place[source], ~places.worker[source]
    successor, next_job = places.successor[source], places.next_job[source]
    group = np.unique(pair(series, rank), return_inverse=True)[1]
    lowest: Array = np.minimum.reduce(
        [
            _least_from(group[main], place[main], min_step[main], group, successor),
            _least_from(group[~main], place[~main], min_step[~main], group, next_job),
            _least_from(places.rank[purgers], places.place[purgers], purge_steps, rank, next_job),
            _by_launch(order, source, series, min_step, purgers, purge_steps),
        ]
    )
    return lowest


def latest_among(order: Order, source: Array) -> Array:
    """Return those of some sources that none of the others replaces."""
    if not len(source):
        return source
    zeros = np.zeros(len(source), np.int64)  # as if each had logged one series at one step
    latest: Array = source[replaced_from(order, source, zeros, zeros, {}) == NEVER]
    return latest


def _least_from(group: Array, place: Array, step: Array, in_group: Array, start: Array) -> Array:
    """For each `in_group` and `start`, return the least step at that place or a later one."""
    keys = pair(group, place)
    order = np.argsort(keys, kind="stable")
    steps, codes = np.unique(step[order], return_inverse=True)
    # With the group in front of the step, a running minimum from the end stays within each group.
    least = np.minimum.accumulate(pair(group[order], codes)[::-1])[::-1]
    found = np.append(least, -1)[np.searchsorted(keys[order], pair(in_group, start))]
    return np.append(steps, NEVER)[np.where(found >> 32 == in_group, found & 2**32 - 1, -1)]


def _by_launch(
    order: Order, source: Array, series: Array, min_step: Array, purgers: Array, purge_steps: Array
) -> Array:
    launch = order.places.launch
    numbers, column = np.unique(series, return_inverse=True)
    shape = launch.max(initial=0) + 2, len(numbers)  # the last row is for sources with no launch
    own, later_ones = np.full(shape, NEVER), np.full(shape, NEVER)
    np.minimum.at(own, (launch[source], column), min_step)
    purged = np.full(len(own), NEVER)
    np.minimum.at(purged, launch[purgers], purge_steps)
    own = np.minimum(own, purged[:, None])
    for earlier, later in order.successions:
        later_ones[earlier] = np.minimum(later_ones[earlier], own[later]).clip(
            max=later_ones[later]
        )
    lowest: Array = later_ones[launch[source], column]
    return lowest
