"""What the index knows of each segment: the points that one source has logged of one series.

Say a source logs the steps 10, 20, 30 and then 20 again. The second 20 *preempts* the first 20 and
the 30, as in TensorBoard. The points that are left, 10 and the second 20, are *valid*. So the valid
points of a segment never fall in step, and can be streamed in order straight from the file.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, groups, order_by, pair
from tbmux._format.table import Table, column
from tbmux._reader.model.points import ALWAYS, NEVER


def are_valid(steps: Array, replace_from: Array) -> Array:
    """Mark the points that no later one replaces, given from which step on each does so."""
    later = np.append(np.minimum.accumulate(replace_from[::-1])[::-1][1:], NEVER)
    valid: Array = steps < later
    return valid


class Preemptions(NamedTuple):
    """Where a segment went back, and to which step. Both rise.

    A point is not valid if the first preemption after it is at or below its step.
    """

    positions: Array = np.zeros(0, np.int64)
    steps: Array = np.zeros(0, np.int64)
    overwritten: Array = np.zeros(0, np.int64)
    """Nor is one at these steps, each of which a later launch has logged again."""


class Segments(Table):
    """A row for each source and series."""

    source: Array = column("i4")
    series: Array = column("i4")
    count: Array = column("i8")
    """How many points were logged, valid or not. Those that accumulate at a step are one."""
    min_step: Array = column("i8", NEVER)
    second_step: Array = column("i8", NEVER)
    third_step: Array = column("i8", NEVER)
    """The three lowest steps that were logged."""
    last_step: Array = column("i8", ALWAYS)
    """The step of the last point, or one below a `purge_step` that came after it."""
    replaced_from: Array = column("i8", NEVER)
    """A later launch has replaced the points from this step on."""
    replaces_from: Array = column("i8", NEVER)
    """Its lowest step from where its launch resumes. Earlier launches end there."""
    has_preemptions: Array = column("?")
    repeats: Array = column("?")
    """Whether a step was ever logged twice running."""
    accumulates: Array = column("?")
    """Whether any point was logged with `accumulate=True`."""
    first_position: Array = column("i8", NEVER)
    last_position: Array = column("i8", -1)
    preempted_at: Array = column("i8", -1)
    """The position at which it last went back."""

    # For status:
    last_value: Array = column("f8")
    last_time: Array = column("f8")
    since_step: Array = column("i8")
    """The first point since it last went back."""
    since_time: Array = column("f8")
    nonfinite_step: Array = column("i8", NEVER)
    """The first valid point whose value is NaN or infinite."""
    nonfinite_time: Array = column("f8")
    peak: Array = column("f4")
    """The greatest finite magnitude after the first few points, valid or not."""
    peak_step: Array = column("i8")

    # What has happened since the index was last saved:
    changed_from: Array = column("i8", NEVER, saved=False)
    """Points from this step on have come or gone."""
    new_position: Array = column("i8", NEVER, saved=False)
    """Where the new points begin."""
    new_from: Array = column("i8", NEVER, saved=False)
    """Every valid point from this step on is new."""

    def stride(self) -> Array:
        """Return for each segment how many steps there are from one point to the next."""
        strides: Array = (self.last_step - self.since_step.astype(float)) / (self.count - 1).clip(1)
        return strides

    def max_step(self) -> Array:
        """Return for each segment a step above which no point is valid; ALWAYS if none is."""
        highest = np.minimum(self.last_step, self.replaced_from - 1)
        return np.where(highest < self.min_step, ALWAYS, highest)

    def hold(
        self, preemptions: Mapping[int, Preemptions], row: Array, step: Array, position: Array
    ) -> Array:
        """Mark the points, each in the segment at its `row`, that have been read and are valid."""
        held: Array = (position <= self.last_position[row]) & (step < self.replaced_from[row])
        if not preemptions:
            return held
        doubtful = np.flatnonzero(self.has_preemptions[row])
        doubtful = doubtful[order_by(row[doubtful])]
        for group in groups(doubtful, row[doubtful]):
            own = row[group[0]]
            positions, steps, overwritten = preemptions[
                int(pair(self.source[own], self.series[own]))
            ]
            following = np.searchsorted(positions, position[group], side="right")
            held[group] &= step[group] < np.append(steps, NEVER)[following]
            if len(overwritten):
                held[group] &= ~np.isin(step[group], overwritten)
        return held
