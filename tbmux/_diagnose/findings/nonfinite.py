"""Find where NaN or infinity began. The all-reduce takes it to every rank within a step.

An overflow that has passed, as under mixed precision, is no finding, and no beginning of a later
one either. What counts is the run of such values that a series ends in, or many on a few ranks.
"""

from typing import NamedTuple

import numpy as np

from tbmux._diagnose.findings.finding import Finding, capital, named, subject, verb
from tbmux._diagnose.findings.grids import Grids, current
from tbmux._format.arrays import greatest_by, least_by
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.query.queries import full_tag
from tbmux._reader.query.ranks import RUNNING, RankState
from tbmux._reader.query.reader import RunReader

_MAX_SERIES, _MANY = 16, 5


class _Beginning(NamedTuple):
    step: int
    size: int
    series: int
    ranks: list[int]


def _yet_to_write(reader: RunReader, first: _Beginning, ranks: list[RankState]) -> list[int]:
    """Return the running ranks whose series stops short of a beginning. It may be theirs."""
    scalars = current(reader.select(lambda logged: logged.kind is SCALARS))
    own = scalars.take(scalars.segments.series == first.series)
    behind = np.setdiff1d(own.rank, own.rank[own.segments.last_step >= first.step])
    return sorted({rank.rank for rank in ranks if rank.state == RUNNING} & {*behind.tolist()})


def _lasting(reader: RunReader) -> _Beginning | None:
    """Of the series that end in values which are not finite, find where those began first."""
    everything = reader.select(lambda logged: logged.kind is SCALARS)
    segments = everything.segments
    is_bad = ~np.isfinite(segments.last_value) & (segments.last_step < segments.replaced_from)
    is_bad &= ~everything.of_source(lambda source: source.superseded)
    # A loss that has gone bad takes every other metric with it. The first few will do.
    first = least_by(
        segments.series[is_bad], segments.nonfinite_step[is_bad], len(everything.series), NEVER
    )
    bad = everything.take(
        is_bad & np.isin(segments.series, np.argsort(first, kind="stable")[:_MAX_SERIES])
    )
    since = np.full(len(bad), NEVER)
    for points in bad.batches(bad.segments.nonfinite_step):
        is_fine = np.isfinite(points.value) | (points.weight == 0)
        fine_at = greatest_by(points.segment[is_fine], points.step[is_fine], len(bad), ALWAYS)
        since[fine_at != ALWAYS] = NEVER
        later = points.step > fine_at[points.segment]
        np.minimum.at(since, points.segment[later], points.step[later])
    beginnings = []
    for series in np.unique(bad.segments.series[since != NEVER]).tolist():
        own = bad.segments.series == series
        step = int(since[own].min())
        ranks = np.unique(bad.rank[own & (since == step)]).tolist()
        beginnings.append(_Beginning(step, len(ranks), series, ranks))
    return min(beginnings, default=None)


def find(reader: RunReader, ranks: list[RankState], grids: Grids) -> list[Finding]:
    """Return the finding, if there is one."""

    def who(numbers: list[int]) -> str:
        wanted = set(numbers)
        return subject([rank for rank in ranks if rank.rank in wanted] or [RankState(numbers[0])])

    if first := _lasting(reader):
        tag = full_tag(reader.series()[first.series])
        behind = _yet_to_write(reader, first, ranks)
        how = "logged NaN or inf" + " first" * (first.size < len(ranks) and not behind)
        message = f"{who(first.ranks)} {how}: {tag!r} at step {first.step:,}, and ever since."
        if behind:
            message += (
                f" {capital(named(behind))} {verb(behind, 'has', 'have')} yet to write that step."
            )
        return [Finding("nonfinite", first.ranks, message, tag, first.step)]
    for grid in grids.recent:
        counts = grid.is_nonfinite.sum(axis=0)
        often = counts >= _MANY * (1 + np.sort(counts)[(len(counts) - 1) // 2])
        if often.any():
            numbers = grid.ranks[often].tolist()
            step = int(grid.steps[grid.is_nonfinite[:, often].any(axis=1)][0])
            message = (
                f"{who(numbers)} logged NaN or inf again and again, unlike the others: "
                f"{grid.tag!r} {counts.max():,} times since step {step:,}."
            )
            return [Finding("nonfinite", numbers, message, grid.tag, step)]
    return []
