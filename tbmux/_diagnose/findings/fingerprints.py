"""Compare the ranks' fingerprints, step by step.

Weights that differ once have diverged. Two ranks may have one batch in common by chance, as when a
sampler pads, so batches have to be the same several times running.
"""

from collections import defaultdict
from collections.abc import Mapping, Sized
from typing import NamedTuple

from tbmux._diagnose.findings.divergence import is_settled, sides
from tbmux._diagnose.findings.finding import Finding, capital, named
from tbmux._diagnose.snapshot import Digests, Fingerprints, Snapshot
from tbmux._kinds.fingerprints import SHARD

SAME_STEPS, _MAX_NAMED = 3, 3


class Breach(NamedTuple):
    """Two ranks that break an expectation at a step."""

    step: int
    pair: list[int]


def _differences(digests: Digests, awaited: int = 0) -> dict[str, tuple[list[int], int]]:
    """Return the minority and a peer for each part that differs. A shard meets its replicas."""
    parts: dict[str, dict[int, str]] = defaultdict(dict)
    for rank, own in digests.items():
        for name, digest in own.items():
            parts[name][rank] = digest
    return {
        name: sides(ranks)
        for name, ranks in parts.items()
        if len({*ranks.values()}) > 1 and is_settled(ranks, awaited)
    }


def _twins(digests: Digests) -> set[frozenset[int]]:
    ranks: dict[object, list[int]] = defaultdict(list)
    for rank, own in digests.items():
        ranks[tuple(own.items())].append(rank)
    return {frozenset(group) for group in ranks.values() if len(group) > 1}


def is_broken(prints: Fingerprints, digests: Digests) -> bool:
    """Tell whether one step's digests break a tag's expectation."""
    return bool(_differences(digests) if prints.expect == "same" else _twins(digests))


def fullest_first(steps: Mapping[int, Sized]) -> list[int]:
    """Sort the steps, the latest first. The very last may lack ranks, and so the majority."""
    most = max(map(len, steps.values()))
    return sorted(steps, key=lambda step: (len(steps[step]) == most, step), reverse=True)


def _lasting_twins(prints: Fingerprints) -> list[list[int]]:
    latest = [prints.steps[step] for step in fullest_first(prints.steps)[:SAME_STEPS]]
    if len(latest) < SAME_STEPS or len(latest[-1]) < len(latest[0]):
        return []
    return sorted(map(sorted, set.intersection(*map(_twins, latest))))


def latest_breach(prints: Fingerprints) -> Breach | None:
    """Return the two ranks whose past says since when the expectation has been broken."""
    steps = fullest_first(prints.steps)
    if prints.expect == "different":
        return next((Breach(steps[0], group[:2]) for group in _lasting_twins(prints)), None)
    found = ((step, odd) for step in steps for odd in _differences(prints.steps[step]).values())
    return next((Breach(step, [minority[0], peer]) for step, (minority, peer) in found), None)


def _diverged(prints: Fingerprints, running: set[int]) -> Finding | None:
    tag, _, steps, since = prints
    latest_first, writing = fullest_first(prints.steps), running & set().union(*steps.values())
    for step in latest_first:
        if parts := _differences(steps[step], len(writing - steps[step].keys())):
            break
    else:
        return None
    (_, peer), since = next(iter(parts.values())), step if since is None else min(since, step)
    if len(steps.get(since, ())) == len(steps[latest_first[0]]):
        parts = _differences(steps[since])  # where it began, before it spread
    ranks = sorted({rank for minority, _ in parts.values() for rank in minority})
    children = [*dict.fromkeys(filter(None, (name.partition(SHARD)[0] for name in parts)))]
    what = ", ".join(map(repr, children[:_MAX_NAMED])) + " and more" * (len(children) > _MAX_NAMED)
    what = f"{what} of {tag!r}" if children else repr(tag)
    lasts = step >= latest_first[0]
    how = ("differ" if len(children) > 1 else "differs") if lasts else "differed"
    when = f"since step {since:,}" if lasts else f"from step {since:,} to {step:,}"
    message = f"{what} {how} on {named(ranks)} {when}, compared with rank {peer}."
    return Finding("diverged", ranks, message, tag, since, fails_check=True)


def _same_data(prints: Fingerprints) -> Finding | None:
    if not (groups := _lasting_twins(prints)):
        return None
    tag, _, steps, since = prints
    since = fullest_first(prints.steps)[SAME_STEPS - 1] if since is None else since
    who = "all ranks" if len(groups[0]) == max(map(len, steps.values())) else named(groups[0])
    others = f", and so have {len(groups) - 1:,} more groups" * (len(groups) > 1)
    message = (
        f"{capital(who)} have had the same {tag!r} since step {since:,}{others}. Give the "
        "DataLoader a DistributedSampler, or each rank a seed of its own."
    )
    ranks = sorted(rank for group in groups for rank in group)
    return Finding("same_data", ranks, message, tag, since, fails_check=True)


def find_diverged(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag that should be the same on all ranks, and is not."""
    found = (_diverged(p, snapshot.running) for p in snapshot.fingerprints if p.expect == "same")
    return list(filter(None, found))


def find_same_data(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag that should differ between the ranks, and does not."""
    found = (_same_data(p) for p in snapshot.fingerprints if p.expect == "different")
    return list(filter(None, found))
