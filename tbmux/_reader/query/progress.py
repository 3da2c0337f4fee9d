"""Find which scalar counts the steps of training. Others count epochs, tokens or samples."""

import re

import numpy as np

from tbmux._format.arrays import Array, changes, greatest_by, least_by
from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.index.resumes import Read
from tbmux._reader.index.segments import are_valid
from tbmux._reader.index.selection import Selection
from tbmux._reader.index.training import is_evaluation
from tbmux._reader.model.launches import Steps
from tbmux._reader.model.points import NEVER
from tbmux._reader.query.query import Query

_OTHER_AXIS = re.compile(r"vs[ _-]+(tokens|samples|time|flop|giga)", re.IGNORECASE)
_TOKENS_PER_STEP = 10_000
_LEAST_AT_AN_END = 64


def step_counters(selection: Selection, group_of: Array, total_steps: int | None) -> dict[int, int]:
    """Given each segment's group, such as its rank, return the segment that counts for each.

    It is the one with the most steps, if possible of a scalar that is no timer or evaluation.
    """
    segments = selection.segments
    groups, group = np.unique(group_of, return_inverse=True)
    steps = np.minimum(segments.count, segments.last_step - segments.since_step.astype(float) + 1)
    merits = [
        ~selection.of_source(lambda source: source.header.worker),
        selection.where(lambda logged: logged.kind is SCALARS),
        steps > 1,
        ~selection.where(is_evaluation),
        ~selection.where(lambda logged: logged.tag.startswith(TIMER_PREFIX)),
        steps,
        segments.last_step,
    ]
    worst_first = np.lexsort(merits[::-1])
    place = np.argsort(worst_first)
    best = worst_first[greatest_by(group, place, len(groups), -1)]

    if total_steps:
        fits = segments.last_step <= 2 * total_steps
    else:
        fits = ~selection.where(lambda logged: bool(_OTHER_AXIS.search(logged.tag)))
        fits &= segments.stride() < _TOKENS_PER_STEP
        # One that is logged far less often is more likely to count epochs.
        fits &= steps >= steps[best[group]] // 2
    fitting = greatest_by(group[fits], place[fits], len(groups), -1)
    chosen = np.where(fitting < 0, best, worst_first[fitting])
    return dict(zip(groups.tolist(), chosen.tolist(), strict=True))


def steps_of(
    selection: Selection, total_steps: int | None, read: Read, most_bytes: int | None = None
) -> Steps:
    """Return a launch's steps, from the one segment that counts them best."""
    if not len(selection):
        return Steps(np.zeros(0, np.int64), np.zeros(0), np.zeros(0, bool))
    rows = np.array([*step_counters(selection, np.zeros(len(selection)), total_steps).values()])
    counter = selection.segments.take(rows)
    only_evaluates = is_evaluation(selection.series[counter.series[0]]) and any(
        series.kind is SCALARS and not is_evaluation(series) for series in selection.series
    )
    size = sum(file.offset for file in selection.sources[counter.source[0]].files)
    if most_bytes and size > most_bytes:
        count = max(int(counter.count[0]) * most_bytes // size // 2, _LEAST_AT_AN_END)
        return _ends(Query(selection.take(rows).as_it_was()), count, trains=not only_evaluates)
    [logged] = read(counter)
    if counter.replaces_from[0] != NEVER:  # a placeholder at step 0 is not where it resumed
        logged = logged[(logged["step"] >= counter.replaces_from[0]).argmax() :]
    step = logged["step"]
    # Going back to a step takes it back, but logging it twice running does not.
    takes_back_from = np.where(changes(step), step, step + 1)
    is_valid = are_valid(step, takes_back_from) & (step <= counter.max_step()[0])
    return Steps(step, logged["wall_time"], is_valid, are_training=not only_evaluates)


def _ends(counter: Query, count: int, *, trains: bool) -> Steps:
    """Return about the first and the last `count` steps, without reading those between."""
    parts = counter.head(count), counter.tail(count)
    step, first = np.unique(np.concatenate([part.step for part in parts]), return_index=True)
    wall_time = np.concatenate([part.wall_time for part in parts])[first]
    return Steps(step, wall_time, np.ones(len(step), bool), trains)


def first_steps(series: Selection, launches: list[list[int]]) -> dict[int, int]:
    """Given each launch's sources, return by its number where it took over one series."""
    launch_of = np.zeros(len(series.sources), np.int64)
    for number, sources in enumerate(launches, 1):
        launch_of[sources] = number
    segments, launch = series.segments, launch_of[series.segments.source]
    still_shows = segments.replaces_from <= segments.max_step()
    goes_on = still_shows & (launch > launch.min(initial=NEVER))
    steps = least_by(launch[goes_on], segments.replaces_from[goes_on], len(launches) + 1, NEVER)
    return {number: step for number, step in enumerate(steps.tolist()) if step != NEVER}
