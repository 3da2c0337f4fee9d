"""`uneven`: the ranks take turns to hold each other up.

Waiting alone shows nothing. A slow network makes all ranks wait, and on a CPU the backward pass
counts as a wait. Nor do steps of unequal length: gradients may be exchanged at every fourth, or all
ranks may get a long batch together. It takes evidence that one rank works while the others wait.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from tbmux._diagnose.snapshot import Timings
from tbmux._diagnose.timing.costs import spelled
from tbmux._diagnose.timing.minutes import Bottleneck, Minute
from tbmux._diagnose.timing.pace import OFTEN, are_regular
from tbmux._format.arrays import Array
from tbmux._format.health import FOR_OTHER_RANKS, SAMPLE_SECONDS, Health, Place

_LEAST = 0.2
_CLEAR_WAIT = 3
"""A wait of this many samples is never missed, and so can be counted."""
_MANY_RANKS, _LEAST_TIMED_STEPS = 8, 20
_BUNCHED = 3.0
"""Samples that fall by chance have a variance of about their mean. Pauses have more."""


def _middle(lengths: Array) -> float:
    """Return the length such that half of all the time is in shorter ones."""
    lengths = np.sort(lengths)
    return float(lengths[lengths.cumsum().searchsorted(lengths.sum() / 2)]) if len(lengths) else 0


def _excess(minute: Minute) -> float:
    """Return the share of the time that would be saved if all steps were like the quick ones."""
    steps = minute.steps
    return 1 - float(np.quantile(steps.seconds / steps.steps, 0.2)) / steps.seconds_per_step


def _waits(minute: Minute) -> Array:
    """Return the samples of each wait, except for the few far longer ones."""
    lengths, counts = np.array(minute.health["waits"], np.int64).reshape(-1, 2).T
    waits = np.repeat(lengths, np.minimum(counts, 1000))
    return waits[are_regular(waits)]


def _from_missed_waits(minutes: list[Minute]) -> float:
    """Each long step has a long wait, except for the rank that is the cause. Count them.

    Among many ranks, each misses too few to tell.
    """
    waits = [_waits(minute) for minute in minutes]
    usual = _middle(np.concatenate(waits))
    if usual < _CLEAR_WAIT or any(np.median(minute.steps.steps) > 1 for minute in minutes):
        return 0.0
    long_waits, had = [own[own >= usual / 2] for own in waits], []
    for minute, own in zip(minutes, long_waits, strict=True):
        steps = minute.steps
        is_long = (steps.seconds >= 0.8 * _middle(steps.seconds)) & (steps.end <= minute.end)
        long_steps = int((steps.inside(*minute.span)[is_long] > 0.99).sum())
        had.append(len(own) / long_steps if long_steps >= 2 * OFTEN else 1.0)
    if min(had) < 0.25 or statistics.mean(had) > 0.9 or sum(1 - share for share in had) < 0.5:
        return 0.0
    seconds = np.array([own.sum() for own in long_waits]) * SAMPLE_SECONDS
    return float(np.median(seconds / [minute.training for minute in minutes]))


def _own_places(healths: Sequence[Health]) -> dict[Place, Array]:
    """Return each rank's samples in each place that is no wait for other ranks."""
    counts: dict[Place, Array] = defaultdict(lambda: np.zeros(len(healths)))
    for row, health in enumerate(healths):
        for place, count in health["places"]:
            if place.wait in ("", "loader"):
                counts[place][row] = count
    return counts


def _in_turn(healths: Sequence[Health], lost: float) -> Iterator[Place]:
    """Yield the places where many ranks have paused, for together about as long as the job has."""
    whole = lost * statistics.median(health["samples"] for health in healths)
    for place, counts in _own_places(healths).items():
        if (
            0.6 * whole <= counts.sum() <= 1.5 * whole
            and np.count_nonzero(counts) >= OFTEN
            and counts.max() <= counts.sum() / 3
            and counts.var() >= _BUNCHED * counts.mean()
        ):
            yield place


def _from_timer(timer: Mapping[int, Timings], *, may_overlap: bool) -> float:
    """Return the share of the time by which each step's slowest rank has outlasted the mean."""
    steps = reduce(np.intersect1d, (t.step[np.isfinite(t.wall_time)] for t in timer.values()))
    if len(steps) < _LEAST_TIMED_STEPS:
        return 0.0
    at = [own.step.searchsorted(steps).clip(max=len(own.step) - 1) for own in timer.values()]
    seconds = np.array([own.seconds[i] for own, i in zip(timer.values(), at, strict=True)])[:, 1:]
    ended = next(iter(timer.values())).wall_time[at[0]]
    intervals, slowest = np.diff(ended), seconds.max(axis=0)
    lost = slowest - seconds.mean(axis=0)
    kept = are_regular(intervals) & are_regular(slowest)
    if not (total := intervals[kept].sum()) > 0 or slowest[kept].sum() > 1.2 * total:
        return 0.0  # it is no part of a step
    if may_overlap:  # a device can hide up to a step of its host's work
        lost = (lost - np.quantile(intervals / np.diff(steps), 0.2)).clip(0)
    blame = np.bincount(seconds.argmax(axis=0)[kept], lost[kept])
    is_shared = blame.max(initial=0) <= 0.75 * blame.sum()
    return float(lost[kept].sum() / total) * bool(is_shared)


def _likely_places(healths: Sequence[Health], share: float, quick: float) -> str:
    """Name the lines that take enough time to be the cause. A sample does not say in which step.

    A line that takes more than the whole of a `quick` step cannot be the same in all steps.
    """
    whole = statistics.median(health["samples"] for health in healths) or 1
    shares = {place: float(own.sum()) / whole for place, own in _own_places(healths).items()}
    enough = sorted((p for p in shares if shares[p] >= 0.7 * share), key=lambda p: -shares[p])
    enough = [place for place in enough if shares[place] > 1.3 * quick * len(healths)] or enough
    if not 1 <= len(enough) <= 3:
        return ""
    return f" The one that is late is most likely in {' or '.join(map(spelled, enough))}."


def find(
    minutes: list[Minute], healths: Sequence[Health], timers: Mapping[str, Mapping[int, Timings]]
) -> Bottleneck | None:
    """Look at one set of like ranks, given the minutes of some and the latest health of all."""
    waiting = statistics.median_low(minute.share(*FOR_OTHER_RANKS) for minute in minutes)
    if len(minutes) < 2 or waiting < _LEAST:
        return None
    excess, on_a_device = _excess(minutes[0]), any(minute.is_on_a_device for minute in minutes)
    timed = {name: _from_timer(own, may_overlap=on_a_device) for name, own in timers.items()}
    timer = max(timed, key=timed.__getitem__, default="")
    places = [*_in_turn(healths, excess)] if len(healths) >= _MANY_RANKS else []
    share = max(timed.get(timer, 0), _from_missed_waits(minutes), excess * bool(places))
    # Work that a device hides makes no step longer.
    if (share := min(share, waiting, excess if on_a_device else 1)) < _LEAST:
        return None
    message = f"The ranks take turns to hold each other up, which costs {share:.0%} of the time."
    if len(places) == 1:
        message += f" The one that is late is in {spelled(places[0])}."
    else:
        message += _likely_places(healths, share, 1 - excess)
    if timed.get(timer, 0) >= _LEAST:
        message += f" The timer {timer!r} shows it."
    return Bottleneck("uneven", share, message)
