"""The answers of the Scalars view.

Reading one tag of a large run takes seconds. So the first look at a tag makes a *fine* map, with a
row for each rank and more columns than a screen shows. Zooms and other groupings are filled from
that. Only a zoom that goes deeper reads the files again, and then just a small part of them.
"""

from typing import Any, Literal

from tbmux._board.bins import Columns
from tbmux._board.curves import RankCurve
from tbmux._board.heatmap import HeatMap, Rows
from tbmux._board.questions import MAX_STEP, Count, Question, Step
from tbmux._board.runs import OpenRun
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.query.query import Query

_FINE_CELLS, _FINE_COLUMNS = 2**20, 4096
_MAX_RESUMES = 1000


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


def heat_map(opened: OpenRun, asked: MapQuestion) -> dict[str, Any]:
    """Return a tag's heat map, its reduced curve, and where launches resumed it."""
    with opened.lock:
        query = opened.select(SCALARS.name, asked.tag)
        chart = current_map(opened, asked, query)
        resumes = [
            [launch, step]
            for series in query.series
            for launch, step in opened.run.resumes(series).items()
        ]
        return {**chart.to_json(query), "resumes": resumes[-_MAX_RESUMES:]}


def current_map(opened: OpenRun, asked: MapQuestion, query: Query) -> HeatMap:
    """Return the map, caught up with the tag's query. Hold the run's lock."""
    rows = Rows.of(query.latest_hosts(), asked.top, asked.bottom, by_host=asked.group == "host")
    columns = Columns.over(query, asked.first_step, asked.last_step)
    most = min(_FINE_CELLS // len(rows.ranks), _FINE_COLUMNS)
    fine = Columns.over(query, -MAX_STEP, MAX_STEP, most)
    if is_coarser := fine.width <= columns.width:
        columns = Columns.over(query, *fine.around(columns.first_step, columns.last_step))

    def new_map() -> HeatMap:
        chart = HeatMap(columns, rows)
        if is_coarser:
            chart.fill_from(_fine_map(opened, asked.tag, query, fine))
        return chart

    chart = opened.kept(("map", asked.tag, columns, rows), new_map)
    chart.update(query)
    return chart


def _fine_map(opened: OpenRun, tag: str, query: Query, columns: Columns) -> HeatMap:
    rows = Rows.one_each(query)
    chart = opened.kept_alone("map", (tag, columns, rows), lambda: HeatMap(columns, rows))
    chart.update(query)
    return chart


def rank_curve(opened: OpenRun, asked: CurveQuestion) -> dict[str, Any]:
    """Return one rank's curve of a tag."""
    with opened.lock:
        query = opened.select(SCALARS.name, asked.tag)
        columns = Columns.over(query, asked.first_step, asked.last_step)
        chart = opened.kept(("curve", asked.tag, columns, asked.rank), lambda: RankCurve(columns))
        chart.update(query.of_ranks([asked.rank]))
        return chart.to_json()
