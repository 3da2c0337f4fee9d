"""Find a scalar that had long been equal on ranks that are peers, and no longer is.

DDP's replicas have the same gradient norm, bit for bit, until they drift apart. It means nothing
when a loss that was 0 during a warm-up begins to differ, or when one rank's counter leaves 0.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from tbmux._diagnose.findings.finding import Finding, named
from tbmux._diagnose.findings.peers import Peers
from tbmux._diagnose.snapshot import Parting, Snapshot
from tbmux._reader.model.scalars import Grid

EQUAL_STEPS, _DIFFERENT_STEPS = 10, 3


def sides(values: Mapping[int, object], votes: Iterable[object] = ()) -> tuple[list[int], int]:
    """Given each rank's value, return the minority, and a rank with which to compare them.

    Between equal groups, further `votes` decide. Failing that, the group of the lowest rank is
    taken to be right: it writes the checkpoints.
    """
    counts, further = Counter(values[rank] for rank in sorted(values)), Counter(votes)
    usual = max(counts, key=lambda value: (counts[value], further[value]))
    peer = min(rank for rank, value in values.items() if value == usual)
    return sorted(rank for rank, value in values.items() if value != usual), peer


def is_settled(values: Mapping[int, object], awaited: int) -> bool:
    """Tell whether the majority stands, whatever some ranks that have yet to write will say.

    Ranks write at different moments. If rank 0 has drifted and only rank 2 has written the step
    besides, it would look like rank 2's fault until rank 1 has written it too.
    """
    counts = [count for _, count in Counter(values.values()).most_common(2)]
    return not awaited or counts[0] - sum(counts[1:]) > awaited


def ending_apart(grids: Iterable[Grid], peers: Peers) -> dict[str, Grid]:
    """Return the grids of peers that have differed in each of the last few steps.

    Each goes by its tag, and if it has only some of the ranks also by the first of those.
    """
    return {
        grid.tag if part is grid else f"{grid.tag} from rank {part.ranks[0]}": part
        for grid in grids
        for part in peers.comparable([grid])
        if part.ranks_differ()[-_DIFFERENT_STEPS:].sum() == _DIFFERENT_STEPS
    }


def _fullest_step(grid: Grid) -> int:
    """Of the steps at the end in which ranks differ, return the latest that has the most ranks."""
    first = np.flatnonzero(~grid.ranks_differ()).max(initial=-1) + 1
    absent = np.isnan(grid.values[first:]).sum(axis=1)
    return len(grid.steps) - 1 - int(absent[::-1].argmin())


def latest_values(grid: Grid) -> dict[int, float]:
    """Return each rank's value, in a grid that ends apart."""
    row = grid.values[_fullest_step(grid)].tolist()
    return {rank: v for rank, v in zip(grid.ranks.tolist(), row, strict=True) if v == v}


def _finding(grid: Grid, parting: Parting, running: set[int], *, is_whole: bool) -> Finding | None:
    latest, at = latest_values(grid), _fullest_step(grid)
    absent = grid.ranks[np.isnan(grid.values[at]) & ~grid.is_nonfinite[at]].tolist()
    if parting.equal_steps < EQUAL_STEPS or not is_settled(latest, len(running & {*absent})):
        return None
    minority, peer = sides(latest)
    stays = latest[peer] in parting.values and latest[peer] != 0
    if len(parting.values) < 3 and not (stays and 2 * len(minority) <= len(latest)):
        return None  # it was a constant, and most ranks have left it
    everyone = "all ranks" if is_whole else named(grid.ranks.tolist())
    message = (
        f"{grid.tag!r} was equal on {everyone}, and differs on {named(minority)} since step "
        f"{parting.step:,}: now {latest[minority[0]]:.8g}, against {latest[peer]:.8g} on rank "
        f"{peer}."
    )
    return Finding("diverged", minority, message, grid.tag, parting.step)


def find(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each such scalar, the earliest first."""
    apart = ending_apart(snapshot.recent, Peers(snapshot.ranks)) if snapshot.partings else {}
    found = (
        _finding(grid, snapshot.partings[name], snapshot.running, is_whole=name == grid.tag)
        for name, grid in apart.items()
        if name in snapshot.partings
    )
    return sorted(filter(None, found), key=lambda finding: finding.step or 0)
