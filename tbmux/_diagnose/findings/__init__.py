"""Which rank is wrong, and why. Each module looks for one kind of trouble.

A false alarm costs as much trust as a miss, so each module's docstring says what is no trouble.
"""

from tbmux._diagnose.findings import (
    crashes,
    divergence,
    fingerprints,
    hangs,
    nonfinite,
    outliers,
    slowness,
)
from tbmux._diagnose.findings.finding import Finding
from tbmux._diagnose.findings.grids import Grids
from tbmux._diagnose.stragglers import Straggler
from tbmux._reader.query.ranks import RUNNING, RankState
from tbmux._reader.query.reader import RunReader

__all__ = ["Finding", "find"]

_EXPLAINS = {
    "stuck": {"slow", "outlier"},
    "nonfinite": {"diverged", "outlier"},
    "diverged": {"outlier"},
    "slow": {"outlier"},
}
"""For a kind of finding, the kinds that it explains. The same rank does not get those too."""


def find(reader: RunReader, ranks: list[RankState], stragglers: list[Straggler]) -> list[Finding]:
    """Return the findings for the latest launch, the most urgent first."""
    grids, stuck = Grids(reader), hangs.find(ranks)
    running = {rank.rank for rank in ranks if rank.state == RUNNING}
    by_fingerprint = fingerprints.find(reader, running)
    candidates = [
        *crashes.find(ranks, has_hung=bool(stuck)),
        *stuck,
        *nonfinite.find(reader, ranks, grids),
        *(finding for finding in by_fingerprint if finding.kind == "diverged"),
        *divergence.find(grids, running),
        *(finding for finding in by_fingerprint if finding.kind == "same_data"),
        *slowness.find(ranks, stragglers),
        *(() if slowness.is_a_pipeline(ranks) else outliers.find_drifts(grids)),
        *outliers.find_spikes(grids),
    ]
    found: list[Finding] = []
    for finding in candidates:
        causes = (f for f in found if finding.kind in (f.kind, *_EXPLAINS.get(f.kind, ())))
        if not set(finding.ranks) <= {rank for cause in causes for rank in cause.ranks}:
            found.append(finding)
        elif finding.fails_check:
            found[-1] = found[-1]._replace(fails_check=True)
    return found
