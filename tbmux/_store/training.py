"""Find where each launch resumes training, on the axis of each tag. This module does no I/O.

A launch *trains* if it logs, at successive steps, a tag that earlier launches logged most often.
The first of those steps says how far into the run it resumes.

Say the run has `loss` at every 10th step up to 1,000, and `accuracy` at the epochs 0 to 10. A new
launch logs `loss` at 510 and 520. So it resumes 51% of the way in, which for `accuracy` is at epoch
6. Had it logged only `accuracy`, or `loss` only once, it would not have trained.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tbmux._format.arrays import Array, groups, order_by
from tbmux._format.events import MAX_STEP, stored_tag
from tbmux._store.evidence import job_of
from tbmux._store.points import ALWAYS, NEVER
from tbmux._store.segments import Segments
from tbmux._store.series import Series
from tbmux._store.sources import Source

_EVALUATION = re.compile(r"(?<![a-z])(val(id(ation)?)?|eval(uation)?|test|dev)(?![a-z])", re.I)
_LEAP = 1.5
"""Two steps are not successive if they are this many times as far apart as usual."""


def resume_steps(segments: Segments, sources: Sequence[Source], series: Sequence[Series]) -> Array:
    """Return for each segment the step on its tag's axis at which its launch resumes.

    For a launch that does not train, that is beyond all earlier points.
    """
    launch_of, steps = _launches(sources), np.full(len(segments), ALWAYS)
    is_over = np.array([source.superseded for source in sources])
    is_evaluation = np.array([bool(_EVALUATION.search(stored_tag(*s[:2]))) for s in series])
    pasts: dict[str, _Past] = {}
    order = order_by(launch_of[segments.source])
    for rows in groups(order, launch_of[segments.source[order]]):
        launch = segments.take(rows)
        sub_run, ended = sources[launch.source[0]].sub_run, is_over[launch.source]
        if sub_run in pasts:
            steps[rows] = pasts[sub_run].resume_steps(launch)
        elif ended.any():
            pasts[sub_run] = _Past(is_evaluation)
        if ended.any():
            pasts[sub_run].add(launch.take(ended))
    return steps


def _launches(sources: Sequence[Source]) -> Array:
    """Give each source its launch's place in time.

    A script that calls `mp.spawn` twice, to train and then to evaluate, has one launch id. So a
    further process of a rank counts as a further launch.
    """
    processes: dict[object, dict[str, None]] = defaultdict(dict)
    launches: dict[object, list[int]] = defaultdict(list)
    for number in sorted(range(len(sources)), key=lambda number: sources[number].precedence):
        source, header = sources[number], sources[number].header
        job = source.sub_run, source.turn, job_of(source)
        so_far = processes[job, header.rank, header.distributed]
        if not header.worker:
            so_far[header.process] = None
        launches[job, max(len(so_far), 1)].append(number)

    def began(numbers: list[int]) -> tuple[int, bool, int, float, str]:
        return min((sources[n] for n in numbers), key=lambda s: s.header.rank).precedence

    places = np.zeros(len(sources), np.int64)
    for place, numbers in enumerate(sorted(launches.values(), key=began)):
        places[numbers] = place
    return places


class _Past:
    """What the launches so far have logged of each series."""

    def __init__(self, is_evaluation: Array) -> None:
        self._is_evaluation, size = is_evaluation, len(is_evaluation)
        self._lowest, self._highest = np.full(size, NEVER), np.full(size, ALWAYS)
        # As in the segment that has the most steps:
        self._count, self._stride = np.zeros(size), np.zeros(size)
        self._is_frequent = np.zeros(size, bool)

    def add(self, launch: Segments) -> None:
        """Learn from a launch that is over."""
        series, last = launch.series, launch.last_step.astype(float)
        np.minimum.at(self._lowest, series, launch.min_step)
        np.maximum.at(self._highest, series, launch.last_step)
        count = np.minimum(launch.count, last - launch.min_step + 1)
        # The stride leaves out the first step, which may be far from the rest.
        start = np.where(count > 2, launch.second_step, launch.min_step)
        stride = (last - start).clip(min=0) / (count - 2).clip(min=1)
        # A validation may log each of its batches, and so more often than training does.
        most = np.where(
            self._is_evaluation[series],
            count.max(),
            count.max(where=~self._is_evaluation[series], initial=0),
        )
        rows = np.lexsort((stride, count))  # of a series' segments, the last is kept
        rows = rows[count[rows] > self._count[series[rows]]]
        self._count[series[rows]], self._stride[series[rows]] = count[rows], stride[rows]
        self._is_frequent[series[rows]] = 2 * count[rows] >= most[rows]

    def resume_steps(self, launch: Segments) -> Array:
        """Do what the function of this name does, for one launch."""
        is_training = self._is_frequent & ~self._is_evaluation
        if not (is_training & (self._count > 1)).any():  # as in a directory for validation alone
            is_training = self._is_frequent
        starts = _first_successive_step(launch, self._stride[launch.series])
        trains = is_training[launch.series] & (starts != NEVER)
        highest = self._highest[launch.series]
        beyond: Array = np.where(highest == ALWAYS, ALWAYS, highest + 1)
        if not trains.any():
            return beyond
        if (starts <= self._lowest[launch.series].clip(min=0))[trains].any():
            return np.full(len(launch), ALWAYS)
        progress = (starts[trains] / highest[trains].clip(min=1)).min()
        steps = np.ceil(progress * (1 - 1e-12) * highest).clip(-MAX_STEP, MAX_STEP)
        return np.where(steps < beyond, steps.astype(np.int64), beyond)


def _first_successive_step(launch: Segments, stride: Array) -> Array:
    """Return 510 for a segment that begins 510, 520 or 0, 510, 520; NEVER for 510 or 0, 510."""
    first, second, third = launch.min_step, launch.second_step, launch.third_step
    usual = np.maximum(stride, np.where(third == NEVER, 0, third - second.astype(float)))
    follows = (second != NEVER) & (second - first.astype(float) < _LEAP * usual)
    return np.where(follows, first, np.where(third == NEVER, NEVER, second))
