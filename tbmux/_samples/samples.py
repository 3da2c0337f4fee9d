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
from tbmux._reader.model.points import ALWAYS
from tbmux._samples.guess import MEDIA, Tag, fields_of
from tbmux._samples.source import NO_RANK, ByRank, Located, Source
from tbmux._samples.words import OUTPUT_WORDS, REFERENCE_WORDS, words_of

_ORDER = (CLIPS.name, IMAGES.name, TEXTS.name, SCALARS.name)

Labelled = list[tuple[str, Tag]]


@dataclass(eq=False)
class Fields:
    """One sample's tags. Clips come first in each list, then images, then texts."""

    outputs: Labelled = field(default_factory=list)
    """What changes as the model learns. The first is a clip or an image."""
    references: Labelled = field(default_factory=list)
    """What it is to be compared with, so that any column may show it."""
    numbers: Labelled = field(default_factory=list)


class Sample(NamedTuple):
    """A row of the table."""

    name: str
    rank: int | None
    """Where all ranks log the same tags, as in `generated/0`, each has samples of its own."""
    fields: Fields


class Slot(NamedTuple):
    """What a column shows: a run's latest items up to a step."""

    source: Source
    step: int
    after: int = ALWAYS
    """Items up to this step are left to an earlier column."""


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


class Samples:
    """Finds the items of a cell without reading them."""

    def __init__(
        self,
        sources: Sequence[Source],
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
            most = len(source.steps(frozenset(doubtful))) + 1  # the clips of a step may be yet to come
            counts = source.most_points(self._numbers)
            curves |= {tag for tag, count in counts.items() if count > most and tag in doubtful}
        return curves

    def _rows(self, name: str, fields: Fields) -> list[Sample]:
        ranks = self.ranks_of([Sample(name, None, fields)])
        tags = (tag for _, tag in fields.outputs if tag.kind in MEDIA)
        if any(tag in source.on_many_ranks for tag in tags for source in self.sources):
            return [Sample(name, rank, fields) for rank in ranks]
        return [Sample(name, None, fields)] if ranks else []

    def ranks_of(self, samples: Iterable[Sample]) -> list[int]:
        """Return the ranks that have ever logged any of some samples."""
        tags = [tag for sample in samples for _, tag in sample.fields.outputs]
        found = set().union(*(s.earliest.get(tag, ()) for s in self.sources for tag in tags))
        return sorted({max(rank, 0) for rank in found & self._ranks})

    def steps(self, source: Source, samples: Iterable[Sample]) -> Array:
        """Return the steps at which a run has any of some samples."""
        fields = {sample.fields for sample in samples}
        tags = (tag for own in fields for _, tag in own.outputs)
        return source.steps(frozenset(tag for tag in tags if tag.kind in MEDIA))

    def outputs(self, sample: Sample, slot: Slot) -> list[tuple[str, Tag, Located]]:
        """Return what a sample has in a column: nothing, unless there is a clip or an image."""
        latest, found = slot.source.latest(slot.step), []
        for label, tag in sample.fields.outputs:
            own = _of_rank(latest, tag, sample.rank)
            own = [item for item in own if item.step > slot.after and item.rank in self._ranks]
            if own:
                found.append((label, tag, max(own, key=lambda item: (item.step, -item.rank))))
        return found if found and found[0][1].kind in MEDIA else []

    def references(
        self, sample: Sample, slot: Slot, lead: Located
    ) -> list[tuple[str, Tag, Located]]:
        """Return the references that were current when the first of a cell's outputs was logged."""
        source, found = slot.source, []
        for label, tag in sample.fields.references:
            own = _of_rank(source.latest(slot.step), tag, sample.rank)
            if any(item.step > lead.step for item in own):
                own = _of_rank(source.latest(lead.step), tag, sample.rank)
            if own:
                item = max(own, key=lambda item: (item.step, item.rank == lead.rank, -item.rank))
                found.append((label, tag, item))
            elif later := _of_rank(source.earliest, tag, sample.rank):
                found.append((label, tag, min(later)))
        return found

    def numbers(self, samples: Sequence[Sample], slot: Slot) -> list[dict[str, float]]:
        """Return each sample's numbers in a column, which are those of its first output's step."""
        found: list[dict[str, float]] = [{} for _ in samples]
        by_step = defaultdict(list)
        for sample, numbers in zip(samples, found, strict=True):
            if sample.fields.numbers and (outputs := self.outputs(sample, slot)):
                *_, lead = outputs[0]
                by_step[lead.step].append((sample, lead.rank, numbers))
        for step, cells in by_step.items():
            wanted = {tag for sample, *_ in cells for _, tag in sample.fields.numbers}
            values = slot.source.numbers(self._numbers, wanted, step)
            for sample, rank, numbers in cells:
                for label, tag in sample.fields.numbers:
                    value = _number(values[tag], rank, slot.source, is_own=sample.rank is not None)
                    if value is not None:
                        numbers[label] = value
        return found


def _of_rank(items: ByRank, tag: Tag, rank: int | None) -> list[Located]:
    by_rank = items.get(tag, {})
    if rank is None:
        return [*by_rank.values()]
    return [by_rank[own] for own in ((rank,) if rank else (0, NO_RANK)) if own in by_rank][:1]


def _number(
    by_rank: Mapping[int, float], rank: int, source: Source, *, is_own: bool
) -> float | None:
    """Return the value of the rank that had the clip, or that of whoever has gathered them."""
    if is_own:  # in an archive, the value without a rank is the mean of all ranks' samples
        return None if source.is_archive and rank == NO_RANK else by_rank.get(rank)
    return by_rank.get(rank, by_rank[min(by_rank)]) if by_rank else None
