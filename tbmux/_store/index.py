"""A summary of everything read so far: small, yet enough to find any point that stands.

It has a row for each source and series. Within a row, the points that stand never fall in step,
which is what lets `select` stream them in order. This module does no I/O.
"""

import copy
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, order_by, run_lengths
from tbmux._format.notes import Note
from tbmux._store import launches, resumes, series
from tbmux._store.points import ALWAYS, NEVER, Points
from tbmux._store.segments import Segments
from tbmux._store.series import Catalog
from tbmux._store.sources import File, Source

SOLO = -1
"""The lane of a one-process job. The lane of any other source is its rank."""


class StaleError(Exception):
    """What was read before no longer holds, so the index has to be built again."""


class Mark(NamedTuple):
    """A place to start reading: before `cursors`, no series has a point above its `high`."""

    volume: int
    cursors: Array
    high: Array


def _standing(steps: Array) -> Array:
    """Mark the steps that no later step equals or undercuts."""
    later = np.append(np.minimum.accumulate(steps[::-1])[::-1][1:], NEVER)
    standing: Array = steps < later
    return standing


def _is_replaceable(logged: series.Series) -> bool:
    return logged.kind != series.LINES and logged.kind not in series.ONCE


class Index:
    """The sources of one run, and their rows."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.sources: list[Source] = []
        self.rows = Segments()
        self.cuts: dict[int, Array] = {}
        """For a row that went back: positions and steps, both rising. A point is replaced if
        the first cut after it is at or below its step."""
        self.marks: list[Mark] = []
        self.order = launches.order_of([])
        self.settled_sources = 0
        self.changed_files: set[File] = set()
        """Since the index was last saved. A source changes only with one of its files."""
        self.troubles = 0
        """Rises whenever there may be something else to warn of."""
        self._order_is_stale = self._has_new_purge = False
        self._begin_lower: list[Array] = []  # series of which some segment now has a lower step

    def file_changed(self, file: File, *, trouble: bool = False) -> None:
        """Note that a file has to be saved again."""
        self.changed_files.add(file)
        self.troubles += trouble

    def take_note(self, number: int, position: int, wall_time: float, note: Note) -> None:
        """Learn what a source says about itself."""
        source, places = self.sources[number], self.order.places
        compared = number < len(places) and places.compared[number]
        self._order_is_stale |= "launch" in note or (
            compared and bool(source.end) != ("end" in note)
        )
        self._has_new_purge |= "purge_step" in note
        self.troubles += note.get("dropped", source.dropped) != source.dropped
        was_distributed = source.header.distributed
        source.take_note(position, wall_time, note)
        if source.header.distributed != was_distributed and number < self.settled_sources:
            raise StaleError("a process has learnt whether it is alone, so its tags change")

    def snapshot(self) -> "Index":
        """Return an index from which `select` keeps reading what stands now."""
        frozen = copy.copy(self)
        frozen.rows, frozen.cuts, frozen.marks = (
            self.rows.take(np.arange(len(self.rows))),
            {**self.cuts},
            [*self.marks],
        )
        return frozen

    def settle(self) -> None:
        """Forget what has changed; it has been dealt with."""
        self.rows.changed_from[:] = self.rows.fresh_low[:] = self.rows.new_position[:] = NEVER
        self.rows.settled_last[:] = self.rows.last_step
        self.settled_sources, self.changed_files = len(self.sources), set()

    def latest_source(self) -> Source:
        """Return the source that began last. Its launch is the one that counts as current."""
        return max(self.sources, key=Source.recency)

    def is_kind(self, *kinds: str) -> Array:
        """Mark the rows of these kinds."""
        wanted = frozenset(kinds)
        return np.array([s.kind in wanted for s in self.catalog.series], bool)[self.rows.series]

    def ranks(self) -> Array:
        """Return each row's rank."""
        return np.array([s.header.rank for s in self.sources], np.int64)[self.rows.source]

    def lanes(self) -> Array:
        """Return each row's lane."""
        distributed = np.array([s.header.distributed for s in self.sources], bool)
        return np.where(distributed[self.rows.source], self.ranks(), SOLO)

    def tops(self) -> Array:
        """Return for each row a step above which nothing stands; ALWAYS if nothing does."""
        return self.rows.max_step()

    def highs(self) -> Array:
        """Return the same for each series."""
        return greatest_by(self.rows.series, self.tops(), len(self.catalog.series), ALWAYS)

    def stands(self, points: Points) -> Array:
        """Mark the points that neither a lower step nor a later launch has replaced."""
        stands: Array = points.step < self.rows.replaced_from[points.row]
        doubtful = np.flatnonzero(points.position < self.rows.preempted_at[points.row])
        if len(doubtful):
            doubtful = doubtful[np.argsort(points.row[doubtful], kind="stable")]
            for group in np.split(doubtful, np.flatnonzero(changes(points.row[doubtful]))[1:]):
                positions, steps = self.cuts[int(points.row[group[0]])]
                following = np.searchsorted(positions, points.position[group], side="right")
                stands[group] &= points.step[group] < steps[following]
        return stands

    def absorb(self, points: Points) -> None:
        """Take in points that follow all those absorbed before. `row` holds keys."""
        if not points.size:
            return
        rows = self.rows
        row = rows.ensure(points.row >> 32, points.row & 2**32 - 1)
        order = order_by(row, np.zeros_like(row))
        row, step = row[order], points.step[order]
        first = np.flatnonzero(changes(row))
        counts = run_lengths(first, len(row))
        head, end, ids = order[first], order[first + counts - 1], row[first]

        previous = np.roll(step, 1)
        previous[first] = rows.last_step[ids]
        low = np.minimum.reduceat(step, first)
        self._begin_lower.append(rows.series[ids[low < rows.min_step[ids]]])
        new = rows.count[ids] == 0
        rows.since_step[ids[new]] = points.step[head[new]]
        rows.since_time[ids[new]] = points.wall_time[head[new]]
        rows.count[ids] += counts
        rows.repeats[row[step == previous]] = True
        for column in (rows.min_step, rows.fresh_low, rows.changed_from):
            column[ids] = np.minimum(column[ids], low)
        for column in (rows.first_position, rows.new_position):
            column[ids] = np.minimum(column[ids], points.position[head])
        rows.last_step[ids] = points.step[end]
        rows.last_position[ids] = points.position[end]
        rows.last_value[ids] = points.value[end]
        rows.last_time[ids] = points.wall_time[end]
        rows.nonfinite_step[ids[rows.nonfinite_step[ids] >= low]] = NEVER

        back = step < previous
        troubled = np.logical_or.reduceat(back | ~np.isfinite(points.value)[order], first)
        for group in np.flatnonzero(troubled).tolist():
            span = slice(first[group], first[group] + counts[group])
            self._absorb_trouble(int(ids[group]), points.take(order[span]), back[span])

        sources = rows.source[ids]
        latest = greatest_by(sources, points.position[end], len(self.sources), -1)
        for source in np.unique(sources).tolist():
            self.sources[source].last_point = int(latest[source])

    def _absorb_trouble(self, row: int, points: Points, back: Array) -> None:
        """Record where one row went back, and its first value that is not finite."""
        if back.any():
            cuts = points.take(back)
            self.rows.since_step[row] = cuts.step[-1]
            self.rows.since_time[row] = cuts.wall_time[-1]
            if self.catalog.series[self.rows.series[row]].kind != series.LINES:
                self._cut(row, np.array([cuts.position, cuts.step]))
        bad = np.flatnonzero(~np.isfinite(points.value) & _standing(points.step))
        if len(bad) and self.rows.nonfinite_step[row] == NEVER:
            self.rows.nonfinite_step[row] = points.step[bad[0]]
            self.rows.nonfinite_time[row] = points.wall_time[bad[0]]

    def _cut(self, row: int, cuts: Array) -> None:
        if row in self.cuts:
            cuts = np.concatenate([self.cuts[row], cuts], axis=1)
        self.cuts[row] = cuts[:, _standing(cuts[1])]
        self.rows.preempted_at[row] = cuts[0, -1]

    def replaceable(self) -> Array:
        """Mark the rows to which the rules for going back apply."""
        return ~self.is_kind(series.LINES, *series.ONCE)

    def purge(self, source: int, position: int, step: int) -> None:
        """Remove what a source has logged so far, from a step on."""
        rows = self.rows
        hit = (rows.source == source) & (rows.last_step >= step)
        if not hit.any():
            return
        hit &= self.replaceable()
        for row in np.flatnonzero(hit).tolist():
            self._cut(row, np.array([[position], [step]]))
        rows.last_step[hit] = step - 1
        rows.last_value[hit] = 0.0
        rows.changed_from[hit] = np.minimum(rows.changed_from[hit], step)
        rows.nonfinite_step[hit & (rows.nonfinite_step >= step)] = NEVER

    def apply_launches(self, moved: list[int]) -> None:
        """Apply what later attempts replace, after the `moved` sources have been read further."""
        sources, rows, old = self.sources, self.rows, self.order
        stale = self._order_is_stale or any(sources[number].superseded for number in moved)
        new = range(len(old.places), len(sources))
        if stale or not all(old.add_worker(sources, number) for number in new):
            self.order = launches.order_of(sources)
            self.troubles += self.order.rivals != old.rivals
            for source, superseded in zip(sources, self.order.superseded().tolist(), strict=True):
                source.superseded = superseded
        affected = np.zeros(len(self.catalog.series), bool)
        for numbers in self._begin_lower:
            affected[numbers] = True
        affected |= self._has_new_purge or not (self.order is old or self.order.only_adds_to(old))
        self._order_is_stale, self._has_new_purge, self._begin_lower = False, False, []
        if affected.any() and (self.order is not old or old.superseded().any()):
            ids = np.flatnonzero(affected[rows.series])
            self._replace(ids[self.catalog.where(rows.series[ids], _is_replaceable)])

    def _replace(self, ids: Array) -> None:
        rows = self.rows
        purges = {n: s.purge_step for n, s in enumerate(self.sources) if s.purge_step is not None}
        steps = resumes.replaced_from(
            self.order, rows.source[ids], rows.series[ids], rows.min_step[ids], purges
        )
        differs = steps != rows.replaced_from[ids]
        ids, steps = ids[differs], steps[differs]
        was = rows.take(ids)
        if ((steps > was.replaced_from) & (was.last_step >= was.replaced_from)).any():
            raise StaleError("a process that seemed to have ended has logged again")
        lost = np.where(steps <= was.max_step(), steps, NEVER)
        rows.changed_from[ids], rows.replaced_from[ids] = np.minimum(was.changed_from, lost), steps

    def mark(self) -> None:
        """Remember this place. Older marks thin out, so their number grows with the logarithm."""
        volume = int(self.rows.count.sum())
        cursors = np.array([source.cursor for source in self.sources], np.int64)
        marks = [mark for mark in self.marks if mark.volume < volume]
        marks.append(Mark(volume, cursors, self.highs()))
        for at in range(len(marks) - 2, 0, -1):
            if marks[at + 1].volume - marks[at - 1].volume < volume - marks[at + 1].volume:
                del marks[at]
        self.marks = marks
