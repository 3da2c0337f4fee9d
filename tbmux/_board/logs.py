"""The answer of the Logs view: the ranks' lines, a page at a time from the newest back.

A page costs the same in a job's fourth week as in its first minute. Lines are stored in blocks
whose step is the second at which they began, so the search reads ever longer spans of steps,
backwards, until it has enough.
"""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from tbmux._board.questions import Count, Question
from tbmux._board.runs import Run
from tbmux._format.text import label_of, printable
from tbmux._kinds.lines import BLOCK_SECONDS, LINES
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER

PAGE = 200

_MAX_RECORDS_SEARCHED, _MAX_CHARACTERS = 10_000, 4000

_Key = tuple[int, int, int]
"""Puts records in order: the millisecond, the source and the position."""


class LogsQuestion(Question):
    """Which lines. `before` is the `earlier` of the page that follows."""

    ranks: str = "all"
    level: Count = 0
    text: str = ""
    before: Annotated[str, msgspec.Meta(pattern=r"^(-?[0-9]{1,16}(_[0-9]{1,19}){2})?$")] = ""


def _newest_first(selection: Selection, before: _Key | None) -> Iterator[tuple[_Key, int]]:
    """Yield the key and the segment of each record before a key."""
    segments, span = selection.segments, 1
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
        for at in np.lexsort(columns[::-1])[::-1]:
            key = int(columns[0][at]), int(columns[1][at]), int(columns[2][at])
            if before is None or key < before:
                yield key, int(found.segment[inside[at]])
        if bottom <= segments.min_step.min():
            return
        newest, top, span = bottom, bottom - 1, 4 * span


def logs(run: Run, asked: LogsQuestion) -> dict[str, Any]:
    """Return a page of lines, oldest first. A search for rare text may return an empty one.

    `newest` is the millisecond at which the page ends, and `earlier` is None on the first page.
    """
    selection = run.reader.select(lambda series: series.kind is LINES, asked.ranks)
    before: Any = tuple(map(int, asked.before.split("_"))) if asked.before else None
    wanted, lines, earlier = asked.text.casefold(), list[dict[str, Any]](), None
    newest = None
    for searched, (key, segment) in enumerate(_newest_first(selection, before), 1):
        millisecond, source, position = key
        newest = millisecond if newest is None else newest
        for number, line in enumerate(selection.item(segment, position).note["lines"]):
            text = printable(line.text)
            if line.level >= asked.level and wanted in text.casefold():
                lines.append(
                    {
                        "id": [source, position, number],
                        "time": line.time,
                        "rank": int(selection.rank[segment]),
                        "level": line.level,
                        "label": label_of(line),
                        "text": text[:_MAX_CHARACTERS] + " …" * (len(text) > _MAX_CHARACTERS),
                    }
                )
        if len(lines) >= PAGE or searched >= _MAX_RECORDS_SEARCHED:
            earlier = "_".join(map(str, key))
            break
    lines.sort(key=lambda line: (line["time"], line["id"]))
    return {"lines": lines, "earlier": earlier, "newest": newest}
