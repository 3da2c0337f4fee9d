"""Which points an export covers."""

import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.events import stored_tag
from tbmux._store import select
from tbmux._store.index import Index
from tbmux._store.options import RankSet
from tbmux._store.points import ALWAYS, NEVER, Points


def tags_of(index: Index) -> list[str]:
    """Return each series' tag as the user logged it, behind the name of any sub-run."""
    return [stored_tag(logged.sub_run, logged.tag) for logged in index.catalog.series]


@dataclass(frozen=True)
class Choice:
    """The filters of an export."""

    tags: tuple[str, ...] = ()
    """Globs. A tag that is spelled out matches too, whatever characters it has."""
    ranks: str = "all"
    replaced: bool = False

    def _rows(self, index: Index, kinds: tuple[str, ...]) -> Array:
        def matches(*spellings: str) -> bool:
            return not self.tags or any(
                tag == glob or fnmatch.fnmatchcase(tag, glob)
                for glob in self.tags
                for tag in spellings
            )

        named = list(map(matches, tags_of(index), (logged.tag for logged in index.catalog.series)))
        chosen: Array = np.array(named, bool)[index.rows.series] & index.is_kind(*kinds)
        return chosen & RankSet(self.ranks).holds(index.ranks())

    def points(self, index: Index, *kinds: str) -> Iterator[Points]:
        """Yield the chosen points of some kinds."""
        rows = self._rows(index, kinds)
        if self.replaced:
            return select.everything(index, rows)
        return select.select(index, np.where(rows, ALWAYS, NEVER))
