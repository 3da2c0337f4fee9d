"""tbmux's own records: the header of a rank file, and the notes that follow it."""

import json
import struct
from typing import Annotated, Literal, NamedTuple, TypedDict

import msgspec
from msgspec import Meta

from tbmux._format import events, wire
from tbmux._format.health import Count, Error, Fingerprint, Health

FORMAT_VERSION = 2
"""The format that this release writes, and the highest that it reads."""
HEARTBEAT_SECONDS = 5.0
MAX_RANK = 2**30
MAX_WORLD_SIZE = 2**20
"""No more ranks than this are looked for, whatever a header says."""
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


Step = Annotated[int, Meta(ge=-events.MAX_STEP, le=events.MAX_STEP)]
Seconds = Annotated[float, Meta(ge=-1e18, le=1e18)]  # which rules out NaN
WorldSize = Annotated[int, Meta(ge=1, le=MAX_RANK)]


class NewerFormatError(ValueError):
    """A rank file was written by a later tbmux."""


class Header(msgspec.Struct, gc=False):
    """Describes a source: what one process wrote as one rank, in one or more files."""

    id: str
    rank: Annotated[int, Meta(ge=0, le=MAX_RANK)]
    part: Annotated[int, Meta(ge=0, le=2**22)] = 0
    world_size: WorldSize | None = None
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
    started: Seconds = 0.0
    sequence: Count = 0
    """One more than that of any source of this rank that was in the directory at the start."""
    seen: dict[str, tuple[Count, Count]] = {}
    """For the latest of those sources: their end then, and 1 if their process was alive."""

    def records(self, wall_time: float) -> bytes:
        """Return a rank file's first records. The header is there twice, to survive damage."""
        content = {"format": FORMAT_VERSION, **msgspec.structs.asdict(self)}
        note = events.note_record(wall_time, {"header": content})
        return events.version_record(wall_time, 2) + note + note


class Line(NamedTuple):
    """One line that a logger or the console printed."""

    time: Seconds
    level: int
    source: str
    """The logger's name, or `stdout` or `stderr`."""
    text: str


class Outlived(NamedTuple):
    """What a source wrote after a later one had noted its size, and so beside that one.

    Say B began when A's file had 900 bytes, and A then logged a point at 1,000. Pruning may move
    that point to 300, where it would seem to come before B, which would then replace it.
    """

    has_points: bool
    has_records: bool


LineFields = tuple[float, int, str, str]
"""A `Line`, or a plain tuple of its fields, which the garbage collector need not follow."""


class Program(TypedDict):
    """What a rank's process is running."""

    started: Seconds
    """When this launch began for this rank, on the clock of the header's `started`."""
    command: list[str]
    """`sys.argv`, masked."""
    commit: str | None
    """The full hash of HEAD."""
    versions: dict[str, str]
    """Those of `python` and `tbmux`, and of `torch` if it has been imported."""


class Note(TypedDict, total=False):
    """The JSON that tbmux adds to an event. docs/format.md explains each key."""

    header: Header
    program: Program
    run: str
    reduce: Literal["mean", "sum", "min", "max"]
    accumulate: bool
    timer: bool
    lines: list[Line]
    purge_step: Step
    total_steps: Step
    plain_tags: bool
    world_size: WorldSize
    launch: str
    idle: Seconds
    open_timers: list[str]
    still: Seconds
    health: Health
    error: Error | None
    fingerprint: Fingerprint
    dropped: Count
    end: str
    pruned: tuple[Literal["audio", "images"], str]
    outlived: dict[str, Outlived]
    inputs: dict[str, str]
    cut: dict[str, Step]


class Extras(NamedTuple):
    """What tbmux's fields of one event say."""

    note: Note
    weight: float
    exact: float | None


class _OnlyLines(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    lines: list[Line]


LINES_START = b'{"lines":'
_decode_lines = msgspec.json.Decoder(_OnlyLines).decode


def only_lines(text: bytes) -> Note | None:
    """Parse the usual note of printed lines, several times as fast. Return None for any other."""
    try:
        return {"lines": _decode_lines(text).lines} if text.startswith(LINES_START) else None
    except (msgspec.DecodeError, ValueError):
        return None


def extras_of(payload: bytes) -> Extras:
    """Read tbmux's fields of an event. Raises ValueError if they are malformed or too new."""
    note: Note = {}
    doubles: dict[int, float] = {}
    for number, kind, start, end in wire.fields(payload, 0, len(payload)):
        if (number, kind) == (events.NOTE, wire.BYTES):
            text = payload[start:end]
            # msgspec's own parser refuses lone surrogates, which a printed line may have.
            note = only_lines(text) or _checked(json.loads(text))
        elif kind == wire.FIXED64:
            doubles[number] = struct.unpack_from("<d", payload, start)[0]
    return Extras(note, doubles.get(events.WEIGHT, 1.0), doubles.get(events.EXACT))


def _checked(content: object) -> Note:
    match content:
        case {"header": {"format": int(version)}} if version > FORMAT_VERSION:
            raise NewerFormatError(version)
    try:
        return msgspec.convert(content, Note)
    except msgspec.ValidationError as error:
        raise ValueError(f"a note is malformed: {error}") from error
