"""The answer of the Profile view: what `tbmux profile` says."""

from typing import Any

from tbmux._board.questions import LaunchQuestion
from tbmux._board.runs import OpenRun, Recent
from tbmux._diagnose.timing import wording
from tbmux._diagnose.timing.costs import Profile
from tbmux._diagnose.timing.profile import take_profile
from tbmux._format.text import printable


class ProfileQuestion(LaunchQuestion):
    """With which run's latest launch to compare."""

    other: str | None = None


def _profile(opened: OpenRun, number: int | None) -> Profile:
    def take() -> Profile:
        return take_profile(opened.run, opened.run.launch(number))

    with opened.lock:
        recent = opened.kept(("profile", number), lambda: Recent(take))
        return recent.answer(opened.version, lambda _: False)


def profile(opened: OpenRun, asked: ProfileQuestion, other: OpenRun | None) -> dict[str, Any]:
    """Return the sentences and the table."""
    own, theirs = _profile(opened, asked.launch), _profile(other, None) if other else None
    heading, rows, more = wording.table(own, theirs)
    return {
        "launches": len(opened.run.launches()),
        "about": [wording.about(each) for each in (own, theirs) if each],
        "verdict": printable(wording.verdict(own, theirs)),
        "heading": heading,
        "rows": [list(map(printable, row)) for row in rows],
        "more": more,
        "notes": wording.notes(own, theirs),
    }
