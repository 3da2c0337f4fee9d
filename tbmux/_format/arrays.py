"""Small numpy idioms that the fast paths share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def unaligned(buffer: bytes | bytearray, dtype: str) -> Array:
    """View a buffer so that element `i` is the number that starts at byte `i`."""
    count = max(len(buffer) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, buffer, strides=(1,))


def pair(major: Array, minor: Array) -> Array:
    """Pack two 32-bit numbers into one key. Keys sort as the pairs do."""
    keys: Array = (major.astype(np.int64) << 32) + minor
    return keys


def changes(*columns: Array) -> Array:
    """Mark the first element, and each one that differs from its predecessor in any column."""
    marks = np.zeros(len(columns[0]), bool)
    marks[:1] = True
    for column in columns:
        marks[1:] |= column[1:] != column[:-1]
    return marks


def groups(items: Array, keys: Array) -> list[Array]:
    """Split items wherever their key changes: [5, 6, 7] by [0, 0, 3] gives [5, 6] and [7]."""
    return np.split(items, np.flatnonzero(changes(keys)))[1:]


def run_lengths(starts: Array, total: int) -> Array:
    """Return the lengths of the runs that begin at `starts` and together cover `total`."""
    return np.diff(starts, append=total)


def ramps(counts: Array) -> Array:
    """Concatenate `range(n)` for each `n`: [2, 3] gives [0, 1, 0, 1, 2]."""
    starts: Array = np.repeat(np.cumsum(counts) - counts, counts)
    return np.subtract(np.arange(len(starts)), starts)


def order_by(major: Array, minor: Array | None = None) -> Array:
    """Return the stable order by one or two integer keys, in one sort where both fit in a word."""
    if not len(major):
        return np.zeros(0, np.int64)
    minor = np.zeros(1, np.int64) if minor is None else minor
    low, base = int(major.min()), int(minor.min())
    width = int(minor.max()) - base + 1
    span = (int(major.max()) - low + 1) * width
    if span >= 2**62:
        return np.lexsort((np.broadcast_to(minor, major.shape), major))
    key = (major.astype(np.int64) - low) * width + (minor - base)
    # numpy sorts 16-bit keys by radix, several times faster than wider ones.
    return np.argsort(key.astype(np.uint16) if span <= 2**16 else key, kind="stable")


def least_by(group: Array, values: Array, size: int, empty: int) -> Array:
    """Return each group's smallest value, and `empty` for a group that has none."""
    result = np.full(size, empty, np.int64)
    np.minimum.at(result, group, values)
    return result


def greatest_by(group: Array, values: Array, size: int, empty: int) -> Array:
    """Return each group's largest value, and `empty` for a group that has none."""
    result = np.full(size, empty, np.int64)
    np.maximum.at(result, group, values)
    return result


def least_from_here_on(values: Array, group: Array) -> Array:
    """Return the least of each value and those after it in its group. The groups are rising.

    The values [5, 3, 4, 1] in the groups [0, 0, 0, 1] give [3, 3, 4, 1].
    """
    distinct, place = np.unique(values, return_inverse=True)
    offset = group.astype(np.int64) * len(distinct)  # puts later groups above all earlier ones
    least: Array = distinct[np.minimum.accumulate((place + offset)[::-1])[::-1] - offset]
    return least


def look_up(keys: Array, values: Array, wanted: Array, missing: int) -> Array:
    """Return the value of each wanted key, or `missing`. `keys` is sorted and not empty."""
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, values[at], missing)


def padded(values: Array, size: int, fill: float) -> Array:
    """Return a copy of `values`, lengthened to `size`."""
    return np.concatenate([values, np.full(size - len(values), fill, values.dtype)])


def reuse_freed_memory() -> None:
    """Keep glibc from returning each batch's arrays to the kernel, only to fault them in again.

    That took a quarter of a merge's time. Once glibc has seen a block of up to 32 MiB freed, it
    keeps twice that much for reuse. This block is never touched, so it costs no memory. The
    effect lasts for the whole process, so a writer's own merge does not ask for it.
    """
    np.empty(24 * 2**20, np.uint8)


def medians(values: Array) -> Array:
    """Return each row's median, leaving out NaN. This is far quicker than numpy's `nanmedian`."""
    ordered, count = np.sort(values, axis=1), np.count_nonzero(~np.isnan(values), axis=1)
    rows = np.arange(len(values))
    middle: Array = ordered[rows, (count - 1) // 2] / 2 + ordered[rows, count // 2] / 2
    return middle
