"""Encode many scalar events at once: join cached templates, then fill in the numbers."""

import functools
from typing import NamedTuple

import numpy as np

from tbmux._format import events, frames, wire
from tbmux._format.arrays import Array, unaligned

_WALL_AT = frames.HEAD + 1
_STEP_AT = _WALL_AT + 9
_VARINT_LIMITS = np.array([1 << 7 * width for width in range(1, 10)], np.uint64)


class Encoded(NamedTuple):
    """Framed events. Event `i` spans `bounds[i]` to `bounds[i + 1]`."""

    data: bytearray
    bounds: Array


def value_template(tag: str, metadata: bytes = b"") -> bytes:
    """Encode one value of a Summary. Its last four bytes are the place for the float."""
    content = wire.delimited(events.TAG, events.utf8(tag))
    if metadata:
        content += wire.delimited(events.METADATA, metadata)
    content += bytes([events.SIMPLE_VALUE << 3 | wire.FIXED32, 0, 0, 0, 0])
    return wire.delimited(events.VALUE, content)


class Pieces:
    """Byte strings that can be picked by an array of indices.

    They are held as Latin-1 text, because joining text is several times faster than joining bytes.
    """

    def __init__(self, pieces: list[bytes]) -> None:
        self.content = np.empty(len(pieces), object)
        self.content[:] = [piece.decode("latin-1") for piece in pieces]
        self.sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))


@functools.lru_cache(maxsize=4096)
def _event_template(summary_size: int, added_size: int, step_width: int) -> bytes:
    start = events.stamp(0.0, 0) + bytes(step_width - 1)
    start += wire.opening(events.SUMMARY, summary_size)
    return frames.head(len(start) + summary_size + added_size) + start


def encode(
    *,
    wall_times: Array,
    steps: Array,
    counts: Array,
    templates: Pieces,
    picks: Array,
    values: Array,
    added: tuple[Pieces, Array] | None = None,
) -> Encoded:
    """Encode one event for each element of `wall_times`, `steps` and `counts`.

    An event takes the next `count` elements of `values`, each under the template that `picks`
    names. `added` picks, for each event, tbmux's own fields.
    """
    endings, ending_of = added or (Pieces([b""]), np.zeros(len(steps), np.int64))
    unsigned = steps.astype(np.int64).view(np.uint64)
    widths = np.searchsorted(_VARINT_LIMITS, unsigned, side="right") + 1
    value_ends = np.concatenate([[0], np.cumsum(templates.sizes[picks])])
    first = np.cumsum(counts) - counts
    summary_sizes = value_ends[first + counts] - value_ends[first]
    added_sizes = endings.sizes[ending_of]

    forms, form_of = np.unique(summary_sizes << 32 | added_sizes << 4 | widths, return_inverse=True)
    starts = Pieces([_event_template(f >> 32, f >> 4 & 2**28 - 1, f & 15) for f in forms.tolist()])
    start_sizes = starts.sizes[form_of]
    sizes = start_sizes + summary_sizes + added_sizes + frames.TAIL
    bounds = np.concatenate([[0], np.cumsum(sizes)])

    gaps = 2 * np.arange(len(steps))
    pieces = np.empty(len(picks) + 2 * len(steps), object)
    pieces[first + gaps] = starts.content[form_of]
    pieces[np.arange(len(picks)) + np.repeat(gaps + 1, counts)] = templates.content[picks]
    tails = np.array([ending + "\1" * frames.TAIL for ending in endings.content], object)
    pieces[first + counts + gaps + 1] = tails[ending_of]
    data = bytearray("".join(pieces.tolist()), "latin-1")

    shift = bounds[:-1] + start_sizes - value_ends[first] - 4
    with np.errstate(over="ignore", invalid="ignore"):
        unaligned(data, "<f4")[value_ends[1:] + np.repeat(shift, counts)] = values
    unaligned(data, "<f8")[bounds[:-1] + _WALL_AT] = wall_times
    octets = np.frombuffer(data, np.uint8)
    for index in range(widths.max(initial=0)):
        wide = widths > index
        septets = unsigned[wide] >> np.uint64(7 * index) & np.uint64(0x7F)
        more = (widths[wide] > index + 1).astype(np.uint8) << 7
        octets[bounds[:-1][wide] + _STEP_AT + index] = septets.astype(np.uint8) | more
    unaligned(data, "<u4")[bounds[1:] - frames.TAIL] = frames.checksums(data, bounds)
    return Encoded(data, bounds)
