"""What one run has for a table of samples, by tag and rank."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from tbmux._format.arrays import Array
from tbmux._kinds import texts
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.points import NEVER, Points
from tbmux._reader.model.series import Series
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run
from tbmux._samples.guess import Tag

T = TypeVar("T")

NO_RANK = -1
"""Stands for the rank in a job of one process."""

_KEPT_STEPS, _KEPT_NUMBERS = 16, 20_000
_OF_A_RANK = re.compile(r"(.*)/rank([0-9]{1,9})", re.DOTALL)


class Located(NamedTuple):
    """A clip, an image or a text in its file."""

    step: int
    rank: int
    segment: int
    position: int


class Spread(NamedTuple):
    """At how many steps a tag was logged, and how often if each rank counts once at a step."""

    steps: int
    items: int


ByRank = dict[Tag, dict[int, Located]]


class RunSamples:
    """A run as it was when this was made. Answers are kept, so use it from one thread at a time."""

    def __init__(self, name: str, run: Run) -> None:
        self.name, self.is_archive, self._run = name, run.is_archive, run
        self._items = run.select(lambda series: series.kind.is_listed)
        self.latest = functools.lru_cache(_KEPT_STEPS)(self._latest)
        """Takes a step. Returns each tag's and rank's last item up to there."""
        self.steps = functools.lru_cache(2)(self._steps)
        """Takes a frozen set of tags. Returns the steps that any of them has."""
        self._numbers: dict[int, dict[Tag, dict[int, float]]] = defaultdict(dict)
        self._number_query: tuple[frozenset[Tag], Query, list[tuple[Tag, int]]] | None = None

    def _tag(self, series: Series) -> tuple[Tag, int | None]:
        """Return the tag as the user gave it. An archive's tags have the rank in them too."""
        text, rank = series.full_tag, None
        if self.is_archive and (match := _OF_A_RANK.fullmatch(text)):
            is_a_curve = series.kind is SCALARS
            text, rank = match[1].removeprefix("workers/" * is_a_curve), int(match[2])
        return Tag(text.removesuffix(texts.SUFFIX), series.kind_name), rank

    def _owners(self, query: Query) -> list[tuple[Tag, int]]:
        """Return each segment's tag and rank."""
        tags = [self._tag(series) for series in query.series]
        ranks = np.where(query.is_alone, NO_RANK, query.rank).tolist()
        of_segments = zip(map(tags.__getitem__, query.series_index.tolist()), ranks, strict=True)
        return [(tag, rank if named is None else named) for (tag, named), rank in of_segments]

    @functools.cached_property
    def _item_owners(self) -> list[tuple[Tag, int]]:
        return self._owners(self._items)

    @functools.cached_property
    def _scalars(self) -> dict[Series, Tag]:
        scalars = (series for series in self._run.series() if series.kind is SCALARS)
        bands = "workers/" if self.is_archive else ()
        found = ((series, self._tag(series)[0]) for series in scalars)
        return {series: tag for series, tag in found if not tag.text.startswith(bands)}

    @functools.cached_property
    def tags(self) -> frozenset[Tag]:
        """All that could be a sample's field."""
        return frozenset((*self.earliest, *self._scalars.values()))

    # Clips, images and texts.

    def _steps(self, tags: frozenset[Tag]) -> Array:
        wanted = np.array([tag in tags for tag, _ in self._item_owners], bool)
        return self._items.listed.steps(wanted)

    @functools.cached_property
    def spread(self) -> dict[Tag, Spread]:
        """How widely each tag was logged."""
        steps, items = self._count_steps([tag for tag, _ in self._item_owners]), Counter[Tag]()
        for (tag, _), count in self._count_steps(self._item_owners).items():
            items[tag] += count
        return {tag: Spread(steps[tag], items[tag]) for tag in steps if steps[tag]}

    def _count_steps(self, groups: Sequence[T]) -> dict[T, int]:
        """Take a group for each segment, and return how many steps each group has."""
        places: dict[T, int] = {}
        numbers = np.array([places.setdefault(group, len(places)) for group in groups], int)
        return dict(zip(places, self._items.listed.count_steps(numbers).tolist(), strict=True))

    def _latest(self, step: int) -> ByRank:
        return self._by_rank(*self._items.listed.latest(step), direction=1)

    @functools.cached_property
    def earliest(self) -> ByRank:
        """Each tag's and rank's first item."""
        return self._by_rank(*self._items.listed.earliest(), direction=-1)

    def _by_rank(self, segments: Array, steps: Array, positions: Array, direction: int) -> ByRank:
        found: ByRank = {}
        order = np.lexsort((self._items.precedence[segments], direction * steps))  # the last wins
        columns = (column[order].tolist() for column in (segments, steps, positions))
        for segment, step, position in zip(*columns, strict=True):
            tag, rank = self._item_owners[segment]
            found.setdefault(tag, {})[rank] = Located(step, rank, segment, position)
        return found

    def with_repeats(self, item: Located) -> list[Located]:
        """Return all that a lone process has logged for an item's tag at its step."""
        if not self._items.keeps_repeats[item.segment]:
            return [item]
        positions = self._items.listed.positions(item.segment, item.step).tolist()
        return [item._replace(position=position) for position in positions]

    def files(self, segment: int, position: int) -> list[bytes]:
        """Read an item. Raises OSError if it is no longer there."""
        return self._items.item(segment, position).files()

    # Numbers.

    def _numbers_of(self, tags: frozenset[Tag]) -> tuple[Query, list[tuple[Tag, int]]]:
        if not self._number_query or self._number_query[0] != tags:
            query = self._run.select(lambda series: self._scalars.get(series) in tags)
            self._number_query = tags, query, self._owners(query)
        return self._number_query[1:]

    def most_points(self, tags: frozenset[Tag]) -> dict[Tag, int]:
        """Return how many points any one process has logged of each of some scalars."""
        query, owners = self._numbers_of(tags)
        order = np.argsort(query.counts).tolist()
        return {owners[at][0]: int(query.counts[at]) for at in order}

    def numbers(
        self, tags: frozenset[Tag], wanted: Collection[Tag], step: int
    ) -> Mapping[Tag, Mapping[int, float]]:
        """Return by rank the values at a step of at least the `wanted` ones of some scalars."""
        if step not in self._numbers and sum(map(len, self._numbers.values())) > _KEPT_NUMBERS:
            self._numbers.clear()
        (query, owners), known = self._numbers_of(tags), self._numbers[step]

        def take(points: Points) -> None:
            for at, value in zip(points.segment.tolist(), points.value.tolist(), strict=True):
                tag, rank = owners[at]
                known.setdefault(tag, {})[rank] = value

        if not known:
            take(query.points_beside_listed(step))
        if missing := {tag for tag in wanted if tag not in known}:  # logged elsewhere, or never
            known.update((tag, {}) for tag in missing)
            take(query.points(np.where([tag in missing for tag, _ in owners], step, NEVER), step))
        return known
