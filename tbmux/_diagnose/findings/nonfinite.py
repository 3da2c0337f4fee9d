"""Find where NaN or infinity began. The all-reduce takes it to every rank within a step.

An overflow that has passed, as under mixed precision, is no finding, and no beginning of a later
one either. What counts is the run of such values that a series ends in, or many on a few ranks.

One scalar's steps may count batches, and another's epochs. So which went bad first is told by the
order in which one rank has logged them. A rank is first only if its stage has others that log the
scalar too: rank 0 is not at fault for being the one that validates.
"""

import functools

import numpy as np

from tbmux._diagnose.findings.finding import Finding, capital, named, subject, verb
from tbmux._diagnose.findings.peers import Peers
from tbmux._diagnose.snapshot import Snapshot
from tbmux._reader.model.launches import Attempt
from tbmux._reader.model.scalars import Onset

_MANY = 5


def _who(snapshot: Snapshot, numbers: list[int]) -> str:
    wanted = set(numbers)
    return subject([r for r in snapshot.ranks if r.rank in wanted] or [Attempt(numbers[0])])


def _earlier(one: Onset, other: Onset) -> Onset:
    """Go by one rank's clock, if any rank has logged both."""
    both = sorted(one.times.keys() & other.times.keys())

    def moment(onset: Onset) -> tuple[float, int]:
        time = onset.times[both[0]] if both else min(onset.times.values(), default=0)
        return time, onset.step

    return min(one, other, key=moment)


def _has_peers(onset: Onset, peers: Peers) -> bool:
    """Tell whether other ranks that do the same work log this scalar too."""
    stages = {peers.stage.get(rank) for rank in onset.ranks}
    return any(peers.stage.get(rank) in stages for rank in (*onset.spared, *onset.behind))


def _beginning(snapshot: Snapshot, peers: Peers) -> Finding:
    count = len(snapshot.ranks)
    telling = [o for o in snapshot.onsets if len(o.ranks) >= count or _has_peers(o, peers)]
    step = functools.reduce(_earlier, onsets := telling or snapshot.onsets).step
    onset = min((o for o in onsets if o.step == step), key=lambda o: len(o.ranks))
    ranks, has_peers = onset.ranks, _has_peers(onset, peers)
    behind = sorted(snapshot.running.intersection(onset.behind))  # it may have begun on those
    how = "logged NaN or inf" + " first" * (has_peers and not behind)
    message = f"{_who(snapshot, ranks)} {how}: {onset.tag!r} at step {step:,}, and ever since."
    is_a_pipeline = len({*peers.stage.values()}) > 1
    if behind:
        message += (
            f" {capital(named(behind))} {verb(behind, 'has', 'have')} yet to write that step."
        )
    elif not telling:
        ranks, of_it = [], " of that stage" * is_a_pipeline
        message += (
            f" No other rank{of_it} logs it, so it may have begun on any. To learn where, log each "
            "rank's own loss or gradient norm."
        )
    elif has_peers and is_a_pipeline:
        message += " It may have come from another stage of the pipeline."
    return Finding("nonfinite", ranks, message, onset.tag, step)


def find(snapshot: Snapshot) -> list[Finding]:
    """Return the finding, if there is one."""
    if snapshot.onsets:
        return [_beginning(snapshot, Peers(snapshot.ranks))]
    if not (suspect := [grid for grid in snapshot.recent if grid.is_nonfinite.sum() >= _MANY]):
        return []
    for grid in Peers(snapshot.ranks).comparable(suspect):
        counts = grid.is_nonfinite.sum(axis=0)
        often = counts >= _MANY * (1 + np.sort(counts)[(len(counts) - 1) // 2])
        if often.any():
            numbers = grid.ranks[often].tolist()
            step = int(grid.steps[grid.is_nonfinite[:, often].any(axis=1)][0])
            message = (
                f"{_who(snapshot, numbers)} logged NaN or inf again and again, unlike the others: "
                f"{grid.tag!r} {counts.max():,} times since step {step:,}."
            )
            return [Finding("nonfinite", numbers, message, grid.tag, step)]
    return []
