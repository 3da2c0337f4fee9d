"""Find the ranks that hold the others up, from their timers.

An all-reduce makes every rank's step equally long, so step times show nothing. Only durations are
compared here, never the clocks of two hosts.
"""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, groups
from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER, Points
from tbmux._reader.model.series import Series
from tbmux._reader.query.reader import RunReader

RECENT_SAMPLES, MIN_SAMPLES = 100, 3
MIN_RATIO = 1.5
MIN_EXCESS_SECONDS, MIN_EXCESS_SHARE = 0.005, 0.1
"""A rank has to lose this much time, and this share of a step, to be worth naming."""

_CLOCKS = {f"{TIMER_PREFIX}elapsed", f"{TIMER_PREFIX}remaining"}


class Straggler(NamedTuple):
    """A rank whose timer takes `ratio` times as long as the other ranks' median."""

    rank: int
    timer: str
    ratio: float
    excess: float


def _is_timer(logged: Series) -> bool:
    return (
        logged.kind is SCALARS and logged.tag.startswith(TIMER_PREFIX) and logged.tag not in _CLOCKS
    )


def _recent(timers: Selection) -> Points:
    segments = timers.segments
    chosen = ~timers.of_source(lambda source: source.superseded) & (segments.count >= MIN_SAMPLES)
    span = (segments.last_step - segments.since_step).astype(np.float64)
    window = np.minimum(span / np.maximum(segments.count - 1, 1) * RECENT_SAMPLES, span)
    return timers.points(np.where(chosen, segments.last_step - np.ceil(window).astype("i8"), NEVER))


def _typical(seconds: Array) -> float:
    """Return a mean that one slow first step, or one checkpoint, does not move."""
    return float(np.sort(seconds)[: len(seconds) - 1 - len(seconds) // 50].mean())


def find(reader: RunReader) -> list[Straggler]:
    """Return the stragglers of the latest launch, the worst first."""
    selection = reader.select(_is_timer)
    recent = _recent(selection)
    recent = recent.take(np.isfinite(recent.value))
    recent = recent.take(np.argsort(recent.segment, kind="stable"))
    timers: dict[int, dict[int, tuple[float, float]]] = {}
    for group in groups(np.arange(recent.size), recent.segment):
        if len(group) >= MIN_SAMPLES:
            row = recent.segment[group[0]]
            strides = np.diff(recent.step[group]).clip(1)  # it may be logged every tenth step
            period = float(np.median(np.diff(recent.wall_time[group]) / strides))
            timer = timers.setdefault(int(selection.segments.series[row]), {})
            timer[int(selection.rank[row])] = _typical(recent.value[group]), period

    found: list[Straggler] = []
    for number, timer in sorted(timers.items()):  # in the order in which a step runs them
        name = selection.series[number].tag.removeprefix(TIMER_PREFIX)
        found += [new for new in _slow(name, timer) if not _is_waiting(new, found)]
    return sorted(found, key=lambda straggler: -straggler.excess)


def _slow(name: str, timer: dict[int, tuple[float, float]]) -> list[Straggler]:
    means = np.array([mean for mean, _ in timer.values()])
    found, fastest = [], means.min()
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
