"""The framing of an event file: length, its checksum, payload, its checksum."""

import functools
import struct

import google_crc32c
import numpy as np

from tbmux._format.arrays import Array, unaligned

HEAD = 12
TAIL = 4
MAX_PAYLOAD = 512 * 2**20
"""No larger record is written or read. It holds 45 minutes of 48 kHz stereo audio."""

_MASK_DELTA = 0xA282EAD8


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


def checksums(data: bytes, bounds: Array) -> Array:
    """Compute the tails of many records. Record `i` spans `bounds[i]` to `bounds[i + 1]`."""
    crc = google_crc32c.value
    spans = zip((bounds[:-1] + HEAD).tolist(), (bounds[1:] - TAIL).tolist(), strict=True)
    raw = np.array([crc(data[start:end]) for start, end in spans], np.uint32)
    return (raw >> 15 | raw << 17) + np.uint32(_MASK_DELTA)


def intact_records(data: bytes) -> Array:
    """Return the bounds of the whole, undamaged records with which `data` begins."""
    edges = [0]
    at, size = 0, len(data)
    while (length := payload_length(data[at : at + HEAD])) is not None:
        at += HEAD + length + TAIL
        if at > size:
            break
        edges.append(at)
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
