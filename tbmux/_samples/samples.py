"""The samples of some runs, and what each has at a step."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.names import natural_key
from tbmux._format.ranks import RankSet
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.scalars import SCALARS
from tbmux._kinds.texts import TEXTS
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._samples.guess import MEDIA, Tag, fields_of
from tbmux._samples.source import NO_RANK, ByRank, Located, RunSamples
from tbmux._samples.words import OUTPUT_WORDS, REFERENCE_WORDS, words_of

_ORDER = (CLIPS.name, IMAGES.name, TEXTS.name, SCALARS.name)

_SEVERAL_RANKS = 1.5
"""A tag with so many ranks at its average step is not just duplicated now and then."""

Labelled = list[tuple[str, Tag]]


@dataclass(eq=False)
class Fields:
    """One sample's tags. Clips come first in each list, then images, then texts."""

    outputs: Labelled = field(default_factory=list)
    """What changes as the model learns. The first is a clip or an image."""
    references: Labelled = field(default_factory=list)
    """What it is to be compared with, so that any column may show it."""
    numbers: Labelled = field(default_factory=list)
    are_per_rank: bool = False
    """Whether all ranks log these tags, as in `generated/0`, each for a sample of its own."""


class Sample(NamedTuple):
    """A row of the table."""

    name: str
    rank: int | None
    """Whose outputs it shows. With None it is whoever had it at each step."""
    fields: Fields


class Slot(NamedTuple):
    """What a column shows: a run's latest items up to a step."""

    source: RunSamples
    step: int
    after: int = ALWAYS
    """Items up to this step are left to an earlier column."""


class FieldItem(NamedTuple):
    """What one field has in one cell."""

    label: str
    kind: str
    item: Located
    is_borrowed: bool = False
    """Whether it is a reference from another step, although it is logged again and again."""


@functools.lru_cache(maxsize=1024)
def _is_a_reference(label: str, kind: str) -> bool:
    words = {word.text.lower().rstrip("0123456789") for word in words_of(label)}
    return not words & OUTPUT_WORDS and (kind == TEXTS.name or bool(words & REFERENCE_WORDS))


@functools.lru_cache(maxsize=4)
def _gathered(tags: frozenset[Tag], patterns: str) -> dict[str, Labelled]:
    """Return each sample's tags, both in the order in which they are shown."""
    samples: dict[str, Labelled] = defaultdict(list)
    for tag, (sample, label) in fields_of(tags, patterns).items():
        samples[sample].append((label, tag))
    for own in samples.values():
        own.sort(key=lambda pair: (_ORDER.index(pair[1].kind), natural_key(pair[0])))
    return {name: samples[name] for name in sorted(samples, key=natural_key)}


def _sorted_out(tags: Labelled) -> Fields:
    fields = Fields()
    has_outputs = any(t.kind in MEDIA and not _is_a_reference(label, t.kind) for label, t in tags)
    for label, tag in tags:
        if tag.kind == SCALARS.name:
            fields.numbers.append((label or "value", tag))
        elif _is_a_reference(label, tag.kind) and (has_outputs or tag.kind not in MEDIA):
            fields.references.append((label, tag))
        else:
            fields.outputs.append((label, tag))
    return fields


def _per_rank(source: RunSamples, gathered: Mapping[str, Labelled]) -> set[Tag]:
    """Return the tags that several ranks log at each step, unless a sampler's padding does that.

    Padding repeats fewer samples than there are ranks, and gives none to all of three or more.
    """
    by_label = defaultdict(list)
    for label, tag in (pair for tags in gathered.values() for pair in tags):
        if tag.kind in MEDIA and tag in source.spread:
            split = next((word.text for word in words_of(tag.text) if word.names_a_split), "")
            by_label[split, label, tag.kind].append(tag)
    found = set()
    for tags in by_label.values():
        spreads = [source.spread[tag] for tag in tags]
        ranks = len(set().union(*(source.earliest[tag] for tag in tags)))
        extra, steps = sum(s.items - s.steps for s in spreads), max(s.steps for s in spreads)
        is_padding = len(tags) > 1 and extra <= (ranks - 1) * steps
        least = max(ranks - 0.5, 2.5) if is_padding else _SEVERAL_RANKS
        found |= {tag for tag, s in zip(tags, spreads, strict=True) if s.items >= least * s.steps}
    return found


class Samples:
    """Finds the items of a cell without reading them."""

    def __init__(
        self,
        sources: Sequence[RunSamples],
        patterns: str = "",
        ranks: str = "all",
        is_wanted: Callable[[Tag], bool] = lambda _: True,
    ) -> None:
        """Raise UsageError for patterns or ranks that are none."""
        self.sources = sources
        own = (ranks for source in sources for ranks in source.earliest.values())
        present = np.array([*set().union(*own)], int)
        self._ranks = {*present[RankSet(ranks).holds(present.clip(0))].tolist()}
        gathered = _gathered(frozenset().union(*(source.tags for source in sources)), patterns)
        self._numbers = frozenset(
            tag for tags in gathered.values() for _, tag in tags if tag.kind == SCALARS.name
        )
        curves = self._curves(gathered)
        self._per_rank = set[Tag]().union(*(_per_rank(source, gathered) for source in sources))
        self.all: list[Sample] = []
        """By name."""
        for name, tags in gathered.items():
            kept = [(label, tag) for label, tag in tags if is_wanted(tag) and tag not in curves]
            if any(tag.kind in MEDIA for _, tag in kept):
                self.all += self._rows(name, _sorted_out(kept))

    def _curves(self, gathered: Mapping[str, Labelled]) -> set[Tag]:
        """Return the scalars like `loss/3` that are logged too often to be the sample `3`'s."""
        doubtful = {tag for name, tags in gathered.items() if name.isdigit() for _, tag in tags}
        curves = set[Tag]()
        for source in self.sources if doubtful & self._numbers else ():
            most = len(source.steps(frozenset(doubtful))) + 1  # a step's clips may be yet to come
            counts = source.most_points(self._numbers)
            curves |= {tag for tag, count in counts.items() if count > most and tag in doubtful}
        return curves

    def _rows(self, name: str, fields: Fields) -> list[Sample]:
        ranks = self.ranks_of([Sample(name, None, fields)])
        fields.are_per_rank = any(tag in self._per_rank for _, tag in fields.outputs)
        if fields.are_per_rank:
            return [Sample(name, rank, fields) for rank in ranks]
        return [Sample(name, None, fields)] if ranks else []

    def ranks_of(self, samples: Iterable[Sample]) -> list[int]:
        """Return the ranks that have ever logged any of some samples."""
        tags = [tag for sample in samples for _, tag in sample.fields.outputs]
        found = set().union(*(s.earliest.get(tag, ()) for s in self.sources for tag in tags))
        return sorted({max(rank, 0) for rank in found & self._ranks})

    def steps(self, source: RunSamples, samples: Iterable[Sample]) -> Array:
        """Return the steps at which a run has any of some samples."""
        fields = {sample.fields for sample in samples}
        tags = (tag for own in fields for _, tag in own.outputs)
        return source.steps(frozenset(tag for tag in tags if tag.kind in MEDIA))

    def outputs(self, sample: Sample, slot: Slot) -> list[FieldItem]:
        """Return what a sample has in a column: nothing, unless there is a clip or an image."""
        latest, found = slot.source.latest(slot.step), []
        for label, tag in sample.fields.outputs:
            items = _of_rank(latest, tag, sample.rank)
            items = [item for item in items if item.step > slot.after and item.rank in self._ranks]
            if items:
                newest = max(items, key=lambda item: (item.step, -item.rank))
                found.append(FieldItem(label, tag.kind, newest))
        return found if found and found[0].kind in MEDIA else []

    def references(self, sample: Sample, slot: Slot, lead: Located) -> list[FieldItem]:
        """Return the references that go with the first of a cell's outputs."""
        source, found = slot.source, []
        rank = max(lead.rank, 0) if sample.fields.are_per_rank else None
        for label, tag in sample.fields.references:
            is_repeated = tag in source.spread and source.spread[tag].steps > 1
            items = _of_rank(source.latest(lead.step), tag, rank) if is_repeated else []
            if is_repeated and all(item.step != lead.step for item in items):
                # A loop may count its step up in between, unless it logs outputs there too.
                following = self.outputs(sample, Slot(source, lead.step + 1, lead.step))
                items = items if following else _of_rank(source.latest(lead.step + 1), tag, rank)
            if items:
                item = max(items, key=lambda item: (item.step, item.rank == lead.rank, -item.rank))
            elif later := _of_rank(source.earliest, tag, rank):
                item = min(later)
            else:
                continue
            is_borrowed = item.step != lead.step and len(_steps(source, tag, rank)) > 1
            found.append(FieldItem(label, tag.kind, item, is_borrowed))
        return found

    def numbers(self, samples: Sequence[Sample], slot: Slot) -> list[dict[str, float]]:
        """Return each sample's numbers in a column, which are those of its first output's step."""
        found: list[dict[str, float]] = [{} for _ in samples]
        by_step = defaultdict(list)
        for sample, numbers in zip(samples, found, strict=True):
            if sample.fields.numbers and (outputs := self.outputs(sample, slot)):
                lead = outputs[0].item
                # One number cannot stand for several clips.
                if len(slot.source.with_repeats(lead)) == 1:
                    by_step[lead.step].append((sample, lead.rank, numbers))
        for step, cells in by_step.items():
            wanted = {tag for sample, *_ in cells for _, tag in sample.fields.numbers}
            values = slot.source.numbers(self._numbers, wanted, step)
            for sample, rank, numbers in cells:
                for label, tag in sample.fields.numbers:
                    value = _number(
                        values[tag], rank, slot.source, is_own=sample.fields.are_per_rank
                    )
                    if value is not None:
                        numbers[label] = value
        return found


def _steps(source: RunSamples, tag: Tag, rank: int | None) -> set[int]:
    """Return at least a tag's first step and its last."""
    ends = source.earliest, source.latest(NEVER)
    return {item.step for items in ends for item in _of_rank(items, tag, rank)}


def _of_rank(items: ByRank, tag: Tag, rank: int | None) -> list[Located]:
    by_rank = items.get(tag, {})
    if rank is None:
        return [*by_rank.values()]
    return [by_rank[own] for own in ((rank,) if rank else (0, NO_RANK)) if own in by_rank][:1]


def _number(
    by_rank: Mapping[int, float], rank: int, source: RunSamples, *, is_own: bool
) -> float | None:
    """Return the value of the rank that had the clip, or that of whoever has gathered them."""
    if is_own:  # in an archive, the value without a rank is the mean of all ranks' samples
        return None if source.is_archive and rank == NO_RANK else by_rank.get(rank)
    return by_rank.get(rank, by_rank[min(by_rank)]) if by_rank else None
