"""Find a rank whose scalar has spiked, or has drifted away from the others'.

Losses have heavy tails, and among a million values some are huge. So a spike is measured against
the largest values of the other ranks: it has to lie further beyond them than their own tail makes
believable. Ranks may also differ for good reasons, as with fixed validation shards. So a rank is
far from the rest only if it has moved there, or if the rest cannot be told apart.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tbmux._diagnose.findings.finding import Finding, named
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


def _smoothed(values: Array) -> Array:
    """Return the running median."""
    return medians(sliding_window_view(np.pad(values, 7, constant_values=np.nan), 15))


def _counts_events(values: Array) -> bool:
    """Tell a count of rare events, such as skipped batches, in which ranks differ by chance."""
    only_rises = not ((np.diff(values, axis=0) < 0).any() or (values % 1 > 0).any())
    return bool(only_rises or np.count_nonzero(values == 0) > values.size / 4)


def _ratios(values: Array) -> tuple[Array, Array]:
    """Return about how many times the usual size each value has, and each step's usual value."""
    center = medians(values)
    level = _smoothed(center)
    if values.shape[1] == 2:  # there is no majority, so the neighbouring steps decide
        center = level.clip(np.fmin(*values.T), np.fmax(*values.T))
    distance = np.nan_to_num(np.abs(values - center[:, None]))
    size = np.maximum(np.abs(center), np.abs(level))
    size = np.where(size == 0, np.inf, size + _smoothed(distance.mean(axis=1)))
    return 1 + np.nan_to_num(distance / size[:, None]), center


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


def _spikes(grid: Grid) -> list[tuple[float, Finding]]:
    if _counts_events(grid.values):
        return []
    ratios, center = _ratios(grid.values)
    peaks = ratios[_FIRST_STEPS:].max(axis=0, initial=1)
    ratios[:_FIRST_STEPS] = np.minimum(ratios[:_FIRST_STEPS], peaks)
    order = np.argsort(-peaks)
    for count in range(min(max((len(order) - 1) // 2, 1), _MAX_SPIKING_RANKS), 0, -1):
        least = peaks[order[count - 1]]
        if least >= _MIN_SPIKE * peaks[order[count]] and _stands_out(
            least, ratios[:, order[count:]]
        ):
            return [
                (peaks[at], _spike(grid, at, ratios[:, at], center))
                for at in order[:count]
                if peaks[at] >= _MIN_SPIKE * np.median(ratios[:, at])  # or it is always that high
            ]
    return []


def _spike(grid: Grid, column: int, ratios: Array, center: Array) -> Finding:
    row, rank = ratios.argmax(), int(grid.ranks[column])
    step = int(grid.steps[row])
    message = (
        f"{grid.tag!r} spiked on rank {rank} at step {step:,}: {grid.values[row, column]:.4g}, "
        f"where {center[row]:.4g} is usual."
    )
    return Finding("outlier", [rank], message, grid.tag, step)


def find_spikes(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each rank and tag with a spike, the highest first."""
    with np.errstate(all="ignore"):
        found = [spike for g in (*snapshot.recent, *snapshot.old_peaks) for spike in _spikes(g)]
    return [finding for _, finding in sorted(found, key=lambda spike: -spike[0])]


def _drift(grid: Grid) -> Finding | None:
    steps, ranks = grid.values.shape
    if (span := min(steps // 2, _MAX_DRIFT_STEPS)) < _MIN_DRIFT_STEPS or ranks < 3:
        return None
    center = medians(grid.values)
    distance = grid.values - center[:, None]
    parts = distance[:_MIN_DRIFT_STEPS], distance[:span], distance[-span:]
    at_first, before, now = (np.nan_to_num(medians(part.T)) for part in parts)
    usual, order = float(medians(center[None, -span:])[0]), np.argsort(-np.abs(now))
    offsets = np.abs(now[order])
    is_gap = (offsets[:-1] >= _DRIFT_GAP * offsets[1:]) & (offsets[:-1] >= _MIN_DRIFT * abs(usual))
    gaps = np.flatnonzero(is_gap[: (ranks - 1) // 2])
    if not len(gaps) or not usual or _counts_events(grid.values[-span:]):
        return None
    far, rest = order[: gaps[0] + 1], order[gaps[0] + 1 :]
    recent = np.nan_to_num(distance[-max(span, steps // 2) :, rest])
    noise, least = np.quantile(np.abs(recent), 0.9), offsets[gaps[0]]
    has_moved = (np.minimum(np.abs(at_first), np.abs(before))[far] < least / 3).all()
    rest_are_alike = offsets[gaps[0] + 1] < np.quantile(np.abs(recent - now[rest]), 0.9) / 2
    rest_are_alike &= least >= abs(usual) / (len(rest) - 1)  # a few may be alike by chance
    if least < _DRIFT_NOISES * noise or not (has_moved or rest_are_alike):
        return None
    is_near = np.abs(_smoothed(distance[:, far[0]])) < max(noise, least / 4)
    since = int(grid.steps[min(np.flatnonzero(is_near).max(initial=-1) + 1, steps - 1)])
    numbers = sorted(grid.ranks[far].tolist())
    message = (
        f"{grid.tag!r} has been far from the others on {named(numbers)} since step {since:,}"
        f"{'' if is_near.any() else ' or before'}: "
        f"about {usual + now[far[0]]:.4g}, against {usual:.4g}."
    )
    return Finding("outlier", numbers, message, grid.tag, since)


def find_drifts(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag in which a minority of the ranks is far from the rest."""
    with np.errstate(all="ignore"):
        return [finding for grid in snapshot.recent if (finding := _drift(grid))]
