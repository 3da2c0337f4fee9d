"""Just enough of protobuf's wire format to find and splice fields without copying them."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


class Field(NamedTuple):
    """One field of a message. `start` and `end` delimit its content, after any length."""

    number: int
    type: int
    start: int
    end: int


def varint(number: int) -> bytes:
    """Encode an integer; a negative one takes ten bytes, as int64 does."""
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def opening(number: int, length: int) -> bytes:
    """Encode what precedes the content of a length-delimited field."""
    if number < 16 and length < 128:
        return bytes((number << 3 | BYTES, length))
    return varint(number << 3 | BYTES) + varint(length)


def delimited(number: int, content: bytes) -> bytes:
    """Encode a string, bytes or message field."""
    return opening(number, len(content)) + content


def double(number: int, value: float) -> bytes:
    """Encode a double field."""
    return varint(number << 3 | FIXED64) + struct.pack("<d", value)


def _read_varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    if at < end and data[at] < 0x80:
        return data[at], at + 1
    number = 0
    for index in range(at, min(at + 10, end)):
        number |= (data[index] & 0x7F) << 7 * (index - at)
        if data[index] < 0x80:
            return number, index + 1
    raise ValueError("a varint does not end")


def fields(data: bytes, at: int, end: int) -> Iterator[Field]:
    """Walk the message in `data[at:end]`. Raises ValueError if it is malformed."""
    while at < end:
        key, start = _read_varint(data, at, end)
        kind = key & 7
        if kind == VARINT:
            at = _read_varint(data, start, end)[1]
        elif kind == BYTES:
            length, start = _read_varint(data, start, end)
            at = start + length
        elif kind in (FIXED64, FIXED32):
            at = start + (8 if kind == FIXED64 else 4)
        else:
            raise ValueError(f"unknown wire type {kind}")
        if at > end:
            raise ValueError("a field runs past its message")
        yield Field(key >> 3, kind, start, at)
