"""Warn when a process hides many of its own points.

TensorBoard shows one point for a step, and drops what lies ahead when a series goes back. So after
the steps 1, 2, 3, 3, 2 it shows only the first and the last point, and three are hidden. A point
that is hidden by the same value at the same step is no loss, and does not count. An
accumulated value that goes back is reported at once.
"""

import itertools
import math
from array import array
from collections.abc import Callable

import numpy as np

from tbmux._format.arrays import changes, order_by, ramps, run_lengths
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.kind import Logged
from tbmux._kinds.scalars import SCALARS

WARN_AT = 20

_MAX_SERIES = 2**14


class _Series:
    """The latest points that are still shown. More than `WARN_AT` would change nothing."""

    __slots__ = ("has_fallen", "hidden", "steps", "values")

    def __init__(self) -> None:
        self.steps, self.values = array("q"), array("d")
        self.hidden, self.has_fallen = 0, False

    def add(self, step: int, value: float, joins: bool) -> None:
        while self.steps and self.steps[-1] >= step:
            old_step, old = self.steps.pop(), self.values.pop()
            is_same = old == value or (math.isnan(old) and math.isnan(value))
            self.has_fallen |= old_step > step
            self.hidden += old_step > step or not (is_same or joins)
            if joins and old_step > step:  # what is left of a sum looks right, so do not wait
                self.hidden = WARN_AT
        self.steps.append(step)
        self.values.append(value)

    def cut(self, step: int) -> None:
        while self.steps and self.steps[-1] >= step:
            del self.steps[-1], self.values[-1]


class Hiding:
    """Belongs to the store thread, which shows it all points in the order of the file."""

    def __init__(self, warn: Callable[[str, str], None]) -> None:
        """`warn` takes a tag, and what to say about it."""
        self.excused: set[str] = set()
        """The tags that a framework repeats by its design. Any thread may add one."""
        self._warn = warn
        self._series: dict[tuple[str, str], _Series] = {}

    def see(self, logged: Logged) -> None:
        """Follow some points."""
        order = order_by(logged.series)
        begins, ordered = changes(logged.series[order]), logged.steps[order]
        first = np.flatnonzero(begins)
        counts = run_lengths(first, len(order))
        goes_back = np.logical_or.reduceat(~begins & (ordered <= np.roll(ordered, 1)), first)
        # Where a series only rises, its first point may hide others, and its last ones be hidden.
        is_late = ramps(counts) >= np.repeat(np.where(goes_back, 0, counts - WARN_AT), counts)
        rows = order[begins | is_late]
        steps, values = logged.steps[rows].tolist(), logged.values[rows].tolist()
        bounds = itertools.pairwise([*np.flatnonzero(begins[begins | is_late]).tolist(), len(rows)])
        numbers = logged.series[order[first]].tolist()
        for number, back, (start, end) in zip(numbers, goes_back.tolist(), bounds, strict=True):
            name = logged.names[number]
            series = self._series.pop(name) if name in self._series else _Series()
            self._series[name] = series
            if not back and (not series.steps or series.steps[-1] < steps[start]):
                series.steps.extend(steps[start:end])
                series.values.extend(values[start:end])
            elif series.hidden < WARN_AT and name[1] not in self.excused:
                joins = logged.joins[rows[start:end]].tolist()
                for point in zip(steps[start:end], values[start:end], joins, strict=True):
                    series.add(*point)
                if series.hidden >= WARN_AT:
                    self._warn(name[1], f"{_advice(series, name[0])}. {_way_back(name[0])}")
            del series.steps[:-WARN_AT], series.values[:-WARN_AT]
        if len(self._series) > _MAX_SERIES:  # as with a tag for each utterance: keep the latest
            self._series = dict([*self._series.items()][-_MAX_SERIES // 2 :])

    def forget(self) -> None:
        """Start afresh, because there are no earlier points to hide."""
        self._series = {}

    def purge(self, step: int) -> None:
        """Forget the points that a `purge_step` takes back. The user has asked for that."""
        for series in self._series.values():
            series.cut(step)


def _way_back(kind: str) -> str:
    if kind == SCALARS.name:
        return "`tbmux export --all` has the hidden points."
    if kind in (CLIPS.name, IMAGES.name):
        return "`tbmux export --all --media DIR` has the hidden ones."
    return "The hidden ones stay in the rank file."


def _advice(series: _Series, kind: str) -> str:
    step = series.steps[-1]
    if series.has_fallen:
        return (
            "its step has gone back, and TensorBoard then drops the points that were ahead. Pass a "
            "global_step that rises all through the job, and log results in the order of their "
            "steps. If you have rolled training back, all is well"
        )
    is_scalar = kind == SCALARS.name
    remedy = "accumulate=True to combine a step's values" if is_scalar else "a tag for each"
    cause = f"the same step, such as {step}" if step else "step 0, or with no step"
    return (
        f"it was logged again and again at {cause}, and TensorBoard shows only a step's last "
        f"point. Pass a global_step that rises, or use {remedy}"
    )
