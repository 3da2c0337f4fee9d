"""A scalar as a heat map of ranks by steps."""

from typing import Any, NamedTuple

import numpy as np

from tbmux._board.bins import Chart, Columns, Extremes, power_of_two
from tbmux._board.curves import ReducedCurve, numbers
from tbmux._board.distance import POINTS_IN_A_BLOCK, distances
from tbmux._format.arrays import Array, changes, groups, look_up
from tbmux._format.names import natural_key
from tbmux._format.ranks import describe_ranks
from tbmux._reader.model.points import Points
from tbmux._reader.query.query import Query

MAX_ROWS = 128


class Rows(NamedTuple):
    """Which ranks each row has. All the tag's ranks stand in one order, of which some are shown."""

    ranks: tuple[int, ...]
    hosts: tuple[str, ...]
    """Where each of those ranks has run last."""
    edges: tuple[int, ...]
    """Row `i` has the ranks from place `edges[i]` up to `edges[i + 1]`."""

    @classmethod
    def of(cls, host: dict[int, str], top: int, bottom: int, *, by_host: bool) -> "Rows":
        """Show the places from `top` to `bottom`. With `by_host`, no host is split needlessly."""
        ranks = sorted(host, key=lambda rank: (natural_key(host[rank]) if by_host else [], rank))
        hosts = [host[rank] for rank in ranks]
        top = min(top, len(ranks) - 1)
        starts = np.arange(top, min(max(bottom, top) + 1, len(ranks)))
        end = int(starts[-1]) + 1
        if by_host and len(starts) > MAX_ROWS and len({*hosts[top:end]}) > MAX_ROWS // 8:
            starts = starts[changes(np.array(hosts[top:end]))]
        stride = power_of_two(-(-len(starts) // MAX_ROWS))
        return cls(tuple(ranks), tuple(hosts), (*starts[::stride].tolist(), end))

    @classmethod
    def one_each(cls, query: Query) -> "Rows":
        """Give every rank a row, however many there are. They are never shown."""
        ranks = np.unique(query.rank).tolist()
        return cls(tuple(ranks), (), tuple(range(len(ranks) + 1)))

    def holding(self, ranks: Array) -> Array:
        """Return each rank's row, or -1."""
        order = np.argsort(self.ranks)
        place = look_up(np.array(self.ranks)[order], order, ranks, -1)
        row = np.searchsorted(self.edges, place, side="right") - 1
        return np.where(place < self.edges[-1], row, -1)

    def to_json(self) -> dict[str, Any]:
        """Return the edges, and each row's ranks and first host."""
        spans = list(zip(self.edges, self.edges[1:], strict=False))
        return {
            "edges": self.edges,
            "ranks": [describe_ranks(sorted(self.ranks[start:end])) for start, end in spans],
            "hosts": [self.hosts[start] for start, _ in spans],
            "total": len(self.ranks),
        }


class HeatMap(Chart):
    """Each cell has the point that is furthest from the other ranks, or the first NaN or inf."""

    def __init__(self, columns: Columns, rows: Rows) -> None:
        self.rows, self.cells = rows, Extremes(columns, len(rows.edges) - 1)
        self.curve = ReducedCurve(columns)
        super().__init__(columns, [self.cells, self.curve.grid])

    def fill_from(self, finer: "HeatMap") -> None:
        """Start from a map with a row for each rank, whose columns fit into ours."""
        finer.cells.copy_to(self.cells, self.rows.holding(np.array(finer.rows.ranks)))
        self.curve.fill_from(finer.curve)
        self.caught_up_with = finer.caught_up_with

    def _margin(self, query: Query) -> int:
        steps = query.steps()
        return min(
            max(steps.stop - steps.start - 1, 0) * POINTS_IN_A_BLOCK // max(query.count(), 1), 2**60
        )

    def _add(self, query: Query, points: Points, is_wanted: Array) -> None:
        self.curve.add(query, points.take(is_wanted))
        # A weight of 0 marks a placeholder, as from a rank that had no samples.
        counts = (points.weight != 0) | query.is_alone[points.segment]
        points = points.take(counts)
        distance = distances(points.step, query.rank[points.segment], points.value)
        row = self.rows.holding(query.rank)[points.segment]
        shown = (row >= 0) & is_wanted[counts]
        points, distance, row = points.take(shown), distance[shown], row[shown]
        fields = {"segment": points.segment, "step": points.step, "value": points.value}
        self.cells.offer(row, np.abs(distance), distance=distance, **fields)

    def furthest_steps(self, query: Query, least: float) -> list[int]:
        """Return the step of each rank's furthest cell beyond a distance, the furthest first."""
        points = self.cells.kept()[2]
        points = points[np.abs(points["distance"]) >= least]
        points = points[np.argsort(-np.abs(points["distance"]), kind="stable")]
        firsts = np.unique(query.rank[points["segment"]], return_index=True)[1]
        return [*dict.fromkeys(points["step"][np.sort(firsts)].tolist())]

    def to_json(self, query: Query) -> dict[str, Any]:
        """Return the map and the reduced curve, given the query of the latest `update`."""
        column, row, points = self.cells.kept()
        column = np.unique(column, return_inverse=True)[1]
        segments, writer = np.unique(points["segment"], return_inverse=True)
        steps = groups(points["step"], column)
        return {
            "stepsInAColumn": self.columns.width,
            "columns": [(int(own.min()) + int(own.max())) / 2 for own in steps],
            "rows": self.rows.to_json(),
            "writers": [{"rank": int(query.rank[n]), "host": query.host[n]} for n in segments],
            "cells": {
                "column": column.tolist(),
                "row": row.tolist(),
                "writer": writer.tolist(),
                "step": points["step"].tolist(),
                "value": numbers(points["value"]),
                "distance": numbers(points["distance"].astype(np.float64).round(1)),
            },
            "curve": self.curve.to_json(),
        }
