"""What is known about each input: its files, how far they have been read, and its notes."""

import bisect
import sys
import time
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from tbmux._format.notes import Header, Note, Outlived, locate
from tbmux._reader.files import slices
from tbmux._storage import presence, processes

STREAM = "stream"
_PATH_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Hole(NamedTuple):
    """Damaged bytes that were skipped. If their checksum changes, they may have healed."""

    start: int
    end: int
    checksum: int
    reason: str


class File(msgspec.Struct, eq=False, gc=False, array_like=True):
    """One file of a source."""

    location: bytes
    """Its path, which need not be valid text."""
    source: int
    part: int
    size: int = 0
    mtime: float = 0.0
    offset: int = 0
    """Everything before this has been read."""
    end_checksum: int = 0
    """A checksum of the bytes just before `offset`, by which a replaced file shows."""
    holes: tuple[Hole, ...] = ()
    tail_fault: str | None = None
    """Why the bytes from `offset` on cannot be read."""
    gone: bool = False

    @property
    def path(self) -> str:
        """Where it is."""
        return self.location.decode(*_PATH_ENCODING)

    @property
    def is_cut_off(self) -> bool:
        """Whether it ends inside a record, as it does during a write and after a kill."""
        return self.tail_fault == slices.TORN

    @property
    def is_held_up(self) -> bool:
        """Whether reading has stopped at damage, which is being given time to heal."""
        return self.offset < self.size and not (self.tail_fault or self.gone)


class Source(msgspec.Struct, gc=False, array_like=True):
    """What one process wrote as one rank, or one file of another writer."""

    header: Header
    sub_run: str
    """Where its series go, relative to the merged run."""
    foreign: bool = False
    seen: str = ""
    """The header's `seen` as one string, since a long job's dicts would be slow to load."""
    files: list[File] = []
    """In the order of their parts."""
    cursor: int = 0
    """The position after the last record that was read."""
    last_point: int = -1
    last_note: int = -1
    last_time: float = 0.0
    """When it last wrote a note, on its own host's clock."""
    end: str | None = None
    """`closed`, `exited` or `crashed`, once it has said so."""
    superseded: bool = False
    """Whether a later process, or a later launch, has taken its place."""
    purge_step: int | None = None
    total_steps: int | None = None
    idle: float = 0.0
    open_timers: list[str] = []
    dropped: int = 0
    metadata: dict[str, bytes] = {}
    """For another writer's file: each tag's first SummaryMetadata."""
    plain_tags: bool | None = None
    path_number: int = 0
    """Under --successive, the place of its PATH among the others, counting from 1."""
    still: float = 0.0
    """For how long its training thread had not moved, at its last heartbeat."""
    health_at: int = -1
    error_at: int = -1
    """The positions of its latest health and error, which are too large to be kept here."""
    program_at: int = -1
    """Likewise that of its command and versions."""
    process_started: float | None = None
    before_pruning: dict[str, Outlived] = {}
    """What `outlived` answered, by the other source's id, before pruning moved its records."""

    @classmethod
    def begun_by(
        cls, header: Header, sub_run: str, path_number: int = 0, *, foreign: bool
    ) -> "Source":
        """Return a source of which only the header has been read."""
        seen = "".join(f";{name},{end},{alive}" for name, (end, alive) in header.seen.items())
        return cls(
            msgspec.structs.replace(header, seen={}),
            sub_run,
            foreign,
            seen=seen,
            path_number=path_number,
        )

    def saw(self, other: "Source") -> tuple[int, bool] | None:
        """Return the end of another source when this one began, and whether its process lived."""
        _, found, rest = self.seen.partition(f";{other.header.id},")
        end, _, alive = rest.partition(",")
        return (int(end), alive[0] != "0") if found and end.isdecimal() else None

    def outlived(self, later: "Source", end: int) -> Outlived:
        """Return what it has beyond the `end` that a later source saw."""
        now = Outlived(self.last_point >= end, self.cursor > end)
        part, before = locate(end)[0], self.before_pruning.get(later.header.id, now)
        return Outlived(
            (before if locate(self.last_point)[0] == part else now).has_points,
            (before if locate(self.cursor)[0] == part else now).has_records,
        )

    @property
    def is_stream(self) -> bool:
        """Whether it is a merged stream that is being read for lack of anything else."""
        return self.header.rank_source == STREAM

    @property
    def has_a_damaged_end(self) -> bool:
        """Whether its last bytes cannot be read, in another way than a kill explains."""
        return bool(self.files[-1].tail_fault) and not self.files[-1].is_cut_off

    @property
    def has_finished(self) -> bool:
        """Whether it has ended well. Another writer's file does not say, and is taken to have."""
        return self.foreign or self.end in ("closed", "exited")

    @property
    def curve(self) -> int:
        """Which of a series' curves it adds to: 0 for a lone process, and 1 for a job's rank 0."""
        return self.header.rank + self.header.distributed

    @property
    def precedence(self) -> tuple[int, bool, int, float, str]:
        """Of two sources that have a point in the same place, the greater one's counts."""
        header = self.header
        return self.path_number, not self.foreign, header.sequence, header.started, header.id

    def recency(self) -> tuple[bool, bool, bool, float, int]:
        """Return a sort key: the greatest is the latest launch's, and no worker if possible."""
        header = self.header
        return (
            not self.superseded,
            not header.worker,
            header.distributed,
            header.started,
            header.sequence,
        )

    def is_alive(self, now: float) -> bool:
        """Tell whether its writer is still open. `now` comes from `file_time`."""
        if self.end or self.foreign:
            return False
        alive = processes.is_alive(self.header.process)
        if alive is None:
            silence = min(now - self.files[-1].mtime, abs(time.time() - self.last_time))
            return silence < presence.SILENT_SECONDS
        return alive

    def file(self, part: int) -> File | None:
        """Return the file that holds a part."""
        at = self.index_of(part)
        return self.files[at] if at < len(self.files) and self.files[at].part == part else None

    def index_of(self, part: int) -> int:
        """Return where a part is in `files`, or where it would go."""
        return bisect.bisect_left(self.files, part, key=lambda file: file.part)

    def take_note(self, at: int, wall_time: float, note: Note) -> None:
        """Learn what a note says about the writer."""
        if "outlived" in note:  # this one is not the writer's own
            self.before_pruning = self.before_pruning | note["outlived"]
            return
        self.last_note, self.last_time = at, max(self.last_time, wall_time)
        self.end = note.get("end")
        self.idle = note.get("idle", 0.0)
        self.still = note.get("still", 0.0 if "idle" in note else self.still)
        self.health_at = at if "health" in note else self.health_at
        if "program" in note:
            self.program_at, self.process_started = at, note["program"]["started"]
        if "error" in note:
            self.error_at = at if note["error"] else -1
        self.open_timers = note.get("open_timers", [])
        self.dropped = note.get("dropped", self.dropped)
        self.total_steps = note.get("total_steps", self.total_steps)
        self.plain_tags = note.get("plain_tags", self.plain_tags)
        if (step := note.get("purge_step")) is not None:
            self.purge_step = step if self.purge_step is None else min(step, self.purge_step)
        self.header.launch = note.get("launch", self.header.launch)
        if "world_size" in note:
            self.header.world_size = note["world_size"]
            self.header.distributed = self.header.rank > 0 or note["world_size"] > 1


def file_time(sources: Iterable[Source]) -> float:
    """Return the time now. Files are stamped by the file server, whose clock may be ahead."""
    return max([time.time(), *(source.files[-1].mtime for source in sources)])
