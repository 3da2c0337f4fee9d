"""A table of numpy columns that mypy can check, whose rows are found by a pair of numbers."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from tbmux._format.arrays import Array, look_up, pair

T = TypeVar("T", bound="Table")

Columns = dict[str, Array]


class _Column(NamedTuple):
    dtype: str
    default: float
    saved: bool


def column(dtype: str, default: float = 0, *, saved: bool = True) -> Any:
    """Declare a column, and the value that a new row has. One that is not `saved` starts anew."""
    return _Column(dtype, default, saved)


class Table:
    """Subclass this as you would a dataclass. The first two columns are the key.

        class Scores(Table):
            team: Array = column("i4")
            player: Array = column("i4")
            goals: Array = column("i8")

        scores = Scores()
        rows = scores.ensure(teams, players)
        scores.goals[rows] += 1

    A row keeps its number for good. Adding rows replaces the columns, so do not hold on to one.
    """

    _columns: ClassVar[dict[str, _Column]] = {}
    _empty: ClassVar[Columns] = {}

    def __init_subclass__(cls) -> None:
        declared = {name: spec for name, spec in vars(cls).items() if isinstance(spec, _Column)}
        cls._columns = cls._columns | declared
        cls._empty = {name: np.zeros(0, spec.dtype) for name, spec in cls._columns.items()}

    def __init__(self, columns: Mapping[str, Array] | None = None) -> None:
        """Take the arrays over, without a copy. Columns that are left out get their default."""
        given = columns or {}
        if unknown := given.keys() - self._columns.keys():
            raise ValueError(f"{type(self).__name__} has no column {min(unknown)!r}")
        self._size = len(next(iter(given.values()), ()))
        self._buffers = dict(self._empty)
        for name, spec in self._columns.items() if self._size else ():
            if name in given:
                self._buffers[name] = given[name].astype(self._empty[name].dtype, copy=False)
            else:
                self._buffers[name] = np.full(self._size, spec.default, spec.dtype)
        vars(self).update(self._buffers)
        self._sorted: tuple[Array, Array] | None = None  # the keys in order, and their rows

    def __len__(self) -> int:
        return self._size

    def columns(self, rows: Array | slice = slice(None), *, saved_only: bool = False) -> Columns:
        """Return the columns of some rows. They are copies unless `rows` is a slice."""
        if isinstance(rows, np.ndarray) and rows.dtype == bool:
            rows = np.flatnonzero(rows)
        wanted = (name for name, spec in self._columns.items() if spec.saved or not saved_only)
        return {name: vars(self)[name][rows] for name in wanted}

    def take(self: T, rows: Array) -> T:
        """Return a copy of the rows that an index or a mask picks."""
        return type(self)(self.columns(rows))

    def put(self, rows: Array | slice, columns: Mapping[str, Array]) -> None:
        """Overwrite some columns of some rows."""
        for name, values in columns.items():
            vars(self)[name][rows] = values

    def find(self, major: Array, minor: Array) -> Array:
        """Return the row of each key, or -1."""
        if not len(self) or not len(major):
            return np.full(len(major), -1)
        top, left = int(major.min()), int(minor.min())
        height, width = int(major.max()) - top + 1, int(minor.max()) - left + 1
        if 4 * height * width > len(major):
            return look_up(*self._index(), pair(major, minor), -1)
        # Many points of few rows: look each key up once.
        grid = pair(np.arange(top, top + height)[:, None], np.arange(left, left + width))
        found = look_up(*self._index(), grid.ravel(), -1)
        rows: Array = found.take((major - top) * width + (minor - left))
        return rows

    def ensure(self, major: Array, minor: Array) -> Array:
        """Return the row of each key, adding those that are missing."""
        rows = self.find(major, minor)
        if rows.min(initial=0) >= 0:
            return rows
        missing = np.flatnonzero(rows < 0)
        new, first, place = np.unique(
            pair(major[missing], minor[missing]), return_index=True, return_inverse=True
        )
        keys, order = self._index()
        numbers, at = len(self) + np.arange(len(new)), np.searchsorted(keys, new)
        self._sorted = np.insert(keys, at, new), np.insert(order, at, numbers)
        self._grow(len(new))
        for name, values in zip(self._columns, (major, minor), strict=False):
            vars(self)[name][numbers] = values[missing[first]]
        rows[missing] = numbers[place]
        return rows

    def append(self, columns: Mapping[str, Array]) -> None:
        """Add rows without a look at their keys. Views of the earlier rows stay as they are."""
        first = len(self)
        self._grow(len(next(iter(columns.values()))))
        self.put(slice(first, None), columns)
        self._sorted = None

    def update(self, columns: Mapping[str, Array]) -> None:
        """Overwrite rows, found by their key columns, and add those that are missing."""
        major, minor, *_ = self._columns
        self.put(self.ensure(columns[major], columns[minor]), columns)

    @classmethod
    def replay(cls: type[T], versions: Sequence[Columns]) -> T:
        """Return the table that the first columns make, updated with each of the others."""
        table = cls(versions[0])
        if later := versions[1:]:
            major, minor, *_ = cls._columns
            joined = cls(
                {name: np.concatenate([v[name] for v in later[::-1]]) for name in later[0]}
            )
            keys = pair(vars(joined)[major], vars(joined)[minor])
            table.update(joined.columns(np.unique(keys, return_index=True)[1]))
        return table

    def _index(self) -> tuple[Array, Array]:
        if self._sorted is None:
            major, minor, *_ = self._columns
            keys = pair(vars(self)[major], vars(self)[minor])
            order = np.argsort(keys, kind="stable")
            self._sorted = keys[order], order
        return self._sorted

    def _grow(self, count: int) -> None:
        old, self._size = self._size, self._size + count
        for name, spec in self._columns.items():
            buffer = self._buffers[name]
            if len(buffer) < self._size:  # with room to spare, so that growing is rare
                buffer = np.empty(self._size + self._size // 4, spec.dtype)
                buffer[:old] = self._buffers[name][:old]
                self._buffers[name] = buffer
            buffer[old : self._size] = spec.default
            vars(self)[name] = buffer[: self._size]
