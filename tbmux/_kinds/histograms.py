"""Histograms with the buckets that torch's writer gives them."""

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format.arrays import Array
from tbmux._kinds import buckets
from tbmux._kinds.counting import BucketCounter
from tbmux._kinds.kind import ItemLike, Kind, Rename, Summand
from tbmux._kinds.media import Media, Trouble


class _Histograms(Kind):
    def summand(self, item: ItemLike) -> Summand | None:
        with contextlib.suppress(ValueError):
            return Summand(buckets.Buckets.of(item.value))
        return None

    def pooled_value(
        self, first: ItemLike, summands: Sequence[buckets.Buckets], tag: str, rename: Rename
    ) -> list[bytes]:
        if len(summands) > 1:
            first.value.histo.CopyFrom(buckets.added(summands))
        return self.shown_value([first], tag, rename)


HISTOGRAMS = _Histograms("histograms", is_combined=True)

_GROWTH, _SMALLEST, _LARGEST = 1.1, 1e-12, 1e20
_CHUNK = 2**16
_NOT_FINITE = "has values that are NaN or infinite; they were left out"


def _tensorflow_edges() -> list[float]:
    edges = [_SMALLEST]
    while edges[-1] * _GROWTH < _LARGEST:
        edges.append(edges[-1] * _GROWTH)
    return [-edge for edge in reversed(edges)] + [0] + edges


TENSORFLOW_EDGES = _tensorflow_edges()


Bins = Array | int | str | None
"""Edges, a number of equal bins, or one of numpy's rules. None is TensorFlow's edges."""


def checked_bins(bins: Any, max_bins: int | None) -> Bins:
    """Raise unless numpy takes the bins."""
    if max_bins is not None and max_bins < 1:
        raise ValueError(f"max_bins must be positive, not {max_bins}")
    if isinstance(bins, list) and bins == TENSORFLOW_EDGES:
        return None
    given = bins if isinstance(bins, str) else np.array(bins)
    np.histogram_bin_edges([0.0, 1.0], given)
    if isinstance(given, str):
        return given
    return given.astype(np.float64) if given.ndim else int(given)


def histogram(values: Array, bins: Bins, max_bins: int | None) -> Media:
    """Have values counted. They must be a copy, because they may get sorted."""
    return Media(values.nbytes, functools.partial(_encode, values, bins, max_bins), HISTOGRAMS.name)


class Tally(NamedTuple):
    """What a device has counted, at every point that might turn out to be an edge."""

    size: int
    """The number of values, finite or not."""
    points: Array
    """Those that were known before. The last is infinity."""
    numbers: Array
    """The min, max, sum and sum of squares of the finite values; how many of them lie below each
    point; and the points that the device has added, which are the edges of equal bins."""


def points_to_count_at(bins: Bins, largest: float) -> Array:
    """Return the `points` of a tally of values up to some size."""
    if isinstance(bins, np.ndarray):
        return np.append(bins, [np.nextafter(bins[-1], math.inf), math.inf])
    return np.append(_default_edges(-largest, largest), math.inf)


def tallied(tally: Tally, bins: Bins, max_bins: int | None) -> Media:
    """Have a tally turned into the histogram that the values themselves would give."""
    encode = functools.partial(_encode_tally, tally, bins, max_bins)
    return Media(tally.numbers.nbytes, encode, HISTOGRAMS.name)


def counted(totals: Sequence[Any], limits: Array, counts: Array) -> Media:
    """Check a finished histogram. The totals are its min, max, count, sum and sum of squares."""
    if len(limits) != len(counts):
        raise ValueError("bucket_limits and bucket_counts must have the same length")
    if limits.ndim != 1 or counts.ndim != 1:
        raise ValueError("bucket_limits and bucket_counts must have one dimension")

    def encode(tag: str, _: Trouble) -> list[bytes]:
        return _serialised(tag, [*map(float, totals)], limits.tolist(), counts.tolist())

    return Media(limits.nbytes + counts.nbytes, encode, HISTOGRAMS.name)


def _edges_beyond(limit: float) -> list[float]:
    """Go on from the last default edge until a value is covered."""
    edges = TENSORFLOW_EDGES[-1:]
    while edges[-1] < limit:
        edges.append(min(edges[-1] * _GROWTH, sys.float_info.max))
    return edges[1:]


def _default_edges(low: float, high: float) -> Array:
    below = [-edge for edge in reversed(_edges_beyond(-low))]
    return np.array(below + TENSORFLOW_EDGES + _edges_beyond(high))


def _edges(ordered: Array, bins: Bins) -> Array:
    """Return the edges that `bins` asks for. None asks for the default, as wide as it takes."""
    low, high = float(ordered[0]), float(ordered[-1])
    if isinstance(bins, np.ndarray):
        return bins
    if bins is not None:
        # numpy gives up on a range that overflows, or that is too narrow for its bins.
        with (
            contextlib.suppress(ValueError, ArithmeticError, MemoryError),
            np.errstate(all="ignore"),
        ):
            edges = np.histogram_bin_edges(ordered if isinstance(bins, str) else [low, high], bins)
            if np.isfinite(edges).all():
                return edges
    return _default_edges(low, high)


def _finite_part(ordered: Array) -> Array:
    """Cut off -inf, which sorts first, and inf and NaN, which sort last."""
    if ordered.dtype.kind != "f":
        return ordered
    infinity = ordered.dtype.type(math.inf)
    return ordered[ordered.searchsorted(-infinity, "right") : ordered.searchsorted(infinity)]


def _count(ordered: Array, edges: Array) -> tuple[Array, float, float]:
    """Return the buckets' counts, the sum and the sum of squares. Only a chunk is ever widened."""
    below, total, squares = np.zeros(len(edges), np.int64), 0.0, 0.0
    for start in range(0, len(ordered), _CHUNK):
        chunk = ordered[start : start + _CHUNK].astype(np.float64, copy=False)
        below[:-1] += chunk.searchsorted(edges[:-1])
        below[-1] += chunk.searchsorted(edges[-1], "right")  # the last bucket is closed
        with np.errstate(all="ignore"):
            total, squares = total + chunk.sum(), squares + np.einsum("i,i", chunk, chunk)
    return np.diff(below), total, squares


@functools.cache
def _default_counter() -> BucketCounter:
    return BucketCounter(np.array(TENSORFLOW_EDGES))


def _encode(
    values: Array, bins: Bins, max_bins: int | None, tag: str, trouble: Trouble
) -> list[bytes]:
    if bins is None:
        low, high = float(values.min()), float(values.max())
        if TENSORFLOW_EDGES[0] < low and high < TENSORFLOW_EDGES[-1]:  # not so for NaN
            counter = _default_counter()
            counts, total, squares = counter.count(values.ravel(order="K"))
            totals = low, high, values.size, total, squares
            return _trimmed(tag, totals, counter.edges, counts, max_bins, trouble)
    # numpy's rules for choosing bins need all the values in float64.
    ordered = (values.astype(np.float64) if isinstance(bins, str) else values).ravel(order="K")
    ordered.sort()
    finite = _finite_part(ordered)
    if len(finite) < len(ordered):
        trouble(_NOT_FINITE)
    if not len(finite):
        return []
    edges = _edges(finite, bins)
    counts, total, squares = _count(finite, edges)
    totals = float(finite[0]), float(finite[-1]), len(finite), total, squares
    return _trimmed(tag, totals, edges, counts, max_bins, trouble)


def _encode_tally(
    tally: Tally, bins: Bins, max_bins: int | None, tag: str, trouble: Trouble
) -> list[bytes]:
    (low, high, total, squares), rest = tally.numbers[:4], tally.numbers[4:]
    below, added = np.split(rest, [(len(rest) + len(tally.points)) // 2])
    if (number := below[len(tally.points) - 1]) < tally.size:
        trouble(_NOT_FINITE)
    if not number:
        return []
    edges = _edges(np.array([low, high]), bins)
    points, first = np.unique(np.append(tally.points, added), return_index=True)
    closed = np.append(edges[:-1], np.nextafter(edges[-1], math.inf))  # the last bucket is closed
    up_to = np.where(closed > high, number, below[first][points.searchsorted(closed)])
    totals = low, high, number, total, squares
    return _trimmed(tag, totals, edges, np.diff(up_to), max_bins, trouble)


def _trimmed(
    tag: str,
    totals: Sequence[float],
    edges: Array,
    counts: Array,
    max_bins: int | None,
    trouble: Trouble,
) -> list[bytes]:
    """Join buckets if there are too many, and leave out the empty ones at both ends."""
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    used = np.flatnonzero(counts)
    if not len(used):
        trouble("has no value inside its bins, so nothing was logged")
        return []
    # Each limit is a bucket's right edge, so an empty bucket in front gives the first left edge.
    limits, kept = edges[used[0] : used[-1] + 2], counts[used[0] : used[-1] + 1]
    return _serialised(tag, totals, limits.tolist(), [0, *kept.tolist()])


def _serialised(
    tag: str, totals: Sequence[float], limits: list[float], counts: list[float]
) -> list[bytes]:
    fields = dict(zip(("min", "max", "num", "sum", "sum_squares"), totals, strict=True))
    histo = summary_pb2.HistogramProto(**fields, bucket_limit=limits, bucket=counts)
    return [summary_pb2.Summary.Value(tag=tag, histo=histo).SerializeToString()]
