"""A run is a series of launches, and in each launch every rank makes one attempt."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tbmux._format.arrays import Array
from tbmux._format.health import Error, Health
from tbmux._format.tracebacks import Signal

State = Literal["running", "finished", "stalled", "dead", "missing"]
RUNNING: State = "running"
FINISHED: State = "finished"
STALLED: State = "stalled"
DEAD: State = "dead"
MISSING: State = "missing"


class RankGroup(NamedTuple):
    """Ranks that belong together, such as those of one host."""

    name: str
    ranks: list[int]


class Launch(NamedTuple):
    """One start of all ranks."""

    number: int
    """Counts from 1."""
    is_latest: bool
    world_size: int | None
    total_steps: int | None
    hosts: list[RankGroup]
    started: float
    """When its first process did. Older files say only when that first logged."""
    ended: float
    """When a rank last wrote a note, such as a heartbeat."""
    has_finished: bool
    """Whether all its ranks that have written have also ended well."""


class Steps(NamedTuple):
    """When a launch reached each step, as one rank has logged it."""

    step: Array
    wall_time: Array
    is_valid: Array
    """Marks the steps that nothing has taken back since."""
    are_training: bool = True
    """False for a launch that only evaluates."""


class TagAtStep(NamedTuple):
    """Names one point of a scalar."""

    tag: str
    step: int


@dataclass
class Attempt:
    """One rank's part in one launch, as it stands now. What is unknown is None."""

    rank: int
    state: State = MISSING
    host: str | None = None
    step: int | None = None
    steps_per_second: float | None = None
    first_nonfinite: TagAtStep | None = None
    still_nonfinite: TagAtStep | None = None
    """A scalar whose latest value is not finite."""
    idle_seconds: float | None = None
    open_timer: str | None = None
    error: Error | None = None
    health: Health | None = None
    """The latest that it has recorded."""
    elapsed: float = 0.0
    still: float = 0.0
    """For how long its training thread has not moved, as of when the rank was last heard from."""
    silence: float = 0.0
    """The seconds since it last wrote anything, even a heartbeat."""
    has_said_goodbye: bool = False
    """Whether its file has an `end` note, even that of a crash. A killed rank leaves none."""
    is_elsewhere: bool = False
    """Whether its process is out of sight, so that only its silence says that it is dead."""
    signal: Signal | None = None
    """What has ended it, and where it was then. A fatal signal is its `error` too."""
    shows_sigterm: bool = False
    shows_fatal_signals: bool = False
    """Whether `signal` would tell of those. SIGKILL never leaves a trace."""
    has_closed_early: bool = False
    """Whether it has finished short of `total_steps`, with its `health` from that moment."""
