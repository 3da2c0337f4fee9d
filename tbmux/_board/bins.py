"""Fit any number of points into a chart, so that no spike is lost.

A mean would hide one bad step among a thousand. So steps are cut into a few hundred columns, and
each cell keeps its most extreme point: a real one, with its own step and value.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, order_by
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.query.query import Query

MAX_COLUMNS = 256

_BATCH_POINTS, _CELLS_AT_A_TIME = 3 * 2**17, 2**16

_POINT = np.dtype([("segment", "i4"), ("step", "i8"), ("value", "f8"), ("distance", "f4")])


def power_of_two(at_least: int) -> int:
    """Round a positive number up to one."""
    return 1 << (at_least - 1).bit_length()


class Columns(NamedTuple):
    """Equal ranges of steps. They stay as they are until a growing run has doubled."""

    first_step: int
    last_step: int
    width: int
    most: int
    """How many there may be."""

    @classmethod
    def over(
        cls, query: Query, first_step: int, last_step: int, most: int = MAX_COLUMNS
    ) -> "Columns":
        """Cover those of a query's steps that lie between two others."""
        steps = query.steps() or range(last_step, last_step + 1)
        first = max(first_step, min(steps[0], last_step))
        last = min(last_step, max(steps[-1], first))
        return cls(first, last_step, power_of_two(max(last - first, 0) // most + 1), most)

    def around(self, first_step: int, last_step: int) -> tuple[int, int]:
        """Widen a range of steps to whole columns."""
        before, after = first_step - self.first_step, self.first_step - last_step - 1
        return first_step - before % self.width, last_step + after % self.width

    def of(self, steps: Array) -> Array:
        """Return each step's column."""
        columns: Array = (steps - self.first_step) // self.width
        return columns


class Extremes:
    """A grid whose cells each keep the point with the highest score, and of equals the first."""

    def __init__(self, columns: Columns, rows: int) -> None:
        self.columns, self._rows = columns, rows
        self._scores = np.full(columns.most * rows, -np.inf)
        self._points = np.zeros(columns.most * rows, _POINT)

    def offer(self, row: Array | int, score: Array, **fields: Array) -> None:
        """Take later points than before, in the order of their steps. NaN beats all scores."""
        cell = self.columns.of(fields["step"]) * self._rows + row
        score, before = np.nan_to_num(score, nan=np.inf), self._scores[cell]
        np.maximum.at(self._scores, cell, score)
        winners = np.flatnonzero((score == self._scores[cell]) & (score > before))
        cells, first = np.unique(cell[winners], return_index=True)
        for name, values in fields.items():
            self._points[name][cells] = values[winners[first]]

    def copy_to(self, coarser: "Extremes", row_of: Array | None = None) -> None:
        """Offer all points to a coarser grid. `row_of` gives its row for ours, or -1."""
        row_of = np.arange(self._rows) if row_of is None else row_of
        steps = self._points["step"]
        is_wanted = (steps >= coarser.columns.first_step) & (steps <= coarser.columns.last_step)
        is_wanted &= (self._scores > -np.inf) & np.tile(row_of >= 0, self.columns.most)
        cells = np.flatnonzero(is_wanted)
        cells = cells[order_by(steps[cells])]
        for some in np.array_split(cells, len(cells) // _CELLS_AT_A_TIME + 1):
            fields = {name: self._points[name][some] for name in _POINT.fields or ()}
            coarser.offer(row_of[some % self._rows], self._scores[some], **fields)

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
        self.caught_up_with: Query | None = None

    def update(self, query: Query) -> None:
        """Catch up with the tag's segments."""
        first_step, last_step, width, most = self.columns
        before, self.caught_up_with = self.caught_up_with, None  # in case that reading fails
        since = ALWAYS if before is None else query.changed_since(before)
        margin = self._margin(query)
        column = max(since - margin - first_step, 0) // width
        if column < most and since != NEVER and since - margin <= last_step:
            for grid in self._grids:
                grid.clear_from(column)
            from_step = first_step + column * width
            steps = from_step - margin, last_step + margin
            for points in query.batches(*steps, size=_BATCH_POINTS):
                self._add(query, points, (points.step >= from_step) & (points.step <= last_step))
        self.caught_up_with = query

    def _margin(self, query: Query) -> int:  # noqa: ARG002
        """Return over how many steps a point bears on how its neighbours are shown."""
        return 0

    @abstractmethod
    def _add(self, query: Query, points: Points, is_wanted: Array) -> None:
        """Offer a batch's wanted points to the grids. The others are from the margins."""
