"""Say whose numbers can be compared with whose.

The stages of a pipeline have different layers, and most have no loss. The ranks of a
tensor-parallel group have one batch and one loss, but different shards of the weights. In a job
that has neither, or whose groups are unknown, every rank is the peer of every other.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tbmux._diagnose import layout
from tbmux._format.arrays import Array, groups, order_by
from tbmux._reader.model.launches import Attempt
from tbmux._reader.model.scalars import Grid

Labels = Mapping[int, int]
"""A number for each rank. Those that have the same belong together."""

_TENSOR = r"tp|mp|tensor.*|model.*"
_SPLITS_WEIGHTS = rf"{_TENSOR}|ep|etp|expert.*"
_SHARES_A_BATCH = rf"{_TENSOR}|cp|sp|context.*|sequence.*"
_ROUNDING = 1e-4


class Voices(NamedTuple):
    """A grid in which one column may stand for several ranks."""

    grid: Grid
    ranks: list[list[int]]
    """Those of each column."""


class Peers:
    """The labels that a job's layout gives to its ranks."""

    def __init__(self, ranks: Sequence[Attempt]) -> None:
        self.stage = {rank: n for n, stage in enumerate(layout.stages(ranks)) for rank in stage}
        self._places = {rank.rank: layout.coordinates(rank) or {} for rank in ranks}
        self._dimensions = sorted({name for own in self._places.values() for name in own})
        self.tensor_group = {rank.rank: rank.rank for rank in ranks}
        """The lowest rank of each one's group."""
        for dimension in self._named(_TENSOR):
            for group in layout.along(ranks, dimension):
                self.tensor_group.update(dict.fromkeys(group, min(group)))
        self.same_weights = self._replicas(_SPLITS_WEIGHTS)
        self.other_batches = self._replicas(_SHARES_A_BATCH)
        """Ranks with one label should each have a batch of their own."""
        self._shard = self._replicas(_TENSOR)
        self._has_groups = any(rank != first for rank, first in self.tensor_group.items())
        self._are_all_peers = not (
            self._has_groups or any(self.stage.values()) or any(self._shard.values())
        )

    def _named(self, pattern: str) -> list[str]:
        return [name for name in self._dimensions if re.fullmatch(pattern, name, re.IGNORECASE)]

    def _replicas(self, pattern: str) -> Labels:
        """Label the ranks by their stage, and their place in some dimensions."""
        names = self._named(pattern)
        keys = {
            rank: (self.stage[rank], *map(own.get, names)) for rank, own in self._places.items()
        }
        numbers: dict[Hashable, int] = {}
        return {rank: numbers.setdefault(key, len(numbers)) for rank, key in keys.items()}

    def comparable(self, grids: Iterable[Grid]) -> Iterator[Grid]:
        """Split grids by stage, and further by shard if a scalar is each shard's own."""
        if self._are_all_peers:
            yield from (grid for grid in grids if len(grid.ranks) > 1 and len(grid.steps))
            return
        for stage in (stage for grid in grids for stage in _split(grid, self.stage)):
            is_shared = (self._speakers(stage) != np.arange(len(stage.ranks))).any()
            yield from [stage] if is_shared else _split(stage, self._shard)

    def voices(self, grid: Grid) -> Voices:
        """Keep one column for the ranks of a tensor-parallel group that agree."""
        if not self._has_groups:
            return Voices(grid, grid.ranks[:, None].tolist())
        speakers = self._speakers(grid)
        order = order_by(speakers)
        members = [own.tolist() for own in groups(grid.ranks[order], speakers[order])]
        return Voices(grid.of_columns(np.unique(speakers)), members)

    def _speakers(self, grid: Grid) -> Array:
        """Return for each column the first of its group that has the same values."""
        group = np.array([self.tensor_group.get(rank, rank) for rank in grid.ranks.tolist()])
        speakers, left = np.arange(len(group)), np.arange(len(group))
        while len(left):
            _, first, which = np.unique(group[left], return_index=True, return_inverse=True)
            leaders = left[first][which]
            left, leaders = left[left != leaders], leaders[left != leaders]
            own, theirs = grid.values[:, left], grid.values[:, leaders]
            with np.errstate(over="ignore"):
                differs = (np.abs(own - theirs) > _ROUNDING * np.abs(theirs)).any(axis=0)
            speakers[left[~differs]], left = leaders[~differs], left[differs]
        return speakers


def _split(grid: Grid, labels: Labels) -> list[Grid]:
    """Return a grid for each label that several of its ranks have."""
    label = np.array([labels.get(rank, 0) for rank in grid.ranks.tolist()])
    order = order_by(label)
    parts = (grid.of_columns(own) for own in groups(order, label[order]) if len(own) > 1)
    return [part for part in parts if len(part.steps)]
