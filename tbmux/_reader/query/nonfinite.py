"""Find NaN and infinity from what the index has noted, and read only what follows them."""

from collections.abc import Iterator

import numpy as np

from tbmux._format.arrays import Array, greatest_by, least_by, pair
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.launches import TagAtStep
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.scalars import Onset

_MAX_SERIES = 16  # a loss that has gone bad takes every other metric with it


def _ends_in_one(selection: Selection) -> Array:
    segments = selection.segments
    marks: Array = ~np.isfinite(segments.last_value) & (segments.last_step < segments.replaced_from)
    return marks


def _named(selection: Selection, rows: Array, steps: Array) -> Iterator[tuple[int, TagAtStep]]:
    for row in rows.tolist():
        tag = selection.series[selection.segments.series[row]].tag
        yield int(selection.rank[row]), TagAtStep(tag, int(steps[row]))


def first_by_rank(selection: Selection) -> dict[int, TagAtStep]:
    """Return each rank's first such value."""
    segments = selection.segments
    bad = np.flatnonzero(segments.nonfinite_step < segments.replaced_from)
    keys = segments.series[bad], segments.nonfinite_step[bad], segments.nonfinite_time[bad]
    return dict(_named(selection, bad[np.lexsort(keys)[::-1]], segments.nonfinite_step))


def latest_by_rank(selection: Selection) -> dict[int, TagAtStep]:
    """Return for each rank a scalar whose latest value is one."""
    if not (bad := _ends_in_one(selection)).any():
        return {}
    segments = selection.segments
    curves, curve = np.unique(pair(segments.series, selection.rank), return_inverse=True)
    end = greatest_by(curve, segments.max_step(), len(curves), ALWAYS)
    rows = np.flatnonzero(bad & (segments.last_step == end[curve]))
    return dict(_named(selection, rows[::-1], segments.last_step))


def onsets(selection: Selection) -> list[Onset]:
    """Of the scalars that end in such values, find where those began."""
    segments, is_bad = selection.segments, _ends_in_one(selection)
    if not is_bad.any():
        return []
    by_time = np.lexsort((segments.nonfinite_step[is_bad], segments.nonfinite_time[is_bad]))
    earliest = [*dict.fromkeys(segments.series[is_bad][by_time].tolist())][:_MAX_SERIES]
    bad = selection.take(is_bad & np.isin(segments.series, earliest))
    since = np.full(len(bad), NEVER)
    for points in bad.batches(bad.segments.nonfinite_step):
        is_fine = np.isfinite(points.value) | (points.weight == 0)
        fine_at = greatest_by(points.segment[is_fine], points.step[is_fine], len(bad), ALWAYS)
        since[fine_at != ALWAYS] = NEVER
        later = points.step > fine_at[points.segment]
        np.minimum.at(since, points.segment[later], points.step[later])
    began = least_by(bad.segments.series, since, len(selection.series), NEVER)
    everyone = selection.take(began[segments.series] != NEVER)
    series, steps = everyone.segments.series, began[everyone.segments.series]
    points, found = everyone.points(steps, steps), []
    for number in np.unique(series).tolist():
        step, then = int(began[number]), points.take(series[points.segment] == number)
        ranks = np.unique(bad.rank[(bad.segments.series == number) & (since == step)])
        there = everyone.rank[(series == number) & (everyone.segments.last_step >= step)]
        behind = np.setdiff1d(everyone.rank[series == number], there)
        loggers = everyone.rank[then.segment]
        spared = np.setdiff1d(there, np.append(ranks, loggers[then.weight == 0]))
        times = dict(zip(loggers.tolist(), then.wall_time.tolist(), strict=True))
        tag = selection.series[number].full_tag
        found.append(Onset(tag, step, ranks.tolist(), behind.tolist(), spared.tolist(), times))
    return found
