"""Find the ranks that hold the others up, from their timers.

An all-reduce makes every rank's step equally long, so step times show nothing. Only durations are
compared here, never the clocks of two hosts, and only within a pipeline's stage.
"""

import re
from typing import NamedTuple

import numpy as np

from tbmux._diagnose import layout
from tbmux._diagnose.findings import overlap
from tbmux._diagnose.findings.excess import Peers
from tbmux._diagnose.snapshot import Snapshot, Timings
from tbmux._reader.model.launches import Attempt

MIN_SAMPLES = 3
MIN_RATIO = 1.5
MIN_EXCESS_SECONDS, MIN_EXCESS_SHARE = 0.005, 0.1
"""A rank has to lose this much time, and this share of a step, to be worth naming."""

_OUTLASTS = 10
_NO_DURATION = re.compile("fps|per_|/s$|rate$|throughput|elapsed|iterations|episodes|timesteps")
"""Others log under `time/` too, as Stable-Baselines3 does its frames a second."""


class Straggler(NamedTuple):
    """A rank whose timer takes `ratio` times as long as the other ranks' median."""

    rank: int
    timer: str
    ratio: float
    excess: float
    """The seconds that it loses."""
    share: float
    """The same, as a share of its step."""


class _Typical(NamedTuple):
    mean: float
    """One slow first step or checkpoint does not move it."""
    step_seconds: float
    seconds_apart: float


def _typical(timings: Timings) -> _Typical:
    step, wall_time, seconds = timings
    mean = np.sort(seconds)[: len(seconds) - 1 - len(seconds) // 50].mean()
    strides = np.diff(step).clip(1)  # it may be logged every tenth step
    gaps = np.diff(wall_time)
    return _Typical(float(mean), float(np.median(gaps / strides)), float(gaps.mean()))


def find_stragglers(snapshot: Snapshot) -> list[Straggler]:
    """Return the stragglers, the worst first."""
    found: list[Straggler] = []
    states = {rank.rank: rank for rank in snapshot.ranks}
    for stage in layout.stages(snapshot.ranks) if snapshot.timers else ():
        in_stage: list[Straggler] = []
        for name, ranks in snapshot.timers.items():
            own = ((rank, ranks[rank]) for rank in stage if rank in ranks)
            timer = {rank: _typical(its) for rank, its in own if len(its.step) >= MIN_SAMPLES}
            in_stage += [new for new in _slow(name, timer) if not _is_waiting(new, in_stage)]
        peers = Peers([states[rank] for rank in stage if states[rank].health])
        found += [s for s in in_stage if not _costs_nothing(peers, states[s.rank], s.share)]
    return sorted(found, key=lambda straggler: -straggler.excess)


def _costs_nothing(peers: Peers, rank: Attempt, share: float) -> bool:
    """Tell whether the samples show that the job would be no quicker without a timer's excess."""
    excess = peers.excess_of(rank)
    if excess is None or excess.share < share / 2:  # they are about something else
        return False
    return peers.is_only_behind(rank) or overlap.may_hide(peers, rank)


def _slow(name: str, timer: dict[int, _Typical]) -> list[Straggler]:
    means = np.array([typical.mean for typical in timer.values()])
    # Nothing takes much longer than the time from one of its points to the next.
    outlasts = all(
        typical.mean > _OUTLASTS * typical.seconds_apart > 0 for typical in timer.values()
    )
    if len(means) < 2 or outlasts or _NO_DURATION.search(name):
        return []
    found, fastest = [], means.min()
    for at, (rank, (mean, period, _)) in enumerate(timer.items()):
        if mean > fastest * MIN_RATIO:
            others = max(float(np.median(np.delete(means, at))), 1e-6)
            excess = mean - others
            notable = excess >= max(MIN_EXCESS_SECONDS, MIN_EXCESS_SHARE * period)
            if notable and mean >= others * MIN_RATIO:
                share = excess / max(period, mean)
                found.append(Straggler(rank, name, round(mean / others, 2), excess, share))
    return found


def _is_waiting(straggler: Straggler, earlier: list[Straggler]) -> bool:
    """Tell whether a rank only spends the time that another has lost earlier in the step."""
    return all(other.rank != straggler.rank for other in earlier) and any(
        0.67 < straggler.excess / other.excess < 1.5 for other in earlier
    )
