"""What each rank of a job is doing."""

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from tbmux._diagnose import findings, layout
from tbmux._diagnose.endings import Ending, ending_of
from tbmux._diagnose.findings import Finding, hangs
from tbmux._diagnose.findings.stragglers import Straggler, find_stragglers
from tbmux._diagnose.observe import STALL_SECONDS, glance, take_snapshot
from tbmux._diagnose.timing.minutes import Bottleneck
from tbmux._diagnose.timing.recent import find_bottlenecks
from tbmux._reader.model.launches import DEAD, FINISHED, STALLED, Attempt, TagAtStep
from tbmux._reader.query.run import Run

_PUBLIC = (
    "rank",
    "state",
    "host",
    "step",
    "steps_per_second",
    "first_nonfinite",
    "still_nonfinite",
    "idle_seconds",
    "open_timer",
)
_PRIVATE = "launches", "earlier"


def rank_to_json(rank: Attempt) -> dict[str, Any]:
    """Return a rank's public fields."""
    fields, error, health = {name: getattr(rank, name) for name in _PUBLIC}, rank.error, rank.health
    return {
        **{name: v._asdict() if isinstance(v, TagAtStep) else v for name, v in fields.items()},
        "coordinates": layout.coordinates(rank),
        "error": error and {name: v for name, v in error.items() if name != "line"},
        "stack": health["stack"] if health and rank.state != FINISHED else None,
        "machine": health and {**health["machine"], "gpu": health["machine"].get("gpu")},
    }


class EarlierFailures(NamedTuple):
    """How many launches have failed, and the last of them."""

    failures: int
    launch: int
    ending: Ending


@dataclass
class Status:
    """One launch of a job."""

    launch: int
    world_size: int | None
    step: int | None
    total_steps: int | None
    elapsed_seconds: float | None
    eta_seconds: float | None
    ranks: list[Attempt]
    stragglers: list[Straggler]
    suspects: dict[int, str]
    """The stalled ranks that the others seem to be waiting for, each with the reason."""
    findings: list[Finding]
    bottlenecks: list[Bottleneck]
    launches: int
    """How many the run has had."""
    earlier: EarlierFailures | None
    """Set for the latest launch, if any before it has failed."""

    def is_halted(self) -> bool:
        """Tell whether the ranks that are still running only wait for one that will not come."""
        return any(finding.kind in ("crashed", "stuck") for finding in self.findings)

    def is_healthy(self) -> bool:
        """Tell whether no rank is dead or stalled, and latest values and fingerprints are right."""
        return not (
            any(rank.state in (DEAD, STALLED) or rank.still_nonfinite for rank in self.ranks)
            or any(finding.fails_check for finding in self.findings)
        )

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {
            **{name: v for name, v in vars(self).items() if name not in _PRIVATE},
            "ranks": list(map(rank_to_json, self.ranks)),
            "findings": [finding.to_json() for finding in self.findings],
            "bottlenecks": [b._asdict() | {"share": round(b.share, 3)} for b in self.bottlenecks],
            "stragglers": [
                {"rank": s.rank, "timer": s.timer, "ratio": s.ratio} for s in self.stragglers
            ],
            "suspects": [{"rank": rank, "reason": why} for rank, why in self.suspects.items()],
        }


def _seconds_to_go(ranks: list[Attempt], step: int | None, total_steps: int | None) -> float | None:
    rates = [rank.steps_per_second for rank in ranks if rank.steps_per_second]
    if total_steps is None or step is None or not rates:
        return None
    if any(rank.state in (DEAD, STALLED) or rank.error for rank in ranks):
        return None  # the others will not get far
    return (
        0.0
        if step + 1 >= total_steps
        else round((total_steps - step) / statistics.median(rates), 1)
    )


def _earlier_failures(run: Run) -> EarlierFailures | None:
    failed = [launch for launch in run.launches()[:-1] if not launch.has_finished]
    while failed:
        snapshot = glance(run, failed[-1])
        if (ending := ending_of(snapshot, findings.find(snapshot))).has_failed:
            return EarlierFailures(len(failed), failed[-1].number, ending)
        failed.pop()  # only the end of a file was damaged
    return None


def take_status(
    run: Run,
    total_steps: int | None = None,
    stall_after: float = STALL_SECONDS,
    number: int | None = None,
) -> Status:
    """Describe one launch of a run, by default the latest."""
    launch = run.launch(number)
    total_steps = total_steps or launch.total_steps
    snapshot = take_snapshot(run, launch._replace(total_steps=total_steps), stall_after)
    ranks, found = snapshot.ranks, findings.find(snapshot)
    step = max((rank.step for rank in ranks if rank.step is not None), default=None)
    if any(finding.kind == "stuck" for finding in found):
        for rank in ranks:
            rank.steps_per_second = rank.steps_per_second if rank.state == FINISHED else None
    return Status(
        launch=launch.number,
        launches=len(run.launches()),
        earlier=_earlier_failures(run) if launch.is_latest else None,
        world_size=launch.world_size,
        step=step,
        total_steps=total_steps,
        elapsed_seconds=round(max(rank.elapsed for rank in ranks), 1),
        eta_seconds=_seconds_to_go(ranks, step, total_steps),
        ranks=ranks,
        stragglers=find_stragglers(snapshot),
        suspects=hangs.suspects(snapshot),
        findings=found,
        bottlenecks=find_bottlenecks(run, launch, snapshot, found),
    )
