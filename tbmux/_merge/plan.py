"""Decide from which step each output has to be published. These functions change nothing.

Say the mean of "loss" is published up to step 100. Rank 0 has reached 120 and rank 1 has reached
110, which is then the horizon. The plan is to publish 101 to 110, and to owe 111 and on. If a third
rank now turns up with points from step 90, the plan is to publish 90 to 110 again.
"""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.outputs import BAND, Links, Outputs, Role, own_roles
from tbmux._merge.styles import Style
from tbmux._reader.index.indexer import Changes
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER


class Plan(NamedTuple):
    """For each output: the steps to publish now, both included, and what is left after that."""

    start: Array
    """NEVER to leave it alone."""
    through: Array
    owed_from: Array
    wrong_from: Array

    def is_active(self) -> Array:
        """Mark the outputs for which there is something to do."""
        return np.not_equal(self.start, NEVER)

    def start_of(self, rows: Array) -> Array:
        """Return the start of each of some outputs, and NEVER for -1."""
        return np.where(rows < 0, NEVER, self.start[rows])

    def covers(self, rows: Array, steps: Array) -> Array:
        """Mark the points that are to be published, given the output of each, or -1."""
        covered: Array = (rows >= 0) & (self.start[rows] <= steps) & (steps <= self.through[rows])
        return covered

    def corrects_from(self, outputs: Outputs) -> Array:
        """Return `start` where it goes back over published steps, and NEVER elsewhere."""
        return np.where(self.start <= outputs.last_step, self.start, NEVER)


class Work(NamedTuple):
    """What a pass has decided."""

    outputs: Outputs
    plan: Plan
    selection: Selection
    links: Links
    replaced_from: Array
    replaced_count: Array
    """For each output, the first published step that the plan replaces, and how many points."""
    complete_blocks: Array
    """For each output: printed lines above this step are provisional."""
    refusals: list[str]
    """Why some reductions cannot be corrected."""


def outputs_to_visit(changed: Selection, known: Outputs, pending: Outputs, style: Style) -> Outputs:
    """Return a copy of the outputs that have news or are pending. New ones have the defaults."""
    outputs, series, rank = Outputs(), changed.segments.series, changed.rank
    per_rank = changed.where(lambda logged: logged.kind.is_shown and not logged.kind.once)
    scalar = changed.where(lambda logged: logged.kind is SCALARS)
    outputs.add(series[per_rank], own_roles(changed)[per_rank], rank[per_rank])
    outputs.add(pending.series, pending.role, pending.rank)
    combined = changed.where(lambda logged: style.reduces(logged.kind))
    outputs.add(series[combined], Role.REDUCED)
    reduced = outputs.series[outputs.role == Role.REDUCED]
    had_band = reduced[known.rows(reduced, Role.LOWEST) >= 0]
    banded = np.union1d(had_band, series[scalar & ~changed.is_alone])
    for role in BAND:
        outputs.add(banded, role)
    may_differ = combined & ~scalar & ~changed.is_alone
    outputs.add(series[may_differ], Role.EXTRA, rank[may_differ])
    extras = np.flatnonzero(known.role == Role.EXTRA)
    extras = extras[np.isin(known.series[extras], reduced)]
    outputs.add(known.series[extras], Role.EXTRA, known.rank[extras])
    rows = known.rows_of(outputs)
    outputs.put(np.flatnonzero(rows >= 0), known.columns(rows[rows >= 0]))
    return outputs


def make_plan(
    outputs: Outputs, changed_from: Array, max_step: Array, horizon: Array, may_correct: Array
) -> Plan:
    """Plan a pass, given from where each output's points have changed, and how far they go.

    `horizon` is the last step to publish for now. `may_correct` lets published steps be redone.
    """
    last = outputs.last_step
    spoilt = ~outputs.is_empty() & (changed_from <= last)
    wrong_from = np.minimum(outputs.wrong_from, np.where(spoilt, changed_from, NEVER))
    owed_from = np.minimum(outputs.owed_from, np.maximum(changed_from, last + 1))

    correcting = (wrong_from != NEVER) & may_correct
    start = np.where(correcting, wrong_from, owed_from)
    # A correction redoes all that was published, so that a curve never shrinks while it waits.
    through = np.where(correcting, np.maximum(horizon, last), horizon)
    active = (start != NEVER) & (start <= through)
    start = np.where(active, start, NEVER)
    after_through = np.minimum(through, NEVER - 1) + 1  # NEVER stays NEVER
    owed_from = np.where(active, after_through, owed_from)

    rows = np.flatnonzero(outputs.goes_with_reduction())
    reduction = outputs.rows(outputs.series[rows], Role.REDUCED)
    start[rows], through[rows] = start[reduction], through[reduction]
    # If the step that called for a band is published again, the band may have to go altogether.
    differs_from = outputs.differs_from[reduction]
    in_doubt = rows[(start[reduction] <= differs_from) & (differs_from != NEVER)]
    start[in_doubt] = np.minimum(start[in_doubt], outputs.first_step[in_doubt])
    return Plan(
        start,
        through,
        owed_from=np.where(owed_from <= max_step, owed_from, NEVER),
        wrong_from=np.where(correcting, NEVER, wrong_from),
    )


def series_with_late_points(changes: Changes, outputs: Outputs) -> Array:
    """Return the series in which a rank first reached a step after its reduction was published.

    The first points of a resumed rank, or of a writer that was closed, are no sign of that: nothing
    could have known that they would come.
    """
    changed, segments = changes.segments, changes.segments.segments
    if not len(outputs):
        return np.zeros(0, np.int64)
    own, reduced = outputs.links(changed)
    is_new_step = outputs.peak_step[own] < segments.changed_from
    was_reduced = (reduced >= 0) & (segments.changed_from <= outputs.last_step[reduced])
    resumes = outputs.has_appeared()[own] & (segments.new_position == segments.first_position)
    late = is_new_step & was_reduced & ~resumes
    late &= ~np.isin(segments.source, list(changes.reopened))
    if late.any():
        late &= ~changed.of_source(lambda source: source.header.worker)
    return np.unique(segments.series[late])
