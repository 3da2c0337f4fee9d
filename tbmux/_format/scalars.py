"""Encode many scalar events at once: join cached templates, then fill in the numbers."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from tbmux._format import events, frames, wire
from tbmux._format.arrays import Array, ramps, unaligned

FEW_VALUES = 64
"""Up to this many values, a plain loop is quicker than numpy's overhead."""

_WALL_AT = frames.HEAD + 1
_STEP_AT = _WALL_AT + 9
_VARINT_LIMITS = np.array([1 << 7 * width for width in range(1, 10)], np.uint64)
_BLANK_TAIL = bytes(frames.TAIL)
_SCRAMBLE = 0x2545F4914F6CDD1D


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
    """Byte strings that can be picked by an array of indices."""

    def __init__(self, pieces: list[bytes]) -> None:
        self.content = np.empty(len(pieces), object)
        self.content[:] = pieces
        self.sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))


@functools.lru_cache(maxsize=4096)
def _event_start(summary_size: int, added_size: int, step_width: int) -> bytes:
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
    if len(values) <= FEW_VALUES:
        parts = templates.content[picks].tolist(), endings.content[ending_of].tolist()
        return _encode_few(wall_times, steps, counts, values, *parts)
    unsigned = steps.astype(np.int64).view(np.uint64)
    widths = np.searchsorted(_VARINT_LIMITS, unsigned, side="right") + 1
    # Most events repeat an earlier one with other numbers, so each form is put together only once.
    first = np.cumsum(counts) - counts
    models, form_of, model_value = _forms(counts, first, picks, ending_of << 4 | widths)
    model_picks = picks[np.repeat(first[models], counts[models]) + ramps(counts[models])]
    forms, places = _blank_events(
        counts[models], templates, model_picks, endings, ending_of[models], widths[models]
    )
    bounds = np.concatenate([[0], np.cumsum(forms.sizes[form_of])])
    data = bytearray().join(forms.content[form_of].tolist())

    with np.errstate(over="ignore", invalid="ignore"):
        unaligned(data, "<f4")[np.repeat(bounds[:-1], counts) + places[model_value]] = values
    unaligned(data, "<f8")[bounds[:-1] + _WALL_AT] = wall_times
    octets = np.frombuffer(data, np.uint8)
    for index in range(widths.max(initial=0)):
        wide = widths > index
        septets = unsigned[wide] >> np.uint64(7 * index) & np.uint64(0x7F)
        more = (widths[wide] > index + 1).astype(np.uint8) << 7
        octets[bounds[:-1][wide] + _STEP_AT + index] = septets.astype(np.uint8) | more
    unaligned(data, "<u4")[bounds[1:] - frames.TAIL] = frames.checksums(data, bounds)
    return Encoded(data, bounds)


def _encode_few(
    wall_times: Array,
    steps: Array,
    counts: Array,
    values: Array,
    templates: list[bytes],
    endings: list[bytes],
) -> Encoded:
    with np.errstate(over="ignore", invalid="ignore"):
        numbers = values.astype("<f4").view("V4").tolist()
    filled = (template[:-4] + number for template, number in zip(templates, numbers, strict=True))
    columns = wall_times.tolist(), steps.tolist(), counts.tolist(), endings
    records = [
        events.summary_record(wall_time, step, b"".join(itertools.islice(filled, count)), ending)
        for wall_time, step, count, ending in zip(*columns, strict=True)
    ]
    return Encoded(bytearray().join(records), np.cumsum([0, *map(len, records)]))


def _forms(counts: Array, first: Array, picks: Array, rest: Array) -> tuple[Array, Array, Array]:
    """Group the events that have the same templates in the same order, and the same `rest`.

    Returns one event of each group, the group of each event, and for each value its place among
    the values of those models.
    """
    within = np.arange(len(picks)) - np.repeat(first, counts)
    sums = np.append(0, np.cumsum((picks + 1) * (picks + (within + 1) * _SCRAMBLE)))
    hashes = (sums[first + counts] - sums[first] + counts) * _SCRAMBLE + rest
    _, models, form_of = np.unique(hashes, return_index=True, return_inverse=True)
    model = models[form_of]
    alike = np.array_equal(counts, counts[model]) and np.array_equal(rest, rest[model])
    if not (alike and np.array_equal(picks, picks[np.repeat(first[model], counts) + within])):
        models = form_of = np.arange(len(counts))  # two forms have the same hash
    model_first = np.cumsum(counts[models]) - counts[models]
    return models, form_of, np.repeat(model_first[form_of], counts) + within


def _blank_events(
    counts: Array, templates: Pieces, picks: Array, endings: Pieces, ending_of: Array, widths: Array
) -> tuple[Pieces, Array]:
    """Return events without numbers or checksum, and where in its event each value goes."""
    texts, value_ends = templates.content[picks].tolist(), np.cumsum(templates.sizes[picks])
    first = np.cumsum(counts) - counts
    before = np.append(0, value_ends)
    sizes = (before[first + counts] - before[first]).tolist()
    starts = list(map(_event_start, sizes, endings.sizes[ending_of].tolist(), widths.tolist()))
    parts = starts, first.tolist(), (first + counts).tolist(), endings.content[ending_of].tolist()
    blanks = [
        b"".join([start, *texts[a:b], ending, _BLANK_TAIL])
        for start, a, b, ending in zip(*parts, strict=True)
    ]
    shift = np.fromiter(map(len, starts), np.int64, len(starts)) - before[first] - 4
    return Pieces(blanks), value_ends + np.repeat(shift, counts)
