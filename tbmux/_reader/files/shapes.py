"""The reader's fast path: recognise scalar events by their shape, and decode them with numpy."""

from array import array
from collections.abc import Callable

import numpy as np

from tbmux._format import layouts, notes
from tbmux._format.arrays import Array, groups, unaligned
from tbmux._format.notes import Note
from tbmux._reader.model.points import Points, reduction_of

_MAX_EVENT_BYTES = 2**15
_MAX_REMEMBERED_BYTES = 2**23
_ROWS_AS_ONE = 32
UNKNOWN = -1


class Shapes:
    """The shapes seen so far. Two events have one shape if only their numbers differ."""

    def __init__(self, series_of: Callable[[Note, str], int]) -> None:
        self._series_of = series_of
        self._forget()

    def _forget(self) -> None:
        self._known: dict[int, dict[bytes, dict[bytes, int]]] = {}  # size, mask, masked event
        self._shapes: list[tuple[int, ...]] = []
        self._series, self._offsets = array("q"), array("q")  # of each value, shape after shape
        self._tables: tuple[Array, Array, Array] | None = None
        self._series_by_note: dict[str, dict[str, int]] = {}
        self._remembered = 0

    def match(self, data: bytes, starts: Array, sizes: Array) -> Array:
        """Return the shape of each payload, or UNKNOWN if it is not an event of plain scalars."""
        if self._remembered > _MAX_REMEMBERED_BYTES:
            self._forget()
        shapes = np.full(len(starts), UNKNOWN)
        small = np.flatnonzero((sizes > 0) & (sizes <= _MAX_EVENT_BYTES))
        if not len(small):
            return shapes
        order = small[np.argsort(sizes[small].astype(np.uint16), kind="stable")]
        for group in groups(order, sizes[order]):
            payloads = unaligned(data, f"V{sizes[group[0]]}")[starts[group]]
            shapes[group] = self._match_equal_sizes(payloads.view(np.uint8).reshape(len(group), -1))
        return shapes

    def _match_equal_sizes(self, payloads: Array) -> Array:
        masks = self._known.setdefault(payloads.shape[1], {})
        shapes = np.full(len(payloads), UNKNOWN)
        shapes[0] = self._match_one(payloads[0], masks)  # which is most often that of all
        if len(payloads) == 1:
            return shapes
        varying = _down_columns(np.bitwise_or, payloads) ^ _down_columns(np.bitwise_and, payloads)
        rest = np.arange(1, len(payloads))
        for packed, known in masks.items():
            if not len(rest):
                break
            mask = np.frombuffer(packed, np.uint8)
            if (varying & mask).any():
                masked = (payloads[rest] & mask).view(f"V{len(mask)}")[:, 0].tolist()
                shapes[rest] = [known.get(payload, UNKNOWN) for payload in masked]
            else:
                shapes[rest] = known.get((payloads[0] & mask).tobytes(), UNKNOWN)
            rest = rest[shapes[rest] == UNKNOWN]
        for index in rest.tolist():
            shapes[index] = self._match_one(payloads[index], masks)
        return shapes

    def _match_one(self, payload: Array, masks: dict[bytes, dict[bytes, int]]) -> int:
        for mask, known in masks.items():
            if (shape := known.get((payload & np.frombuffer(mask, "u1")).tobytes())) is not None:
                return shape
        try:
            if (layout := layouts.layout_of(payload.tobytes())) is None:
                return UNKNOWN
            note = notes.extras_of(payload.tobytes()).note
        except ValueError:
            return UNKNOWN
        shape = len(self._shapes)
        reduction = reduction_of(note)
        self._shapes.append((len(self._series), len(layout.values), reduction, *layout[1:6]))
        series = self._series_by_note.setdefault(repr(note), {})
        series.update({tag: self._series_of(note, tag) for tag in layout.tags if tag not in series})
        self._series.extend(map(series.__getitem__, layout.tags))
        self._offsets.extend(layout.values)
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
                np.array(self._series, np.int64),
                np.array(self._offsets, np.int64),
            )
        first, counts, reduction, wall_at, step_at, width, weight_at, exact_at = (
            column[shapes] for column in self._tables[0]
        )
        series, value_at = self._tables[1:]
        if wanted is not None and not (keep := wanted.take(series, mode="clip")).all():
            before = np.append(0, np.cumsum(keep))
            first, counts = before[first], before[first + counts] - before[first]
            series, value_at = series[keep], value_at[keep]
        doubles = unaligned(data, "<f8")
        steps = varints(unaligned(data, "<u8")[starts + step_at], width)
        wall_times = doubles[starts + wall_at]
        wall_times[~np.isfinite(wall_times)] = 0.0
        weights = np.ones(len(shapes))
        weighted = np.flatnonzero(weight_at != layouts.ABSENT)
        weights[weighted] = doubles[starts[weighted] + weight_at[weighted]]

        event = np.repeat(np.arange(len(shapes)), counts)
        slot = np.arange(len(event)) + (first - np.cumsum(counts) + counts).repeat(counts)
        places = starts.repeat(counts) + value_at.take(slot)
        with np.errstate(invalid="ignore"):
            values = unaligned(data, "<f4")[places].astype(np.float64)
        if (exact_at != layouts.ABSENT).any():
            exact = (exact_at != layouts.ABSENT)[event]
            values[exact] = doubles[(starts + exact_at)[event[exact]]]
        return Points(
            segment=series.take(slot),
            position=event,
            step=steps.repeat(counts),
            wall_time=wall_times.repeat(counts),
            value=values,
            weight=weights.repeat(counts),
            reduction=reduction.astype(np.int8).repeat(counts),
        )


def _down_columns(operation: np.ufunc, rows: Array) -> Array:
    """Do `operation.reduce(rows)`. numpy is slow on short rows, so it takes several as one."""
    whole = len(rows) - len(rows) % _ROWS_AS_ONE
    if whole:
        few = operation.reduce(rows[:whole].reshape(whole // _ROWS_AS_ONE, -1))
        rows = np.concatenate([few.reshape(_ROWS_AS_ONE, -1), rows[whole:]])
    reduced: Array = operation.reduce(rows)
    return reduced


def varints(words: Array, width: Array) -> Array:
    """Decode varints of up to 8 bytes, given the 8 bytes with which each begins."""
    numbers = np.zeros(len(words), np.uint64)
    for index in range(width.max(initial=0)):
        numbers |= words >> np.uint64(index) & np.uint64(0x7F << 7 * index)
    result: Array = numbers.view(np.int64) & (1 << 7 * width) - 1
    return result
