"""Work out what later attempts and launches replace in each segment. This module does no I/O.

`training` says where a launch resumes. From there on, its first point of a tag takes back all that
earlier launches have of that tag from that step on. Each point below replaces only its own step.

Say "val" has the steps 0, 100, … 1,000, and a launch that resumes at 510 logs it at 0 and 600. Then
the old points from 600 on are *replaced*, and the one at 0 is *overwritten*.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, least_from_here_on, pair
from tbmux._reader.files.sources import Source
from tbmux._reader.index import training
from tbmux._reader.index.order import Order
from tbmux._reader.index.segments import Segments, are_valid
from tbmux._reader.model.points import NEVER
from tbmux._reader.model.series import Catalog

Read = Callable[[Segments], list[Array]]
"""Returns each segment's `step` and `wall_time`, in the order in which it logged them."""


class Outcome(NamedTuple):
    """The columns of `Segments` for some of the rows that were given, and their preemptions."""

    rows: Array
    replaces_from: Array
    replaced_from: Array
    overwritten: dict[int, Array]
    """By the place in `rows`."""


def work_out(
    order: Order,
    sources: Sequence[Source],
    catalog: Catalog,
    everything: Segments,
    affected: Array,
    read: Read,
) -> Outcome:
    """Judge the `affected` series, and any in which a launch resumes elsewhere than it did."""
    resume = training.resume_steps(everything, sources, catalog.series)
    lowest, second = everything.min_step, everything.second_step
    # With one point at most before the resume, which is usual, the index knows enough.
    has_more = second < resume
    guess = np.where(lowest < resume, second, lowest)
    may_differ = np.where(
        has_more, ~order.superseded()[everything.source], guess != everything.replaces_from
    )
    affected = affected.copy()
    affected[everything.series[may_differ]] = True
    rows = np.flatnonzero(affected[everything.series])
    segments, resume, replaces_from = everything.take(rows), resume[rows], guess[rows]

    singles = {
        row: segments.min_step[row : row + 1]
        for row in np.flatnonzero(segments.min_step < resume).tolist()
    }
    longer = np.flatnonzero(has_more[rows])
    for row, logged in zip(longer.tolist(), read(segments.take(longer)), strict=True):
        steps = logged["step"]
        replaces_from[row] = steps.min(where=steps >= resume[row], initial=NEVER)
        singles[row] = steps[are_valid(steps, steps) & (steps < resume[row])]
    purges = {n: s.purge_step for n, s in enumerate(sources) if s.purge_step is not None}
    replaced = replaced_from(order, segments.source, segments.series, replaces_from, purges)
    curve = np.array([source.curve for source in sources])[segments.source]
    # A lone process's clip has a card of its own, so it does not take the place of any rank's.
    counts = (curve > 0) | catalog.where(segments.series, lambda s: s.kind.is_combined)
    singles = {row: steps for row, steps in singles.items() if counts[row] and len(steps)}
    return Outcome(rows, replaces_from, replaced, _overwritten(order, segments, curve, singles))


def _overwritten(
    order: Order, segments: Segments, curve: Array, singles: dict[int, Array]
) -> dict[int, Array]:
    """Given the steps at which some segments replace single points, return whose those are.

    Of one rank's points at a step only the latest process's is read anyway. So a resume on the same
    ranks usually leaves nothing to return.
    """
    alike: dict[bytes, list[int]] = defaultdict(list)
    for row, steps in singles.items():
        alike[steps.tobytes()].append(row)
    found: dict[int, Array] = {}
    for rows in alike.values():
        steps, has_them = singles[rows[0]], np.zeros(len(segments), bool)
        has_them[rows] = True
        may_have = (segments.min_step <= steps[-1]) & (steps[0] <= segments.last_step)
        may_have &= np.isin(segments.series, segments.series[rows])
        near = np.flatnonzero(has_them | may_have)
        source, series = segments.source[near], segments.series[near]
        earlier = replaced_from(order, source, series, np.where(has_them[near], 0, NEVER), {}) == 0
        shown_as = pair(series, curve[near])
        latest = has_them[near] & ~earlier & ~segments.accumulates[near]
        for row in near[earlier & ~np.isin(shown_as, shown_as[latest])].tolist():
            found[row] = np.union1d(found[row], steps) if row in found else steps
    return found


def replaced_from(
    order: Order, source: Array, series: Array, min_step: Array, purges: Mapping[int, int]
) -> Array:
    """Return the step from which each segment is replaced, or NEVER.

    The arrays run along all segments of some series. `purges` has each source's `purge_step`.
    If three launches have the `min_step` 0, 80 and 60, the first two are replaced from 60 on.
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
    least = least_from_here_on(step[order], group[order])
    at = np.searchsorted(keys[order], pair(in_group, start))
    is_in_its_group = np.append(group[order], np.int32(-1))[at] == in_group
    return np.where(is_in_its_group, np.append(least, NEVER)[at], NEVER)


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
