"""Find a rank whose scalar has spiked, or has drifted away from the others'.

Losses have heavy tails, and among a million values some are huge. So a spike is measured against
the largest values of the other ranks: it has to lie further beyond them than their own tail makes
believable. Ranks may also differ for good reasons, as with fixed validation shards. So a rank is
far from the rest only if it has moved there, or if the rest cannot be told apart.

Each column of a grid is a *voice* here: a rank, or those of a tensor-parallel group that agree.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tbmux._diagnose.findings.finding import Finding, named
from tbmux._diagnose.findings.peers import Peers, Voices
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.arrays import Array, medians
from tbmux._reader.model.scalars import Grid

_TAIL_GAPS, _MIN_SPIKE = 12.0, 2.2
"""A spike lies this many of the tail's usual gaps, and this factor, above all others' values."""
_MIN_SMOOTHED_SPIKE = 10.0
"""A running mean hides how heavy the tail is, so there a spike is this many times the usual."""
_MIN_TAIL, _MAX_TAIL = 5, 30
_MAX_SPIKING_RANKS = 8
_FIRST_STEPS = 3  # in which a running mean has not settled

_MIN_DRIFT_STEPS, _MAX_DRIFT_STEPS = 10, 50
_MIN_DRIFT, _DRIFT_NOISES, _DRIFT_GAP = 0.25, 2.5, 5.0
_SLIGHT_DRIFT, _SLIGHT_NOISES, _SLIGHT_VOICES = 0.1, 20.0, 8
"""A smaller drift counts if it is this far beyond the noise of at least this many."""
_OF_THE_MACHINE = re.compile(
    r"mem|alloc|reserved|rss|[gm]i?b\b|time|sec|speed|throughput|[ft]ps|flop|mfu|util|temp|power|clock",
    re.IGNORECASE,
)
"""But not in such scalars. Rank 0 has more to do, and no two GPUs are alike."""
_LEAP = 10.0
"""With no majority, a half has to rise to this many times the level that the other has kept."""
_STACK_VALUES = 2**16


class _Outlier(NamedTuple):
    """Some columns of a grid, and what to say of their ranks."""

    columns: list[int]
    step: int
    words: str
    height: float = 0.0
    """That of a spike."""


def _medians(values: Array) -> Array:
    """Return the medians along the last axis."""
    return medians(values.reshape(-1, values.shape[-1])).reshape(values.shape[:-1])


def _smoothed(values: Array) -> Array:
    """Return the running median along the last axis."""
    margin = np.full((*values.shape[:-1], 7), np.nan)
    return _medians(sliding_window_view(np.concatenate([margin, values, margin], -1), 15, -1))


def _counts_events(values: Array) -> bool:
    """Tell a count of rare events, such as skipped batches, in which ranks differ by chance."""
    only_rises = not ((np.diff(values, axis=0) < 0).any() or (values % 1 > 0).any())
    return bool(only_rises or np.count_nonzero(values == 0) > values.size / 4)


def _ratios(values: Array) -> tuple[Array, Array]:
    """Return about how many times the usual size each value has, and each step's usual value.

    The values are those of a grid, or of a stack of grids.
    """
    center = _medians(values)
    level = _smoothed(center)
    if values.shape[-1] == 2:  # there is no majority, so the neighbouring steps decide
        center = level.clip(np.fmin.reduce(values, -1), np.fmax.reduce(values, -1))
    distance = np.nan_to_num(np.abs(values - center[..., None]))
    size = np.maximum(np.abs(center), np.abs(level))
    size = np.where(size == 0, np.inf, size + _smoothed(distance.mean(axis=-1)))
    return 1 + np.nan_to_num(distance / size[..., None]), center


def _may_spike(stack: Array) -> Array:
    """Mark the grids in which one voice's peak is far above the next, as `_candidates` needs."""
    peaks = np.sort(_ratios(stack)[0][:, _FIRST_STEPS:].max(axis=1, initial=1))
    marks: Array = (peaks[:, 1:] >= _MIN_SPIKE * peaks[:, :-1]).any(axis=1)
    return marks


def _is_smoothed(ratios: Array) -> bool:
    """Tell whether each step mostly repeats the one before, as in a running mean."""
    change, spread = np.abs(np.diff(ratios, axis=0)), np.abs(ratios - np.median(ratios, axis=0))
    return bool(change.mean() < 0.8 * spread.mean())  # independent steps have about 1.4


def _stands_out(ratio: float, others: Array) -> bool:
    """Tell whether a ratio is too large to come from the same distribution as some others."""
    count = min(others.size // 4, _MAX_TAIL)
    if count < _MIN_TAIL or (ratio < _MIN_SMOOTHED_SPIKE and _is_smoothed(others)):
        return False
    # A smoothed curve stays high for a while. Only its crest tells of the tail.
    padded = np.pad(others, ((1, 1), (0, 0)))
    crests = np.where((others >= padded[:-2]) & (others > padded[2:]), others, 1)
    count = min(count, max(int(np.count_nonzero(crests > 1)) // 2, _MIN_TAIL))
    tail = np.log(np.sort(np.partition(crests, -count - 1, axis=None)[-count - 1 :]))
    usual_gap = (tail[1:] - tail[0]).mean()  # Hill's estimate
    return bool(math.log(ratio) - tail[-1] >= max(_TAIL_GAPS * usual_gap, math.log(_MIN_SPIKE)))


def _candidates(grid: Grid) -> tuple[list[_Outlier], Array]:
    """Return the spikes among some peers, and the ratios of those that have none."""
    if _counts_events(grid.values):
        return [], np.ones((0, 0))
    ratios, center = _ratios(grid.values)
    peaks = ratios[_FIRST_STEPS:].max(axis=0, initial=1)
    ratios[:_FIRST_STEPS] = np.minimum(ratios[:_FIRST_STEPS], peaks)
    order = np.argsort(-peaks)
    for count in range(min(max((len(order) - 1) // 2, 1), _MAX_SPIKING_RANKS), 0, -1):
        least = peaks[order[count - 1]]
        if least >= _MIN_SPIKE * peaks[order[count]] and _stands_out(
            least, ratios[:, order[count:]]
        ):
            return (
                [
                    _spike(grid, at, ratios[:, at], center)
                    for at in order[:count]
                    if peaks[at]
                    >= _MIN_SPIKE * np.median(ratios[:, at])  # or it is always that high
                ],
                ratios[:, order[count:]],
            )
    return [], ratios


def _spikes(parts: list[Grid]) -> list[list[_Outlier]]:
    """Among many small sets of peers one has a spike by chance, so it has to top them all."""
    found = [_candidates(part) for part in parts]
    if not any(spikes for spikes, _ in found):
        return [[] for _ in parts]
    steps = max(len(rest) for _, rest in found)
    others = np.hstack(
        [np.pad(r, ((0, steps - len(r)), (0, 0)), constant_values=1) for _, r in found]
    )
    return [[s for s in spikes if _stands_out(s.height, others)] for spikes, _ in found]


def _spike(grid: Grid, column: int, ratios: Array, center: Array) -> _Outlier:
    row = ratios.argmax()
    step = int(grid.steps[row])
    words = f"at step {step:,}: {grid.values[row, column]:.4g}, where {center[row]:.4g} is usual"
    return _Outlier([column], step, words, ratios[row])


def _span(steps: int) -> int:
    """Return how many steps at a grid's end tell where its voices are now."""
    return min(steps // 2, _MAX_DRIFT_STEPS)


def _gaps(offsets: Array, usual: Array | float) -> Array:
    """Given how far the voices are off, the farthest first, mark where a minority could end."""
    far, near = offsets[..., :-1], offsets[..., 1:]
    is_gap: Array = (far >= _DRIFT_GAP * near) & (far >= _SLIGHT_DRIFT * np.abs(usual))
    return is_gap[..., : (offsets.shape[-1] - 1) // 2]


def _may_drift(stack: Array) -> Array:
    """Mark the grids that have a gap, as `_minority` needs, or a leap, as `_half` does."""
    if (span := _span(stack.shape[1])) < _MIN_DRIFT_STEPS:
        return np.zeros(len(stack), bool)
    center = _medians(stack[:, -span:])
    now = np.nan_to_num(_medians((stack[:, -span:] - center[..., None]).swapaxes(1, 2)))
    has_gap = _gaps(np.sort(np.abs(now))[:, ::-1], _medians(center)[:, None]).any(axis=1)
    level = np.fmax.reduce(np.abs(stack[:, :_MIN_DRIFT_STEPS]), (1, 2), keepdims=True)
    is_low = np.abs(stack[:, -_MIN_DRIFT_STEPS:]) <= _LEAP * level
    return np.asarray(has_gap | ~np.all(np.any(is_low, axis=1), axis=1))


def _drifts(grid: Grid) -> list[_Outlier]:
    if (span := _span(len(grid.steps))) < _MIN_DRIFT_STEPS:
        return []
    found = _minority(grid, span) or _half(grid)
    return [found] if found and not _counts_events(grid.values[-span:]) else []


def _minority(grid: Grid, span: int) -> _Outlier | None:
    """Find a few voices that are far from the rest."""
    steps, voices = grid.values.shape
    center = medians(grid.values)
    distance = grid.values - center[:, None]
    parts = distance[:_MIN_DRIFT_STEPS], distance[:span], distance[-span:]
    at_first, before, now = (np.nan_to_num(medians(part.T)) for part in parts)
    usual, order = float(medians(center[None, -span:])[0]), np.argsort(-np.abs(now))
    offsets = np.abs(now[order])
    gaps = np.flatnonzero(_gaps(offsets, usual))
    if not len(gaps) or not usual:
        return None
    far, rest = order[: gaps[0] + 1], order[gaps[0] + 1 :]
    recent = np.nan_to_num(distance[-max(span, steps // 2) :, rest])
    noise, least = np.quantile(np.abs(recent), 0.9), offsets[gaps[0]]
    has_moved = (np.minimum(np.abs(at_first), np.abs(before))[far] < least / 3).all()
    rest_are_alike = offsets[gaps[0] + 1] < np.quantile(np.abs(recent - now[rest]), 0.9) / 2
    rest_are_alike &= least >= abs(usual) / (len(rest) - 1)  # a few may be alike by chance
    if least < _DRIFT_NOISES * noise or not (has_moved or rest_are_alike):
        return None
    is_clear = voices >= _SLIGHT_VOICES and 0 < _SLIGHT_NOISES * noise <= least
    if least < _MIN_DRIFT * abs(usual) and (not is_clear or _OF_THE_MACHINE.search(grid.tag)):
        return None
    is_near = np.abs(_smoothed(distance[:, far[0]])) < max(noise, least / 4)
    return _drift(grid, far, is_near, usual + now[far[0]], usual)


def _half(grid: Grid) -> _Outlier | None:
    """Find that one half of the voices has leapt from where all began, and the other has not."""
    sizes, now = np.abs(grid.values), medians(grid.values[-_MIN_DRIFT_STEPS:].T)
    if len(now) % 2 or np.isnan(now).any():
        return None
    rest, far = np.split(np.argsort(np.abs(now)), 2)
    level = np.fmax.reduce(np.append(sizes[:_MIN_DRIFT_STEPS], sizes[-_MIN_DRIFT_STEPS:, rest]))
    if (sizes[-_MIN_DRIFT_STEPS:, far] <= _LEAP * level).any():
        return None
    is_near = _smoothed(sizes[:, far[0]]) < 2 * level
    return _drift(grid, far, is_near, now[far[0]], float(np.median(now[rest])))


def _drift(grid: Grid, far: Array, is_near: Array, value: float, usual: float) -> _Outlier:
    since = int(grid.steps[min(np.flatnonzero(is_near).max(initial=-1) + 1, len(grid.steps) - 1)])
    words = (
        f"since step {since:,}{'' if is_near.any() else ' or before'}: "
        f"about {value:.4g}, against {usual:.4g}"
    )
    return _Outlier(far.tolist(), since, words)


def _sifted(tags: list[list[Voices]], test: Callable[[Array], Array]) -> list[list[Voices]]:
    """Keep the tags of which any grid passes a test, which takes a stack of grids of one shape.

    A search is some fifty calls of numpy, and a run may have ten thousand tags.
    """
    by_shape, kept = defaultdict(list), set[int]()
    for place, voices in enumerate(tags):
        for own in voices:
            by_shape[own.grid.values.shape].append((place, own.grid.values))
    for shape, alike in by_shape.items():
        count = max(_STACK_VALUES // math.prod(shape), 1)
        for start in range(0, len(alike), count):
            places, stack = zip(*alike[start : start + count], strict=True)
            kept.update(itertools.compress(places, test(np.stack(stack))))
    return [tags[place] for place in sorted(kept)]


def _find(
    snapshot: Snapshot,
    grids: Iterable[Grid],
    may_have: Callable[[Array], Array],
    search: Callable[[list[Grid]], Iterable[list[_Outlier]]],
    how: str,
) -> list[Finding]:
    """Search among peers. The shards of one group share a finding, if they share a spike's step."""
    peers = Peers(snapshot.ranks)
    found: dict[tuple[str, int, int | None], tuple[_Outlier, set[int]]] = {}
    with np.errstate(all="ignore"):
        tags = [
            [v for v in map(peers.voices, peers.comparable([grid])) if len(v.ranks) > 1]
            for grid in grids
        ]
        for voices in _sifted(tags, may_have):
            for own, outliers in zip(voices, search([v.grid for v in voices]), strict=True):
                for outlier in outliers:
                    ranks = {rank for column in outlier.columns for rank in own.ranks[column]}
                    group = peers.tensor_group.get(min(ranks), min(ranks))
                    key = own.grid.tag, group, outlier.step if outlier.height else None
                    found.setdefault(key, (outlier, ranks))[1].update(ranks)
    return [
        Finding(
            "outlier",
            sorted(ranks),
            f"{tag!r} {how} on {named(ranks)} {o.words}.",
            tag,
            o.step,
            is_spike=bool(o.height),
        )
        for (tag, *_), (o, ranks) in sorted(found.items(), key=lambda item: -item[1][0].height)
    ]


def find_spikes(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each voice and tag with a spike, the highest first."""
    return _find(snapshot, (*snapshot.recent, *snapshot.old_peaks), _may_spike, _spikes, "spiked")


def find_drifts(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag in which some ranks are far from their peers."""
    return _find(
        snapshot, snapshot.recent, _may_drift, partial(map, _drifts), "has been far from the others"
    )
