"""Decide which clips and images go. This changes nothing."""

import os
import time
from collections import Counter
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from tbmux._format.arrays import Array, groups, order_by, pair
from tbmux._format.notes import PART_SHIFT, locate, position
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._reader.files.sources import File, Source, file_time
from tbmux._reader.index.evidence import job_of
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model import points
from tbmux._storage import local, processes

_PRESUMED_DEAD_SECONDS = 900
"""A writer on another host that has not said goodbye is taken for dead after this long."""


Reason = Literal["elsewhere", "protected", "growing"]


class Doomed(NamedTuple):
    """The records to drop from one file, in their order."""

    file: File
    offsets: Array
    series: Array
    steps: Array
    is_replaced: Array


class Choice(NamedTuple):
    """What happens to the clips and images of the wanted tags."""

    doomed: list[Doomed]
    """The earliest launch's files come first, so that nothing is left that a stub replaces."""
    kept: int
    spared: Counter[Reason]
    """How many more would go, but for their files."""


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


def _staying(steps: Array, is_stub: Array, job: Array, keep: int) -> Array:
    """Mark the valid points of one tag that stay. `job` numbers the launch that logged each."""
    logged, present = np.unique(steps), np.unique(steps[~is_stub])
    # A launch that has both stubs and clips at a step was being pruned there.
    cell = pair(job, logged.searchsorted(steps))
    whole = np.unique(steps[~np.isin(cell, cell[is_stub])])
    candidates = whole if len(present) > keep and len(whole) else present
    stays: Array = np.isin(steps, spaced(logged, candidates, keep)) & ~is_stub
    return stays


def _judged(selection: Selection, keep: int) -> tuple[Array, Array, Array]:
    """Return each valid point's source and position, and whether it stays."""
    valid = points.concatenate([*selection.batches(repeats=True, stubs=True)])
    series, stays = selection.segments.series[valid.segment], np.zeros(valid.size, bool)
    job = np.unique(selection.of_source(job_of, "O"), return_inverse=True)[1][valid.segment]
    order = order_by(series)
    for own in groups(order, series[order]):
        stays[own] = _staying(valid.step[own], valid.weight[own] == 0, job[own], keep)
    return selection.segments.source[valid.segment], valid.position, stays


def is_its_own(run: str, source: Source, file: File) -> bool:
    """Tell whether a file is a rank file in a run, and not a link to another run's."""
    return not source.foreign and file.path.startswith(f"{run}/") and not os.path.islink(file.path)


def _can_grow(source: Source, file: File, now: float) -> bool:
    if source.end or file is not source.files[-1]:
        return False
    if source.is_alive(now):
        return True
    # Elsewhere it may only be suspended, or cut off from the storage.
    is_known = source.superseded or processes.is_alive(source.header.process) is not None
    return not is_known and time.time() - file.mtime < _PRESUMED_DEAD_SECONDS


def _reason_to_spare(run: str, source: Source, file: File, now: float) -> Reason | None:
    if not is_its_own(run, source, file):
        return "elsewhere"
    if local.is_write_protected(file.path):
        return "protected"
    return "growing" if _can_grow(source, file, now) else None


def choose(indexer: Indexer, keep: int, globs: Collection[str]) -> Choice:
    """Keep some steps of each matching tag. All its other points go, replaced ones too."""
    selection = indexer.select(lambda s: s.kind in (CLIPS, IMAGES) and s.matches(globs))
    valid_source, valid_position, stays = _judged(selection, keep)
    listed, sources, now = indexer.index.listed, indexer.sources, file_time(indexer.sources)
    rows = np.flatnonzero(np.isin(listed.series, selection.segments.series) & ~listed.is_pruned)
    rows = rows[order_by(listed.source[rows])]
    by_source = {int(listed.source[own[0]]): own for own in groups(rows, listed.source[rows])}
    choice = Choice([], int(stays.sum()), Counter())
    for number in sorted(by_source, key=lambda number: sources[number].precedence):
        source, own = sources[number], by_source[number]
        valid = valid_source == number
        own = own[~np.isin(listed.position[own], valid_position[valid & stays])]
        for part in groups(own, listed.position[own] >> PART_SHIFT):
            file = source.file(locate(int(listed.position[part[0]]))[0])
            if file is None or file.gone:
                continue
            if reason := _reason_to_spare(indexer.run, source, file, now):
                choice.spared[reason] += len(part)
                continue
            offsets = listed.position[part] - position(file.part, 0)
            is_replaced = ~np.isin(listed.position[part], valid_position[valid])
            columns = offsets, listed.series[part], listed.step[part], is_replaced
            choice.doomed.append(Doomed(file, *columns))
    return choice
