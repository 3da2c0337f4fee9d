"""The tags that a view offers."""

from typing import Any, Literal

from tbmux._board.questions import Question
from tbmux._board.runs import OpenRun
from tbmux._format.names import natural_key
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.scalars import SCALARS

MAX_TAGS = 500

_KINDS = {"scalars": {SCALARS.name}, "media": {CLIPS.name, IMAGES.name}}


class TagsQuestion(Question):
    """For which view, and with which text in them."""

    view: Literal["scalars", "media"]
    text: str = ""


def tags(opened: OpenRun, asked: TagsQuestion) -> dict[str, Any]:
    """Return the first of the matching tags, and how many there are."""
    kinds, text = _KINDS[asked.view], asked.text.casefold()
    known = {(s.full_tag, s.kind_name) for s in opened.run.series() if s.kind_name in kinds}
    matches = [(tag, kind) for tag, kind in known if text in tag.casefold()]
    matches.sort(key=lambda match: (natural_key(match[0]), match))
    listed = [{"tag": tag, "kind": kind} for tag, kind in matches[:MAX_TAGS]]
    return {"tags": listed, "matches": len(matches), "total": len(known)}
