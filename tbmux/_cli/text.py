"""What the commands' output has in common. It fits 80 columns, and is plain through a pipe."""

import os
import textwrap
from collections.abc import Sequence

import click

from tbmux._format.text import printable
from tbmux._reader.model.launches import DEAD, RUNNING, STALLED

WIDTH = 80

_COLOURS: dict[str, str] = {RUNNING: "green", STALLED: "yellow", DEAD: "red"}
_COLOURS |= dict.fromkeys(["crashed", "stuck", "killed"], "red")


def short(path: str) -> str:
    """Spell a path relative to the working directory, if it is inside it."""
    return path.removeprefix(f"{os.getcwd()}/") if path != os.getcwd() else "."


def counted(number: int, noun: str) -> str:
    """Write a number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float | None) -> str:
    """Write seconds as a clock does. A week is 168:00:00."""
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def one_line(text: str) -> str:
    """Make a user's text harmless in a row or a sentence."""
    return " ".join(printable(text).split())


def shortened(text: str, width: int) -> str:
    """Cut text to a width."""
    return text if len(text) <= width else f"{text[: max(width - 2, 0)]}.."[: max(width, 0)]


def wrapped(text: str, margin: str, first_margin: str = "") -> str:
    """Break a sentence, which may quote a user's text, into lines."""
    return textwrap.fill(
        one_line(text),
        WIDTH,
        initial_indent=first_margin,
        subsequent_indent=margin,
        break_on_hyphens=False,
    )


def aligned(rows: Sequence[Sequence[str]], sides: str, *, is_halted: bool = False) -> list[str]:
    """Pad cells on the `sides`, such as "<>>", and colour the states. A halted job has no green."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    states = [at for at, heading in enumerate(rows[0]) if heading in ("state", "outcome")]
    colours = _COLOURS | ({RUNNING: "yellow"} if is_halted else {})
    lines = []
    for row in rows:
        padded = [f"{c:{side}{width}}" for c, side, width in zip(row, sides, widths, strict=True)]
        for at in states:
            if colour := colours.get(row[at].rpartition(" ")[2]):
                padded[at] = padded[at].replace(row[at], click.style(row[at], fg=colour))
        lines.append("  ".join(padded).rstrip())
    return lines
