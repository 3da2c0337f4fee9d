"""Find where each launch resumes training, on the axis of each tag. This module does no I/O.

A launch *trains* once it has logged, at two steps, what earlier launches logged most often. The
first of those steps says how far into the run it resumes.

Say the run has `loss` at every 10th step up to 1,000, and `accuracy` at the epochs 0 to 10. A new
launch logs `loss` at 510 and 520. So it resumes 51% of the way in, which for `accuracy` is at epoch
6. Had it logged only `accuracy`, or `loss` only once, it would not have trained.

Frequent tags can disagree: one that counts a validation's batches begins at 0 in every launch, even
in one that only evaluates. So each of their axes has to move, and the one that is furthest decides.
"""

import functools
import re
from collections.abc import Sequence

import numpy as np

from tbmux._format.arrays import Array, groups, least_by, order_by
from tbmux._format.events import MAX_STEP
from tbmux._reader.files.sources import Source
from tbmux._reader.index.order import starts_of
from tbmux._reader.index.segments import Segments
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.series import Series

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_EVALUATION = {"val", "valid", "validation", "eval", "evaluation", "test", "dev"}
_LEAP = 1.5
"""Step 0 is a placeholder if the next is this many times as far from it as usual."""


def resume_steps(segments: Segments, sources: Sequence[Source], series: Sequence[Series]) -> Array:
    """Return for each segment the step on its tag's axis at which its launch resumes.

    For a launch that does not train, that is beyond all earlier points.
    """
    launch_of, steps = np.zeros(len(sources), np.int64), np.full(len(segments), ALWAYS)
    for place, numbers in enumerate(starts_of(sources)):
        launch_of[numbers] = place
    is_over = np.array([source.superseded for source in sources])
    evaluates = np.array([is_evaluation(logged) for logged in series])
    pasts: dict[str, _Past] = {}
    order = order_by(launch_of[segments.source])
    for rows in groups(order, launch_of[segments.source[order]]):
        launch = segments.take(rows)
        sub_run, ended = sources[launch.source[0]].sub_run, is_over[launch.source]
        if sub_run in pasts:
            steps[rows] = pasts[sub_run].resume_steps(launch)
        elif ended.any():
            pasts[sub_run] = _Past(evaluates)
        if ended.any():
            pasts[sub_run].add(launch.take(ended))
    return steps


@functools.lru_cache(2**16)
def is_evaluation(series: Series) -> bool:
    """Tell whether a tag is named like the result of a validation or a test."""
    words = _WORD.findall(series.full_tag)
    return not _EVALUATION.isdisjoint(map(str.lower, words))


class _Past:
    """What the launches so far have logged of each series."""

    def __init__(self, evaluates: Array) -> None:
        self._is_evaluation, size = evaluates, len(evaluates)
        self._lowest, self._highest = np.full(size, NEVER), np.full(size, ALWAYS)
        # As in the segment that has the most steps:
        self._count, self._stride = np.zeros(size), np.zeros(size)
        self._is_frequent, self._is_lasting = np.zeros(size, bool), np.zeros(size, bool)

    def add(self, launch: Segments) -> None:
        """Learn from a launch that is over."""
        series, last = launch.series, launch.last_step.astype(float)
        np.minimum.at(self._lowest, series, launch.min_step)
        np.maximum.at(self._highest, series, launch.last_step)
        count = np.minimum(launch.count, last - launch.min_step + 1)
        # The stride leaves out the first step, which may be far from the rest.
        start = np.where(count > 2, launch.second_step, launch.min_step)
        stride = (last - start).clip(min=0) / (count - 2).clip(min=1)
        seconds = launch.last_time - launch.since_time
        is_lasting = seconds >= seconds.max() / 2 - 1

        # Frequent means at least half as many steps as the busiest tag. Neither a validation that
        # logs each batch nor a burst, such as a point for each sample, sets that bar for training.
        evaluates = self._is_evaluation[series]
        bar = count.max(where=is_lasting & ~evaluates, initial=0)
        is_frequent = 2 * count >= np.where(evaluates, count.max(), bar)

        rows = np.lexsort((is_lasting, stride, count))  # so a series' fullest segment is set last
        rows = rows[count[rows] > self._count[series[rows]]]
        self._count[series[rows]], self._stride[series[rows]] = count[rows], stride[rows]
        self._is_frequent[series[rows]] = is_frequent[rows]
        self._is_lasting[series[rows]] = is_lasting[rows]

    def resume_steps(self, launch: Segments) -> Array:
        """Return for each segment of the next launch the step at which that resumes."""
        is_training = self._is_frequent & ~self._is_evaluation
        if not (is_training & (self._count > 1)).any():  # as in a directory for validation alone
            is_training = self._is_frequent
        starts = _first_real_step(launch, self._stride[launch.series])
        start = least_by(launch.series, starts, len(is_training), NEVER)
        has_moved = is_training & (start != NEVER)

        steps = np.where(self._highest == ALWAYS, ALWAYS, self._highest + 1)
        axis = self._axes(is_training)
        awaited = axis[is_training & self._is_lasting & (self._count > 1)]
        if has_moved.any() and np.isin(awaited, axis[has_moved]).all():
            goes_on = has_moved & (start > self._lowest.clip(min=0))
            progress = (start[goes_on] / self._highest[goes_on].clip(min=1)).max(initial=0)
            scaled = np.ceil(progress * (1 - 1e-12) * self._highest).clip(-MAX_STEP, MAX_STEP)
            steps = np.minimum(steps, scaled.astype(np.int64) if progress else ALWAYS)
        # A training tag speaks for itself in any case.
        result: Array = np.where(has_moved, start, steps)[launch.series]
        return result

    def _axes(self, among: Array) -> Array:
        """Give some series a number for their axis. Those that end together share one."""
        numbers = np.flatnonzero(among)
        numbers = numbers[np.lexsort((self._stride[numbers], self._highest[numbers]))]
        stride, axis = self._stride[numbers], np.full(len(among), -1)
        is_apart = np.diff(self._highest[numbers].astype(float)) > 2 * (stride[1:] + stride[:-1])
        axis[numbers] = np.append(0, np.cumsum(is_apart))[: len(numbers)]
        return axis


def _first_real_step(launch: Segments, stride: Array) -> Array:
    """Return 510 for a segment that begins 510, 520 or 0, 510, 520; NEVER for 510 or 0, 510."""
    first, second, third = launch.min_step, launch.second_step, launch.third_step
    usual = np.maximum(stride, np.where(third == NEVER, 0, third - second.astype(float)))
    is_placeholder = (first <= 0) & (second - first.astype(float) >= _LEAP * usual)
    start, following = np.where(is_placeholder, (second, third), (first, second))
    return np.where(following == NEVER, NEVER, start)
