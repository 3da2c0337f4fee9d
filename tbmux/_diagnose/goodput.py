"""Where a launch's time went. These are pure functions.

Say a launch begins at 0 s, logs a step each second from 30 s to 100 s, apart from a checkpoint of
10 s, and dies at 105 s. The next one resumes from 20 steps before the last. That is 30 s of
`starting`, 40 s of `training`, 20 s `repeated`, and 15 s `paused`.
"""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, changes, medians, padded
from tbmux._reader.model.launches import Steps

_MANY_STEPS = 5
_SPREADS = 8
"""Where only every hundredth step is logged, five steps more or less may be chance."""
_BLOCK = 64
"""What is usual is taken from this many points, since steps may get slower as training goes on."""
_BURSTS_PER_SECOND = 100
"""Points that are closer than this count as one. Some loops log many steps at once."""


class Seconds(NamedTuple):
    """The parts of some span of time. docs/history.md explains each."""

    training: float = 0.0
    repeated: float = 0.0
    starting: float = 0.0
    paused: float = 0.0
    down: float = 0.0


def _usual(values: Array) -> Array:
    """Return for each value the median of its block. The last block overlaps the one before."""
    if len(values) <= _BLOCK:
        return np.full(len(values), np.median(values))
    blocks = padded(values, -(-len(values) // _BLOCK) * _BLOCK, np.nan).reshape(-1, _BLOCK)
    blocks[-1] = values[-_BLOCK:]
    return np.repeat(medians(blocks), _BLOCK)[: len(values)]


def _pauses(seconds: Array, steps: Array) -> Array:
    """Given some intervals' seconds and steps, return how much of each was a pause."""
    step_length = _usual(seconds / steps)
    excess = seconds - step_length * steps
    least = np.maximum(_MANY_STEPS * step_length, _SPREADS * _usual(np.abs(excess)))
    return np.where(excess > least, excess, 0.0)


def _last_of_each(values: Array) -> Array:
    """Mark the last of each run of equal values."""
    return np.roll(changes(values), -1)


def time_spent(started: float, ended: float, steps: Steps) -> Seconds:
    """Divide the time from a launch's start to its end."""
    if not len(steps.step):
        return Seconds(starting=ended - started)
    time = np.maximum.accumulate(steps.wall_time.clip(started, ended))
    kept = np.flatnonzero(_last_of_each(steps.step))
    kept = np.union1d([0], kept[_last_of_each(np.floor(time[kept] * _BURSTS_PER_SECOND))])
    time, step, is_valid = time[kept], steps.step[kept], steps.is_valid[kept][1:]
    starting, training, repeated = float(time[0] - started), 0.0, 0.0
    if steps.are_training and len(time) > 1:
        seconds = np.diff(time)
        stepping = seconds - _pauses(seconds, np.diff(step.astype(float)).clip(1))
        training, repeated = float(stepping[is_valid].sum()), float(stepping[~is_valid].sum())
    paused = max(ended - started - starting - training - repeated, 0.0)
    return Seconds(training, repeated, starting, paused)
