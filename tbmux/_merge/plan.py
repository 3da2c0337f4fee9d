"""Decide from which step each output has to be published. This module does no I/O."""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, least_by
from tbmux._merge.ledger import HIGHEST, LOWEST, REDUCED, Outputs
from tbmux._store import series
from tbmux._store.index import SOLO, Index
from tbmux._store.points import ALWAYS, NEVER


class Pace(NamedTuple):
    """How far reductions may go for now, for each series."""

    horizon: Array
    may_correct: Array

    @classmethod
    def unlimited(cls, index: Index) -> "Pace":
        """Publish everything."""
        count = len(index.catalog.series)
        return cls(np.full(count, NEVER), np.ones(count, bool))


class Plan(NamedTuple):
    """One pass's work."""

    output_of_row: Array
    """-1 for a row that is shown once."""
    start: Array
    """For each output, the step from which it is published; NEVER to leave it alone."""
    through: Array
    """For each series, the last step to reduce."""
    reductions: Array
    """For each series, its outputs in the lanes REDUCED, LOWEST and HIGHEST, or -1."""
    want: Array
    """For each row, the step from which its points are needed."""


def make_plan(index: Index, outputs: Outputs, pace: Pace, *, from_scratch: bool) -> Plan:
    """Plan a pass, and record in `outputs` what will still be owed after it."""
    of_row, lanes, count = index.rows.series, index.lanes(), len(index.catalog.series)
    plain, scalar = ~index.is_kind(*series.ONCE), index.is_kind(series.SCALARS)
    banded = np.unique(of_row[scalar & (lanes != SOLO)])
    outputs.ensure(of_row[plain], lanes[plain])
    for numbers, lane in (np.unique(of_row[scalar]), REDUCED), (banded, LOWEST), (banded, HIGHEST):
        outputs.ensure(numbers, np.full(len(numbers), lane))
    output_of_row = outputs.find(of_row, lanes)
    reductions = np.array(
        [outputs.find(np.arange(count), np.full(count, n)) for n in (REDUCED, LOWEST, HIGHEST)]
    )

    changed = np.full(len(of_row), ALWAYS) if from_scratch else index.rows.changed_from
    start = least_by(output_of_row[plain], changed[plain], len(outputs), NEVER)
    reduce_from, through = np.full(count, NEVER), np.full(count, ALWAYS)
    scalars = np.flatnonzero(reductions[0] >= 0)
    reduce_from[scalars], through[scalars] = _plan_reductions(
        outputs,
        reductions[0, scalars],
        changed=least_by(of_row, changed, count, NEVER)[scalars],
        high=index.highs()[scalars],
        pace=Pace(pace.horizon[scalars], pace.may_correct[scalars]),
    )
    for lane in reductions:
        start[lane[lane >= 0]] = reduce_from[lane >= 0]

    want = np.full(len(of_row), NEVER)
    want[plain] = np.minimum(start[output_of_row[plain]], reduce_from[of_row[plain]])
    return Plan(output_of_row, start, through, reductions, want)


def _plan_reductions(
    outputs: Outputs, ids: Array, *, changed: Array, high: Array, pace: Pace
) -> tuple[Array, Array]:
    """Return the first and last step to reduce now, for each of these outputs."""
    last = outputs.last[ids]
    published = outputs.first[ids] != NEVER
    wrong = np.minimum(outputs.wrong[ids], np.where(published & (changed <= last), changed, NEVER))
    following = np.minimum(outputs.next[ids], np.maximum(changed, last + 1))

    correcting = (wrong != NEVER) & pace.may_correct
    first = np.where(correcting, wrong, following)
    # A correction redoes all that was published, so that a curve never shrinks while it waits.
    through = np.where(correcting, np.maximum(pace.horizon, last), pace.horizon)
    active = (first != NEVER) & (first <= through)

    following = np.where(active, np.minimum(through, NEVER - 1) + 1, following)
    outputs.next[ids] = np.where(following <= high, following, NEVER)
    outputs.wrong[ids] = np.where(correcting, NEVER, wrong)
    return np.where(active, first, NEVER), through
