"""How an addition to a stream is staged: as bytes, and references to bytes of the inputs.

A clip is in its rank file already, so staging it as well would write it to the disk three times.
A reference has a checksum, because the rank file may change between a killed pass and its recovery.
Then the stream is rebuilt, and never gets other bytes than the pass had meant.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from google_crc32c import value as _checksum

from tbmux import _storage as storage
from tbmux._format import frames
from tbmux._merge.state import RebuildError
from tbmux._reader.files import slices
from tbmux._storage import local
from tbmux._storage.local import Buffer

_LEAST_BYTES = 2**15
"""Below this size, staging the bytes is quicker than opening their file again."""


class Place(NamedTuple):
    """An offset in a file."""

    path: str
    offset: int


class Reference(msgspec.Struct, array_like=True):
    """Some bytes of an input. Inside the run its path is relative, since a run may be moved."""

    path: bytes
    offset: int
    size: int
    checksum: int

    def __len__(self) -> int:
        return self.size


def is_worth_a_reference(copied: bytes, end: Place) -> bool:
    """Tell whether to read some bytes again. From an object store that would be a download."""
    return len(copied) >= _LEAST_BYTES and not storage.is_url(end.path)


def split(out: str, record: bytes, copied: bytes, end: Place) -> list[Buffer | Reference]:
    """Return a record's pieces, with a reference in place of the end of its payload."""
    path, size = os.fsencode(end.path.removeprefix(f"{out}/")), len(copied)
    reference = Reference(path, end.offset - size, size, _checksum(copied))
    return [record[: -frames.TAIL - size], reference, record[-frames.TAIL :]]


def pack(pieces: Sequence[Buffer | Reference]) -> bytes:
    """Return a record for a staged file."""
    return frames.frame(msgspec.msgpack.encode(pieces))


def unpack(out: str, staged: str, start: Place, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield what a stream gets from `start` to `end`, in chunks with their offsets."""
    stream, at, staged_at = start.path, start.offset, 0
    while at < end:
        payload = slices.read_payload(staged, staged_at) or b""
        try:
            pieces = msgspec.msgpack.decode(payload, type=list[bytes | Reference])
        except msgspec.DecodeError as error:
            raise RebuildError(f"{staged} is damaged") from error
        chunk_at, parts = at, []
        for piece in pieces:
            parts.append(piece if isinstance(piece, bytes) else _read(out, piece, stream, at))
            at += len(piece)
        yield chunk_at, b"".join(parts)
        staged_at += frames.HEAD + len(payload) + frames.TAIL


def _read(out: str, reference: Reference, stream: str, at: int) -> bytes:
    """Read from the input, or else from the stream, to which a killed pass may have copied it."""
    path = os.path.join(out, os.fsdecode(reference.path))
    for place in ((path, reference.offset), (stream, at)):
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            data = local.read(*place, reference.size)
            if (len(data), _checksum(data)) == (reference.size, reference.checksum):
                return data
    raise RebuildError(f"{path} changed while it was being merged")
