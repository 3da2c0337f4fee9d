"""`tbmux profile`, for people."""

import click

from tbmux._cli.text import WIDTH, aligned, counted, one_line, short, shortened, wrapped
from tbmux._diagnose.timing import wording
from tbmux._diagnose.timing.costs import Profile

_WIDEST_CELL = 24


def _heading(label: str, run: str, profile: Profile) -> list[str]:
    name = click.style(label + one_line(short(run)), bold=True)
    return [name, wrapped(wording.about(profile), "  ", "  " * bool(label))]


def render(runs: list[str], own: Profile, other: Profile | None = None) -> str:
    """Return the whole report, on one launch or on two."""
    if other is None:
        lines = _heading("", runs[0], own)
    else:
        lines = [*_heading("This: ", runs[0], own), *_heading("Other: ", runs[1], other)]
    lines += ["", wrapped(wording.verdict(own, other), "")]
    heading, rows, more = wording.table(own, other)
    if rows:
        figures = aligned([row[1:] for row in [heading, *rows]], ">" * (len(heading) - 2) + "<")
        room = max(WIDTH - 2 - max(map(len, figures)), _WIDEST_CELL)
        # The line's number is at the end, and says more than the function's name.
        places = [one_line(row[0]) for row in [heading, *rows]]
        places = [p if len(p) <= room else shortened(p[::-1], room)[::-1] for p in places]
        lines += ["", *aligned(list(zip(places, figures, strict=True)), "<<")]
    if more:
        lines.append(f"and {counted(more, 'more place')}; --json lists them")
    return "\n".join(
        lines + [line for n in wording.notes(own, other) for line in ("", wrapped(n, ""))]
    )
