"""Histograms with the buckets that torch's writer gives them."""

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format.arrays import Array
from tbmux._kinds import buckets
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


def _tensorflow_edges() -> list[float]:
    edges = [_SMALLEST]
    while edges[-1] * _GROWTH < _LARGEST:
        edges.append(edges[-1] * _GROWTH)
    return [-edge for edge in reversed(edges)] + [0] + edges


TENSORFLOW_EDGES = _tensorflow_edges()


def histogram(values: Array, bins: Any, max_bins: int | None) -> Media:
    """Check the bins. `values` must be a copy, because it gets sorted."""
    if max_bins is not None and max_bins < 1:
        raise ValueError(f"max_bins must be positive, not {max_bins}")
    if isinstance(bins, list) and bins == TENSORFLOW_EDGES:
        bins = None
    else:
        bins = bins if isinstance(bins, str | int | np.integer) else np.array(bins)
        bins = bins.astype(np.float64) if np.ndim(bins) else bins
        np.histogram_bin_edges([0.0, 1.0], bins)
    return Media(values.nbytes, functools.partial(_encode, values, bins, max_bins), HISTOGRAMS.name)


def counted(totals: Sequence[float], limits: Array, counts: Array) -> Media:
    """Check a finished histogram. The totals are its min, max, count, sum and sum of squares."""
    if len(limits) != len(counts):
        raise ValueError("bucket_limits and bucket_counts must have the same length")
    fields = dict(zip(("min", "max", "num", "sum", "sum_squares"), totals, strict=True))
    done = summary_pb2.HistogramProto(
        **fields, bucket_limit=limits.tolist(), bucket=counts.tolist()
    )
    return Media(
        done.ByteSize(),
        lambda tag, _: [summary_pb2.Summary.Value(tag=tag, histo=done).SerializeToString()],
        HISTOGRAMS.name,
    )


def _edges_beyond(limit: float) -> list[float]:
    """Go on from the last default edge until a value is covered."""
    edges = TENSORFLOW_EDGES[-1:]
    while edges[-1] < limit:
        edges.append(min(edges[-1] * _GROWTH, sys.float_info.max))
    return edges[1:]


def _edges(ordered: Array, bins: Any) -> Array:
    """Return the edges that `bins` asks for. None asks for the default, as wide as it takes."""
    low, high = float(ordered[0]), float(ordered[-1])
    if isinstance(bins, np.ndarray) and bins.ndim:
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
    below = [-edge for edge in reversed(_edges_beyond(-low))]
    return np.array(below + TENSORFLOW_EDGES + _edges_beyond(high))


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


def _encode(
    values: Array, bins: Any, max_bins: int | None, tag: str, trouble: Trouble
) -> list[bytes]:
    ordered = values.ravel(order="K")
    ordered.sort()
    finite = _finite_part(ordered)
    if len(finite) < len(ordered):
        trouble("has values that are NaN or infinite; they were left out")
    if not len(finite):
        return []
    edges = _edges(finite, bins)
    counts, total, squares = _count(finite, edges)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    used = np.flatnonzero(counts)
    if not len(used):
        trouble("has no value inside its bins, so nothing was logged")
        return []
    value = summary_pb2.Summary.Value(tag=tag)
    histo = value.histo
    histo.min, histo.max, histo.num = float(finite[0]), float(finite[-1]), len(finite)
    histo.sum, histo.sum_squares = total, squares
    # Each limit is a bucket's right edge, so an empty bucket in front gives the first left edge.
    histo.bucket_limit.extend(edges[used[0] : used[-1] + 2].tolist())
    histo.bucket.extend([0, *counts[used[0] : used[-1] + 1].tolist()])
    return [value.SerializeToString()]
