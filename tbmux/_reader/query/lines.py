"""The lines that the ranks printed, interleaved by time."""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np

from tbmux._format.notes import Line
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER

Bookmark = dict[tuple[str, str], tuple[int, int]]
"""For each sub-run and source id: the block and the position of the last record that was given."""


def lines_after(selection: Selection, bookmark: Bookmark) -> Iterator[tuple[int, Line]]:
    """Yield the rank and the line for those after the bookmark, which is moved to the end."""
    segments = selection.segments
    from_block, given = np.full(len(segments), NEVER), np.full(len(segments), -1)
    for row, number in enumerate(segments.source.tolist()):
        key = selection.sources[number].sub_run, selection.sources[number].header.id
        block, given[row] = bookmark.get(key, (ALWAYS, -1))
        from_block[row] = block if segments.last_position[row] > given[row] else NEVER
        bookmark[key] = int(segments.last_step[row]), int(segments.last_position[row])
    records = selection.points(from_block)
    records = records.take(records.position > given[records.segment])

    def lines_of(row: int, positions: list[int]) -> Iterator[tuple[int, Line]]:
        for position in positions:
            for line in selection.item(row, position).note["lines"]:
                yield int(selection.rank[row]), line

    places = sorted(zip(records.segment.tolist(), records.position.tolist(), strict=True))
    streams = [
        lines_of(row, [position for _, position in group])
        for row, group in itertools.groupby(places, key=lambda place: place[0])
    ]
    return heapq.merge(*streams, key=lambda item: item[1].time)
