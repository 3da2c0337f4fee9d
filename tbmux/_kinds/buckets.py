"""Add up histograms, whether or not they have the same buckets.

The sum has every edge that any of them has. A bucket that another histogram's edge cuts in two is
split in proportion, as TensorBoard does when it draws one: of 10 values in [0, 4], an edge at 1
puts 2.5 below it. So the total is always right, and where the edges agree, every count is.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format.arrays import Array
from tbmux._format.tensors import tensor_values

_MAX_EDGES = 2048  # more than the default bins have


class Buckets(NamedTuple):
    """A histogram. Each limit is the right edge of a bucket, and the first begins at `min`."""

    limits: Array
    counts: Array
    min: float
    max: float
    totals: tuple[float, float, float]
    """The number of values, their sum, and the sum of their squares."""

    @classmethod
    def of(cls, value: Any) -> "Buckets":
        """Read a `Summary.Value`. Raises ValueError if it is no proper histogram."""
        if value.HasField("histo"):
            histo = value.histo
            limits, counts = np.array(histo.bucket_limit), np.array(histo.bucket)
            totals = histo.num, histo.sum, histo.sum_squares
            found = cls(limits, counts, histo.min, histo.max, totals)
        else:
            found = cls._of_rows(tensor_values(value.tensor).reshape(-1, 3))
        rising = (found.limits[1:] >= found.limits[:-1]).all()
        if not (0 < len(found.limits) == len(found.counts) and rising and found.min <= found.max):
            raise ValueError("the buckets make no sense")
        if found.counts[0] and found.min < found.limits[0]:  # or it would stretch to another's edge
            limits, counts = np.append(found.min, found.limits), np.append(0, found.counts)
            return found._replace(limits=limits, counts=counts)
        return found

    @classmethod
    def _of_rows(cls, rows: Array) -> "Buckets":
        """TensorFlow 2 has a row of two edges and a count for each bucket, and no totals."""
        (left, right, counts), middle = rows.T, rows[:, :2].mean(axis=1)
        totals = counts.sum(), counts @ middle, counts @ middle**2
        return cls(
            np.append(left[:1], right), np.append(0, counts), left.min(), right.max(), totals
        )

    def counts_up_to(self, edges: Array) -> Array:
        """Return how many values the buckets hold up to each of some rising edges."""
        running = np.cumsum(self.counts)
        known = np.append(self.min, self.limits).clip(self.min, self.max)
        counts: Array = np.interp(edges, known, np.append(0, running))
        # At its own edges there is nothing to estimate, even if all values lie exactly on one.
        at = np.minimum(edges.searchsorted(self.limits), len(edges) - 1)
        is_edge = edges[at] == self.limits
        counts[at[is_edge]] = running[is_edge]
        return counts


def added(parts: Sequence[Buckets]) -> Any:
    """Return the `HistogramProto` of all the parts' values."""
    edges = np.unique(np.concatenate([part.limits for part in parts]))
    if len(edges) > (most := max(_MAX_EDGES, *(len(part.limits) for part in parts))):
        edges = edges[np.linspace(0, len(edges) - 1, most).round().astype(int)]
    counts = np.zeros(len(edges))
    for part in parts:
        first = edges.searchsorted(part.limits[0])
        own = slice(first, first + len(part.limits))
        if edges[own].tobytes() == part.limits.tobytes():  # as with the default bins
            counts[own] += part.counts
        else:
            counts += np.diff(part.counts_up_to(edges), prepend=0).clip(0)
    number, total, squares = map(sum, zip(*(part.totals for part in parts), strict=True))
    return summary_pb2.HistogramProto(
        min=min(part.min for part in parts),
        max=max(part.max for part in parts),
        num=number,
        sum=total,
        sum_squares=squares,
        bucket_limit=edges.tolist(),
        bucket=counts.tolist(),
    )
