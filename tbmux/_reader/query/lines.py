"""The lines that the ranks printed, interleaved by time."""

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tbmux._format.notes import Line
from tbmux._kinds.lines import BLOCK_SECONDS
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER

Bookmark = dict[tuple[str, str], tuple[int, int]]
"""For each sub-run and source id: the block and the position of the last record that was given."""
Key = tuple[int, int, int]
"""Puts records in order: the millisecond, the source and the position."""

_GROWTH, _MAX_RECORDS = 32, 2**16
"""To find a span of steps takes reading much on either side. So the spans are few and long."""


class Printed(NamedTuple):
    """Lines that one rank has stored together."""

    key: Key
    rank: int
    lines: list[Line]


def after(selection: Selection, bookmark: Bookmark) -> Iterator[tuple[int, Line]]:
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


def newest_first(selection: Selection, before: Key | None) -> Iterator[Printed]:
    """Yield each record before a key.

    This costs the same in a job's fourth week as in its first minute. Lines are stored in blocks
    whose step is the second at which they began, so it reads ever longer spans of steps, backwards.
    """
    segments, span = selection.segments, BLOCK_SECONDS
    top = NEVER if before is None else before[0] // 1000
    newest = NEVER  # the blocks after this second have been given
    while (has_more := segments.min_step <= top).any():
        # Skip the time in which the job was not running.
        top = min(top, int(segments.last_step[has_more].max()))
        bottom = top - span
        found = selection.points(bottom - BLOCK_SECONDS, top)
        # A rank that prints very fast uses up seconds ahead of the clock. Its blocks decide.
        seconds = np.nan_to_num(found.wall_time).clip(found.step, found.step + BLOCK_SECONDS)
        inside = np.flatnonzero((bottom <= seconds) & (seconds < newest))
        columns = [
            (seconds[inside] * 1000).astype(np.int64),
            segments.source[found.segment[inside]],
            found.position[inside],
        ]
        order = np.lexsort(columns[::-1])[::-1]
        keys = zip(*(column[order].tolist() for column in columns), strict=True)
        for key, row in zip(keys, found.segment[inside[order]].tolist(), strict=True):
            if before is None or key < before:
                lines = selection.item(row, key[2]).note["lines"]
                yield Printed(key, int(selection.rank[row]), lines)
        if bottom <= segments.min_step.min():
            return
        longest = _MAX_RECORDS * (span + BLOCK_SECONDS) // max(found.size, 1)
        newest, top, span = bottom, bottom - 1, min(_GROWTH * span, longest) + 1
