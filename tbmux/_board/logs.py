"""The answer of the Logs view: the ranks' lines, a page at a time from the newest back."""

from typing import Annotated, Any

import msgspec

from tbmux._board.questions import Count, LaunchQuestion
from tbmux._board.runs import OpenRun
from tbmux._format.text import label_of, printable

PAGE = 200

_MAX_RECORDS_SEARCHED = 50_000
"""For one answer. The page asks on until it has enough, and shows what it has meanwhile."""
_RECORDS_SEARCHED_AGAIN = 1000
"""A rank's lines can arrive after other ranks' later ones."""
_MAX_CHARACTERS, _MAX_IN_A_LONG_TEXTS_LINE = 20_000, 2000


class LogsQuestion(LaunchQuestion):
    """Which lines. `before` is the `earlier` of the page that follows."""

    ranks: str = "all"
    level: Count = 0
    text: str = ""
    before: Annotated[str, msgspec.Meta(pattern=r"^(-?[0-9]{1,16}(_[0-9]{1,19}){2})?$")] = ""
    since: int | None = None
    """The `newest` of an earlier answer. The search ends a little before that."""


def logs(opened: OpenRun, asked: LogsQuestion) -> dict[str, Any]:
    """Return a page of lines, oldest first. A search for rare text may return an empty one.

    `newest` is the millisecond at which the page ends, and `earlier` is None on the first page.
    """
    before: Any = tuple(map(int, asked.before.split("_"))) if asked.before else None
    wanted, lines, earlier = asked.text.casefold(), list[dict[str, Any]](), None
    newest, again = None, 0
    launch = None if asked.launch is None else opened.run.launch(asked.launch)
    records = opened.run.lines_backwards(asked.ranks, launch, before, asked.level)
    for searched, (key, rank, printed) in enumerate(records, 1):
        millisecond, source, position = key
        newest = millisecond if newest is None else newest
        again += asked.since is not None and millisecond < asked.since
        for number, line in enumerate(printed):
            if wanted in (text := printable(line.text)).casefold():
                lines.append(
                    {
                        "id": [source, position, number],
                        "time": line.time,
                        "rank": rank,
                        "level": line.level,
                        "label": label_of(line),
                        "text": _shortened(text),
                    }
                )
        is_enough = len(lines) >= PAGE or again >= _RECORDS_SEARCHED_AGAIN
        if is_enough or searched >= _MAX_RECORDS_SEARCHED:
            earlier = "_".join(map(str, key))
            break
    lines.sort(key=lambda line: (line["time"], line["id"]))
    return {"lines": lines, "earlier": earlier, "newest": newest}


def _shortened(text: str) -> str:
    """Keep both ends of a long text and of its lines: a traceback's last begins with the error."""
    if len(text) <= _MAX_CHARACTERS:
        return text
    text = "\n".join(_ends(line, _MAX_IN_A_LONG_TEXTS_LINE) for line in text.split("\n"))
    return _ends(text, _MAX_CHARACTERS)


def _ends(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} [… cut here; `tbmux logs` has it all …] {text[-most // 2 :]}"
