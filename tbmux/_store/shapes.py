"""The reader's fast path: recognise scalar events by their shape, and decode them with numpy."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tbmux._format import events, layouts, notes
from tbmux._format.arrays import Array, changes, ramps, unaligned
from tbmux._format.notes import Note
from tbmux._store.points import Points

_MAX_EVENT_BYTES = 2**15
_MAX_REMEMBERED_BYTES = 2**23
UNKNOWN = -1


class Shapes:
    """The shapes seen so far. Two events have one shape if only their numbers differ."""

    def __init__(self, series_of: Callable[[Note, str], int]) -> None:
        self._series_of = series_of
        self._forget()

    def _forget(self) -> None:
        self._known: dict[int, dict[bytes, dict[bytes, int]]] = {}  # size, mask, masked event
        self._shapes: list[tuple[int, ...]] = []
        self._values: list[tuple[int, int]] = []  # series and offset, shape after shape
        self._tables: tuple[Array, Array] | None = None
        self._remembered = 0

    def match(self, data: bytes, starts: Array, sizes: Array) -> Array:
        """Return the shape of each payload, or UNKNOWN if it is not an event of plain scalars."""
        if self._remembered > _MAX_REMEMBERED_BYTES:
            self._forget()
        shapes = np.full(len(starts), UNKNOWN)
        octets = np.frombuffer(data, np.uint8)
        small = np.flatnonzero((sizes > 0) & (sizes <= _MAX_EVENT_BYTES))
        if not len(small):
            return shapes
        order = small[np.argsort(sizes[small].astype(np.uint16), kind="stable")]
        for group in np.split(order, np.flatnonzero(changes(sizes[order]))[1:]):
            payloads = sliding_window_view(octets, int(sizes[group[0]]))[starts[group]]
            shapes[group] = self._match_equal_sizes(payloads)
        return shapes

    def _match_equal_sizes(self, payloads: Array) -> Array:
        count, size = payloads.shape
        masks = self._known.setdefault(size, {})
        shapes = np.full(count, UNKNOWN)
        rest = np.arange(count)
        for mask, known in masks.items():
            masked = (payloads if len(rest) == count else payloads[rest]) & np.frombuffer(
                mask, "u1"
            )
            if (masked == masked[0]).all():
                shapes[rest] = known.get(masked[0].tobytes(), UNKNOWN)
            else:
                shapes[rest] = [
                    known.get(k, UNKNOWN) for k in masked.view(f"V{size}")[:, 0].tolist()
                ]
            rest = rest[shapes[rest] == UNKNOWN]
            if not len(rest):
                break
        for index in rest.tolist():
            shapes[index] = self._match_one(payloads[index], masks)
        return shapes

    def _match_one(self, payload: Array, masks: dict[bytes, dict[bytes, int]]) -> int:
        for mask, known in masks.items():
            if (shape := known.get((payload & np.frombuffer(mask, "u1")).tobytes())) is not None:
                return shape
        layout = layouts.layout_of(payload.tobytes())
        if layout is None:
            return UNKNOWN
        try:
            note = notes.extras_of(payload.tobytes()).note
        except ValueError:
            return UNKNOWN
        shape = len(self._shapes)
        reduction = events.REDUCTIONS.index(note.get("reduce", "mean"))
        self._shapes.append((len(self._values), len(layout.values), reduction, *layout[1:6]))
        self._values += [
            (self._series_of(note, tag), offset)
            for tag, offset in zip(layout.tags, layout.values, strict=True)
        ]
        masked = payload & np.frombuffer(layout.mask, "u1")
        masks.setdefault(layout.mask, {})[masked.tobytes()] = shape
        self._tables = None
        self._remembered += len(payload)
        return shape

    def decode(
        self, data: bytes, starts: Array, shapes: Array, wanted: Array | None = None
    ) -> Points:
        """Decode matched payloads: all their values, or those of the series that `wanted` marks.

        In the result, `segment` holds the series, and `position` the payload's index.
        """
        if self._tables is None:
            self._tables = (
                np.array(self._shapes, np.int64).reshape(-1, 8).T.copy(),
                np.array(self._values, np.int64).reshape(-1, 2).T.copy(),
            )
        first, counts, reduction, wall_at, step_at, width, weight_at, exact_at = (
            column[shapes] for column in self._tables[0]
        )
        series, value_at = self._tables[1]
        if wanted is not None and not (keep := wanted.take(series, mode="clip")).all():
            before = np.append(0, np.cumsum(keep))
            first, counts = before[first], before[first + counts] - before[first]
            series, value_at = series[keep], value_at[keep]
        octets, doubles = np.frombuffer(data, np.uint8), unaligned(data, "<f8")
        steps = np.zeros(len(shapes), np.int64)
        for index in range(width.max(initial=0)):
            septets = octets[starts + np.where(width > index, step_at + index, 0)] & 0x7F
            steps |= np.where(width > index, septets.astype(np.int64) << 7 * index, 0)
        wall_times = np.nan_to_num(doubles[starts + wall_at], posinf=0.0, neginf=0.0)
        weights = np.where(weight_at == layouts.ABSENT, 1.0, doubles[starts + weight_at])

        event = np.repeat(np.arange(len(shapes)), counts)
        slot = np.repeat(first, counts) + ramps(counts)
        with np.errstate(invalid="ignore"):
            values = unaligned(data, "<f4")[starts[event] + value_at[slot]].astype(np.float64)
        if (exact_at != layouts.ABSENT).any():
            exact = (exact_at != layouts.ABSENT)[event]
            values[exact] = doubles[(starts + exact_at)[event[exact]]]
        return Points(
            segment=series[slot],
            position=event,
            step=steps[event],
            wall_time=wall_times[event],
            value=values,
            weight=weights[event],
            reduction=reduction.astype(np.int8)[event],
        )
