"""tbmux's own records: the header of a rank file, and the notes that follow it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from tbmux._format import events
from tbmux._format.events import Note

FORMAT_VERSION = 1
HEARTBEAT_SECONDS = 5.0
SCRIPT_LAUNCH = "script-"
"""Begins the id of a launch that no launcher named."""

BORROWED_RANK = "borrowed"
"""The `rank_source` of a child that has no rank of its own, and is no DataLoader worker."""

PART_SHIFT = 40
"""A position in a source is `part << PART_SHIFT | offset`."""


def position(part: int, offset: int) -> int:
    """Return a number that orders the bytes of all files of one source."""
    return part << PART_SHIFT | offset


def locate(at: int) -> tuple[int, int]:
    """Undo `position`."""
    return at >> PART_SHIFT, at & (1 << PART_SHIFT) - 1


class NewerFormatError(ValueError):
    """A rank file was written by a later tbmux."""


@dataclass
class Header:
    """Describes a source: what one process wrote as one rank, in one or more files."""

    id: str
    rank: int
    part: int = 0
    world_size: int | None = None
    distributed: bool = True
    """False for a one-process job, whose tags stay as they are."""
    rank_source: str = ""
    launch: str | None = None
    family: str = ""
    """Shared by a script and the children it starts."""
    worker: bool = False
    """True for a process that borrows its parent's rank, such as a DataLoader worker."""
    host: str = ""
    process: str = ""
    started: float = 0.0
    sequence: int = 0
    """One more than that of any source of this rank that was in the directory at the start."""
    seen: dict[str, list[int]] = field(default_factory=dict)
    """For the latest of those sources: their end then, and 1 if their process was alive."""

    def records(self, wall_time: float) -> bytes:
        """Return a rank file's first records. The header is there twice, to survive damage."""
        note = events.note_record(wall_time, {"header": {"format": FORMAT_VERSION, **vars(self)}})
        return events.version_record(wall_time, 2) + note + note

    @classmethod
    def parse(cls, content: Note) -> "Header":
        """Read a header note. Raises ValueError if it is malformed or too new."""
        version = content.get("format")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise NewerFormatError(version)
        known = {f.name: content[f.name] for f in fields(cls) if f.name in content}
        if not {"id", "rank"} <= known.keys():
            raise ValueError("a header has no id or no rank")
        _check(known, _HEADER_CHECKS)
        return cls(**known)


class Line(NamedTuple):
    """One line that a logger or the console printed."""

    time: float
    level: int
    source: str
    """The logger's name, or `stdout` or `stderr`."""
    text: str


def _is(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


def _between(low: int, high: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int) and low <= value <= high


def _list_of(*checks: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, list)
        and len(value) == len(checks)
        and all(check(item) for check, item in zip(checks, value, strict=True))
    )


def _each(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(check, value))


def _mapping_to(check: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


MAX_RANK = 2**30
_text, _number = _is(str), _is(int, float)
_step = _between(-events.MAX_STEP, events.MAX_STEP)

_HEADER_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("id", "rank_source", "family", "host", "process"), _text),
    **dict.fromkeys(("distributed", "worker"), _is(bool)),
    "rank": _between(0, MAX_RANK),
    "part": _between(0, 2**22),
    "world_size": lambda value: value is None or _between(1, MAX_RANK)(value),
    "launch": _is(str, type(None)),
    "started": _number,
    "sequence": _is(int),
    "seen": _mapping_to(_list_of(_is(int), _is(int))),
}
_NOTE_CHECKS: dict[str, Callable[[Any], bool]] = {
    "header": _is(dict),
    "run": _text,
    "reduce": lambda value: value in events.REDUCTIONS,
    "timer": _is(bool),
    "lines": _each(_list_of(_number, _is(int), _text, _text)),
    "purge_step": _step,
    "total_steps": _step,
    "world_size": _between(1, MAX_RANK),
    "launch": _text,
    "idle": _number,
    "open_timers": _each(_text),
    "dropped": _is(int),
    "end": _text,
    "inputs": _mapping_to(_text),
    "cut": _mapping_to(_step),
}


def _check(content: Note, checks: dict[str, Callable[[Any], bool]]) -> None:
    for key, value in content.items():
        if key in checks and not checks[key](value):
            raise ValueError(f"a note has a malformed {key!r}")


def checked_extras(payload: bytes) -> events.Extras:
    """Read tbmux's fields of an event, and raise ValueError unless each has its proper type."""
    extras = events.read_extras(payload)
    _check(extras.note, _NOTE_CHECKS)
    return extras
