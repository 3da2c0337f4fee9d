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
_FEW = 16
_ZERO_REGISTER = 0xFFFFFFFF  # a CRC is its register inverted
_FROM_ZERO_TO_START = struct.pack("<QI", 0, 0x641F6454)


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
    whole, checksum = bytes(data), google_crc32c.value
    spans = zip((bounds[:-1] + HEAD).tolist(), (bounds[1:] - TAIL).tolist(), strict=True)
    raw = np.array([checksum(whole[start:end]) for start, end in spans], np.uint32)
    return (raw >> 15 | raw << 17) + np.uint32(_MASK_DELTA)


def intact_records(data: bytes) -> Array:
    """Return the bounds of the whole, undamaged records with which `data` begins."""
    bounds = _announced_bounds(data)
    if len(bounds) < _FEW:
        for count, (start, end) in enumerate(itertools.pairwise(bounds.tolist()), 1):
            if tail(data[start + HEAD : end - TAIL]) != data[end - TAIL : end]:
                return bounds[:count]
        return bounds
    if _are_all_intact(data, bounds):
        return bounds
    wrong = checksums(data, bounds) != unaligned(data, "<u4")[bounds[1:] - TAIL]
    return bounds[: wrong.argmax() + 1]


def _announced_bounds(data: bytes) -> Array:
    """Go from header to header, as far as there are whole records."""
    strides, counts = [0], [1]
    at, size = 0, len(data)
    while (length := payload_length(data[at : at + HEAD])) is not None:
        stride, count = HEAD + length + TAIL, 1
        if at + stride > size:
            break
        if stride != strides[-1]:
            strides.append(stride)
            counts.append(0)
        elif counts[-1] >= _FEW // 2:  # see at a glance how many more have this very header
            shape = (min((size - at) // stride, 64 * counts[-1]),)
            heads = np.ndarray(shape, f"S{HEAD}", data, at, (stride,))
            count = int((heads != heads[:1]).argmax()) or len(heads)
        counts[-1] += count
        at += stride * count
    return np.array(strides).repeat(counts).cumsum()


def _are_all_intact(data: bytes, bounds: Array) -> bool:
    """Check many records with one checksum, which is ten times as fast as one for each.

    A CRC's register falls to zero when it is fed its own value. So in a copy, each tail becomes
    what the register should hold after that payload, and each header the bytes that take a register
    of zero to its starting value. If every payload is right, the register ends at zero.
    """
    copy, ends = bytearray(memoryview(data)[: bounds[-1]]), bounds[1:] - TAIL
    words = unaligned(copy, "<u4")
    rotated = words[ends] - np.uint32(_MASK_DELTA)
    words[ends] = ~(rotated << 15 | rotated >> 17)
    unaligned(copy, f"S{HEAD}")[bounds[:-1]] = _FROM_ZERO_TO_START
    return bool(
        google_crc32c.extend(_ZERO_REGISTER, np.frombuffer(copy, np.uint8)) == _ZERO_REGISTER
    )


def find_head(data: bytes) -> int | None:
    """Return the first offset at which a record of a legal size seems to begin."""
    lengths = unaligned(data, "<u8")
    for at in np.flatnonzero((lengths > 0) & (lengths <= MAX_PAYLOAD)).tolist():
        if payload_length(data[at : at + HEAD]) is not None:
            return int(at)
    return None
