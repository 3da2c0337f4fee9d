"""The latest launch's scalars as grids of steps by ranks. Only a bounded part is ever read."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, groups, order_by
from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.query.queries import full_tag
from tbmux._reader.query.reader import RunReader

_POINTS, _MIN_STEPS, _MAX_STEPS = 2**20, 30, 1000
_MIN_COUNT = 6


class Grid(NamedTuple):
    """Some steps of one series."""

    series: int
    tag: str
    steps: Array
    ranks: Array
    values: Array
    """A row for each step. NaN where a rank has no finite value."""
    is_nonfinite: Array


def current(selection: Selection) -> Selection:
    """Keep what the ranks of the latest launch have logged themselves."""
    is_old = selection.of_source(lambda source: source.superseded or source.header.worker)
    return selection.take(~is_old & (selection.segments.max_step() != ALWAYS))


def medians(values: Array) -> Array:
    """Return each row's median, leaving out NaN. This is far quicker than numpy's `nanmedian`."""
    ordered, count = np.sort(values, axis=1), np.count_nonzero(~np.isnan(values), axis=1)
    rows = np.arange(len(values))
    middle: Array = ordered[rows, (count - 1) // 2] / 2 + ordered[rows, count // 2] / 2
    return middle


class Grids:
    """The scalars that several ranks log. Timers are left to the search for slow ranks."""

    def __init__(self, reader: RunReader) -> None:
        chosen = current(
            reader.select(lambda s: s.kind is SCALARS and not s.tag.startswith(TIMER_PREFIX))
        )
        chosen = chosen.take(chosen.segments.count >= _MIN_COUNT)
        series = chosen.segments.series
        self.selection = chosen.take(np.bincount(series)[series] > 1)
        segments, count = self.selection.segments, len(chosen.series)
        steps = np.clip(_POINTS // max(len(segments), 1), _MIN_STEPS, _MAX_STEPS)
        spans = (segments.last_step - segments.since_step.astype(np.float64)) / (segments.count - 1)
        widths = np.ceil((spans * steps).clip(1, 2**61)).astype(np.int64)
        self.width = greatest_by(segments.series, widths, count, 0)
        """For each series, how many steps one grid spans."""
        self.recent_from = greatest_by(segments.series, segments.last_step, count, 0) - self.width

    @functools.cached_property
    def recent(self) -> list[Grid]:
        """Each series' latest steps."""
        points = self.selection.points(self.recent_from[self.selection.segments.series])
        return list(grids_of(self.selection, points))

    def around(self, series: int, step: int) -> list[Grid]:
        """Return the grid that has a step in its middle, if there is any point there."""
        own, half = self.selection.segments.series == series, int(self.width[series]) // 2
        points = self.selection.points(np.where(own, step - half, NEVER), step + half)
        return list(grids_of(self.selection, points))


def grids_of(selection: Selection, points: Points) -> Iterator[Grid]:
    """Lay out points that are sorted by step, at the steps that half of the ranks have."""
    points = points.take(points.weight != 0)
    series = selection.segments.series[points.segment]
    order = order_by(series)
    for own in groups(order, series[order]):
        rank, step, value = selection.rank[points.segment[own]], points.step[own], points.value[own]
        ranks, begins = np.unique(rank), changes(step)
        at, is_finite = (np.cumsum(begins) - 1, ranks.searchsorted(rank)), np.isfinite(value)
        values = np.full((begins.sum(), len(ranks)), np.nan)
        values[at] = np.where(is_finite, value, np.nan)
        is_nonfinite = np.zeros(values.shape, bool)
        is_nonfinite[at] = ~is_finite
        full = np.bincount(at[0]) >= max(2, len(ranks) / 2)
        if full.any():
            number = int(series[own[0]])
            tag = full_tag(selection.series[number])
            yield Grid(number, tag, step[begins][full], ranks, values[full], is_nonfinite[full])
