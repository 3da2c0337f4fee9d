"""Find a launch's bottlenecks, from its latest steps and the last minute of some of its ranks."""

import random

from tbmux._diagnose import layout
from tbmux._diagnose.findings import Finding
from tbmux._diagnose.snapshot import Snapshot
from tbmux._diagnose.timing import loading, slowing, turns
from tbmux._diagnose.timing.minutes import Bottleneck, Minute
from tbmux._diagnose.timing.pace import Pace
from tbmux._diagnose.timing.profile import end_of_training, latest_note, profile_of
from tbmux._reader.model.launches import Launch
from tbmux._reader.query.run import Run

_MOST_RANKS, _MOST_BYTES = 32, 2**23
_LEAST_INTERVALS, _LEAST_SECONDS = 3, 5.0


def find_bottlenecks(
    run: Run, launch: Launch, snapshot: Snapshot, findings: list[Finding]
) -> list[Bottleneck]:
    """Return them, the costliest first. What a finding explains is left out."""
    kinds = {finding.kind for finding in findings}
    steps = run.steps(launch, most_bytes=_MOST_BYTES)
    pace = Pace.of(steps)
    if "stuck" in kinds or not steps.are_training or (pace.seconds > 0).sum() < _LEAST_INTERVALS:
        return []
    slow = {rank for finding in findings if finding.kind == "slow" for rank in finding.ranks}
    logs = {rank: log for rank, log in run.health_logs(launch).items() if rank not in slow}
    logs = dict(random.Random(0).sample(sorted(logs.items()), min(len(logs), _MOST_RANKS)))
    notes = {rank: latest_note(log, end_of_training(pace)) for rank, log in logs.items()}
    minutes = {rank: Minute(note.health, note.time, pace) for rank, note in notes.items() if note}
    minutes = {
        rank: minute
        for rank, minute in minutes.items()
        if minute.training >= max(_LEAST_SECONDS, minute.seconds / 4) and minute.steps.seconds.any()
    }
    stages = [stage for stage in layout.stages(snapshot.ranks) if minutes.keys() & stage]
    known = [[minutes[rank] for rank in stage if rank in minutes] for stage in stages]
    found = [loading.find(known)] if known else []
    if "slow" not in kinds:
        uneven = filter(None, map(_uneven, [snapshot] * len(stages), stages, known))
        found.append(max(uneven, default=None))
        if stretches := slowing.stretches(pace):
            found.append(slowing.describe(stretches, *(profile_of(logs, s) for s in stretches)))
    return sorted(filter(None, found), key=lambda bottleneck: -bottleneck.share)


def _uneven(snapshot: Snapshot, stage: list[int], minutes: list[Minute]) -> Bottleneck | None:
    members = set(stage)
    healths = [rank.health for rank in snapshot.ranks if rank.rank in members and rank.health]
    timers = {
        name: own
        for name, timer in snapshot.timers.items()
        if len(own := {rank: timer[rank] for rank in stage if rank in timer}) > 1
    }
    return turns.find(minutes, healths, timers) if healths else None
