"""Count values into fixed buckets without sorting them, which is slow on many processors.

The top 16 bits of a float64 are its sign, its exponent and four bits more. They name a *cell* of
numbers that differ by 6.25% at most. If edges are further apart than that, a cell has at most one.
So a table can give each cell a number that, when added to a value's bits, turns those 16 into the
index of its bucket: the sum carries over exactly at the edge.

In decimal, with two digits for the cell and three below: if bucket 7 begins at 42,300, the cell 42
gets 7,000 - 42,300. Then 42,299 becomes 6,999, in bucket 6, and 42,300 becomes 7,000, in bucket 7.
"""

import numpy as np

from tbmux._format.arrays import Array

_LOW_BITS = np.uint64(48)
_CELLS = _CHUNK = 2**16


class BucketCounter:
    """Counts between rising edges, one of which is zero. Each bucket includes its left edge.

    Neighbouring edges must differ by over 6.25%, as the default ones do.
    """

    def __init__(self, edges: Array) -> None:
        self.edges = edges
        # In the order of their bits, the numbers run from 0 up, and then from 0 down. A *slot* is a
        # bucket in that order.
        upward, downward = edges[edges >= 0], np.nextafter(edges[edges < 0][::-1], -np.inf)
        starts = np.concatenate([upward, [-0.0], downward]).view(np.uint64)
        self._upward, self._slots = len(upward), len(starts)

        lowest = np.arange(_CELLS, dtype=np.uint64) << _LOW_BITS
        slot = starts.searchsorted(lowest + ((np.uint64(1) << _LOW_BITS) - np.uint64(1)), "right")
        # This takes the start of a cell's last slot, or else of the cell, to that slot's index.
        self._table = ((slot - 1).astype(np.uint64) << _LOW_BITS) - starts[slot - 1].clip(lowest)

    def count(self, values: Array) -> tuple[Array, float, float]:
        """Return the buckets' counts, the sum and the sum of squares.

        The values have one dimension, and lie strictly between the outer edges.
        """
        counts, total, squares = np.zeros(self._slots, np.int64), 0.0, 0.0
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK].astype(np.float64)
            chunk += 0.0  # turns -0 into 0
            total, squares = total + chunk.sum(), squares + np.einsum("i,i", chunk, chunk)
            bits = chunk.view(np.uint64)
            bits += self._table.take((bits >> _LOW_BITS).view(np.int64))
            bits >>= _LOW_BITS
            np.add.at(counts, bits.view(np.int64), 1)
        upward, downward = counts[: self._upward - 1], counts[self._upward : -1]
        return np.concatenate([downward[::-1], upward]), total, squares
