"""Read one event file a slice at a time, and find the way past damage."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tbmux import _storage as storage
from tbmux._format import frames
from tbmux._format.arrays import Array
from tbmux._format.media import media_head
from tbmux._storage import lag

_CHUNK = 2**20
_LFS_START = b"version https://git-lfs"
_SKIM_BYTES, _SMALL_RECORD, _LARGE_RECORD = 2**10, 2**12, 2**15

TORN = "the record is cut off"
LFS_POINTER = "it is a Git LFS pointer, and not the file itself"
LFS_ADVICE = "Run `git lfs pull` to fetch the file."
TORN_ADVICE = "That is normal if the job was killed or is still writing."


class ShrunkError(OSError):
    """A file lacks bytes that it was known to have. A thorough refresh takes that in."""


class Slice(NamedTuple):
    """Intact records. Record `i` spans `bounds[i]` to `bounds[i + 1]` of `data`."""

    offset: int
    data: bytes
    bounds: Array

    @property
    def end(self) -> int:
        """The offset in the file after the last record."""
        return self.offset + int(self.bounds[-1])

    def payloads(self) -> Iterator[bytes]:
        """Yield the content of each record."""
        for start, end in zip(self.bounds[:-1], self.bounds[1:], strict=True):
            yield self.data[start + frames.HEAD : end - frames.TAIL]


class Gap(NamedTuple):
    """A place where no record can be read, for now or for good."""

    offset: int
    reason: str
    announced_end: int | None = None
    """Where the record ends, if its header can be trusted."""


def _read_known(path: str, offset: int, size: int, at_least: int | None = None) -> bytes:
    """Read bytes that some host has seen. To go on without them would lose their points."""
    known = size if at_least is None else at_least
    data = lag.look_until(lambda: storage.read(path, offset, size), lambda got: len(got) >= known)
    if len(data) < known:
        raise ShrunkError(f"{path} has shrunk while it was being read")
    return data


def read_slice(path: str, offset: int, size: int, budget: int, ahead: bytes = b"") -> Slice | Gap:
    """Read about `budget` bytes of records, and at least one, without going past `size`.

    `ahead` holds any bytes from `offset` on that the caller has already.
    """
    wanted = min(max(budget, frames.HEAD), size - offset)
    data = ahead[:wanted] if len(ahead) >= wanted else _read_known(path, offset, wanted)
    if len(data) < frames.HEAD:
        return Gap(offset, TORN)
    length = frames.payload_length(data[: frames.HEAD])
    if length is None and not offset and storage.read(path, 0, len(_LFS_START)) == _LFS_START:
        return Gap(offset, LFS_POINTER)
    if length is None:
        zeros = not any(data[: frames.HEAD])
        return Gap(offset, "there are only NUL bytes" if zeros else "no record begins here")
    end = offset + frames.HEAD + length + frames.TAIL
    if length > frames.MAX_PAYLOAD:
        limit = frames.MAX_PAYLOAD >> 20
        return Gap(offset, f"a record of {length:,} bytes is over the limit of {limit} MiB", end)
    if end > size:
        return Gap(offset, TORN)
    if end > offset + len(data):
        data = _read_known(path, offset, end - offset)
    bounds = frames.intact_records(data)
    if len(bounds) == 1:
        return Gap(offset, "the record does not match its checksum", end)
    return Slice(offset, data, bounds)


def read_payload(path: str, offset: int) -> bytes | None:
    """Read the content of the record at an offset, or return None if it is not intact."""
    start = _read_known(path, offset, _SMALL_RECORD, at_least=frames.HEAD)
    length = frames.payload_length(start[: frames.HEAD])
    if length is None or length > frames.MAX_PAYLOAD:
        return None
    data = start[frames.HEAD : frames.HEAD + length + frames.TAIL]
    if len(data) < length + frames.TAIL:
        data = _read_known(path, offset + frames.HEAD, length + frames.TAIL)
    payload = data[:length]
    return payload if frames.tail(payload) == data[length:] else None


def skim(path: str, offset: int, size: int) -> tuple[Slice, int] | None:
    """If a large clip or image is next, return a stub for it and its end. It is not checked."""
    start = storage.read(path, offset, _SKIM_BYTES) if size - offset > _LARGE_RECORD else b""
    length = frames.payload_length(start[: frames.HEAD]) or 0
    head = media_head(start[frames.HEAD :], length) if length > _LARGE_RECORD else None
    if head is None:
        return None
    stub, end = head.stub(), offset + frames.HEAD + length + frames.TAIL
    return Slice(offset, stub, np.array([0, len(stub)])), end


def way_past(path: str, gap: Gap, size: int) -> int | None:
    """Return where the next record after a gap begins, or None if none does."""
    end = gap.announced_end
    announced = storage.read(path, end, frames.HEAD) if end and end <= size - frames.HEAD else b""
    if frames.payload_length(announced) is not None:
        return end
    for start in range(gap.offset + 1, size, _CHUNK):
        found = frames.find_head(storage.read(path, start, min(_CHUNK + frames.HEAD, size - start)))
        if found is not None:
            return start + found
    return None


def walk_file(path: str, offset: int, size: int, budget: int) -> Iterator[Slice | Gap]:
    """Yield everything from `offset` to `size`, stepping over damage."""
    while offset < size:
        piece = read_slice(path, offset, size, budget)
        yield piece
        offset = piece.end if isinstance(piece, Slice) else way_past(path, piece, size) or size


def checksum(path: str, start: int, end: int) -> int:
    """Return the checksum of a range of bytes, so that a later change to them shows."""
    total = 0
    for chunk in storage.chunks(storage.Entry(path, end, 0.0), start):
        total = zlib.crc32(chunk, total)
    return total
