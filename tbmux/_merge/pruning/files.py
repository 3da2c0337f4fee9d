"""Rewrite one rank file without some of its records. All other bytes are copied as they are."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from tbmux._errors import TbmuxError
from tbmux._format import events, frames, names, notes
from tbmux._format.media import media_head
from tbmux._merge.pruning.choice import Doomed
from tbmux._reader.files import decode, slices
from tbmux._reader.files.sources import File
from tbmux._reader.index.indexer import Indexer
from tbmux._storage import local

_HEAD_BYTES, _CHUNK_BYTES = 2**10, 2**22


class Replacement(NamedTuple):
    """A record, and the stub that takes its place."""

    offset: int
    size: int
    stub: bytes
    kind: str
    is_replaced: bool


def _changed(file: File) -> TbmuxError:
    return TbmuxError(
        f"{file.path} is no longer what it was when it was read, so it stays as it is. Prune "
        "again. If this comes back, `tbmux merge --rebuild` will say what is wrong with it."
    )


def replacements(indexer: Indexer, doomed: Doomed) -> Iterator[Replacement]:
    """Look at each record, and make sure that it is the one that was chosen, and nothing more."""
    file, source = doomed.file, indexer.sources[doomed.file.source]
    columns = (column.tolist() for column in doomed[1:])
    for offset, number, step, is_replaced in zip(*columns, strict=True):
        start = local.read(file.path, offset, _HEAD_BYTES)
        length = frames.payload_length(start[: frames.HEAD]) or 0
        head = media_head(start[frames.HEAD :], length)
        payload = (
            head.stub()[frames.HEAD : -frames.TAIL]
            if head
            else slices.read_payload(file.path, offset)
        )
        try:
            event, extras = decode.parse(payload or b"")
        except ValueError:
            raise _changed(file) from None
        series = indexer.catalog.series[number]
        found = [logged for logged, _ in decode.contents(event, extras.note, source)]
        if series not in found or max(-events.MAX_STEP, min(event.step, events.MAX_STEP)) != step:
            raise _changed(file)
        if len(event.summary.value) == 1:  # a summary of several values stays whole
            note = {**extras.note, "pruned": [series.kind_name, event.summary.value[0].tag]}
            stub = events.stub_record(event.wall_time, event.step, note)
            size = frames.HEAD + length + frames.TAIL
            yield Replacement(offset, size, stub, series.kind_name, is_replaced)


def _outlived(indexer: Indexer, file: File) -> bytes:
    """Return the note that says whom the file's source outlived, which its size no longer will."""
    source, answers = indexer.sources[file.source], {}
    for later in indexer.sources:
        seen = later.header.rank == source.header.rank and later.saw(source)
        if seen and notes.locate(seen[0])[0] == file.part:
            answers[later.header.id] = source.outlived(later, seen[0])
    return events.note_record(source.last_time, {"outlived": answers}) if answers else b""


def _copied(file: File, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, _CHUNK_BYTES):
        size = min(_CHUNK_BYTES, end - offset)
        if len(chunk := local.read(file.path, offset, size)) != size:
            raise _changed(file)
        yield chunk


def _pieces(indexer: Indexer, doomed: Doomed) -> Iterator[bytes]:
    at, note = 0, _outlived(indexer, doomed.file)
    for offset, size, stub, *_ in replacements(indexer, doomed):
        yield from _copied(doomed.file, at, offset)
        yield note + stub
        at, note = offset + size, b""
    yield from _copied(doomed.file, at, doomed.file.size)


def _check(file: File, draft: str) -> None:
    """Raise unless the file has stood still, and its draft has no damage that it had not."""
    walk = slices.walk_file(draft, 0, local.fresh_stat(draft).size, _CHUNK_BYTES)
    gaps = sum(isinstance(found, slices.Gap) for found in walk)
    if (
        gaps > len(file.holes) + bool(file.tail_fault)
        or local.fresh_stat(file.path).size != file.size
    ):
        raise _changed(file)


def draft_of(file: File) -> str:
    """Return where a file's new content is written. No reader takes that for a rank file."""
    directory, name = os.path.split(file.path)
    return f"{directory}/.{name}{names.PRUNING_SUFFIX}"


@contextlib.contextmanager
def rewritten(indexer: Indexer, doomed: Doomed) -> Iterator[None]:
    """Write the shorter file beside the old one, whose place it takes if the block succeeds."""
    file, draft = doomed.file, draft_of(doomed.file)
    try:
        held, size = [], 0
        for piece in _pieces(indexer, doomed):
            held.append(piece)
            if (size := size + len(piece)) >= _CHUNK_BYTES:
                local.append(draft, *held)
                held, size = [], 0
        local.append(draft, *held)
        local.sync(draft)
        _check(file, draft)
        local.copy_attributes(file.path, draft)  # a killed writer's time of death is the file's
        yield
        local.rename(draft, file.path)
    except BaseException:
        with contextlib.suppress(OSError):
            local.remove(draft)
        raise
