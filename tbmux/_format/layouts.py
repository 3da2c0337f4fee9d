"""Find where the numbers sit in an event that holds only plain scalars.

A training loop writes the same event again and again with other numbers. Once one of them has
been taken apart here, the reader lifts the numbers out of all the others with numpy.
"""

from typing import NamedTuple

from tbmux._format import events, wire

ABSENT = -1

_EVENT_FIELDS = {
    (events.WALL_TIME, wire.FIXED64),
    (events.STEP, wire.VARINT),
    (events.SUMMARY, wire.BYTES),
    (events.NOTE, wire.BYTES),
    (events.WEIGHT, wire.FIXED64),
    (events.EXACT, wire.FIXED64),
}
_VALUE_FIELDS = [(events.TAG, wire.BYTES), (events.SIMPLE_VALUE, wire.FIXED32)]
_NUMBER_KEY = events.SIMPLE_VALUE << 3 | wire.FIXED32
_SHORT_VALUES = {
    wire.opening(events.VALUE, length + 7) + wire.opening(events.TAG, length): length + 9
    for length in range(121)
}
"""How a value begins whose tag is short enough for lengths of one byte, and its size."""
_MAX_STEP_WIDTH = 8  # wider steps may be negative or beyond MAX_STEP


class Layout(NamedTuple):
    """Offsets into a payload. Events that are equal under `mask` differ only in their numbers."""

    mask: bytes
    wall_time: int
    step: int
    step_width: int
    weight: int
    exact: int
    values: list[int]
    tags: list[str]


def layout_of(payload: bytes) -> Layout | None:
    """Take an event apart, or return None if it is anything but plain scalars.

    Raises ValueError if it is malformed.
    """
    found: dict[int, wire.Field] = {}
    for field in wire.fields(payload, 0, len(payload)):
        if field[:2] not in _EVENT_FIELDS or field.number in found:
            return None
        found[field.number] = field
    summary, step = found.get(events.SUMMARY), found.get(events.STEP)
    step_width = step.end - step.start if step else 0
    if summary is None or events.WALL_TIME not in found or step_width > _MAX_STEP_WIDTH:
        return None

    if (scalars := _scalars_in(payload, summary.start, summary.end)) is None:
        return None
    values, tags = scalars

    mask = bytearray(b"\xff" * len(payload))
    for at in values:
        mask[at : at + 4] = b"\0\0\0\0"
    for field in found.values():
        if field.type == wire.FIXED64:
            mask[field.start : field.end] = bytes(8)
    if step:
        mask[step.start : step.end] = b"\x80" * step_width
    wall_time, step_at, weight, exact = (
        found[number].start if number in found else ABSENT
        for number in (events.WALL_TIME, events.STEP, events.WEIGHT, events.EXACT)
    )
    return Layout(bytes(mask), wall_time, step_at, step_width, weight, exact, values, tags)


def _scalars_in(payload: bytes, at: int, end: int) -> tuple[list[int], list[str]] | None:
    """Return where each number of a summary is, and its tag, or None if it has anything else."""
    values, tags = [], []
    while at < end:
        # An event may have a thousand values, and the first four bytes tell all of a usual one.
        size = _SHORT_VALUES.get(payload[at : at + 4], 0)
        if size and at + size <= end and payload[at + size - 5] == _NUMBER_KEY:
            tag, at = payload[at + 4 : at + size - 5], at + size
        else:
            value = next(wire.fields(payload, at, end))
            if value[:2] != (events.VALUE, wire.BYTES):
                return None
            inner = list(wire.fields(payload, value.start, value.end))
            if [field[:2] for field in inner] != _VALUE_FIELDS:
                return None
            tag, at = payload[inner[0].start : inner[0].end], value.end
        tags.append(tag.decode())
        values.append(at - 4)
    return values, tags
