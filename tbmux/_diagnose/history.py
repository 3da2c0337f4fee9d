"""What has happened to a run, launch by launch."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from tbmux._diagnose import endings, findings, observe
from tbmux._diagnose.endings import Ending
from tbmux._diagnose.findings import Finding
from tbmux._diagnose.goodput import Seconds, time_spent
from tbmux._format.notes import Program
from tbmux._reader.model.launches import Launch, Steps
from tbmux._reader.query.run import Run

SEARCHED_LAUNCHES = 8
"""To compare a launch's ranks, their points have to be read. That is done for the latest few."""


class Report(NamedTuple):
    """What one launch did."""

    launch: Launch
    ended: float
    """Now, if it goes on."""
    first_step: int | None
    last_step: int | None
    ending: Ending
    findings: list[Finding]
    program: Program | None
    seconds: Seconds
    """With the time that the job was down before it."""
    is_over: bool

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        program: Any = self.program or {}
        return {
            "launch": self.launch.number,
            "started": round(self.launch.started, 3),
            "ended": round(self.ended, 3) if self.is_over else None,
            "world_size": self.launch.world_size,
            "first_step": self.first_step,
            "last_step": self.last_step,
            "outcome": self.ending.outcome,
            "findings": [finding.to_json() for finding in self.findings],
            **{name: program.get(name) for name in ("command", "commit", "versions")},
        }


@dataclass
class History:
    """A run's launches, the earliest first."""

    reports: list[Report]

    @property
    def seconds(self) -> Seconds:
        """Where the time of them all went."""
        parts = zip(*(report.seconds for report in self.reports), strict=True)
        return Seconds(*(round(sum(part), 3) for part in parts))

    @property
    def goodput(self) -> float | None:
        """The share of the time that went to steps that count."""
        seconds = self.seconds
        return round(seconds.training / sum(seconds), 4) if sum(seconds) else None

    @property
    def endings(self) -> list[Ending]:
        """Each launch's."""
        return [report.ending for report in self.reports]

    @property
    def has_several_hosts(self) -> bool:
        """Whether it means anything on which host a rank has failed."""
        return len({host.name for report in self.reports for host in report.launch.hosts}) > 1

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        hosts = endings.failures_by_host(self.endings)
        return {
            "launches": [report.to_json() for report in self.reports],
            "seconds": {"total": round(sum(self.seconds), 3), **self.seconds._asdict()},
            "goodput": self.goodput,
            "hosts": [{"host": host, "failures": count} for host, count in hosts],
        }


class _Verdict(NamedTuple):
    ending: Ending
    findings: list[Finding]
    is_over: bool


def _timed_by(steps: Steps, launch: Launch) -> Launch:
    """Give another writer's launch the times of its first and last step. With none they are 0."""
    times = steps.wall_time[steps.wall_time > 0]
    if not len(times):
        return launch
    return launch._replace(started=float(times.min()), ended=float(times.max()))


def _end_of(launch: Launch, steps: Steps, following: Launch | None, *, is_over: bool) -> float:
    if not is_over:
        return max(launch.ended, time.time())
    # A killed launch has no goodbye, and its last step may be later than its last heartbeat.
    last_step_at = float(steps.wall_time.max(initial=launch.started))
    ended = launch.ended if launch.has_finished else max(launch.ended, last_step_at)
    # A rank may outlive its launch, on a host that the job has lost.
    return min(ended, max(following.started, last_step_at)) if following else ended


class Historian:
    """Takes a run's history, as often as asked. Earlier launches are judged only once."""

    def __init__(self, run: Run, *, with_all_findings: bool = False) -> None:
        """Without `with_all_findings`, a launch has only those that can end it."""
        self._run, self._searched = run, SEARCHED_LAUNCHES if with_all_findings else 0
        self._judged: dict[tuple[int, float, float], _Verdict] = {}

    def history(self) -> History:
        """Return it, as of the run's latest refresh."""
        launches, reports = self._run.launches(), list[Report]()
        for told, following in zip(launches, [*launches[1:], None], strict=True):
            ending, found, is_over = self._judge(told, len(launches))
            steps = self._run.steps(told)
            launch = _timed_by(steps, told) if self._run.is_foreign(told) else told
            ended = _end_of(launch, steps, following, is_over=is_over)
            before = next((report.ended for report in reversed(reports) if report.ended), None)
            down = max(launch.started - before, 0.0) if before else 0.0
            seconds = time_spent(launch.started, ended, steps)._replace(down=down)
            first, last = steps.step[[0, -1]].tolist() if len(steps.step) else (None, None)
            program = self._run.program(launch)
            reports.append(
                Report(launch, ended, first, last, ending, found, program, seconds, is_over)
            )
        return History(reports)

    def _judge(self, launch: Launch, count: int) -> _Verdict:
        if judged := self._judged.get(key := (launch.number, launch.started, launch.ended)):
            return judged
        if count - launch.number < self._searched:
            snapshot = observe.take_snapshot(self._run, launch)
        else:
            snapshot = observe.glance(self._run, launch)
        found = findings.find(snapshot)
        judged = _Verdict(endings.ending_of(snapshot, found), found, not snapshot.is_live)
        if not launch.is_latest:
            self._judged[key] = judged
        return judged
