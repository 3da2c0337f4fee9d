"""The tags that the Scalars view offers."""

from typing import Any

from tbmux._board.questions import Question
from tbmux._board.runs import OpenRun
from tbmux._format.names import natural_key
from tbmux._kinds.scalars import SCALARS

MAX_TAGS = 500


class TagsQuestion(Question):
    """With which text in them."""

    text: str = ""


def tags(opened: OpenRun, asked: TagsQuestion) -> dict[str, Any]:
    """Return the first of the matching tags, and how many match."""
    known = {series.full_tag for series in opened.run.series() if series.kind is SCALARS}
    matches = [tag for tag in known if asked.text.casefold() in tag.casefold()]
    matches.sort(key=lambda tag: (natural_key(tag), tag))
    return {"tags": matches[:MAX_TAGS], "matches": len(matches)}
