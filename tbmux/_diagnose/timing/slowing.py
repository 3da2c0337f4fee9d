"""`slowdown`: steps take clearly longer than earlier in the launch.

Pauses are left out, and both of the last two stretches have to be slow. A few quick steps, as at
the start, are not what the job has been doing.
"""

from typing import NamedTuple

import numpy as np

from tbmux._diagnose.timing.costs import Profile, briefly, compare, spelled
from tbmux._diagnose.timing.minutes import Bottleneck
from tbmux._diagnose.timing.pace import OFTEN, Pace

_CLEARLY = 1.3
_MANY = 100
_STRETCHES, _MOST_STRETCHES = 8, 32
_SHORTEST, _LONGEST = 4.0, 300.0


class Slowing(NamedTuple):
    """Two stretches of a launch."""

    earlier: Pace
    lately: Pace


def stretches(pace: Pace) -> Slowing | None:
    """Return an earlier stretch and the latest, if that is clearly slower."""
    # The middle of a long launch is not read, and so is one interval.
    known = pace.take(pace.steps < _MANY * np.median(pace.steps))
    passed, end = known.seconds.cumsum(), pace.span[1]
    width = max(min(passed[-1] / _STRETCHES, _LONGEST), _SHORTEST, OFTEN * pace.usual_interval)
    if (count := int(passed[-1] / width + 1e-6)) < _STRETCHES:
        return None
    spread = np.linspace(0, passed[-1] - 3 * width, min(count - 2, _MOST_STRETCHES))
    starts = [*known.end[passed.searchsorted(spread)].tolist(), end - 2 * width, end - width]
    *before, last_but_one, last = (known.during(at, at + width).regular() for at in starts)
    before = [stretch for stretch in before if len(stretch.end) >= OFTEN - 1]
    if len(before) < 3 or min(len(last_but_one.end), len(last.end)) < OFTEN - 1:
        return None
    steps = np.array([stretch.seconds_per_step for stretch in before])
    at = int(steps.argsort()[len(steps) // 4])
    if min(last_but_one.seconds_per_step, last.seconds_per_step) < _CLEARLY * steps[at]:
        return None
    is_slow = steps >= _CLEARLY * steps[at]
    # A job that has twice been slow and recovered has phases. A slow start is not one of them.
    recoveries = (is_slow[:-1] & ~is_slow[1:])[is_slow.argmin() :].sum()
    if recoveries >= 2 or not steps[at]:
        return None
    return Slowing(before[at], known.during(end - 2 * width, end).regular())


def describe(slowing: Slowing, earlier: Profile, lately: Profile) -> Bottleneck:
    """Say by how much, and name the line if the profiles of the two stretches show one."""
    then, now = slowing.earlier.seconds_per_step, slowing.lately.seconds_per_step
    message = f"A step takes {briefly(now)}, against {briefly(then)} earlier in this launch."
    pairs = compare(lately, earlier, is_same_code=True) if earlier.costs else []
    if pairs and pairs[0].difference >= (now - then) / 2:
        message += f" Most of the difference is in {spelled(pairs[0].own.place)}."
    return Bottleneck("slowdown", 1 - then / now, message)
