"""How a printed line looks when it is shown again."""

from __future__ import annotations

import logging
import re
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `tbmux run` loads this module before a program starts, and so keeps it light
    from tbmux._format.notes import Line

CONSOLE = ("stdout", "stderr")

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def without_escapes(text: str) -> str:
    """Remove colours and cursor movements."""
    return _ESCAPE_SEQUENCE.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Return text that cannot steer a terminal. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], without_escapes(text))


def label_of(line: Line) -> str:
    """Return a line's level, such as "INFO", or the stream that it was printed to."""
    return line.source if line.source in CONSOLE else str(logging.getLevelName(line.level))


def prefixed(line: Line, rank: int | None = None, *, utc: bool = False) -> str:
    """Put the time, any rank, and the level or stream in front of each line of the text."""
    try:
        moment = time.gmtime(line.time) if utc else time.localtime(line.time)
    except (OverflowError, OSError, ValueError):
        moment = time.gmtime(0)
    when = time.strftime("%Y-%m-%d %H:%M:%S" + "Z" * utc, moment)
    label = label_of(line)
    prefix = f"{when} {label} " if rank is None else f"{when} [rank {rank}] {label} "
    return prefix + line.text.replace("\n", "\n" + prefix)
