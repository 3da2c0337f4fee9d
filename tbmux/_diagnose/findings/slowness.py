"""Find the ranks for which the others keep waiting, from timers or from samples of the stacks.

All ranks take equally long for a step, but the slow one spends the least of it in collectives. A
checkpoint or an uneven validation makes the others wait too, but once and for long, so waits far
longer than the usual one are left out. The stages of a pipeline are meant to differ, so each is
judged on its own. On a GPU, waits tell less: see `overlap.py`.
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tbmux._diagnose import layout
from tbmux._diagnose.findings import overlap
from tbmux._diagnose.findings.excess import Excess, Peers
from tbmux._diagnose.findings.finding import Finding, sentence, subject, verb, where
from tbmux._diagnose.findings.stragglers import Straggler, find_stragglers
from tbmux._diagnose.findings.waits import is_on_a_device
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import Health, Place
from tbmux._format.names import TIMER_PREFIX
from tbmux._reader.model.launches import Attempt

_MIN_SAMPLES, _MIN_WAITS = 20, 6
_MIN_SHARE = 0.25
"""The others have to wait for this much more of their time."""
_SIGMAS = 4.0
_LONG_WAIT = 5
_EXPLAINED = 1 / 3
"""A place is the cause only if it has this much of the time that the others lose."""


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
        kept = lengths / _LONG_WAIT <= usual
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


def _waiting_less(peers: Peers) -> list[Excess]:
    waiting = {r.rank: _Waiting.of_rank(r.health) for r in peers.ranks if r.health}
    typical = sorted(waiting.values())[len(waiting) // 2]
    if typical.waits < _MIN_WAITS:
        return []
    slow = [rank for rank in peers.ranks if waiting[rank.rank].is_well_below(typical)]
    numbers = {rank.rank for rank in slow}
    others = Peers([rank for rank in peers.ranks if rank.rank not in numbers]) if slow else peers
    return [
        excess
        for rank in slow
        if (excess := others.excess_of(rank))
        and excess.share >= _EXPLAINED * (typical.share - waiting[rank.rank].share)
    ]


def _from_samples(ranks: list[Attempt]) -> list[Finding]:
    sampled = [rank for rank in ranks if rank.health and rank.health["samples"] >= _MIN_SAMPLES]
    if not sampled:
        return []
    search = overlap.starving if any(map(is_on_a_device, sampled)) else _waiting_less
    by_place: dict[Place, list[Excess]] = defaultdict(list)
    for excess in search(peers := Peers(sampled)):
        if not peers.is_only_behind(excess.rank):
            by_place[excess.place].append(excess)
    found = []
    for place, group in by_place.items():
        who, first = [excess.rank for excess in group], group[0]
        message = sentence(
            f"{subject(who)} {verb(who, 'keeps', 'keep')} the others waiting: {first.own:.0%} of "
            f"{verb(who, 'its', 'their')} time is {where(place).rstrip(',')}, against "
            f"{first.usual:.0%} of the others'"
        )
        found.append(Finding("slow", [rank.rank for rank in who], message))
    return found


def find(snapshot: Snapshot) -> list[Finding]:
    """Return one finding for each line, timer or throttled GPU that costs the time."""
    states = {rank.rank: rank for rank in snapshot.ranks}
    stages = [[states[number] for number in stage] for stage in layout.stages(snapshot.ranks)]
    found = [f for stage in stages for f in (*overlap.throttled(stage), *_from_samples(stage))]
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
        message = f"{subject(who)} {are}. {_timer_words(group[0])}.{overlap.throttling(who[0])}"
        found.append(Finding("slow", sorted(s.rank for s in group), message, TIMER_PREFIX + timer))
    return found


def _timer_words(straggler: Straggler) -> str:
    return f"The timer {straggler.timer!r} takes {straggler.ratio:,.1f} times the others' median"
