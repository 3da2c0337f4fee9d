"""Find a scalar that had long been equal on all ranks, and no longer is.

DDP's replicas have the same gradient norm, bit for bit, until they drift apart. It means nothing
when a loss that was 0 during a warm-up begins to differ, or when one rank's counter leaves 0.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from tbmux._diagnose.findings.finding import Finding, named
from tbmux._diagnose.findings.grids import Grid, Grids, grids_of
from tbmux._format.arrays import Array
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER

_EQUAL_STEPS, _DIFFERENT_STEPS = 10, 3
_MAX_SERIES = 8


def sides(values: dict[int, object]) -> tuple[list[int], int]:
    """Given each rank's value, return the minority, and a rank with which to compare them.

    Of equal groups, that of the lowest rank is taken to be right: it writes the checkpoints.
    """
    [(usual, _)] = Counter(values[rank] for rank in sorted(values)).most_common(1)
    peer = min(rank for rank, value in values.items() if value == usual)
    return sorted(rank for rank, value in values.items() if value != usual), peer


def is_settled(values: dict[int, object], awaited: int) -> bool:
    """Tell whether the majority stands, whatever some ranks that have yet to write will say.

    Ranks write at different moments. If rank 0 has drifted and only rank 2 has written the step
    besides, it would look like rank 2's fault until rank 1 has written it too.
    """
    counts = [count for _, count in Counter(values.values()).most_common(2)]
    return not awaited or counts[0] - sum(counts[1:]) > awaited


def _differ(values: Array) -> Array:
    marks: Array = np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1)
    return marks


def _side_by_side(selection: Selection, series: int, ranks: list[int]) -> Iterator[Grid]:
    pair = selection.take((selection.segments.series == series) & np.isin(selection.rank, ranks))
    for points in pair.batches():
        yield from grids_of(pair, points)


def _began_equal(grids: Grids, candidates: list[Grid]) -> set[int]:
    """Return the series that two ranks began alike, with one read for all of them."""
    selection, chosen = grids.selection, np.zeros(len(grids.selection), bool)
    for grid in candidates:
        chosen |= (selection.segments.series == grid.series) & np.isin(
            selection.rank, grid.ranks[:2]
        )
    pairs = selection.take(chosen)
    segments = pairs.segments
    stride = (segments.last_step - segments.since_step.astype(np.float64)) / (segments.count - 1)
    ends = segments.since_step + (stride * _EQUAL_STEPS).clip(0, 2**61).astype(np.int64)
    heads = grids_of(pairs, pairs.points(to_step=ends if len(pairs) else NEVER))
    return {head.series for head in heads if not _differ(head.values[:_EQUAL_STEPS]).any()}


def _fullest_step(grid: Grid) -> int:
    """Of the steps at the end in which ranks differ, return the latest that has the most ranks."""
    first = np.flatnonzero(~_differ(grid.values)).max(initial=-1) + 1
    absent = np.isnan(grid.values[first:]).sum(axis=1)
    return len(grid.steps) - 1 - int(absent[::-1].argmin())


def _finding(grids: Grids, grid: Grid, running: set[int]) -> Finding | None:
    at = _fullest_step(grid)
    row = grid.values[at]
    latest = {r: v for r, v in zip(grid.ranks.tolist(), row.tolist(), strict=True) if v == v}
    absent = grid.ranks[np.isnan(row) & ~grid.is_nonfinite[at]].tolist()
    if not is_settled({**latest}, len(running.intersection(absent))):
        return None
    minority, peer = sides({**latest})
    equal, seen = 0, set()
    for part in _side_by_side(grids.selection, grid.series, [minority[0], peer]):
        differs = np.flatnonzero(_differ(part.values))
        end = differs[0] if len(differs) else len(part.steps)
        equal += end
        seen.update(np.unique(np.fmin.reduce(part.values[:end], axis=1))[:3].tolist())
        if len(differs):
            break
    else:
        return None
    was_constant = len(seen) < 3
    stays = latest[peer] in seen and latest[peer] != 0 and 2 * len(minority) <= len(latest)
    if equal < _EQUAL_STEPS or (was_constant and not stays):
        return None
    step = int(part.steps[end])
    message = (
        f"{grid.tag!r} was equal on all ranks, and differs on {named(minority)} since step "
        f"{step:,}: now {latest[minority[0]]:.8g}, against {latest[peer]:.8g} on rank {peer}."
    )
    return Finding("diverged", minority, message, grid.tag, step)


def find(grids: Grids, running: set[int]) -> list[Finding]:
    """Return a finding for each such scalar, the earliest first."""
    apart = [
        grid
        for grid in grids.recent
        if len(grid.steps) >= _DIFFERENT_STEPS and _differ(grid.values[-_DIFFERENT_STEPS:]).all()
    ]
    began_equal = _began_equal(grids, apart)
    candidates = [grid for grid in apart if grid.series in began_equal][:_MAX_SERIES]
    found = [finding for grid in candidates if (finding := _finding(grids, grid, running))]
    return sorted(found, key=lambda finding: finding.step or 0)
