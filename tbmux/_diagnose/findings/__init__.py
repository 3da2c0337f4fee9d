"""Which rank is wrong, and why. Each module is a pure function from a snapshot to findings.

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
from tbmux._diagnose.snapshot import Snapshot

__all__ = ["Finding", "find", "find_all"]

_EXPLAINS = {
    "stuck": {"slow", "outlier"},
    "nonfinite": {"diverged", "outlier"},
    "diverged": {"outlier"},
    "slow": {"outlier"},
}
"""For a kind of finding, the kinds that it explains. The same rank does not get those too."""


_MOST_URGENT_FIRST = [
    crashes.find,
    hangs.find,
    nonfinite.find,
    fingerprints.find_diverged,
    divergence.find,
    fingerprints.find_same_data,
    slowness.find,
    outliers.find_drifts,
    outliers.find_spikes,
]


def find_all(snapshot: Snapshot) -> list[Finding]:
    """Return a launch's findings with those that others explain, as one rank's in a second tag."""
    return [finding for search in _MOST_URGENT_FIRST for finding in search(snapshot)]


def find(snapshot: Snapshot) -> list[Finding]:
    """Return a launch's findings, the most urgent first."""
    found: list[Finding] = []
    for finding in find_all(snapshot):
        causes = (f for f in found if finding.kind in (f.kind, *_EXPLAINS.get(f.kind, ())))
        explained = {rank for cause in causes for rank in cause.ranks}
        if not (finding.ranks and explained.issuperset(finding.ranks)):
            found.append(finding)
        elif finding.fails_check:
            found[-1] = found[-1]._replace(fails_check=True)
    return found
