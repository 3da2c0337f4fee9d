"""What a caller can put into a recorder's inbox, besides a scalar."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tbmux._format.health import Error
from tbmux._format.notes import LineFields, Note
from tbmux._kinds.kind import Logged
from tbmux._kinds.media import Media
from tbmux._kinds.scalars import Key
from tbmux._writer.process.threads import Bell

ENTRY_BYTES = 2**9
"""What an entry's own objects take, beside its data."""


class InboxEntry:
    """The base of the classes below."""

    __slots__ = ()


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
    tags: Sequence[str] = ()
    """Those whose earlier points it has to stay behind."""

    @property
    def size(self) -> int:
        """The memory that it takes."""
        return len(self.data) + ENTRY_BYTES * (2 if self.logged else 1)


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

    @classmethod
    def of(cls, tag: str, wall_time: float, step: int, media: Media) -> "PendingMedia":
        """Make one for media that has not been encoded."""
        return cls(tag, wall_time, step, media, media.size + ENTRY_BYTES)


Item = tuple[str | Key, float, int, float] | PendingMedia | Record
"""What one call logs. The tuple is a scalar: its tag, value, step and time."""


class Arrival(Protocol):
    """Something that a device will deliver. `_writer/devices` has the kinds that there are."""

    def has_arrived(self) -> bool:
        """Look at the host's memory. This is no call to the device, so any thread may make it."""

    def may_ask(self) -> bool:
        """Tell whether `ask` is allowed, which it is not while this thread captures a graph."""

    def ask(self) -> bool:
        """Tell whether the device has finished, and raise if it has failed. Never wait."""

    def collect(self) -> Any:
        """Return what has arrived, and free its room. This is no call to the device either."""


@dataclass(eq=False, slots=True)
class Deferred(InboxEntry):
    """A call whose data is still on a device. The store thread finishes it when that is here."""

    tags: Sequence[str]
    arrival: Arrival
    finish: Callable[[Any], Item | None]
    """Takes what was collected."""
    is_done: bool = False
    """Whether the device is known to be through with it."""
    loss: str = ""
    """Why it will never arrive."""
    awaited_since: float = 0.0

    @classmethod
    def scalar(cls, key: str | Key, value: Arrival, step: int, wall_time: float) -> "Deferred":
        """Make one for a scalar of which only the value is missing."""
        tag = key if isinstance(key, str) else key.tag
        return cls((tag,), value, lambda number: (key, number, step, wall_time))

    def is_settled(self) -> bool:
        """Tell whether there is nothing left to wait for."""
        return self.is_done or self.arrival.has_arrived()

    def ask(self) -> bool:
        """Do the same by asking the device, which our threads must not."""
        try:
            if not self.is_done and self.arrival.may_ask() and self.arrival.ask():
                self.is_done = True
        except RuntimeError as error:
            self.give_up(f"its device has failed: {str(error).partition(chr(10))[0]}")
        return self.is_done

    def give_up(self, reason: str) -> None:
        """Have it dropped, unless it has arrived after all."""
        if not self.is_settled():
            self.loss, self.is_done = reason, True


@dataclass(eq=False)
class Lines(InboxEntry):
    """Printed output. The store thread calls `cut` to get its lines."""

    cut: Callable[[], Iterable[LineFields]]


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
    ends_file: bool = True
    """False if a copy of it does that later, because a device has yet to deliver."""
