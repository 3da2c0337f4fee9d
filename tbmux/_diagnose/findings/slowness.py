"""Find the ranks for which the others keep waiting, from timers or from samples of the stacks.

All ranks take equally long for a step, but the slow one spends the least of it in collectives. A
checkpoint or an uneven validation makes the others wait too, but once and for long, so waits far
longer than the usual one are left out. The stages of a pipeline are meant to differ.
"""

import functools
import math
import statistics
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tbmux._diagnose.findings.finding import Finding, sentence, subject, verb, where
from tbmux._diagnose.findings.stragglers import Straggler, find_stragglers
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import FOR_ALL_RANKS, Health, Place
from tbmux._format.names import TIMER_PREFIX
from tbmux._reader.model.launches import Attempt

_MIN_SAMPLES, _MIN_WAITS = 20, 6
_MIN_SHARE = 0.25
"""The others have to wait for this much more of their time."""
_SIGMAS = 4.0
_LONG_WAIT = 5
_PIPELINE_SHARE = 0.01


class _Waiting(NamedTuple):
    """How much of one rank's time goes to its usual waits."""

    share: float
    samples: int
    """How many samples fell in those waits."""
    waits: int
    of: int
    """How many samples there are in all."""

    @classmethod
    def of_rank(cls, health: Health) -> "_Waiting":
        lengths, counts = np.array(health["waits"], np.int64).reshape(-1, 2).T
        usual = lengths[np.cumsum(counts).searchsorted(counts.sum() / 2)] if counts.any() else 0
        kept = lengths <= _LONG_WAIT * usual
        samples, total = int(lengths[kept] @ counts[kept]), max(health["samples"], 1)
        return cls(min(samples / total, 1), samples, int(counts[kept].sum()), total)

    def is_well_below(self, others: "_Waiting") -> bool:
        """Tell whether this rank waits far less than `others`, beyond what chance explains.

        Ranks may have begun to record at different times, so that must hold both for the share of
        its samples and for their number.
        """
        less = min(
            others.share - self.share, (others.samples - self.samples) / max(others.of, self.of)
        )
        # Samples in one wait are not independent.
        common, size = (self.share + others.share) / 2, min(self.of, others.of, 6 * others.waits)
        return less >= max(_MIN_SHARE, _SIGMAS * math.sqrt(2 * common * (1 - common) / size))


def _shares(health: Health) -> dict[Place, float]:
    return {place: count / max(health["samples"], 1) for place, count in health["places"]}


def is_a_pipeline(ranks: list[Attempt]) -> bool:
    """Tell whether ranks spend their time sending to and receiving from each other."""
    return any(
        sum(share for place, share in _shares(rank.health).items() if place.wait == "exchange")
        >= _PIPELINE_SHARE
        for rank in ranks
        if rank.health
    )


def _from_samples(ranks: list[Attempt]) -> list[Finding]:
    healths = {r.rank: r.health for r in ranks if r.health and r.health["samples"] >= _MIN_SAMPLES}
    waiting = {rank: _Waiting.of_rank(health) for rank, health in healths.items()}
    typical = sorted(waiting.values())[len(waiting) // 2] if waiting else None
    if typical is None or typical.waits < _MIN_WAITS:
        return []
    slow = {rank for rank, own in waiting.items() if own.is_well_below(typical)}
    others = (
        [_shares(health) for rank, health in healths.items() if rank not in slow] if slow else []
    )

    @functools.cache
    def usual(place: Place) -> float:
        return statistics.median(shares.get(place, 0.0) for shares in others)

    by_place: dict[Place, list[Attempt]] = defaultdict(list)
    for rank in (rank for rank in ranks if rank.rank in slow):
        own = {p: s for p, s in _shares(healths[rank.rank]).items() if p.wait not in FOR_ALL_RANKS}
        if own:
            by_place[max(own, key=lambda place: own[place] - usual(place))].append(rank)
    return [
        Finding(
            "slow",
            [rank.rank for rank in group],
            sentence(
                f"{subject(group)} {verb(group, 'keeps', 'keep')} the others waiting: "
                f"{_shares(healths[group[0].rank])[place]:.0%} of "
                f"{verb(group, 'its', 'their')} time is {where(place).rstrip(',')}, against "
                f"{usual(place):.0%} of the others'"
            ),
        )
        for place, group in by_place.items()
    ]


def find(snapshot: Snapshot) -> list[Finding]:
    """Return one finding for each line or timer that costs the time."""
    if is_a_pipeline(ranks := snapshot.ranks):
        return []
    found, states = _from_samples(ranks), {rank.rank: rank for rank in ranks}
    by_timer: dict[str, list[Straggler]] = defaultdict(list)
    known = {rank: at for at, finding in enumerate(found) for rank in finding.ranks}
    for straggler in find_stragglers(snapshot):  # the worst first
        if straggler.rank not in known:
            by_timer[straggler.timer].append(straggler)
            known[straggler.rank] = -1
        elif (at := known[straggler.rank]) >= 0 and found[at].tag is None:
            message = f"{found[at].message} {_timer_words(straggler)}."
            found[at] = found[at]._replace(message=message, tag=TIMER_PREFIX + straggler.timer)
    for timer, group in by_timer.items():
        who = [states.get(each.rank, Attempt(each.rank)) for each in group]
        are = verb(who, "is a straggler", "are stragglers")
        message = f"{subject(who)} {are}. {_timer_words(group[0])}."
        found.append(Finding("slow", sorted(s.rank for s in group), message, TIMER_PREFIX + timer))
    return found


def _timer_words(straggler: Straggler) -> str:
    return f"The timer {straggler.timer!r} takes {straggler.ratio:,.1f} times the others' median"
