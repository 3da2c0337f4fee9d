"""Decide which clips and images go. This changes nothing."""

import time
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, groups, order_by
from tbmux._format.notes import PART_SHIFT
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._reader.files.sources import File, Source, file_time
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model import points
from tbmux._storage import processes

_SILENT_SECONDS = 900
"""A writer on another host that has not said goodbye is taken for dead after this long."""


class Doomed(NamedTuple):
    """The records to drop from one file, in their order."""

    file: File
    offsets: Array
    series: Array
    steps: Array


class Choice(NamedTuple):
    """What happens to the clips and images of the wanted tags."""

    doomed: list[Doomed]
    """The earliest launch's files come first, so that nothing is left that a stub replaces."""
    kept: int
    spared: Counter[str]
    """How many more would go if their files were not `growing`, or `elsewhere`."""


def spaced(logged: Array, whole: Array, count: int) -> Array:
    """Pick some of the `whole` steps, spaced as evenly as they can be among all `logged` ones.

    An earlier pruning may have left 0, 50, 100 of the steps up to 100, and 101 to 200 have come
    since. Then three are 0, 100 and 200, and not 0, 149 and 200.
    """
    if len(whole) <= count:
        return whole
    places = logged.searchsorted(whole)
    wanted = np.linspace(places[0], places[-1], count)
    nearest = ((places[1:] + places[:-1]) / 2).searchsorted(wanted)
    # Where two are nearest to one step, the second takes the next.
    order = np.arange(count)
    picked: Array = whole[
        np.maximum.accumulate(nearest - order).clip(max=len(whole) - count) + order
    ]
    return picked


def _kept(selection: Selection, keep: int) -> tuple[Array, Array]:
    """Return the source and the position of each point that stays."""
    valid = points.concatenate([*selection.batches(repeats=True, stubs=True)])
    series, stays = selection.segments.series[valid.segment], np.zeros(valid.size, bool)
    order = order_by(series)
    for own in groups(order, series[order]):
        steps, is_stub = valid.step[own], valid.weight[own] == 0
        whole = np.setdiff1d(steps, steps[is_stub])
        chosen = spaced(np.unique(steps), whole if len(whole) else np.unique(steps[~is_stub]), keep)
        stays[own] = np.isin(steps, chosen) & ~is_stub
    return selection.segments.source[valid.segment[stays]], valid.position[stays]


def _can_grow(source: Source, file: File, now: float) -> bool:
    if source.end or file is not source.files[-1]:
        return False
    if source.is_alive(now):
        return True
    # Elsewhere it may only be suspended, or cut off from the storage.
    is_known = source.superseded or processes.is_alive(source.header.process) is not None
    return not is_known and time.time() - file.mtime < _SILENT_SECONDS


def choose(indexer: Indexer, keep: int, globs: Collection[str]) -> Choice:
    """Keep some steps of each matching tag. All its other points go, replaced ones too."""
    selection = indexer.select(lambda s: s.kind in (CLIPS, IMAGES) and s.matches(globs))
    kept_source, kept_position = _kept(selection, keep)
    listed, sources, now = indexer.index.listed, indexer.sources, file_time(indexer.sources)
    rows = np.flatnonzero(np.isin(listed.series, selection.segments.series) & ~listed.is_pruned)
    rows = rows[order_by(listed.source[rows])]
    by_source = {int(listed.source[own[0]]): own for own in groups(rows, listed.source[rows])}
    choice = Choice([], len(kept_position), Counter())
    for number in sorted(by_source, key=lambda number: sources[number].precedence):
        source, own = sources[number], by_source[number]
        own = own[~np.isin(listed.position[own], kept_position[kept_source == number])]
        for part in groups(own, listed.position[own] >> PART_SHIFT):
            file = source.file(int(listed.position[part[0]]) >> PART_SHIFT)
            if file is None or file.gone:
                continue
            if source.foreign or not file.path.startswith(f"{indexer.run}/"):
                choice.spared["elsewhere"] += len(part)
            elif _can_grow(source, file, now):
                choice.spared["growing"] += len(part)
            else:
                offsets = listed.position[part] & (1 << PART_SHIFT) - 1
                choice.doomed.append(Doomed(file, offsets, listed.series[part], listed.step[part]))
    return choice
