"""The answers of the Scalars view."""

from typing import Any, Literal

from tbmux._board.bins import Columns
from tbmux._board.curves import RankCurve
from tbmux._board.heatmap import HeatMap, Rows
from tbmux._board.questions import MAX_STEP, Count, Question, Step
from tbmux._board.runs import Run
from tbmux._kinds.scalars import SCALARS


class _Steps(Question):
    tag: str
    first_step: Step = -MAX_STEP
    last_step: Step = MAX_STEP


class MapQuestion(_Steps):
    """Which part of which heat map."""

    group: Literal["rank", "host"] = "rank"
    top: Count = 0
    bottom: Count = 2**31
    """Places in the order of the ranks that `group` gives."""


class CurveQuestion(_Steps):
    """Whose curve."""

    rank: Count = 0


def heat_map(run: Run, asked: MapQuestion) -> dict[str, Any]:
    """Return a tag's heat map and its reduced curve."""
    with run.lock:
        selection = run.select(SCALARS.name, asked.tag)
        columns = Columns.over(selection, asked.first_step, asked.last_step)
        rows = Rows.of(selection, asked.top, asked.bottom, by_host=asked.group == "host")
        chart = run.kept(("map", asked.tag, columns, rows), lambda: HeatMap(columns, rows))
        chart.update(selection)
        return chart.to_json(selection)


def rank_curve(run: Run, asked: CurveQuestion) -> dict[str, Any]:
    """Return one rank's curve of a tag."""
    with run.lock:
        selection = run.select(SCALARS.name, asked.tag)
        columns = Columns.over(selection, asked.first_step, asked.last_step)
        chart = run.kept(("curve", asked.tag, columns, asked.rank), lambda: RankCurve(columns))
        chart.update(selection.take(selection.rank == asked.rank))
        return chart.to_json()
