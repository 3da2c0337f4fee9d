"""The lines that all ranks printed, interleaved by time."""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np

from tbmux._format.notes import Line
from tbmux._store import points, select, series
from tbmux._store.index import Index
from tbmux._store.options import RankSet
from tbmux._store.points import ALWAYS, NEVER


class LineReader:
    """Gives each line once, however often it is asked."""

    def __init__(self, ranks: RankSet, level: int) -> None:
        self._ranks, self._level = ranks, level
        self._done: dict[tuple[str, str], tuple[int, int]] = {}
        """For each source, the block and the position of the last record that was given."""

    def new_lines(self, index: Index) -> Iterator[tuple[int, Line]]:
        """Yield the rank and the line for those not given yet. Each rank's keep their order."""
        rows, ranks = index.rows, index.ranks()
        want, done = np.full(len(rows), NEVER), np.full(len(rows), -1)
        for row in np.flatnonzero(index.is_kind(series.LINES) & self._ranks.holds(ranks)).tolist():
            source = index.sources[rows.source[row]]
            key = source.sub_run, source.header.id
            block, done[row] = self._done.get(key, (ALWAYS, -1))
            want[row] = block if rows.last_position[row] > done[row] else NEVER
            self._done[key] = int(rows.last_step[row]), int(rows.last_position[row])
        records = points.concatenate(
            [p.take(p.position > done[p.row]) for p in select.select(index, want)]
        )

        def lines_of(row: int, positions: list[int]) -> Iterator[tuple[int, Line]]:
            for position in positions:
                for line in itertools.starmap(Line, select.load(index, row, position)[2]["lines"]):
                    if line.level >= self._level:
                        yield int(ranks[row]), line

        places = sorted(zip(records.row.tolist(), records.position.tolist(), strict=True))
        streams = [
            lines_of(row, [position for _, position in group])
            for row, group in itertools.groupby(places, key=lambda place: place[0])
        ]
        return heapq.merge(*streams, key=lambda item: item[1].time)
