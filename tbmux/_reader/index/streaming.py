"""Stream valid points in step order, without holding a run in memory.

All sources are read side by side, a slice of each in a round. The valid points of a segment never
fall in step, so each has a `next_step` below which it can bring nothing more. Whatever is below the
`next_step` of every segment of its series is complete, and is sorted and passed on.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tbmux._format import notes
from tbmux._format.arrays import Array, changes, greatest_by, groups, least_by, order_by, pair
from tbmux._reader.files import slices
from tbmux._reader.files.decode import Decoder, Piece
from tbmux._reader.files.sources import Source
from tbmux._reader.index import repeats
from tbmux._reader.index.segments import Preemptions, Segments
from tbmux._reader.model import points
from tbmux._reader.model.points import NEVER, Points

BUFFER_POINTS = 2**16
"""Up to this many points are sorted together. More come in order as far as their files allow."""

_ROUND_BYTES, _MEDIA_ROUND_BYTES, _MIN_SLICE = 2**21, 2**23, 2**12
_MAX_LARGER_SLICE, _SOURCES_AT_A_TIME = 2**17, 256
_STAMP = np.dtype([("step", "i8"), ("wall_time", "f8")])


def slice_size(sources: int, bytes_read: int, points_read: int) -> int:
    """Return how much to read of each source in a round. Media takes more bytes for a point."""
    wanted = BUFFER_POINTS * bytes_read // max(points_read, 1)
    # Each read has a fixed cost, so with many sources a round may grow too.
    wanted = max(wanted, _ROUND_BYTES, 4 * _MIN_SLICE * sources)
    return max(min(wanted, _MEDIA_ROUND_BYTES) // sources, _MIN_SLICE)


class Reading(NamedTuple):
    """What to read. The arrays run along the segments."""

    segments: Segments
    sources: Sequence[Source]
    preemptions: Mapping[int, Preemptions]
    from_step: Array
    """NEVER for a segment that is not wanted."""
    max_step: Array
    start: Array
    """A position at or before the first point that is wanted."""
    shown_as: Array
    """The points that share this key and a step become one."""
    keeps_all: Array
    """Marks the segments whose points at one step all stay, as printed lines do."""
    keeps_repeats: Array
    """Marks those that keep all their own points at a step, if theirs is the one that counts."""


def next_piece(source: Source, at: int, budget: int, *, skim: bool) -> tuple[Piece | None, int]:
    """Read the first records at or after a position. Also return the position after them."""
    part, offset = notes.locate(at)
    for file in map(source.files.__getitem__, range(source.index_of(part), len(source.files))):
        if file.gone:
            continue
        start, path = offset if file.part == part else 0, file.path
        # The scan has checked every record outside the holes, and an `Item` checks it again.
        if skim and not file.holes and (skimmed := slices.skim(path, start, file.offset)):
            return Piece(file.source, file.part, skimmed[0]), notes.position(file.part, skimmed[1])
        for found in slices.walk_file(path, start, file.offset, budget):
            if isinstance(found, slices.Slice):
                return Piece(file.source, file.part, found), notes.position(file.part, found.end)
    return None, NEVER


class _Cursors:
    """How far each source has been read, and which steps each segment can still bring."""

    def __init__(self, reading: Reading, decoder: Decoder) -> None:
        self._reading, self._decoder, segments = reading, decoder, reading.segments
        chosen = reading.from_step != NEVER
        numbers, self.source_of = np.unique(segments.source, return_inverse=True)
        self._sources = [reading.sources[number] for number in numbers.tolist()]
        source = self.source_of[chosen]
        self._at = least_by(source, reading.start[chosen], len(numbers), NEVER)
        self._last = greatest_by(source, segments.last_position[chosen], len(numbers), -1)
        # The decoder works on one sub-run at a time.
        self._order = np.array(sorted(range(len(numbers)), key=self._reading_order), np.int64)
        self._series = np.zeros(segments.series.max() + 2, bool)
        self._series[segments.series[chosen]] = True
        self._bytes = self._points = 0
        self._has_large_records = np.ones(len(numbers), bool)
        self.next_step = np.where(chosen, np.maximum(reading.from_step, segments.min_step), NEVER)

    def _reading_order(self, number: int) -> tuple[str, int]:
        return self._sources[number].sub_run, self._sources[number].header.sequence

    def unfinished(self) -> Array:
        unfinished: Array = self._at <= self._last
        return unfinished

    def due(self) -> Array:
        """Mark the sources to read now. Most of 200 launches can wait for the first to end."""
        unfinished = self.unfinished()
        if unfinished.sum() <= _SOURCES_AT_A_TIME:
            return unfinished
        series, open_ones = self._reading.segments.series, self.next_step != NEVER
        ends = least_by(
            series[open_ones], self._reading.max_step[open_ones], len(self._series), NEVER
        )
        due = np.zeros(len(unfinished), bool)
        due[self.source_of[open_ones & (self.next_step <= ends[series])]] = True
        due[self._order[unfinished[self._order]][:_SOURCES_AT_A_TIME]] = True
        return due & unfinished

    def _pieces(self, which: Array, budget: int) -> Iterator[Piece]:
        for number in self._order[which[self._order]].tolist():
            source, last, left = self._sources[number], int(self._last[number]), budget
            while left > budget // 2 and (at := int(self._at[number])) <= last:
                size, skim = min(left, last - at + _MIN_SLICE), self._has_large_records[number]
                piece, self._at[number] = next_piece(source, at, size, skim=skim)
                if piece:
                    length = int(self._at[number]) - at
                    self._has_large_records[number] = (
                        length > _MIN_SLICE * len(piece.slice.bounds) // 2
                    )
                    self._bytes += len(piece.slice.data)
                    left -= max(len(piece.slice.data), _MIN_SLICE)
                    yield piece.through(last)

    def slice_size(self, which: Array, points_wanted: int) -> int:
        sources = int(which.sum())
        enough = points_wanted * self._bytes // max(self._points, 1) // sources
        return max(slice_size(sources, self._bytes, self._points), min(enough, _MAX_LARGER_SLICE))

    def advance(self, which: Array, budget: int) -> Iterator[Points]:
        """Read about `budget` more bytes of some sources, and yield their wanted points."""
        reading, segments = self._reading, self._reading.segments
        for decoded in self._decoder.decode(self._pieces(which, budget), self._series):
            self._points += decoded.points.size
            row = segments.find(decoded.source, decoded.points.segment)
            found = decoded.points._replace(segment=row).take(row >= 0)
            row, step = found.segment, found.step
            is_valid = segments.hold(reading.preemptions, row, step, found.position)
            wanted = is_valid & (step >= reading.from_step[row])
            # After step 7 a segment can bring only 8 or more, unless it has ever repeated a step.
            following = np.where(segments.repeats[row], step, step + 1)
            np.maximum.at(self.next_step, row[wanted], following[wanted])
            yield found.take(wanted & ((step <= reading.max_step[row]) | reading.keeps_all[row]))
        is_read = self._at[self.source_of] > segments.last_position
        is_past_the_end = (self.next_step > reading.max_step) & ~reading.keeps_all
        self.next_step[is_read | is_past_the_end] = NEVER
        is_done = least_by(self.source_of, self.next_step, len(self._last), NEVER) == NEVER
        self._last[is_done] = -1


class _Sorter:
    """Puts points in order, and leaves one for each step."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        numbers, source_of = np.unique(reading.segments.source, return_inverse=True)
        keys = [reading.sources[number].precedence for number in numbers.tolist()]
        precedence = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
        order = np.lexsort((precedence[source_of], reading.shown_as))
        self._place = np.argsort(order)
        shared = not changes(reading.shown_as[order]).all()
        self._may_collide = (
            shared or (reading.segments.repeats | reading.segments.accumulates).any()
        )

    def __call__(self, found: Points) -> Points:
        found = found.take(order_by(found.step, self._place[found.segment]))
        if not self._may_collide:
            return found
        begins = changes(found.step, self._reading.shown_as[found.segment])
        repeated = self._reading.keeps_repeats[found.segment]
        if repeated.any():
            begins |= repeated & repeats.of_the_last_segment(found, begins)
        return repeats.collapse(found, begins | self._reading.keeps_all[found.segment])


def at_once(reading: Reading, decoder: Decoder) -> Points:
    """Return all the points as one batch. That is quicker than `in_batches`."""
    cursors, found = _Cursors(reading, decoder), list[Points]()
    while (which := cursors.unfinished()).any():
        found += cursors.advance(which, _ROUND_BYTES)
    joined = points.concatenate(found)
    found.clear()  # or the sort would make a third copy
    return _Sorter(reading)(joined)


def in_stretches(
    reading: Reading, stretches: Iterable[tuple[int, int, int]], decoder: Decoder
) -> Points:
    """Return those of the points that are in some sources, from one position to before another."""
    segments, found = reading.segments, list[Points]()
    ends = greatest_by(segments.source, segments.last_position + 1, len(reading.sources), 0)

    def pieces() -> Iterator[Piece]:
        for number, start, end in stretches:
            at, limit = start, min(end, int(ends[number]))
            while at < limit:
                size = min(limit - at, _ROUND_BYTES)
                piece, at = next_piece(reading.sources[number], at, size, skim=True)
                yield from [piece] if piece else []

    for decoded in decoder.decode(pieces(), _marked_series(segments)):
        row = segments.find(decoded.source, decoded.points.segment)
        known = decoded.points._replace(segment=row).take(row >= 0)
        row, step = known.segment, known.step
        is_wanted = (reading.from_step[row] <= step) & (step <= reading.max_step[row])
        is_valid = segments.hold(reading.preemptions, row, step, known.position)
        found.append(known.take(is_wanted & is_valid))
    return _Sorter(reading)(points.concatenate(found))


def _marked_series(segments: Segments) -> Array:
    marks = np.zeros(segments.series.max(initial=0) + 2, bool)
    marks[segments.series] = True
    return marks


def in_batches(reading: Reading, decoder: Decoder, points_wanted: int) -> Iterator[Points]:
    """Yield the points, each batch sorted by step and `shown_as`.

    A batch holds all points of each of its steps and series, and within a series, later batches
    have higher steps.
    """
    cursors, sort = _Cursors(reading, decoder), _Sorter(reading)
    numbers, series_of = np.unique(reading.segments.series, return_inverse=True)
    held: list[Points] = []
    which = cursors.due()
    while which.any():
        held += cursors.advance(which, cursors.slice_size(which, points_wanted))
        which = cursors.due()
        if not which.any() or sum(batch.size for batch in held) < BUFFER_POINTS:
            continue
        found = points.concatenate(held)
        of = series_of[found.segment]
        complete_below = least_by(series_of, cursors.next_step, len(numbers), NEVER)
        ready = found.step < complete_below[of]
        # Series that are ahead wait for the busiest one, as long as there is room for them.
        in_order = ready & (found.step < complete_below[np.bincount(of).argmax()])
        if ready.sum() - in_order.sum() < BUFFER_POINTS // 2:
            ready = in_order
        held = [found.take(~ready)]
        if ready.any():
            yield sort(found.take(ready))
        if held[0].size >= BUFFER_POINTS // 2:
            # Some sources are far ahead. Read only those for which their points are waiting.
            of = series_of[held[0].segment]
            busiest = np.bincount(of).argmax()
            middle = np.sort(held[0].step[of == busiest])[np.count_nonzero(of == busiest) // 2]
            behind = cursors.source_of[(series_of == busiest) & (cursors.next_step <= middle)]
            if len(behind):
                which = np.isin(np.arange(len(which)), behind)
    if (found := points.concatenate(held)).size:
        yield sort(found)


def pieces_of(source: Source, first: int, last: int) -> Iterator[Piece]:
    """Read a source from one position to another, and perhaps a little further."""
    while first <= last:
        piece, first = next_piece(source, first, _ROUND_BYTES, skim=True)
        yield from [piece] if piece else []


def as_logged(segments: Segments, sources: Sequence[Source], decoder: Decoder) -> Iterator[Points]:
    """Yield all points, valid or not, source after source."""
    numbers, which = np.unique(segments.source, return_inverse=True)
    first = least_by(which, segments.first_position, len(numbers), NEVER).tolist()
    last = greatest_by(which, segments.last_position, len(numbers), -1).tolist()
    spans = zip((sources[number] for number in numbers.tolist()), first, last, strict=True)
    wanted = _marked_series(segments)
    for span in sorted(spans, key=lambda span: (span[0].header.rank, span[0].precedence)):
        for decoded in decoder.decode(pieces_of(*span), wanted):
            row = segments.find(decoded.source, decoded.points.segment)
            known = (row >= 0) & (decoded.points.position <= segments.last_position[row])
            yield decoded.points._replace(segment=row).take(known)


class StepReader:
    """Reads all the steps of a few segments. Asked again, it reads only what is new."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, Array]] = {}  # the last position, and what was before

    def read(self, segments: Segments, sources: Sequence[Source], decoder: Decoder) -> list[Array]:
        """Return each segment's `step` and `wall_time`, in the order in which it logged them."""
        keys = pair(segments.source, segments.series).tolist()
        known = [self._known.get(key, (-1, np.zeros(0, _STAMP))) for key in keys]
        read_to = np.array([position for position, _ in known], np.int64)
        pieces = [[stamps] for _, stamps in known]
        rows = np.flatnonzero(read_to < segments.last_position)
        rest = segments.take(rows)
        rest.first_position[:] = np.maximum(rest.first_position, read_to[rows])
        for batch in as_logged(rest, sources, decoder):
            new = batch.take(batch.position > read_to[rows[batch.segment]])
            stamps, order = (
                np.rec.fromarrays([new.step, new.wall_time], _STAMP),
                order_by(new.segment),
            )
            for group in groups(order, new.segment[order]):
                pieces[rows[new.segment[group[0]]]].append(stamps[group])
        found = [own[0] if len(own) == 1 else np.concatenate(own) for own in pieces]
        for key, position, own in zip(keys, segments.last_position.tolist(), found, strict=True):
            self._known[key] = position, own
        return found
