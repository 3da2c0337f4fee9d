"""Find a block of printed lines in a source, by halving the bytes in which it can be.

Spans (`seek.py`) grow with their age, and never say where to stop. But one process's blocks only
rise, so any record of lines tells on which side of it a block is.
"""

from tbmux import _storage as storage
from tbmux._format import frames, notes
from tbmux._reader.files import decode, slices
from tbmux._reader.files.sources import Source
from tbmux._reader.index.streaming import next_piece

NEAR_BYTES = 2**15
"""To read this much is as quick as to search in it."""

_PROBE_BYTES, _MAX_PROBE_BYTES = 2**12, 2**20


def around(source: Source, first: int, last: int, block: int) -> tuple[int, int]:
    """Narrow down two positions of records, between which the blocks reach a number."""
    end = last
    while (middle := _middle(source, first, end)) is not None:
        found = _next_lines(source, _next_record(source, middle), end)
        if found and found[1] < block:
            first = found[0]
        else:
            end, last = middle, found[0] if found else last
    return first, last


def _middle(source: Source, first: int, end: int) -> int | None:
    (part, start), (last_part, stop) = notes.locate(first), notes.locate(end)
    if end > notes.position(part + 1, 0):
        return notes.position((part + last_part + 1) // 2, 0)
    if last_part > part:
        stop = file.offset if (file := source.file(part)) else 0
    return notes.position(part, (start + stop) // 2) if stop - start > NEAR_BYTES else None


def _next_record(source: Source, at: int) -> int:
    """Move a position on to where a record begins, if that is near. Reading would find it too."""
    part, offset = notes.locate(at)
    if not offset or (file := source.file(part)) is None or file.gone:
        return at
    return at + (frames.find_head(storage.read(file.path, offset, _PROBE_BYTES)) or 0)


def _next_lines(source: Source, at: int, end: int) -> tuple[int, int] | None:
    """Return the position and the block of the first lines from one position to before another."""
    budget = _PROBE_BYTES
    while at < end:
        piece, at = next_piece(source, at, budget, skim=budget > _PROBE_BYTES)
        if piece and (found := _first_lines(piece.slice)):
            position = notes.position(piece.part, found[0])
            return (position, found[1]) if position < end else None
        budget = min(2 * budget, _MAX_PROBE_BYTES)
    return None


def _first_lines(records: slices.Slice) -> tuple[int, int] | None:
    if notes.LINES_START not in records.data:
        return None
    for start, payload in zip(records.bounds.tolist(), records.payloads(), strict=False):
        if notes.LINES_START in payload:
            try:
                event, extras = decode.parse(payload)
            except ValueError:
                continue
            if "lines" in extras.note:
                return records.offset + start, event.step
    return None
