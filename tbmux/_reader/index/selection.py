"""Some of a run's segments at one moment, and the way to their points."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tbmux._format import notes
from tbmux._format.arrays import Array, pair
from tbmux._reader.files.decode import Decoder
from tbmux._reader.files.items import Item, Pages
from tbmux._reader.files.sources import Source
from tbmux._reader.index import bisection, listed, seek, streaming
from tbmux._reader.index.index import Index
from tbmux._reader.index.seek import Span
from tbmux._reader.index.segments import Preemptions, Segments
from tbmux._reader.model import points
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.model.series import Series

Steps = Array | int
"""A step for each segment, or one for all."""


class Selection:
    """Holds a copy of its segments. So it needs no lock, and later refreshes leave it as it is."""

    def __init__(
        self,
        index: Index,
        segments: Segments,
        preemptions: Mapping[int, Preemptions],
        spans: Sequence[Span],
        valid_through: Array | None = None,
    ) -> None:
        self.segments = segments
        self.series: Sequence[Series] = index.catalog.series
        """All of the run's, by the numbers in `segments.series`."""
        self.sources: Sequence[Source] = index.sources
        """Likewise."""
        self._index, self._spans = index, spans
        self._valid_through = valid_through
        keys = pair(segments.source, segments.series)[segments.has_preemptions].tolist()
        self.preemptions = {key: preemptions[key] for key in keys}

    def __len__(self) -> int:
        return len(self.segments)

    def take(self, which: Array) -> "Selection":
        """Return the segments that an index or a mask picks."""
        valid = None if self._valid_through is None else self._valid_through[which]
        segments = self.segments.take(which)
        return Selection(self._index, segments, self.preemptions, self._spans, valid)

    def as_it_was(self) -> "Selection":
        """Return the same segments with the points that later launches have replaced."""
        segments = Segments(self.segments.columns() | {"replaced_from": np.full(len(self), NEVER)})
        preemptions = {key: Preemptions(*own[:2]) for key, own in self.preemptions.items()}
        return Selection(self._index, segments, preemptions, self._spans, self.segments.max_step())

    def where(self, test: Callable[[Series], bool]) -> Array:
        """Mark the segments whose series passes a test."""
        return self._index.catalog.where(self.segments.series, test)

    def of_source(self, fact: Callable[[Source], object], dtype: str = "?") -> Array:
        """Return something about each segment's source."""
        numbers, which = self._sources_present
        facts: Array = np.array([fact(self.sources[number]) for number in numbers], dtype)[which]
        return facts

    @functools.cached_property
    def _sources_present(self) -> tuple[list[int], Array]:
        numbers, which = np.unique(self.segments.source, return_inverse=True)
        return numbers.tolist(), which

    @functools.cached_property
    def rank(self) -> Array:
        """Each segment's rank."""
        return self.of_source(lambda source: source.header.rank, "i8")

    @functools.cached_property
    def is_alone(self) -> Array:
        """Whether each segment is from a job of one process."""
        return self.of_source(lambda source: not source.header.distributed)

    def changed_since(self, older: "Selection") -> int:
        """Return a step below which the valid points are those of an older selection, or NEVER.

        Both must come from the same question. Unless the answer is ALWAYS, a segment has the same
        row in both.
        """
        now, was, known = self.segments, older.segments, slice(len(older))
        keys, old_keys = pair(now.source[known], now.series[known]), pair(was.source, was.series)
        if self.sources is not older.sources or not np.array_equal(keys, old_keys):
            return ALWAYS
        last_step, replaced_from = now.last_step[known], now.replaced_from[known]
        has_moved = (now.last_position[known] != was.last_position) | (last_step != was.last_step)
        candidates = [
            now.min_step[len(older) :],
            now.min_step[known][now.preempted_at[known] != was.preempted_at],
            np.minimum(last_step, was.last_step)[has_moved],
            np.minimum(replaced_from, was.replaced_from)[replaced_from != was.replaced_from],
        ]
        for key, (*_, overwritten) in self.preemptions.items():
            before = older.preemptions.get(key, Preemptions()).overwritten
            if before is not overwritten:
                candidates.append(np.setxor1d(before, overwritten))
        return int(np.concatenate(candidates).min(initial=NEVER))

    def batches(
        self,
        from_step: Steps = ALWAYS,
        to_step: Steps = NEVER,
        *,
        size: int = 0,
        repeats: bool = False,
        stubs: bool = False,
    ) -> Iterator[Points]:
        """Yield the valid points between two steps, both included, in bounded memory.

        A batch is sorted by step, series and rank, and has all points of each of its steps and
        series. Where processes share a rank, one point counts at each step. `size` asks
        for batches of about that many points, if the usual ones are smaller. That saves reads.
        With `repeats`, a job of one process has all that it logged at a step, not just the last.
        With `stubs`, pruned clips and images are there too, as points of weight 0.
        """
        if reading := self._reading(from_step, to_step, repeats=repeats):
            found = streaming.in_batches(reading, self._index.decoder(), size)
            yield from found if stubs else (b for b in map(self._without_stubs, found) if b.size)

    def points(
        self, from_step: Steps = ALWAYS, to_step: Steps = NEVER, *, repeats: bool = False
    ) -> Points:
        """Return the same as one batch."""
        reading = self._reading(from_step, to_step, repeats=repeats)
        if reading is None:
            return points.concatenate([])
        return self._without_stubs(streaming.at_once(reading, self._index.decoder()))

    def as_logged(self) -> Iterator[Points]:
        """Yield all points, replaced or not, source after source as they were logged."""
        found = streaming.as_logged(self.segments, self.sources, self._index.decoder())
        return map(self._without_stubs, found)

    def _without_stubs(self, found: Points) -> Points:
        """Leave out what is pruned. Up to here a stub replaces others, as its clip did."""
        if found.weight.all():
            return found
        return found.take((found.weight != 0) | ~self._are_listed[found.segment])

    @functools.cached_property
    def _are_listed(self) -> Array:
        return self.where(lambda logged: logged.kind.is_listed)

    @functools.cached_property
    def listed(self) -> listed.ValidPoints:
        """Where its valid clips, images and texts are."""
        return listed.ValidPoints(self._index.listed.complete, self.segments, self.preemptions)

    def points_beside_listed(self, step: int) -> Points:
        """Return those valid points of a step that lie beside its listed ones in their files."""
        # Where another point at the same step would change the value, that could be anywhere.
        is_plain = ~(self.segments.repeats | self.segments.accumulates)
        if reading := self._reading(np.where(is_plain, step, NEVER), step):
            stretches = listed.stretches_beside(self._index.listed.complete, step)
            # A shuffled set's events have new shapes at each step, so none is worth remembering.
            decoder = Decoder(self._index.catalog, self.sources)
            return streaming.in_stretches(reading, stretches, decoder)
        return points.concatenate([])

    def item(self, segment: int, position: int) -> Item:
        """Return a point that is not a scalar."""
        source, number = self.segments.source[segment], self.segments.series[segment]
        return Item(self.series[number], self.sources[source], position, self._pages)

    @functools.cached_property
    def _pages(self) -> Pages:
        return Pages()

    def around_blocks(self, first: int, last: int) -> "Selection":
        """Return these segments of lines, cut to not much more than some of their blocks."""
        near = self.take(np.arange(len(self)))
        segments, reading = near.segments, self._reading(first, last)
        if reading is None:
            return near
        is_long = segments.last_position - reading.start > bisection.NEAR_BYTES
        rises = (segments.since_step == segments.min_step) & (reading.from_step != NEVER)
        for row in np.flatnonzero(is_long & rises).tolist():
            source = self.sources[segments.source[row]]
            start, end = int(reading.start[row]), int(segments.last_position[row])
            if segments.last_step[row] > last:
                end = bisection.around(source, start, end, last + 1)[1]
            if segments.min_step[row] < first:
                start = bisection.around(source, start, end, first)[0]
            segments.first_position[row], segments.last_position[row] = start, end
        return near

    def single(self, series: int) -> Item | None:
        """Return what counts of a series that a run shows once, or None if its file is gone."""
        segments = self.segments
        rows = np.flatnonzero(segments.series == series)
        path_number = self.of_source(lambda source: source.path_number, "i8")[rows]
        rows = rows[
            path_number == path_number.max()
        ]  # the last PATH of --successive also has the last metrics
        rows = rows[self.rank[rows] == self.rank[rows].min()]
        sources = {row: self.sources[segments.source[row]] for row in rows.tolist()}
        first = self.series[series].kind.first_counts
        row = (min if first else max)(sources, key=lambda row: sources[row].precedence)
        if any(file.gone for file in sources[row].files):
            return None
        return self.item(
            row, int((segments.first_position if first else segments.last_position)[row])
        )

    def needs_gone_file(self, from_step: Steps) -> Array:
        """Mark the segments whose points from a step on may have been in a deleted file."""
        ends = {file.source: file for file in self._index.gone_files()}
        reading = self._reading(from_step, NEVER) if ends else None
        if reading is None:
            return np.zeros(len(self), bool)
        end = np.zeros(len(self.sources), np.int64)
        for number, file in ends.items():
            end[number] = notes.position(file.part, file.offset)
        needs: Array = (reading.from_step != NEVER) & (reading.start < end[self.segments.source])
        return needs

    def keeps_repeats(self) -> Array:
        """Mark the segments for which `repeats` makes a difference."""
        marks: Array = self.segments.repeats & self.is_alone
        if marks.any():
            # A timer's total, and a stream's correction, are meant to take the last one's place.
            marks &= ~np.isin(self.segments.series, [*self._index.catalog.timers])
            marks &= ~self.of_source(lambda source: source.is_stream)
            marks &= self.where(
                lambda logged: logged.kind.replaceable and not logged.kind.in_side_files
            )
        return marks

    def _reading(
        self, from_step: Steps, to_step: Steps, *, repeats: bool = False
    ) -> streaming.Reading | None:
        segments = self.segments
        max_step = np.minimum(segments.max_step(), to_step)
        wanted = np.where((from_step <= max_step) & (max_step != ALWAYS), from_step, NEVER)
        if (wanted == NEVER).all():
            return None
        keeps_all = self.where(lambda logged: logged.kind.keeps_all)
        kept = keeps_all, self.keeps_repeats() if repeats else np.zeros(len(self), bool)
        # The usual case is that only new points are wanted, and where they begin is known.
        only_new = wanted - np.logical_or(*kept) >= segments.new_from
        only_new &= segments.new_position != NEVER
        start = np.maximum(np.where(only_new, segments.new_position, 0), segments.first_position)
        known_from = np.where(only_new, segments.changed_from, segments.min_step)
        # The spans have forgotten the steps that were replaced.
        sought = wanted if self._valid_through is None else np.minimum(wanted, self._valid_through)
        rest = np.flatnonzero((wanted != NEVER) & (sought > known_from))
        if len(rest):
            found = seek.starts(
                self._spans, segments.source[rest], segments.series[rest], sought[rest]
            )
            start[rest] = np.maximum(start[rest], found)
        shown_as = pair(segments.series, self.of_source(lambda source: source.curve, "i8"))
        return streaming.Reading(
            segments, self.sources, self.preemptions, wanted, max_step, start, shown_as, *kept
        )
