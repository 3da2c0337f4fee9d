"""The framing of an event file: length, its checksum, payload, its checksum."""

import functools
import itertools
import struct

import google_crc32c
import numpy as np

from tbmux._format.arrays import Array, unaligned

HEAD = 12
TAIL = 4
MAX_PAYLOAD = 512 * 2**20
"""No larger record is written or read. It holds 45 minutes of 48 kHz stereo audio."""

_MASK_DELTA = 0xA282EAD8
_COMMON_SIZES, _WORTH_NUMPY = 6, 64


def _masked(crc: int) -> bytes:
    return struct.pack("<I", ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF)


@functools.lru_cache(maxsize=4096)
def head(length: int) -> bytes:
    """Return the bytes that precede a payload of this length."""
    packed = struct.pack("<Q", length)
    return packed + _masked(google_crc32c.value(packed))


def tail(*pieces: bytes) -> bytes:
    """Return the bytes that follow the payload that these pieces make up."""
    return _masked(functools.reduce(google_crc32c.extend, pieces, 0))


def frame(*pieces: bytes) -> bytes:
    """Return the record whose payload these pieces make up."""
    return b"".join((head(sum(map(len, pieces))), *pieces, tail(*pieces)))


@functools.lru_cache(maxsize=4096)
def payload_length(header: bytes) -> int | None:
    """Return the length that a record's first bytes announce, or None if they are no header."""
    length = int.from_bytes(header[:8], "little")
    return length if header == head(length) else None


def checksums(data: bytes | bytearray, bounds: Array) -> Array:
    """Compute the tails of many records. Record `i` spans `bounds[i]` to `bounds[i + 1]`."""
    sizes = np.diff(bounds)
    raw = np.empty(len(sizes), np.uint32)
    rest = np.arange(len(sizes))
    # A few sizes make up most files, and numpy cuts out payloads of one size twice as fast.
    for _ in range(_COMMON_SIZES):
        size = int(sizes[rest[len(rest) // 2]]) if len(rest) >= _WORTH_NUMPY else 0
        if not HEAD + TAIL < size < 2**12:
            break
        same = sizes[rest] == size
        payloads = unaligned(data, f"V{size - HEAD - TAIL}")[bounds[rest[same]] + HEAD].tolist()
        raw[rest[same]] = np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(payloads))
        rest = rest[~same]
    view = memoryview(data)
    spans = zip((bounds[rest] + HEAD).tolist(), (bounds[rest + 1] - TAIL).tolist(), strict=True)
    raw[rest] = [google_crc32c.value(bytes(view[start:end])) for start, end in spans]
    return (raw >> 15 | raw << 17) + np.uint32(_MASK_DELTA)


def intact_records(data: bytes) -> Array:
    """Return the bounds of the whole, undamaged records with which `data` begins."""
    edges = [0]
    at, size, previous, repeats = 0, len(data), 0, 0
    while (length := payload_length(data[at : at + HEAD])) is not None:
        stride = HEAD + length + TAIL
        if at + stride > size:
            break
        repeats, previous = repeats + 1 if stride == previous else 0, stride
        count = 1
        if repeats >= _WORTH_NUMPY // 4:  # see at a glance how many more have this very header
            heads = np.ndarray(
                (min((size - at) // stride, 4096), HEAD), "u1", data, at, (stride, 1)
            )
            differs = (heads != heads[0]).ravel()
            count = int(differs.argmax()) // HEAD if differs.any() else len(heads)
            edges += range(at + stride, at + stride * count, stride)
        at += stride * count
        edges.append(at)
    if len(edges) < _WORTH_NUMPY // 4:
        for count, (start, end) in enumerate(itertools.pairwise(edges), 1):
            if tail(data[start + HEAD : end - TAIL]) != data[end - TAIL : end]:
                return np.array(edges[:count])
        return np.array(edges)
    bounds = np.array(edges)
    wrong = checksums(data, bounds) != unaligned(data, "<u4")[bounds[1:] - TAIL]
    return bounds[: wrong.argmax() + 1] if wrong.any() else bounds


def find_head(data: bytes) -> int | None:
    """Return the first offset at which a record of a legal size seems to begin."""
    lengths = unaligned(data, "<u8")
    for at in np.flatnonzero((lengths > 0) & (lengths <= MAX_PAYLOAD)).tolist():
        if payload_length(data[at : at + HEAD]) is not None:
            return int(at)
    return None
