"""What each rank of a job is doing."""

import statistics
from dataclasses import dataclass
from typing import Any

from tbmux._diagnose import findings, stragglers
from tbmux._diagnose.findings import Finding
from tbmux._diagnose.stragglers import Straggler
from tbmux._reader.files.sources import Source
from tbmux._reader.query.ranks import DEAD, STALLED, RankState
from tbmux._reader.query.reader import RunReader

STALL_SECONDS = 600.0

_STOPPED_FIRST_SECONDS = 2.0


@dataclass
class Status:
    """A job."""

    world_size: int | None
    step: int | None
    total_steps: int | None
    elapsed_seconds: float | None
    eta_seconds: float | None
    ranks: list[RankState]
    stragglers: list[Straggler]
    suspects: dict[int, str]
    """The stalled ranks that the others seem to be waiting for, each with the reason."""
    findings: list[Finding]

    def is_healthy(self) -> bool:
        """Tell whether no rank is dead or stalled, and latest values and fingerprints are right."""
        return not (
            any(rank.state in (DEAD, STALLED) or rank.still_nonfinite for rank in self.ranks)
            or any(finding.fails_check for finding in self.findings)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {
            **vars(self),
            "ranks": [rank.to_json() for rank in self.ranks],
            "findings": [finding.to_json() for finding in self.findings],
            "stragglers": [
                {"rank": s.rank, "timer": s.timer, "ratio": s.ratio} for s in self.stragglers
            ],
            "suspects": [{"rank": rank, "reason": why} for rank, why in self.suspects.items()],
        }


def _suspects(ranks: list[RankState]) -> dict[int, str]:
    """One hung rank stalls them all. Point to those that differ from the rest."""
    stalled = [rank for rank in ranks if rank.state == STALLED]
    if len(stalled) < 2 or any(rank.state == DEAD for rank in ranks):
        return {}

    def few(some: list[RankState]) -> bool:
        return 0 < 2 * len(some) <= len(stalled)

    timers = [rank.open_timer for rank in stalled]
    usual = statistics.mode([None, *timers] if 2 * timers.count(None) >= len(timers) else timers)
    if few(odd := [rank for rank in stalled if rank.open_timer not in (usual, None)]) and (
        usual is None or 2 * timers.count(usual) > len(timers)
    ):
        return {rank.rank: f"it sits in the timer {rank.open_timer!r}" for rank in odd}
    lowest = min(rank.furthest for rank in stalled)
    if few(behind := [rank for rank in stalled if rank.furthest == lowest]):
        return {rank.rank: "it stopped first" for rank in behind}
    if usual and few(outside := [rank for rank in stalled if rank.open_timer is None]):
        return {rank.rank: f"the others sit in the timer {usual!r}" for rank in outside}
    longest = max(rank.idle_seconds or 0.0 for rank in stalled) - _STOPPED_FIRST_SECONDS
    early = [rank for rank in stalled if (rank.idle_seconds or 0.0) > longest]
    return {rank.rank: "it stopped first" for rank in early} if few(early) else {}


def _stuck(ranks: list[RankState], found: list[Finding]) -> dict[int, str]:
    stuck = {rank for finding in found if finding.kind == "stuck" for rank in finding.ranks}
    stalled = (rank.rank for rank in ranks if rank.state == STALLED and rank.rank in stuck)
    return dict.fromkeys(stalled, "the others wait for it in a collective")


def take_status(
    reader: RunReader, total_steps: int | None = None, stall_after: float = STALL_SECONDS
) -> Status:
    """Describe the latest launch of a run."""
    newest_first = sorted(reader.sources(), key=Source.recency, reverse=True)
    if total_steps is None:
        total_steps = next((s.total_steps for s in newest_first if s.total_steps is not None), None)
    ranks, slow = reader.rank_states(stall_after, total_steps), stragglers.find(reader)
    found = findings.find(reader, ranks, slow)
    step = max((rank.step for rank in ranks if rank.step is not None), default=None)
    rates = [rank.steps_per_second for rank in ranks if rank.steps_per_second]
    eta = None
    if total_steps is not None and step is not None and rates:
        eta = (
            0.0
            if step + 1 >= total_steps
            else round((total_steps - step) / statistics.median(rates), 1)
        )
    return Status(
        world_size=newest_first[0].header.world_size,
        step=step,
        total_steps=total_steps,
        elapsed_seconds=round(max(rank.elapsed for rank in ranks), 1),
        eta_seconds=eta,
        ranks=ranks,
        stragglers=slow,
        suspects=_suspects(ranks) or _stuck(ranks, found),
        findings=found,
    )
