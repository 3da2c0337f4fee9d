"""The lines that the ranks printed, interleaved by time.

The exception that ended a process counts as its last line, of the level ERROR. A script prints its
traceback to stderr, which is saved as WARNING or not at all, so a filter would miss the one error
that matters. It is left out where the filter passes the printed one.
"""

import heapq
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tbmux._format.notes import Line
from tbmux._format.ranks import RankSet
from tbmux._kinds.lines import BLOCK_SECONDS, LINES, TAG
from tbmux._reader.files.items import Item, note_at
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.series import Series

Bookmark = dict[tuple[str, str], tuple[int, int]]
"""For each sub-run and source id: the block and the position of the last record that was given."""
Key = tuple[int, int, int]
"""Puts records in order: the millisecond, the source and the position."""

_CRASH = "<crash>"
"""The source of such a line. In a bookmark it stands in the place of the sub-run."""
_GROWTH, _MAX_RECORDS = 8, 2**16
"""Each span of steps has to be searched for in each rank's files. So the spans are few and long."""


class Printed(NamedTuple):
    """Lines that one rank has stored together."""

    key: Key
    rank: int
    lines: list[Line]


class Asked(NamedTuple):
    """Which lines are wanted."""

    selection: Selection
    """The segments of lines."""
    crashed: list[int]
    """The numbers of the sources that an exception has ended."""
    level: int


def ask(selection: Selection, sources: Iterable[int], ranks: str, level: int) -> Asked:
    """Look for crashes among those of some sources that have one of the ranks."""
    every = selection.sources
    crashed = [n for n in sources if every[n].error_at >= 0 and not every[n].has_finished]
    held = RankSet(ranks).holds(np.array([every[n].header.rank for n in crashed], np.int64))
    return Asked(selection, [*itertools.compress(crashed, held)], level)


def after(asked: Asked, bookmark: Bookmark) -> Iterator[tuple[int, Line]]:
    """Yield the rank and the line for those after the bookmark, which is moved to the end.

    Programs read these as what was printed. So crashes join them only at a level that hides stderr.
    """
    crashes = []
    for number in asked.crashed if asked.level > logging.WARNING else []:
        source = asked.selection.sources[number]
        if (key := (_CRASH, source.header.id)) not in bookmark:
            bookmark[key] = NEVER, NEVER
            crashes += [(source.header.rank, line) for line in _crash(asked, number)]
    crashes.sort(key=_time)
    lines = heapq.merge(*_stored_after(asked.selection, bookmark), crashes, key=_time)
    return (each for each in lines if each[1].level >= asked.level)


def newest_first(asked: Asked, before: Key | None) -> Iterator[Printed]:
    """Yield each record before a key. One whose lines are all below the level is left empty."""
    sources = asked.selection.sources
    keys = [(int(sources[number].last_time * 1000), number, 0) for number in asked.crashed]
    crashes = (
        Printed(key, sources[key[1]].header.rank, _crash(asked, key[1]))
        for key in sorted(keys, reverse=True)
        if before is None or key < before
    )
    stored = _stored_before(asked.selection, before)
    for key, rank, lines in heapq.merge(stored, crashes, key=lambda each: each.key, reverse=True):
        yield Printed(key, rank, [line for line in lines if line.level >= asked.level])


def _time(ranked: tuple[int, Line]) -> float:
    return ranked[1].time


def _crash(asked: Asked, number: int) -> list[Line]:
    """Return a source's exception as a line, or none if its last lines show it already."""
    source, segments = asked.selection.sources[number], asked.selection.segments
    if not (error := note_at(source, source.error_at).get("error")):
        return []
    text = error["traceback"].rstrip() or f"{error['type']}: {error['message']}"
    ending = text.rpartition("\n")[2].strip()
    for position in segments.last_position[segments.source == number].tolist():
        last_lines = note_at(source, position).get("lines", [])
        if any(line.level >= asked.level and ending in line.text for line in last_lines):
            return []
    noted = Item(Series(source.sub_run, TAG, LINES.name), source, source.error_at).event.wall_time
    return [Line(noted, logging.ERROR, _CRASH, text)]


def _stored_after(selection: Selection, bookmark: Bookmark) -> list[Iterator[tuple[int, Line]]]:
    """Return each segment's new lines."""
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
    return [
        lines_of(row, [position for _, position in group])
        for row, group in itertools.groupby(places, key=lambda place: place[0])
    ]


def _stored_before(selection: Selection, before: Key | None) -> Iterator[Printed]:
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
        blocks = bottom - BLOCK_SECONDS, top
        found = selection.around_blocks(*blocks).points(*blocks)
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
        longest = _MAX_RECORDS * (span + BLOCK_SECONDS) // max(len(inside), 1)
        newest, top, span = bottom, bottom - 1, min(_GROWTH * span, longest) + 1
