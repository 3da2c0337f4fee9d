"""How a launch has ended, and which launches have ended alike. These are pure functions."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tbmux._diagnose.findings import Finding, errors, hangs, kills
from tbmux._diagnose.snapshot import Snapshot
from tbmux._reader.model.launches import DEAD, MISSING, Attempt

Outcome = Literal["running", "finished", "crashed", "stuck", "killed"]


class Ending(NamedTuple):
    """A launch's outcome, and its cause."""

    outcome: Outcome
    cause: Finding | None = None
    culprits: Sequence[Attempt] = ()
    """The ranks that the cause names. When all are killed at once, none is to blame."""

    @property
    def has_failed(self) -> bool:
        """Whether it has neither finished nor goes on."""
        return self.outcome not in ("running", "finished")

    @property
    def hosts(self) -> list[str]:
        """Those of the culprits."""
        return sorted({rank.host for rank in self.culprits if rank.host})


def _was_stopped(rank: Attempt) -> bool:
    if rank.error is None:
        return not rank.has_said_goodbye
    return errors.is_a_stop(rank.error) or rank.error["type"] == "KeyboardInterrupt"


def ending_of(snapshot: Snapshot, found: Sequence[Finding]) -> Ending:
    """Judge a launch, given its findings."""
    present = [rank for rank in snapshot.ranks if rank.state != MISSING]
    cause = next((finding for finding in found if finding.kind in ("crashed", "stuck")), None)
    if cause is None:
        has_died = any(rank.state == DEAD for rank in present)
        return Ending("running" if snapshot.is_live else "crashed" if has_died else "finished")
    named = set(cause.ranks)
    culprits = [rank for rank in snapshot.ranks if rank.rank in named]
    if cause.kind == "stuck":
        return Ending("stuck", cause, culprits)
    if not named and any(map(hangs.is_stopped, present)) and not kills.aborted(present):
        return Ending("killed", cause)
    if len(named) in (0, len(present)) and all(map(_was_stopped, present)):
        return Ending("killed", cause)
    return Ending("crashed", cause, culprits)


def failures_by_host(endings: Sequence[Ending]) -> list[tuple[str, int]]:
    """Count the launches in which each host had a culprit, the most often named first."""
    counts = Counter(host for ending in endings for host in ending.hosts)
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def alike(endings: Sequence[Ending]) -> list[list[int]]:
    """Group the failures by their cause, and return their places in `endings`.

    "shard 7 is unreadable" and "shard 12 is unreadable" are one cause, on whichever ranks. The
    largest group comes first, or of equal ones the latest. Kills, which blame nobody, come last.
    """
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for place, ending in enumerate(endings):
        if ending.has_failed:
            what = ending.cause.what if ending.cause else ""
            groups[ending.outcome, re.sub(r"\d+", "#", what)].append(place)

    def weight(group: list[int]) -> tuple[bool, int, int]:
        return endings[group[0]].outcome != "killed", len(group), group[-1]

    return sorted(groups.values(), key=weight, reverse=True)
