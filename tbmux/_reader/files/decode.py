"""Turn slices of event files into points and notes."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto import event_pb2, types_pb2

from tbmux._format import events, frames, names, notes, wire
from tbmux._format.arrays import Array, unaligned
from tbmux._format.notes import Note
from tbmux._kinds import lines
from tbmux._kinds.fingerprints import FINGERPRINTS
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files.shapes import UNKNOWN, Shapes, varints
from tbmux._reader.files.slices import Slice
from tbmux._reader.files.sources import Source
from tbmux._reader.model import points, series
from tbmux._reader.model.points import Points
from tbmux._reader.model.series import Catalog, Series

_BATCH_BYTES = 2**21
_STAMP, _NOTE_KEY = events.stamp(0, 0), wire.opening(events.NOTE, 0)[:-1]
_STEP_START, _MORE, _MAX_VARINT_BYTES = len(_STAMP) - 1, 0x80, 10
_POINT_KEYS = {"lines", "fingerprint", "pruned"}
_WORD = 8
_TENSOR_FIELDS = {
    types_pb2.DT_FLOAT: ("float_val", "<f"),
    types_pb2.DT_DOUBLE: ("double_val", "<d"),
    types_pb2.DT_INT32: ("int_val", "<i"),
    types_pb2.DT_INT64: ("int64_val", "<q"),
}


class Piece(NamedTuple):
    """A slice, and where it comes from."""

    source: int
    part: int
    slice: Slice

    def through(self, position: int) -> "Piece":
        """Leave out the records that begin after a position, but keep at least one."""
        offset, data, bounds = self.slice
        count = int(bounds.searchsorted(position - notes.position(self.part, offset), "right"))
        return self._replace(slice=Slice(offset, data, bounds[: max(count, 1) + 1]))


class Purge(NamedTuple):
    """A source takes back what it has logged so far from a step on: of some tags, or of all."""

    source: int
    position: int
    step: int
    tags: frozenset[str] | None = None


class Decoded(NamedTuple):
    """The content of some pieces, each source's in the order in which it was written."""

    points: Points
    """`segment` holds the number of each point's series."""
    source: Array
    """The number of each point's source."""
    notes: list[tuple[int, int, float, Note]]
    """Source, position, wall time and content."""
    purges: list[Purge]
    invalid: list[tuple[int, int, int, str]]
    """Source, position, size and fault of records whose frame is intact around something else."""


def parse(payload: bytes) -> tuple[Any, notes.Extras]:
    """Parse an event the plain way. Raises ValueError if it is none."""
    try:
        return event_pb2.Event.FromString(payload), notes.extras_of(payload)
    except (DecodeError, RecursionError) as error:
        raise ValueError("the record is not an event") from error


def contents(event: Any, note: Note, source: Source) -> Iterator[tuple[Series, Any]]:
    """Yield each series to which an event adds, with its `Summary.Value` if it has one."""
    what = event.WhichOneof("what")
    if what == "summary":
        remembered = source.metadata if source.foreign else None
        for value in event.summary.value:
            if (kind := series.kind_of(value, remembered)) is not None:
                yield _series(source.sub_run, note, series.tag_of(value), kind), value
    elif what in series.WHOLE_EVENTS:
        yield Series(source.sub_run, event.tagged_run_metadata.tag, what), None
    elif "lines" in note:
        yield Series(source.sub_run, lines.TAG, lines.LINES.name), None
    elif "pruned" in note:
        kind, tag = note["pruned"]
        yield _series(source.sub_run, note, tag, kind), None
    elif "fingerprint" in note:
        yield Series(source.sub_run, note["fingerprint"]["tag"], FINGERPRINTS.name), None


def _widths(data: bytes, starts: Array) -> Array:
    """Return the size of the varint that begins at each place."""
    content, at = np.frombuffer(data, np.uint8), starts.copy()
    going = np.flatnonzero(content.take(at, mode="clip") >= _MORE)
    for _ in range(_MAX_VARINT_BYTES):
        at[going] += 1
        going = going[content.take(at[going], mode="clip") >= _MORE]
    widths: Array = at + 1 - starts
    return widths


def _are_notes(data: bytes, starts: Array) -> Array:
    """Mark the payloads that are a time, a step and a note, as `events.note_record` makes them."""
    content = np.frombuffer(data, np.uint8)
    at = starts + _STEP_START + _widths(data, starts + _STEP_START)
    fields = {0: _STAMP[0], _STEP_START - 1: _STAMP[_STEP_START - 1]}
    marks: Array = np.logical_and.reduce(
        [content.take(starts + offset, mode="clip") == key for offset, key in fields.items()]
        + [content.take(at + n, mode="clip") == byte for n, byte in enumerate(_NOTE_KEY)]
    )
    return marks


def _lines_among(data: bytes, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Of some notes, find those that are just printed lines: their indices, steps and times."""
    words, step_widths = unaligned(data, "<u8"), _widths(data, starts + _STEP_START)
    size_at = starts + _STEP_START + step_widths + len(_NOTE_KEY)
    size_widths = _widths(data, size_at)
    texts = size_at + size_widths
    found = np.flatnonzero((np.maximum(step_widths, size_widths) < _WORD) & (texts < ends))
    found = found[varints(words[size_at[found]], size_widths[found]) == (ends - texts)[found]]
    spans = zip(texts[found].tolist(), ends[found].tolist(), strict=True)
    found = found[np.array([bool(notes.only_lines(data[a:b])) for a, b in spans], bool)]
    steps = varints(words[starts[found] + _STEP_START], step_widths[found])
    times = unaligned(data, "<f8")[starts[found] + 1]
    return found, steps, np.where(np.isfinite(times), times, 0.0)


def _series(parent: str, note: Note, stored: str, kind: str) -> Series:
    run = note.get("run", "")
    return Series(
        (run and names.sub_run(parent, run)) or parent, events.logged_tag(run, stored), kind
    )


def _cut_tags(event: Any) -> frozenset[str]:
    """Return the tags whose points a merged stream drops here, by values that have only a tag."""
    values = event.summary.value
    return frozenset(
        v.tag for v in values if not v.WhichOneof("value") and not v.HasField("metadata")
    )


def _scalar_of(value: Any) -> float:
    if not value.HasField("tensor"):
        return float(value.simple_value)
    tensor = value.tensor
    field, layout = _TENSOR_FIELDS.get(tensor.dtype, ("float_val", "<e"))
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    if tensor.dtype == types_pb2.DT_HALF and tensor.half_val:
        return float(struct.unpack("<e", struct.pack("<H", tensor.half_val[0] & 0xFFFF))[0])
    return float(next(iter(getattr(tensor, field)), math.nan))


class Decoder:
    """Decodes the sources of one index, whose catalog it extends."""

    def __init__(self, catalog: Catalog, sources: Sequence[Source]) -> None:
        self._catalog = catalog
        self._sources = sources
        self._shapes: dict[str, Shapes] = {}

    def decode(self, pieces: Iterable[Piece], wanted: Array | None = None) -> Iterator[Decoded]:
        """Decode pieces in batches, so that numpy's overhead is spread over many small ones.

        If `wanted` marks some series, points of the others, and all notes, may be left out.
        """
        batch: list[Piece] = []
        size, run = 0, ""
        with_notes = wanted is None or bool(
            self._catalog.where(
                np.flatnonzero(wanted), lambda logged: logged.kind in (lines.LINES, FINGERPRINTS)
            ).any()
        )
        for piece in pieces:
            full = size + len(piece.slice.data) > _BATCH_BYTES
            if batch and (full or run != self._sources[piece.source].sub_run):
                yield self._decode(batch, run, wanted, with_notes=with_notes)
                batch, size = [], 0
            batch.append(piece)
            size += len(piece.slice.data)
            run = self._sources[piece.source].sub_run
        if batch:
            yield self._decode(batch, run, wanted, with_notes=with_notes)

    def _number(self, found: Series, note: Note) -> int:
        number = self._catalog.number(found)
        if note.get("timer"):
            self._catalog.timers.add(number)
        return number

    def _decode(
        self, batch: list[Piece], run: str, wanted: Array | None, *, with_notes: bool
    ) -> Decoded:
        data = b"".join([*(piece.slice.data for piece in batch), bytes(8)])  # room to read a word
        counts = [len(piece.slice.bounds) - 1 for piece in batch]
        local = np.concatenate([piece.slice.bounds[:-1] for piece in batch])
        sizes = np.concatenate([piece.slice.bounds[1:] for piece in batch]) - local
        bases = np.cumsum([0] + [len(piece.slice.data) for piece in batch[:-1]])
        starts = local + np.repeat(bases, counts) + frames.HEAD
        positions = local + np.repeat(
            [notes.position(p.part, p.slice.offset) for p in batch], counts
        )
        sources = np.repeat([piece.source for piece in batch], counts)
        lengths = sizes - frames.HEAD - frames.TAIL

        if run not in self._shapes:
            self._shapes[run] = Shapes(
                lambda note, tag: self._number(_series(run, note, tag, SCALARS.name), note)
            )
        is_note = _are_notes(data, starts)
        shapes = self._shapes[run].match(data, starts, np.where(is_note, 0, lengths))
        fast = np.flatnonzero(shapes != UNKNOWN)
        found = self._shapes[run].decode(data, starts[fast], shapes[fast], wanted)
        found = found._replace(position=fast[found.position])

        printed = []
        if with_notes and len(noted := np.flatnonzero(is_note)):
            which, steps, times = _lines_among(data, starts[noted], (starts + lengths)[noted])
            if len(which):
                printed.append((noted[which], steps, times))
                shapes[noted[which]] = 0  # as good as known

        plain: list[tuple[float, ...]] = []
        decoded = Decoded(found, sources, [], [], [])
        for index in np.flatnonzero((shapes == UNKNOWN) & (with_notes | ~is_note)).tolist():
            source, at, start = int(sources[index]), int(positions[index]), int(starts[index])
            try:
                event, extras = parse(data[start : start + lengths[index]])
            except ValueError as error:
                decoded.invalid.append((source, at, int(sizes[index]), ascii(str(error))[1:-1]))
                continue
            wall_time = event.wall_time if math.isfinite(event.wall_time) else 0.0
            is_a_point = event.HasField("summary") or extras.note.keys() & _POINT_KEYS
            if extras.note and not is_a_point:
                decoded.notes.append((source, at, wall_time, extras.note))
            step = max(-events.MAX_STEP, min(event.step, events.MAX_STEP))
            # This is how a stock writer records its purge_step.
            if event.session_log.status == event_pb2.SessionLog.START:
                decoded.notes.append((source, at, wall_time, {"purge_step": step}))
            if "purge_step" in extras.note:
                decoded.purges.append(Purge(source, at, extras.note["purge_step"]))
            elif self._sources[source].is_stream and (cut := _cut_tags(event)):
                decoded.purges.append(Purge(source, at, step, cut))
            reduction = points.reduction_of(extras.note)
            plain += [
                (number, index, step, wall_time, value, extras.weight, reduction)
                for number, value in self._values(event, extras, self._sources[source])
            ]
        if plain or printed:
            of_lines = [self._printed(run, *columns) for columns in printed]
            found = points.concatenate([found, *of_lines, points.from_tuples(plain)])
            found = found.take(np.argsort(found.position, kind="stable"))
        record = found.position
        found = found._replace(position=positions[record])
        return decoded._replace(points=found, source=sources[record])

    def _printed(self, run: str, records: Array, steps: Array, times: Array) -> Points:
        number = self._catalog.number(Series(run, lines.TAG, lines.LINES.name))
        zeros = np.zeros(len(steps))
        numbers = np.full(len(steps), number)
        return Points(numbers, records, steps, times, zeros, zeros + 1, zeros.astype(np.int8))

    def _values(
        self, event: Any, extras: notes.Extras, source: Source
    ) -> Iterator[tuple[int, float]]:
        for found, value in contents(event, extras.note, source):
            number = self._number(found, extras.note)
            if found.kind is not SCALARS:
                yield number, 0.0
                continue
            if value.metadata.summary_description or value.metadata.display_name:
                described = value.metadata.SerializeToString()
                self._catalog.described.setdefault(number, described)
            yield number, _scalar_of(value) if extras.exact is None else extras.exact
