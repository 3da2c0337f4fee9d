"""All that the findings know of a launch. It is plain data, so a test can write one down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tbmux._format.arrays import Array
from tbmux._reader.model.launches import RUNNING, STALLED, Attempt
from tbmux._reader.model.scalars import Grid, Onset

Digests = Mapping[int, Mapping[str, str]]
"""The fingerprints of one step: for each rank, the digest of each part."""


class Fingerprints(NamedTuple):
    """One tag's latest fingerprints."""

    tag: str
    expect: Literal["same", "different"]
    steps: Mapping[int, Digests]
    """Only those that several ranks have."""
    broken_since: int | None = None
    """From which step on the expectation was broken, if it is known. That may be long ago."""


class Parting(NamedTuple):
    """Where two ranks, whose values of a scalar differ now, first did so."""

    step: int
    equal_steps: int
    """How many they had in common before."""
    values: set[float]
    """Some of the values at those steps: all of them, if there are under three."""


class Timings(NamedTuple):
    """One rank's latest points of one timer."""

    step: Array
    wall_time: Array
    seconds: Array


@dataclass(frozen=True)
class Snapshot:
    """One launch at one moment."""

    ranks: list[Attempt]
    onsets: Sequence[Onset] = ()
    recent: Sequence[Grid] = ()
    """The latest steps of each scalar that several ranks log, apart from timers."""
    old_peaks: Sequence[Grid] = ()
    """The steps around a few peaks that stand out, and are older than that."""
    partings: Mapping[str, Parting] = field(default_factory=dict)
    """For scalars that began equal and now differ, as `divergence.ending_apart` names them."""
    timers: Mapping[str, Mapping[int, Timings]] = field(default_factory=dict)
    """By name, in the order in which a step runs them, and by rank."""
    fingerprints: Sequence[Fingerprints] = ()

    @property
    def is_live(self) -> bool:
        """Whether any rank's process is still there."""
        return any(rank.state in (RUNNING, STALLED) for rank in self.ranks)

    @property
    def running(self) -> set[int]:
        """The ranks that may yet write a step which they lack."""
        return {rank.rank for rank in self.ranks if rank.state == RUNNING}
