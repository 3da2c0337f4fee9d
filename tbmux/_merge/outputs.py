"""Outputs: the tags of the merged stream, and how far each is published.

Two ranks that log the scalar "loss" make one series, which has five outputs:

| Role | Rank | Tag |
|---|---|---|
| OWN | 0, 1 | `workers/loss/rank0`, `workers/loss/rank1` |
| REDUCED | | `loss` |
| LOWEST, HIGHEST | | `workers/loss/min`, `workers/loss/max` |
"""

import enum
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.table import Table, column
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER


class Role(enum.IntEnum):
    """What an output shows of its series."""

    OWN = 0
    """One rank's points."""
    ALONE = 1
    """The points of a process that is a job by itself."""
    REDUCED = 2
    """The ranks' points of each step made into one, such as their mean."""
    LOWEST = 3
    HIGHEST = 4
    """These two are a scalar's *band*."""
    EXTRA = 5
    """Those of one rank's items that the reduction does not show: see `items`."""


BAND = Role.LOWEST, Role.HIGHEST


class OutputKey(NamedTuple):
    """Names an output for good. Within a pass, its row in `Outputs` does."""

    series: int
    role: int
    rank: int = 0


class Links(NamedTuple):
    """For each of some segments, the rows of the outputs to which it adds; -1 for none."""

    own: Array
    reduced: Array

    def spread(self, values: Array) -> tuple[Array, Array]:
        """Return the row of each link, and beside it the value of its segment."""
        rows = np.concatenate(self)
        return rows[rows >= 0], np.tile(values, 2)[rows >= 0]


class Outputs(Table):
    """A row for each output."""

    series: Array = column("i4")
    slot: Array = column("i4")
    """The role and the rank as one number, since a row is found by two."""
    role: Array = column("i1")
    rank: Array = column("i4")
    """Only OWN and EXTRA outputs go by it."""
    tag_hash: Array = column("u4")
    """Finds outputs that would share a tag, without spelling out all tags. 0 if it is not shown."""
    first_step: Array = column("i8", NEVER)
    """Its lowest valid step in the stream."""
    last_step: Array = column("i8", ALWAYS)
    """No valid step in the stream is higher."""
    peak_step: Array = column("i8", ALWAYS)
    """The highest step that it has ever had in this generation."""
    count: Array = column("i8")
    """How many of a rank's points are valid."""
    owed_from: Array = column("i8", NEVER)
    """There are points from this step on that have yet to be published."""
    wrong_from: Array = column("i8", NEVER)
    """What is published from this step on has yet to be corrected."""
    stale_from: Array = column("i8", NEVER)
    """From this step on the stream has replaced points, which appending could not take out."""
    differs_from: Array = column("i8", NEVER)
    """For a scalar's reduction under plain tags: the first step at which the ranks differ."""
    last_checksum: Array = column("u4")
    """Identifies its last record in the stream. Scalars do not keep one."""

    @staticmethod
    def _slots(series: Array, role: Array | Role, rank: Array | int) -> Array:
        """Count upwards for the ranks' own outputs, and downwards for the other roles."""
        down = role + np.where(role == Role.EXTRA, rank, 0)
        return np.full(len(series), np.where(role == Role.OWN, rank, -down))

    def rows(self, series: Array, role: Array | Role, rank: Array | int = 0) -> Array:
        """Return the row of each of some outputs, or -1."""
        return self.find(series, self._slots(series, role, rank))

    def rows_of(self, other: "Outputs") -> Array:
        """Return the row here of each output of another table, or -1."""
        return self.find(other.series, other.slot)

    def add(self, series: Array, role: Array | Role, rank: Array | int = 0) -> None:
        """Give a row to each of some outputs that has none."""
        if len(series):
            rows = self.ensure(series, self._slots(series, role, rank))
            self.role[rows], self.rank[rows] = role, rank

    def links(self, selection: Selection) -> Links:
        """Find the outputs of some segments."""
        series = selection.segments.series
        own = self.rows(series, own_roles(selection), selection.rank)
        return Links(own, self.rows(series, Role.REDUCED))

    def key(self, row: int) -> OutputKey:
        """Return the key of one row."""
        return OutputKey(self.series.item(row), self.role.item(row), self.rank.item(row))

    def keys(self, which: Array) -> list[OutputKey]:
        """Return the keys of the rows that an index or a mask picks."""
        columns = self.series[which], self.role[which], self.rank[which]
        return list(map(OutputKey, *(values.tolist() for values in columns)))

    def note_published(self, rows: Array, steps: Array) -> None:
        """Note that the stream has got some points."""
        np.minimum.at(self.first_step, rows, steps)
        np.maximum.at(self.last_step, rows, steps)

    def is_own(self) -> Array:
        """Mark the outputs that take one rank's points as they come."""
        return np.equal(self.role, Role.OWN) | np.equal(self.role, Role.ALONE)

    def goes_with_reduction(self) -> Array:
        """Mark the bands and extras, which are published whenever their reduction is."""
        return ~self.is_own() & np.not_equal(self.role, Role.REDUCED)

    def is_shown(self) -> Array:
        """Mark the outputs that are in the stream. The others only count their points."""
        return np.not_equal(self.tag_hash, 0)

    def is_empty(self) -> Array:
        """Mark the outputs that have no valid point in the stream."""
        return np.equal(self.first_step, NEVER)

    def has_appeared(self) -> Array:
        """Mark the outputs that have had a point in this generation, valid or not."""
        return np.not_equal(self.peak_step, ALWAYS)

    def is_pending(self) -> Array:
        """Mark the outputs that a later pass has to come back to."""
        return np.not_equal(np.minimum(self.owed_from, self.wrong_from), NEVER)


def own_roles(selection: Selection) -> Array:
    """Return the role of each segment's own output."""
    return np.where(selection.is_alone, Role.ALONE, Role.OWN)
