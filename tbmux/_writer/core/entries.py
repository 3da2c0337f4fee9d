"""What a caller can put into a recorder's inbox, besides a scalar."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tbmux._format.health import Error
from tbmux._format.notes import Line, Note
from tbmux._kinds.kind import Logged
from tbmux._kinds.media import Media
from tbmux._writer.process.threads import Bell


class InboxEntry:
    """The base of the classes below."""


@dataclass(eq=False)
class Record(InboxEntry):
    """Framed events that are ready for the file."""

    data: bytes | bytearray
    items: int = 1
    """How many things the user logged; none for a heartbeat."""
    has_scalars: bool = False
    """Whether it has to stay behind the scalars that were logged before it."""
    logged: Logged | None = None
    """Its points, if a later one can hide them."""


@dataclass(eq=False)
class PendingMedia(InboxEntry):
    """A clip, image or the like. The encode thread gets it too, and fills in `record`."""

    tag: str
    wall_time: float
    step: int
    media: Media | None
    """None once it is encoded, which frees its memory."""
    size: int
    record: Record | None = None


@dataclass(eq=False)
class Lines(InboxEntry):
    """Printed output. The store thread calls `cut` to get its lines."""

    cut: Callable[[], Iterable[Line]]


class Barrier(InboxEntry):
    """An entry that nothing overtakes, and that waits for the media before it."""


@dataclass(eq=False)
class Declaration(Barrier):
    """A note such as `purge_step`, which is written once however often it is made."""

    note: Note


@dataclass(eq=False)
class Flush(Barrier):
    """A request to store all before it. The store thread sets the flags and rings the bell."""

    asked_at: float = field(default_factory=time.monotonic)
    bell: Bell = field(default_factory=Bell)
    tried: bool = False
    stored: bool = False


@dataclass(eq=False)
class Close(Flush):
    """A flush that also ends the file, with the reason: closed, exited or crashed."""

    reason: str = "closed"
    error: Error | None = None
