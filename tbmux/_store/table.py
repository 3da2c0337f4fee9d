"""A growing numpy table whose rows are found by a pair of numbers."""

from collections.abc import Mapping

import numpy as np

from tbmux._format.arrays import Array

Columns = Mapping[str, tuple[str, float]]
"""For each column its dtype, and the value that a new row has."""


def pair(major: Array, minor: Array) -> Array:
    """Pack two small numbers into one key. Keys sort as the pairs do."""
    keys: Array = (major.astype(np.int64) << 32) + minor
    return keys


class Table:
    """Rows keep their number for good. The first two columns are the key."""

    def __init__(self, columns: Columns, data: Mapping[str, Array] | None = None) -> None:
        self._columns = columns
        self.data = {
            name: np.array(data[name] if data else [], dtype)
            for name, (dtype, _) in columns.items()
        }
        self._sort()

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, column: str) -> Array:
        return self.data[column]

    def copy(self) -> "Table":
        """Return a table that later changes to this one leave alone."""
        return Table(self._columns, self.data)

    def _sort(self) -> None:
        major, minor, *_ = self.data.values()
        keys = pair(major, minor)
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order]

    def find(self, keys: Array) -> Array:
        """Return the row of each key, or -1."""
        if not len(self):
            return np.full(len(keys), -1)
        at = np.minimum(np.searchsorted(self._keys, keys), len(self) - 1)
        return np.where(self._keys[at] == keys, self._order[at], -1)

    def ensure(self, keys: Array) -> Array:
        """Return the row of each key, adding those that are missing."""
        rows = self.find(keys)
        if rows.min(initial=0) >= 0:
            return rows
        new = np.unique(keys[rows < 0])
        minor = new.astype(np.int32)
        given = iter([(new - minor) >> 32, minor])
        for name, (dtype, default) in self._columns.items():
            values = next(given, np.full(len(new), default, dtype))
            self.data[name] = np.concatenate([self.data[name], values.astype(dtype)])
        self._sort()
        return self.find(keys)
