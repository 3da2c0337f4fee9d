"""The answer of the Logs view: the ranks' lines, a page at a time from the newest back."""

from typing import Annotated, Any

import msgspec

from tbmux._board.questions import Count, LaunchQuestion
from tbmux._board.runs import OpenRun
from tbmux._format.text import label_of, printable

PAGE = 200

_MAX_RECORDS_SEARCHED, _MAX_CHARACTERS = 10_000, 4000


class LogsQuestion(LaunchQuestion):
    """Which lines. `before` is the `earlier` of the page that follows."""

    ranks: str = "all"
    level: Count = 0
    text: str = ""
    before: Annotated[str, msgspec.Meta(pattern=r"^(-?[0-9]{1,16}(_[0-9]{1,19}){2})?$")] = ""


def logs(opened: OpenRun, asked: LogsQuestion) -> dict[str, Any]:
    """Return a page of lines, oldest first. A search for rare text may return an empty one.

    `newest` is the millisecond at which the page ends, and `earlier` is None on the first page.
    """
    before: Any = tuple(map(int, asked.before.split("_"))) if asked.before else None
    wanted, lines, earlier = asked.text.casefold(), list[dict[str, Any]](), None
    newest = None
    launch = None if asked.launch is None else opened.run.launch(asked.launch)
    records = opened.run.lines_backwards(asked.ranks, launch, before)
    for searched, (key, rank, printed) in enumerate(records, 1):
        millisecond, source, position = key
        newest = millisecond if newest is None else newest
        for number, line in enumerate(printed):
            text = printable(line.text)
            if line.level >= asked.level and wanted in text.casefold():
                lines.append(
                    {
                        "id": [source, position, number],
                        "time": line.time,
                        "rank": rank,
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
