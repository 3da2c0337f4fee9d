"""Find the ranks that hold the others up, from their timers.

An all-reduce makes every rank's step equally long, so step times show nothing. Only durations are
compared here, never the clocks of two hosts.
"""

from typing import NamedTuple

import numpy as np

from tbmux._diagnose.snapshot import Snapshot, Timings

MIN_SAMPLES = 3
MIN_RATIO = 1.5
MIN_EXCESS_SECONDS, MIN_EXCESS_SHARE = 0.005, 0.1
"""A rank has to lose this much time, and this share of a step, to be worth naming."""


class Straggler(NamedTuple):
    """A rank whose timer takes `ratio` times as long as the other ranks' median."""

    rank: int
    timer: str
    ratio: float
    excess: float


def _typical(timings: Timings) -> tuple[float, float]:
    """Return a mean that one slow first step or checkpoint does not move, and a step's length."""
    step, wall_time, seconds = timings
    mean = np.sort(seconds)[: len(seconds) - 1 - len(seconds) // 50].mean()
    strides = np.diff(step).clip(1)  # it may be logged every tenth step
    return float(mean), float(np.median(np.diff(wall_time) / strides))


def find_stragglers(snapshot: Snapshot) -> list[Straggler]:
    """Return the stragglers, the worst first."""
    found: list[Straggler] = []
    for name, ranks in snapshot.timers.items():
        timer = {rank: _typical(own) for rank, own in ranks.items() if len(own.step) >= MIN_SAMPLES}
        found += [new for new in _slow(name, timer) if not _is_waiting(new, found)]
    return sorted(found, key=lambda straggler: -straggler.excess)


def _slow(name: str, timer: dict[int, tuple[float, float]]) -> list[Straggler]:
    means = np.array([mean for mean, _ in timer.values()])
    found, fastest = [], means.min(initial=np.inf)
    for at, (rank, (mean, period)) in enumerate(timer.items()):
        if mean > fastest * MIN_RATIO and len(means) > 1:
            others = max(float(np.median(np.delete(means, at))), 1e-6)
            notable = mean - others >= max(MIN_EXCESS_SECONDS, MIN_EXCESS_SHARE * period)
            if notable and mean >= others * MIN_RATIO:
                found.append(Straggler(rank, name, round(mean / others, 2), mean - others))
    return found


def _is_waiting(straggler: Straggler, earlier: list[Straggler]) -> bool:
    """Tell whether a rank only spends the time that another has lost earlier in the step."""
    return all(other.rank != straggler.rank for other in earlier) and any(
        0.67 < straggler.excess / other.excess < 1.5 for other in earlier
    )
