"""Fit any number of points into a chart, so that no spike is lost.

A mean would hide one bad step among a thousand. So steps are cut into a few hundred columns, and
each cell keeps its most extreme point: a real one, with its own step and value.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._store import ALWAYS, Points, Selection

MAX_COLUMNS = 256

_BATCH_SCALE = 8

_POINT = np.dtype([("segment", "i4"), ("step", "i8"), ("value", "f8"), ("distance", "f4")])


def power_of_two(at_least: int) -> int:
    """Round a positive number up to one."""
    return 1 << (at_least - 1).bit_length()


class Columns(NamedTuple):
    """Equal ranges of steps. They stay as they are until a growing run has doubled."""

    first_step: int
    last_step: int
    width: int

    @classmethod
    def over(cls, selection: Selection, first_step: int, last_step: int) -> "Columns":
        """Cover those of a selection's steps that lie between two others."""
        max_step = selection.segments.max_step()
        valid = max_step != ALWAYS
        first = max(first_step, int(selection.segments.min_step[valid].min(initial=last_step)))
        last = min(last_step, int(max_step[valid].max(initial=first)))
        return cls(first, last_step, power_of_two(max(last - first, 0) // MAX_COLUMNS + 1))

    def of(self, steps: Array) -> Array:
        """Return each step's column."""
        columns: Array = (steps - self.first_step) // self.width
        return columns


class Extremes:
    """A grid whose cells each keep the point with the highest score, and of equals the first."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._scores = np.full(MAX_COLUMNS * rows, -np.inf)
        self._points = np.zeros(MAX_COLUMNS * rows, _POINT)

    def offer(self, column: Array, row: Array | int, score: Array, **fields: Array) -> None:
        """Take later points than before. A score of NaN beats all others."""
        cell, score = column * self._rows + row, np.nan_to_num(score, nan=np.inf)
        before = self._scores[cell]
        np.maximum.at(self._scores, cell, score)
        winners = np.flatnonzero((score == self._scores[cell]) & (score > before))
        cells, first = np.unique(cell[winners], return_index=True)
        for name, values in fields.items():
            self._points[name][cells] = values[winners[first]]

    def clear_from(self, column: int) -> None:
        """Empty a column and all after it."""
        self._scores[column * self._rows :] = -np.inf

    def kept(self) -> tuple[Array, Array, Array]:
        """Return the column, the row and the point of each cell that has one."""
        cells = np.flatnonzero(self._scores > -np.inf)
        return cells // self._rows, cells % self._rows, self._points[cells]


class Chart(ABC):
    """Some grids of one tag. As the run grows, only their last columns are read again."""

    def __init__(self, columns: Columns, grids: list[Extremes]) -> None:
        self.columns, self._grids = columns, grids
        self._read: Selection | None = None

    def update(self, selection: Selection) -> None:
        """Catch up with the tag's segments."""
        first_step, last_step, width = self.columns
        since = ALWAYS if self._read is None else selection.changed_since(self._read)
        column, self._read = max(since - first_step, 0) // width, None
        if column < MAX_COLUMNS and since <= last_step:
            for grid in self._grids:
                grid.clear_from(column)
            from_step = first_step + column * width
            for points in selection.batches(from_step, last_step, scale=_BATCH_SCALE):
                self._add(selection, points)
        self._read = selection

    @abstractmethod
    def _add(self, selection: Selection, points: Points) -> None:
        """Offer a batch to the grids."""
