"""Curves that keep the lowest and the highest point of each column."""

from typing import Any

import numpy as np

from tbmux._board.bins import Chart, Columns, Extremes
from tbmux._format.arrays import Array, changes
from tbmux._format.events import REDUCTIONS
from tbmux._reader.model.points import Points
from tbmux._reader.query.query import Query

_LOW, _HIGH, _BAND_LOW, _BAND_HIGH = range(4)


def numbers(values: Array) -> list[float | str]:
    """Return values for JSON, which lacks NaN and inf. JavaScript's `Number` reads them back."""
    names = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
    listed: list[float | str] = values.tolist()
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        listed[at] = names[str(listed[at])]
    return listed


def _line(points: Array) -> dict[str, Any]:
    in_order = points[np.unique(points["step"], return_index=True)[1]]
    return {"step": in_order["step"].tolist(), "value": numbers(in_order["value"])}


def _finite_first(score: Array) -> Array:
    """Let NaN win only where there is nothing else: the heat map is what shows it."""
    return np.where(np.isfinite(score), score, -np.inf)


class ReducedCurve:
    """The curve that TensorBoard shows under the tag itself, and the band from min to max."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self.grid = columns, Extremes(columns, 4)
        self._reductions: set[int] = set()

    def fill_from(self, finer: "ReducedCurve") -> None:
        """Start from a curve whose columns fit into ours."""
        finer.grid.copy_to(self.grid)
        self._reductions = {*finer._reductions}  # noqa: SLF001

    def add(self, query: Query, points: Points) -> None:
        """Take a batch."""
        curve, counts = query.reduce(points), points.weight != 0
        self._reductions.update(points.reduction[counts][changes(points.step[counts])].tolist())
        for row, sign, value in [
            (_LOW, -1, curve.value),
            (_HIGH, 1, curve.value),
            (_BAND_LOW, -1, curve.min),
            (_BAND_HIGH, 1, curve.max),
        ]:
            self.grid.offer(row, _finite_first(sign * value), step=curve.step, value=value)

    def to_json(self) -> dict[str, Any]:
        """Return the curve. The band has its bounds at each of the curve's steps."""
        column, row, points = self.grid.kept()
        line = _line(points[row <= _HIGH])
        at = np.unique(column).searchsorted(self._columns.of(np.array(line["step"], np.int64)))
        low, high = (numbers(points[row == edge]["value"][at]) for edge in (_BAND_LOW, _BAND_HIGH))
        reductions = [REDUCTIONS[number] for number in sorted(self._reductions)]
        return {**line, "low": low, "high": high, "reductions": reductions}


class RankCurve(Chart):
    """One rank's own values."""

    def __init__(self, columns: Columns) -> None:
        self._grid = Extremes(columns, 2)
        super().__init__(columns, [self._grid])

    def _add(self, query: Query, points: Points, is_wanted: Array) -> None:  # noqa: ARG002
        step, value = points.step[is_wanted], points.value[is_wanted]
        for row, sign in [(_LOW, -1), (_HIGH, 1)]:
            self._grid.offer(row, _finite_first(sign * value), step=step, value=value)

    def to_json(self) -> dict[str, Any]:
        """Return its steps and values."""
        return _line(self._grid.kept()[2])
