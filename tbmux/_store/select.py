"""Stream the points that stand, in step order, without holding a run in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tbmux._format import notes
from tbmux._format.arrays import Array, changes, greatest_by, least_by, order_by, padded, pair
from tbmux._format.notes import Note
from tbmux._store import decode, points, series, slices
from tbmux._store.decode import Decoder, Piece
from tbmux._store.index import Index
from tbmux._store.points import ALWAYS, NEVER, Points
from tbmux._store.sources import Source

BUFFER_POINTS = 2**16
"""Up to this many points are sorted together. More come in order as far as their files allow."""

_ROUND_BYTES, _MEDIA_ROUND_BYTES, _MIN_SLICE = 2**21, 2**23, 2**12


def slice_size(sources: int, bytes_read: int, points_read: int) -> int:
    """Return how much to read of each source in a round. Media takes more bytes for a point."""
    wanted = BUFFER_POINTS * bytes_read // max(points_read, 1)
    # Each read has a fixed cost, so with many sources a round may grow too.
    wanted = max(wanted, _ROUND_BYTES, 4 * _MIN_SLICE * sources)
    return max(min(wanted, _MEDIA_ROUND_BYTES) // sources, _MIN_SLICE)


def _starts(index: Index, want: Array) -> Array:
    """Return for each row a position before which it has no point from `want` on that stands."""
    rows = index.rows
    replaced = (rows.fresh_low <= want) & ~index.is_kind(series.LINES)
    fresh = (replaced | (rows.settled_last < want)) & (rows.new_position != NEVER)
    starts = np.where(fresh, rows.new_position, rows.first_position)
    pending = np.flatnonzero(~fresh & (want != NEVER) & (want > rows.min_step))
    for mark in reversed(index.marks):
        if not len(pending):
            break
        high = padded(mark.high, len(index.catalog.series), ALWAYS)[rows.series[pending]]
        usable = high < want[pending]
        found, pending = pending[usable], pending[~usable]
        cursors = padded(mark.cursors, len(index.sources), 0)
        starts[found] = np.maximum(starts[found], cursors[rows.source[found]])
    return starts


def _next_piece(number: int, source: Source, at: int, budget: int) -> tuple[Piece | None, int]:
    """Read the first records at or after a position. Also return the position after them."""
    part, offset = notes.locate(at)
    for file in map(source.files.__getitem__, range(source.index_of(part), len(source.files))):
        if not file.gone:
            start = offset if file.part == part else 0
            # The scan has checked every record outside the holes, and `load` checks it again.
            if not file.holes and (skimmed := slices.skim(file.path, start, file.offset)):
                return Piece(number, file.part, skimmed[0]), notes.position(file.part, skimmed[1])
            for found in slices.walk_file(file.path, start, file.offset, budget):
                if isinstance(found, slices.Slice):
                    return Piece(number, file.part, found), notes.position(file.part, found.end)
    return None, NEVER


class _Cursors:
    """How far each source has been read, and which steps each row can still bring."""

    def __init__(self, index: Index, want: Array, decoder: Decoder) -> None:
        self._index, self._decoder, self._rows = index, decoder, index.rows
        self._want = np.where(want <= index.tops(), want, NEVER)
        chosen = self._want != NEVER
        source, count = self._rows.source[chosen], len(index.sources)
        self._at = least_by(source, _starts(index, self._want)[chosen], count, NEVER)
        self._last = greatest_by(source, self._rows.last_position[chosen], count, -1)
        self._by_run = np.argsort([source.sub_run for source in index.sources], kind="stable")
        self._bytes = self._points = 0
        self.floors = np.where(chosen, np.maximum(want, self._rows.min_step), NEVER)

    def unfinished(self) -> Array:
        unfinished: Array = self._at <= self._last
        return unfinished

    def _pieces(self, which: Array) -> Iterator[Piece]:
        budget = slice_size(int(which.sum()), self._bytes, self._points)
        for number in self._by_run[which[self._by_run]].tolist():
            source, last, left = self._index.sources[number], int(self._last[number]), budget
            while left > budget // 2 and (at := int(self._at[number])) <= last:
                size = min(left, last - at + _MIN_SLICE)
                piece, self._at[number] = _next_piece(number, source, at, size)
                if piece:
                    self._bytes += len(piece.slice.data)
                    left -= max(len(piece.slice.data), _MIN_SLICE)
                    yield piece

    def advance(self, which: Array) -> Iterator[Points]:
        """Read on in some sources, and yield their wanted points."""
        rows = self._rows
        for decoded in self._decoder.decode(self._pieces(which)):
            self._points += decoded.points.size
            found = decoded.points._replace(
                row=rows.find(decoded.points.row >> 32, decoded.points.row & 2**32 - 1)
            )
            found = found.take(found.row >= 0)
            found = found.take(
                (found.step >= self._want[found.row])
                & (found.position <= rows.last_position[found.row])
                & self._index.stands(found)
            )
            np.maximum.at(self.floors, found.row, found.step + ~rows.repeats[found.row])
            yield found
        passed = self._at[rows.source] > rows.last_position
        self.floors[passed | (self.floors > self._index.tops())] = NEVER
        self._last[least_by(rows.source, self.floors, len(self._last), NEVER) == NEVER] = -1


class _Sorter:
    """Puts points in order, and keeps one for each step, series and lane."""

    def __init__(self, index: Index) -> None:
        sources, rows = index.sources, index.rows
        precedence = np.argsort(sorted(range(len(sources)), key=lambda n: sources[n].precedence))
        self._slot = pair(rows.series, index.lanes())
        self._place = np.argsort(np.lexsort((precedence[rows.source], self._slot)))
        self._lines = index.is_kind(series.LINES)

    def __call__(self, found: Points) -> Points:
        order = order_by(found.step, self._place[found.row])
        row = found.row[order]
        last_of_its_slot = np.roll(changes(found.step[order], self._slot[row]), -1)
        return found.take(order[last_of_its_slot | self._lines[row]])


def select(index: Index, want: Array, decoder: Decoder | None = None) -> Iterator[Points]:
    """Yield the points of each row that stand, from the step `want[row]` on.

    A batch is sorted by step, series and lane. It holds all points of each of its steps and
    series, and within a series, later batches have higher steps.
    """
    if not (want <= index.tops()).any():
        return
    cursors = _Cursors(index, want, decoder or Decoder(index.catalog, index.sources))
    sort = _Sorter(index)
    series_of, source_of = index.rows.series, index.rows.source
    held: list[Points] = []
    which = cursors.unfinished()
    while True:
        held += cursors.advance(which)
        which = cursors.unfinished()
        if not which.any():
            break
        if sum(batch.size for batch in held) < BUFFER_POINTS:
            continue
        found = points.concatenate(held)
        of = series_of[found.row]
        complete_below = least_by(series_of, cursors.floors, len(index.catalog.series), NEVER)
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
            of = series_of[held[0].row]
            busiest = np.bincount(of).argmax()
            middle = np.sort(held[0].step[of == busiest])[np.count_nonzero(of == busiest) // 2]
            behind = source_of[(series_of == busiest) & (cursors.floors <= middle)]
            if len(behind):
                which = np.isin(np.arange(len(which)), behind)
    found = points.concatenate(held)
    if found.size:
        yield sort(found)


def everything(index: Index, rows: Array) -> Iterator[Points]:
    """Yield all points of some rows, replaced or not, source after source as they were logged."""
    decoder = Decoder(index.catalog, index.sources)
    numbers = np.unique(index.rows.source[rows]).tolist()
    for number in sorted(
        numbers, key=lambda n: (index.sources[n].header.rank, index.sources[n].precedence)
    ):
        for decoded in decoder.decode(_all_pieces(number, index.sources[number])):
            found = decoded.points._replace(
                row=index.rows.find(decoded.points.row >> 32, decoded.points.row & 2**32 - 1)
            )
            yield found.take((found.row >= 0) & rows[found.row])


def _all_pieces(number: int, source: Source) -> Iterator[Piece]:
    piece, at = _next_piece(number, source, 0, _ROUND_BYTES)
    while piece:
        yield piece
        piece, at = _next_piece(number, source, at, _ROUND_BYTES)


def payload_at(index: Index, row: int, position: int) -> bytes:
    """Read the record that holds a point."""
    source = index.sources[index.rows.source[row]]
    part, offset = notes.locate(position)
    file = source.file(part)
    payload = file and slices.read_payload(file.path, offset)
    if not payload:
        raise OSError(f"{source.files[0].path} changed while it was being read")
    return payload


def load(index: Index, row: int, position: int) -> tuple[Any, Any, Note]:
    """Read a point that is not a scalar: its event, its `Summary.Value` if any, and its note."""
    event, extras = decode.parse(payload_at(index, row, position))
    wanted = index.catalog.series[index.rows.series[row]]
    found = decode.contents(event, extras.note, index.sources[index.rows.source[row]])
    return event, dict(found).get(wanted), extras.note
