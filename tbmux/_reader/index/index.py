"""A summary of everything read so far: small, yet enough to find any valid point.

It also knows what has changed since it was last saved, and what was there before. The work of
each method grows with what is new, apart from a few passes of numpy over one column. This module
does no I/O.
"""

import threading

import numpy as np

from tbmux._format import notes
from tbmux._format.arrays import Array, changes, greatest_by, order_by, pair, ramps, run_lengths
from tbmux._format.notes import Note
from tbmux._reader.files.decode import Decoder, Purge
from tbmux._reader.files.sources import File, Source
from tbmux._reader.index import resumes, seek
from tbmux._reader.index.listed import ListedPoints
from tbmux._reader.index.order import order_of
from tbmux._reader.index.seek import Span
from tbmux._reader.index.segments import Preemptions, Segments, are_valid
from tbmux._reader.model import series
from tbmux._reader.model.points import ACCUMULATE, ALWAYS, NEVER, Points
from tbmux._reader.model.series import Catalog

_WARM_UP_POINTS, _LARGEST_PEAK = 20, 3.4e38
_NO_STEPS = Preemptions().overwritten


class OutdatedError(Exception):
    """What was read before no longer holds, so the index has to be built again."""


def _is_replaceable(logged: series.Series) -> bool:
    return logged.kind.replaceable


class Unsaved:
    """How an index differs from the one that was last saved."""

    def __init__(self, index: "Index") -> None:
        # As they were then:
        self.series_count, self.source_count = len(index.catalog.series), len(index.sources)
        self.segment_count, self.described_count = len(index.segments), len(index.catalog.described)
        self.order, self.spans, self.listed_count = index.order, index.spans, len(index.listed)
        self.segments = Segments()
        """The segments that have changed since, with the values that they had then."""
        self.preemptions: dict[int, Preemptions] = {}
        """Likewise their preemptions."""

        self.files: set[File] = set()
        """The files that are new or have changed. A source changes only with one of its files."""
        self.begun: list[File] = []
        """The files whose first points have been read."""
        self.reopened: set[int] = set()
        """The sources that had closed, and have logged again."""


class Index:
    """The sources of one run, and their segments."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.sources: list[Source] = []
        self.segments = Segments()
        self.preemptions: dict[int, Preemptions] = {}
        """For each segment that went back, by `pair(source, series)`."""
        self.spans: list[Span] = []
        self.listed = ListedPoints()
        self.order = order_of([])
        self.unsaved = Unsaved(self)
        self.troubles = 0
        """A counter that rises whenever the warnings about the inputs may have changed."""
        self._gone: tuple[int, list[File]] = -1, []
        self._of_this_thread = threading.local()
        # Since `end_round` and `end_refresh`:
        self._round: list[Span] = []
        self._order_is_stale = self._has_new_purge = False
        self._begin_lower: list[Array] = []  # series with new points before where they resume
        self._end_lower: list[Array] = []  # series that have lost points

    def decoder(self) -> Decoder:
        """Return the calling thread's decoder, which remembers the events that it has seen."""
        if not hasattr(self._of_this_thread, "decoder"):
            self._of_this_thread.decoder = Decoder(self.catalog, self.sources)
        decoder: Decoder = self._of_this_thread.decoder
        return decoder

    def gone_files(self) -> list[File]:
        """Return the files that have been deleted since they were read, each source's in order."""
        if self._gone[0] != self.troubles:
            self._gone = self.troubles, [f for s in self.sources for f in s.files if f.gone]
        return self._gone[1]

    def changed_rows(self) -> Array:
        """Return the segments that are new, or differ from the saved ones."""
        before, count = self.unsaved.segments, self.unsaved.segment_count
        known = self.segments.find(before.source, before.series)
        return np.concatenate([known, np.arange(count, len(self.segments))])

    def mark_saved(self) -> None:
        """Forget what has changed."""
        rows, segments = self.changed_rows(), self.segments
        segments.changed_from[rows] = segments.new_position[rows] = segments.new_from[rows] = NEVER
        self.unsaved = Unsaved(self)

    def _will_change(self, rows: Array) -> None:
        """Keep a copy of some segments as they were saved."""
        segments, before = self.segments, self.unsaved.segments
        rows = rows[rows < self.unsaved.segment_count]
        rows = rows[before.find(segments.source[rows], segments.series[rows]) < 0]
        if len(rows):
            before.update(segments.columns(rows))

    # Taking in what a scan has read.

    def file_changed(self, file: File, *, trouble: bool = False) -> None:
        """Note that a file has to be saved again."""
        self.unsaved.files.add(file)
        self.troubles += trouble
        if self.sources[file.source].end and file.part and not file.offset:
            self.unsaved.reopened.add(file.source)

    def take_note(self, number: int, position: int, wall_time: float, note: Note) -> None:
        """Learn what a source says about itself."""
        source, places = self.sources[number], self.order.places
        compared = number < len(places) and bool(places.compared[number])
        self._order_is_stale |= "launch" in note or (
            compared and bool(source.end) != ("end" in note)
        )
        self._has_new_purge |= "purge_step" in note
        self.troubles += note.get("dropped", source.dropped) != source.dropped
        was_distributed = source.header.distributed
        source.take_note(position, wall_time, note)
        if source.header.distributed != was_distributed and number < self.unsaved.source_count:
            raise OutdatedError("a process has learnt whether it is alone, so its tags change")

    def absorb(self, points: Points, source: Array) -> None:
        """Take in decoded points that follow all those absorbed before."""
        if not points.size:
            return
        segments = self.segments
        row = segments.ensure(source, points.segment)
        order = order_by(row)
        row, step = row[order], points.step[order]
        first = np.flatnonzero(changes(row))
        counts = run_lengths(first, len(row))
        head, end, rows = order[first], order[first + counts - 1], row[first]
        self._will_change(rows)

        previous = np.roll(step, 1)
        previous[first] = segments.last_step[rows]
        low, high = np.minimum.reduceat(step, first), np.maximum.reduceat(step, first)
        new = segments.count[rows] == 0
        replace_from, replaced_low = step, low
        if (accumulates := points.reduction >= ACCUMULATE).any():
            joins = accumulates[order] & (step == previous)
            replace_from = step + joins
            replaced_low = np.minimum.reduceat(replace_from, first)
            segments.accumulates[row[accumulates[order]]] = True
            segments.count[rows] -= np.add.reduceat(joins, first, dtype=np.int64)
        segments.since_step[rows[new]] = points.step[head[new]]
        segments.since_time[rows[new]] = points.wall_time[head[new]]
        self._note_peaks(rows, first, points.value[order], step)
        segments.count[rows] += counts
        early = low < np.maximum(segments.third_step[rows], segments.replaces_from[rows])
        self._begin_lower.append(segments.series[rows[early]])
        if (low < segments.third_step[rows]).any():
            self._note_lowest_steps(rows, first, step)
        for column, values in [
            (segments.changed_from, low),
            (segments.new_from, np.minimum(replaced_low, previous[first] + 1)),
            (segments.first_position, points.position[head]),
            (segments.new_position, points.position[head]),
        ]:
            column[rows] = np.minimum(column[rows], values)
        segments.last_step[rows] = points.step[end]
        segments.last_position[rows] = points.position[end]
        segments.last_value[rows] = points.value[end]
        segments.last_time[rows] = points.wall_time[end]
        segments.nonfinite_step[rows[segments.nonfinite_step[rows] >= replaced_low]] = NEVER

        if (step <= previous).any() or not np.isfinite(points.value).all():
            segments.repeats[row[step == previous]] = True
            back = step < previous
            troubled = np.logical_or.reduceat(back | ~np.isfinite(points.value)[order], first)
            for group in np.flatnonzero(troubled).tolist():
                own = slice(first[group], first[group] + counts[group])
                self._absorb_trouble(
                    int(rows[group]), points.take(order[own]), back[own], replace_from[own]
                )

        sources, numbers = segments.source[rows], segments.series[rows]
        self._list(points, source)
        self._round.append(Span(points.size, sources, points.position[head], numbers, high))
        present, which = np.unique(sources, return_inverse=True)
        latest = greatest_by(which, points.position[end], len(present), -1)
        for number, position in zip(present.tolist(), latest.tolist(), strict=True):
            self._reach(self.sources[number], position)

    def _list(self, points: Points, source: Array) -> None:
        listed = self.catalog.listed[:]  # other threads may add to it
        if listed and (marks := np.isin(points.segment, listed, kind="table")).any():
            self.listed.absorb(points, source, marks)

    def _note_lowest_steps(self, rows: Array, first: Array, step: Array) -> None:
        """Keep each segment's three lowest steps. Each row's points begin at its `first`."""
        segments, counts = self.segments, run_lengths(first, len(step))
        columns = segments.min_step, segments.second_step, segments.third_step
        known, below = np.array([column[rows] for column in columns]), np.full(len(rows), ALWAYS)
        for column in columns:
            new = np.minimum.reduceat(np.where(step > np.repeat(below, counts), step, NEVER), first)
            column[rows] = below = np.minimum(
                new, np.where(known > below, known, NEVER).min(axis=0)
            )

    def _note_peaks(self, rows: Array, first: Array, values: Array, steps: Array) -> None:
        """Keep what lets status find an old spike. Each row's points begin at its `first`."""
        segments, counts = self.segments, run_lengths(first, len(values))
        sizes = np.abs(values, out=values)
        sizes[~(sizes < _LARGEST_PEAK)] = 0
        early = (_WARM_UP_POINTS - segments.count[rows]).clip(0, counts)
        sizes[np.repeat(first, early) + ramps(early)] = 0
        peaks = np.maximum.reduceat(sizes, first)
        if (rises := peaks > segments.peak[rows]).any():
            at = np.flatnonzero(sizes == np.repeat(np.where(rises, peaks, -1), counts))
            segments.peak[rows[rises]] = peaks[rises]
            segments.peak_step[rows[rises]] = steps[at[at.searchsorted(first[rises])]]

    def _reach(self, source: Source, position: int) -> None:
        """Move a source's `last_point` on, and note the files that have had their first points."""
        (was, _), (part, _) = notes.locate(source.last_point), notes.locate(position)
        if part > was:
            self.unsaved.begun += source.files[source.index_of(was + 1) : source.index_of(part + 1)]
        source.last_point = position

    def _absorb_trouble(self, row: int, points: Points, back: Array, replace_from: Array) -> None:
        """Record where one segment went back, and its first value that is not finite."""
        segments = self.segments
        if back.any():
            preempting = points.take(back)
            segments.since_step[row] = preempting.step[-1]
            segments.since_time[row] = preempting.wall_time[-1]
            if not self.catalog.series[segments.series[row]].kind.keeps_all:
                self._preempt(row, preempting.position, preempting.step)
        bad = np.flatnonzero(~np.isfinite(points.value) & are_valid(points.step, replace_from))
        if len(bad) and segments.nonfinite_step[row] == NEVER:
            segments.nonfinite_step[row] = points.step[bad[0]]
            segments.nonfinite_time[row] = points.wall_time[bad[0]]

    def _preemptions_of(self, row: int) -> Preemptions:
        key = int(pair(self.segments.source[row], self.segments.series[row]))
        return self.preemptions.get(key, Preemptions())

    def _set_preemptions(self, row: int, new: Preemptions) -> None:
        key = int(pair(self.segments.source[row], self.segments.series[row]))
        self.unsaved.preemptions.setdefault(key, self._preemptions_of(row))
        self.preemptions[key], self.segments.has_preemptions[row] = new, True

    def _preempt(self, row: int, positions: Array, steps: Array) -> None:
        old = self._preemptions_of(row)
        positions, steps = np.append(old.positions, positions), np.append(old.steps, steps)
        valid = are_valid(steps, steps)
        self._set_preemptions(row, old._replace(positions=positions[valid], steps=steps[valid]))
        self.segments.preempted_at[row] = positions[-1]
        self._end_lower.append(self.segments.series[row : row + 1])

    def purge(self, purge: Purge) -> None:
        """Remove what a source has logged so far, from a step on."""
        segments, (source, position, step, tags) = self.segments, purge
        if self.sources[source].last_point < 0:
            return
        rows = np.flatnonzero((segments.source == source) & (segments.last_step >= step))
        rows = rows[self.catalog.where(segments.series[rows], _is_replaceable)]
        if tags is not None:
            rows = rows[self.catalog.where(segments.series[rows], lambda s: s.tag in tags)]
        self._will_change(rows)
        for row in rows.tolist():
            self._preempt(row, np.array([position]), np.array([step]))
        segments.last_step[rows], segments.last_value[rows] = step - 1, 0.0
        segments.changed_from[rows] = np.minimum(segments.changed_from[rows], step)
        segments.nonfinite_step[rows[segments.nonfinite_step[rows] >= step]] = NEVER

    def end_round(self) -> None:
        """Remember where the points that have been absorbed since the last round begin."""
        if self._round:
            self.spans, self._round = seek.extended(self.spans, seek.joined(self._round)), []

    def end_refresh(self, moved: list[int], read: resumes.Read) -> None:
        """Work out what is replaced now that the `moved` sources have been read further."""
        self._apply_launches(moved, read)
        if self._end_lower:
            segments, count = self.segments, len(self.catalog.series)
            shorter = self._marked(self._end_lower)
            own = segments.take(shorter[segments.series])
            highest = greatest_by(own.series, own.max_step(), count, ALWAYS)
            self.spans = seek.lowered(self.spans, np.where(shorter, highest, NEVER))
        self._order_is_stale = self._has_new_purge = False
        self._begin_lower, self._end_lower = [], []

    def _marked(self, numbers: list[Array]) -> Array:
        marks = np.zeros(len(self.catalog.series), bool)
        for some in numbers:
            marks[some] = True
        return marks

    def _apply_launches(self, moved: list[int], read: resumes.Read) -> None:
        """Put the sources in order again if need be, and update `replaced_from` to match."""
        sources, old = self.sources, self.order
        stale = self._order_is_stale or any(sources[number].superseded for number in moved)
        new = range(len(old.places), len(sources))
        if stale or not all(old.add_worker(sources, number) for number in new):
            self.order = order_of(sources)
            self.troubles += self.order.rivals != old.rivals
            self.mark_superseded()
        segments, superseded = self.segments, self.order.superseded()
        if not (superseded.any() or old.superseded().any()):
            return
        everything = self._has_new_purge or self.order is not old
        affected = self._marked(self._begin_lower) | everything
        if not everything and affected.any():
            affected &= self._marked([segments.series[superseded[segments.source]]])
        if affected.any():
            self._replace(affected, read)

    def mark_superseded(self) -> None:
        """Set each source's `superseded` from the order."""
        for source, superseded in zip(self.sources, self.order.superseded().tolist(), strict=True):
            source.superseded = superseded

    def _replace(self, affected: Array, read: resumes.Read) -> None:
        """Work out again what later launches replace, at least in the `affected` series."""
        segments = self.segments
        rows = np.flatnonzero(self.catalog.where(segments.series, _is_replaceable))
        found = resumes.work_out(
            self.order, self.sources, self.catalog, segments.take(rows), affected, read
        )
        rows, steps = rows[found.rows], found.replaced_from
        was = segments.take(rows)
        if ((steps > was.replaced_from) & (was.last_step >= was.replaced_from)).any():
            raise OutdatedError("points that seemed to be replaced count after all")
        self._will_change(
            rows[(steps != was.replaced_from) | (found.replaces_from != was.replaces_from)]
        )
        loses = steps <= was.max_step()
        segments.changed_from[rows] = np.minimum(was.changed_from, np.where(loses, steps, NEVER))
        segments.replaced_from[rows], segments.replaces_from[rows] = steps, found.replaces_from
        if loses.any():
            self._end_lower.append(was.series[loses])
        places = sorted({*np.flatnonzero(was.has_preemptions).tolist(), *found.overwritten})
        self._overwrite({int(rows[at]): found.overwritten.get(at, _NO_STEPS) for at in places})

    def _overwrite(self, steps_by_row: dict[int, Array]) -> None:
        """Set the single steps of some segments that later launches have logged again."""
        differing = {
            row: (old, steps)
            for row, steps in steps_by_row.items()
            if (old := self._preemptions_of(row)).overwritten.tobytes() != steps.tobytes()
        }
        self._will_change(np.array([*differing], np.int64))
        for row, (old, steps) in differing.items():
            lowest = min({*old.overwritten.tolist()} ^ {*steps.tolist()})
            self.segments.changed_from[row] = min(self.segments.changed_from[row], lowest)
            self._set_preemptions(row, old._replace(overwritten=steps))
