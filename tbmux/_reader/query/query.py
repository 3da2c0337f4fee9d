"""`Query`: some series on some ranks, and the ways to read their points."""

import functools
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, groups, order_by, pair, run_lengths
from tbmux._reader.files.items import Item
from tbmux._reader.index.listed import ValidPoints
from tbmux._reader.index.selection import Selection, Steps
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.model.reduce import reduce_ranks
from tbmux._reader.model.scalars import Curves, Grid, Onset, Peak
from tbmux._reader.model.series import Series
from tbmux._reader.query import nonfinite

_MAX_WIDTH = 2**61


class Query:
    """What `Run.select` has found. Later refreshes leave it as it is, and it needs no lock.

    It consists of *segments*, each of which is what one process has logged of one series. A point
    names its segment, so `query.rank[points.segment]` has each point's rank.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection, self._segments = selection, selection.segments
        numbers, self.series_index = np.unique(selection.segments.series, return_inverse=True)
        self.series = [selection.series[number] for number in numbers.tolist()]
        """Those that it has. For each segment, `series_index` has the place in this list."""

    # What there is.

    @property
    def rank(self) -> Array:
        """Each segment's rank."""
        return self._selection.rank

    @property
    def is_alone(self) -> Array:
        """Marks the segments from a job of one process."""
        return self._selection.is_alone

    @functools.cached_property
    def host(self) -> Array:
        """Each segment's host."""
        return self._selection.of_source(lambda source: source.header.host, "O")

    def latest_hosts(self) -> dict[int, str]:
        """Return where each rank has run last."""
        sources = (self._selection.sources[number] for number in self._segments.source.tolist())
        return {s.header.rank: s.header.host for s in sorted(sources, key=lambda s: s.recency())}

    def count(self) -> int:
        """Return how many points were logged, valid or not."""
        return int(self._segments.count.sum())

    @property
    def counts(self) -> Array:
        """The same for each segment."""
        return self._segments.count

    def steps(self) -> range:
        """Return the steps from the lowest valid point to the highest."""
        last = self._segments.max_step()
        first = self._segments.min_step[last != ALWAYS]
        return range(int(first.min()), int(last.max()) + 1) if len(first) else range(0)

    def changed_since(self, older: "Query") -> int:
        """Return a step below which the same question had the same answer before, or NEVER."""
        return self._selection.changed_since(older._selection)  # noqa: SLF001

    # Narrowing it down.

    def of_ranks(self, ranks: Collection[int]) -> "Query":
        """Keep some ranks."""
        return self._take(np.isin(self.rank, list(ranks)))

    def of_tags(self, tags: Collection[str]) -> "Query":
        """Keep some tags."""
        return self._take(self._selection.where(lambda series: series.full_tag in tags))

    def comparable(self, least_points: int) -> "Query":
        """Keep the series of which several ranks have some points. Workers' points do not count."""
        kept = (self._segments.count >= least_points) & (self._segments.max_step() != ALWAYS)
        kept &= ~self._selection.of_source(lambda source: source.header.worker)
        return self._take(kept & (np.bincount(self.series_index, kept)[self.series_index] > 1))

    def _take(self, which: Array) -> "Query":
        return Query(self._selection.take(which))

    # Reading.

    def points(
        self, first: Steps = ALWAYS, last: Steps = NEVER, *, repeats: bool = False
    ) -> Points:
        """Return the valid points from one step to another, sorted by step, series and rank.

        With `repeats`, a job of one process has all that it logged at a step, not just the last.
        """
        return self._selection.points(first, last, repeats=repeats)

    def batches(
        self, first: Steps = ALWAYS, last: Steps = NEVER, *, repeats: bool = False, size: int = 0
    ) -> Iterator[Points]:
        """Yield the same in bounded memory. `size` asks for larger batches, which saves reads."""
        return self._selection.batches(first, last, size=size, repeats=repeats)

    def as_logged(self, first: Steps = ALWAYS, last: Steps = NEVER) -> Iterator[Points]:
        """Yield all points from one step to another, valid or not, process after process."""
        first, last, _ = np.broadcast_arrays(first, last, self.rank)
        # Where steps only rise, the valid points on either side of the range say what to skip.
        near, width = self._selection.take(np.arange(len(first))), self._width(2)
        rises, segments = ~self._segments.has_preemptions, near.segments
        below = np.where(rises & (first > segments.min_step), first, NEVER)
        above = np.where(rises & (last < segments.last_step), last, ALWAYS)
        found = self.points(np.where(below == NEVER, NEVER, below - width), below - 1)
        np.maximum.at(segments.first_position, found.segment, found.position)
        found = self.points(np.where(above == ALWAYS, NEVER, above + 1), above + width)
        np.minimum.at(segments.last_position, found.segment, found.position)
        for found in near.as_logged():
            row = found.segment
            yield found.take((first[row] <= found.step) & (found.step <= last[row]))

    def last_steps(self, *, weighted: bool = False) -> Array:
        """Return for each segment the step of its series' last valid point, or NEVER.

        With `weighted`, points of weight 0 do not count, as in a reduction.
        """
        of, last = self.series_index, np.full(len(self.series), ALWAYS)
        top = greatest_by(of, self._segments.max_step(), len(last), ALWAYS)[of]
        # After a resume there may be no point at the top, so look ever further back.
        for first in (top, np.maximum(top, ALWAYS // 2) - self._width(16), ALWAYS):
            for found in self.batches(np.where(last[of] == ALWAYS, first, NEVER)):
                counted = found.take(found.weight != 0) if weighted else found
                np.maximum.at(last, of[counted.segment], counted.step)
        steps: Array = np.where(last == ALWAYS, NEVER, last)[of]
        return steps

    def head(self, count: int) -> Points:
        """Return about the first `count` points of each segment."""
        return self._selection.points(ALWAYS, self._segments.since_step + self._width(count))

    def tail(self, count: int) -> Points:
        """Return about the last `count` points of each segment.

        Ranks write at different moments. So that their tails overlap, that of a rank which is
        ahead begins where that of the median rank does.
        """
        last, width = self._segments.last_step, self._width(count)
        order = np.lexsort((last, self.series_index))
        starts = np.flatnonzero(changes(self.series_index[order]))
        median = last[order[starts + run_lengths(starts, len(order)) // 2]]
        end = np.minimum(last, median[self.series_index])
        return self._selection.points(end - width, end + width)

    def _width(self, count: int) -> Array:
        """Return for each segment over how many steps its series has `count` points."""
        widths = np.ceil((self._segments.stride() * count).clip(1, _MAX_WIDTH)).astype(np.int64)
        widest: Array = greatest_by(self.series_index, widths, len(self.series), 1)
        return widest.take(self.series_index)

    def item(self, segment: int, position: int) -> Item:
        """Return a point that is not a scalar."""
        return self._selection.item(segment, position)

    def shown_once(self) -> dict[Series, Item]:
        """Return what counts of each series that a run shows once, such as hyperparameters."""
        numbers = np.unique(self._segments.series).tolist()
        items = zip(self.series, map(self._selection.single, numbers), strict=True)
        return {series: item for series, item in items if item}

    # One step of many series, as a table of samples shows it.

    @property
    def listed(self) -> ValidPoints:
        """Finds its clips, images and texts by their steps, without reading."""
        return self._selection.listed

    @functools.cached_property
    def precedence(self) -> Array:
        """Of two segments that have a point for one rank at one step, the greater's counts."""
        order = sorted(self._selection.sources, key=lambda source: source.precedence)
        places = {id(source): place for place, source in enumerate(order)}
        return self._selection.of_source(lambda source: places[id(source)], "i8")

    @functools.cached_property
    def keeps_repeats(self) -> Array:
        """Marks the segments that have several points at a step, all of which count."""
        return self._selection.keeps_repeats()

    def points_beside_listed(self, step: int) -> Points:
        """Return those points of a step that were logged along with its clips, images or texts.

        Unlike `points`, this is as quick in the middle of a long run as at its end.
        """
        return self._selection.points_beside_listed(step)

    # Scalars across the ranks.

    def reduce(self, points: Points) -> Curves:
        """Reduce some valid points as the merge does."""
        segment = points.segment
        reduced = reduce_ranks(points, self.series_index[segment], ~self.is_alone[segment])
        with np.errstate(over="ignore"):  # TensorBoard has 32 bits
            value, lowest, highest = (
                column.astype(np.float32).astype(np.float64)
                for column in (reduced.value, reduced.lowest, reduced.highest)
            )
        return Curves(
            reduced.output,
            reduced.step,
            reduced.wall_time,
            value,
            lowest,
            self.rank[reduced.segment_of(reduced.lowest)],
            highest,
            self.rank[reduced.segment_of(reduced.highest)],
            reduced.counts(),
        )

    def last_values(self) -> dict[Series, float]:
        """Return the last reduced value of each series that has one."""
        last = greatest_by(self.series_index, self._segments.max_step(), len(self.series), ALWAYS)
        found: dict[Series, float] = {}
        # The last step is nearly always enough. But it may have only points of weight 0.
        for first in (last[self.series_index], ALWAYS):
            wanted = np.where(self._selection.where(found.__contains__), NEVER, first)
            for curves in map(self.reduce, self._selection.batches(wanted)):
                series = map(self.series.__getitem__, curves.series.tolist())
                found.update(zip(series, curves.value.tolist(), strict=True))
        return found

    def grids(self, points: Points) -> Iterator[Grid]:
        """Lay out each series' points, at the steps that half of its ranks have."""
        points = points.take(points.weight != 0)
        order = order_by(self.series_index[points.segment])
        segment, step, value = points.segment[order], points.step[order], points.value[order]
        series, count = self.series_index[segment], len(self.series)
        # There may be ten thousand small grids. So all are laid out at once, in one flat array.
        used = np.flatnonzero(np.bincount(segment, minlength=len(self.rank)))
        columns, column_of = np.unique(
            pair(self.series_index[used], self.rank[used]), return_inverse=True
        )
        lefts = (columns >> 32).searchsorted(np.arange(count + 1))
        column = np.zeros(len(self.rank), np.int64)
        column[used] = column_of - lefts[self.series_index[used]]

        first = np.flatnonzero(changes(series, step))
        lengths, widths = run_lengths(first, len(step)), np.diff(lefts)[series[first]]
        is_full = lengths >= np.maximum(2, widths / 2)
        starts = np.append(0, np.cumsum(widths[is_full]))
        kept = np.repeat(is_full, lengths)
        cell, value = np.repeat(starts[:-1], lengths[is_full]) + column[segment[kept]], value[kept]
        values, is_nonfinite = np.full(starts[-1], np.nan), np.zeros(starts[-1], bool)
        is_finite = np.isfinite(value)
        values[cell], is_nonfinite[cell] = np.where(is_finite, value, np.nan), ~is_finite

        steps, ranks = step[first[is_full]], columns & 2**32 - 1
        tops = series[first[is_full]].searchsorted(np.arange(count + 1))
        for at in np.flatnonzero(np.diff(tops)).tolist():
            top, bottom = tops[at], tops[at + 1]
            cells, shape = slice(starts[top], starts[bottom]), (bottom - top, -1)
            yield Grid(
                self.series[at].full_tag,
                steps[top:bottom],
                ranks[lefts[at] : lefts[at + 1]],
                values[cells].reshape(shape),
                is_nonfinite[cells].reshape(shape),
            )

    def peaks(self, group_of: Mapping[int, int]) -> Iterator[Peak]:
        """Yield each series' peak, without reading any. Ranks of one group may share a peak."""
        peak, order = self._segments.peak, np.lexsort((self._segments.peak, self.series_index))
        group = np.array([group_of.get(rank, rank) for rank in self.rank.tolist()])
        for series, own in zip(self.series, groups(order, self.series_index[order]), strict=True):
            others = own[group[own] != group[own[-1]]]
            with np.errstate(all="ignore"):
                lead = float(peak[own[-1]] / peak[others[-1] if len(others) else own[-1]])
            yield Peak(lead, series.full_tag, int(self._segments.peak_step[own[-1]]))

    def nonfinite_onsets(self) -> list[Onset]:
        """Return the onsets of the first few scalars whose latest value is NaN or infinite."""
        return nonfinite.onsets(self._selection)
