"""Find where NaN or infinity began. The all-reduce takes it to every rank within a step.

An overflow that has passed, as under mixed precision, is no finding, and no beginning of a later
one either. What counts is the run of such values that a series ends in, or many on a few ranks.
"""

import numpy as np

from tbmux._diagnose.findings.finding import Finding, capital, named, subject, verb
from tbmux._diagnose.snapshot import Snapshot
from tbmux._reader.model.launches import Attempt

_MANY = 5


def find(snapshot: Snapshot) -> list[Finding]:
    """Return the finding, if there is one."""

    def who(numbers: list[int]) -> str:
        wanted = set(numbers)
        return subject([r for r in snapshot.ranks if r.rank in wanted] or [Attempt(numbers[0])])

    if snapshot.onsets:
        tag, step, ranks, behind = min(snapshot.onsets, key=lambda o: (o.step, len(o.ranks)))
        behind = sorted(snapshot.running.intersection(behind))  # it may have begun on those
        how = "logged NaN or inf" + " first" * (len(ranks) < len(snapshot.ranks) and not behind)
        message = f"{who(ranks)} {how}: {tag!r} at step {step:,}, and ever since."
        if behind:
            message += (
                f" {capital(named(behind))} {verb(behind, 'has', 'have')} yet to write that step."
            )
        return [Finding("nonfinite", ranks, message, tag, step)]
    for grid in snapshot.recent:
        counts = grid.is_nonfinite.sum(axis=0)
        often = counts >= _MANY * (1 + np.sort(counts)[(len(counts) - 1) // 2])
        if often.any():
            numbers = grid.ranks[often].tolist()
            step = int(grid.steps[grid.is_nonfinite[:, often].any(axis=1)][0])
            message = (
                f"{who(numbers)} logged NaN or inf again and again, unlike the others: "
                f"{grid.tag!r} {counts.max():,} times since step {step:,}."
            )
            return [Finding("nonfinite", numbers, message, grid.tag, step)]
    return []
