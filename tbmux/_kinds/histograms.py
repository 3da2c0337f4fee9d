"""Histograms with the buckets that torch's writer gives them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format.arrays import Array
from tbmux._kinds.kind import Kind
from tbmux._kinds.media import Media, Trouble

HISTOGRAMS = Kind("histograms")

_GROWTH, _SMALLEST, _LARGEST = 1.1, 1e-12, 1e20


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
    bins = bins if isinstance(bins, str | int | np.integer) else np.array(bins, np.float64)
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


def _count(ordered: Array, bins: Any) -> tuple[Array, Array]:
    edges = np.histogram_bin_edges(ordered, bins) if np.ndim(bins) == 0 else bins
    below = np.searchsorted(ordered, edges)
    below[-1] = np.searchsorted(ordered, edges[-1], side="right")  # the last bucket is closed
    return np.diff(below), edges


def _encode(
    values: Array, bins: Any, max_bins: int | None, tag: str, trouble: Trouble
) -> list[bytes]:
    flat = values.ravel(order="K")
    flat.sort()
    ordered = flat.astype(np.float64, copy=False)
    finite = ordered[
        np.searchsorted(ordered, -np.inf, side="right") : np.searchsorted(ordered, np.inf)
    ]
    if len(finite) < len(ordered):
        trouble("has values that are NaN or infinite; they were left out")
    if not len(finite):
        return []
    counts, edges = _count(finite, bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    used = np.flatnonzero(counts)
    if not len(used):
        trouble("has no value inside its bins, so nothing was logged")
        return []
    value = summary_pb2.Summary.Value(tag=tag)
    histo = value.histo
    histo.min, histo.max, histo.num = finite[0], finite[-1], len(finite)
    with np.errstate(over="ignore"):
        histo.sum, histo.sum_squares = finite.sum(), np.einsum("i,i", finite, finite)
    # Each limit is a bucket's right edge, so an empty bucket in front gives the first left edge.
    histo.bucket_limit.extend(edges[used[0] : used[-1] + 2].tolist())
    histo.bucket.extend([0, *counts[used[0] : used[-1] + 1].tolist()])
    return [value.SerializeToString()]
