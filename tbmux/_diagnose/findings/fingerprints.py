"""Compare the ranks' fingerprints, step by step.

Weights that differ once have diverged. Two ranks may have one batch in common by chance, as when a
sampler pads, so batches have to be the same several times running.

A rank is compared only with its replicas. Other stages and other ranks of its tensor-parallel
group have other weights, and the same batch, by design.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sized
from typing import NamedTuple

from tbmux._diagnose.findings.divergence import is_settled, sides
from tbmux._diagnose.findings.finding import Finding, capital, named
from tbmux._diagnose.findings.peers import Peers
from tbmux._diagnose.snapshot import Digests, Fingerprints, Snapshot
from tbmux._kinds.fingerprints import SHARD

SAME_STEPS, _MAX_NAMED = 3, 3


class Breach(NamedTuple):
    """Two ranks that break an expectation at a step."""

    step: int
    pair: list[int]


class _Difference(NamedTuple):
    """One part on which some replicas disagree."""

    part: str
    minority: list[int]
    peer: int


def _differences(
    digests: Digests, peers: Peers, awaited: Collection[int] = ()
) -> list[_Difference]:
    """A shard meets its replicas. Where those are tied, other ranks with the same digest decide."""
    parts: dict[tuple[str, int | None], dict[int, str]] = defaultdict(dict)
    for rank, own in digests.items():
        for name, digest in own.items():
            parts[name, peers.same_weights.get(rank)][rank] = digest
    missing = Counter(map(peers.same_weights.get, awaited))
    return [
        _Difference(name, *sides(ranks, (own.get(name) for own in digests.values())))
        for (name, label), ranks in parts.items()
        if len({*ranks.values()}) > 1 and is_settled(ranks, missing[label])
    ]


def _twins(digests: Digests, peers: Peers) -> set[frozenset[int]]:
    ranks: dict[object, list[int]] = defaultdict(list)
    for rank, own in digests.items():
        ranks[peers.other_batches.get(rank), tuple(own.items())].append(rank)
    return {frozenset(group) for group in ranks.values() if len(group) > 1}


def is_broken(prints: Fingerprints, digests: Digests, peers: Peers) -> bool:
    """Tell whether one step's digests break a tag's expectation."""
    return bool(_differences(digests, peers) if prints.expect == "same" else _twins(digests, peers))


def fullest_first(steps: Mapping[int, Sized]) -> list[int]:
    """Sort the steps, the latest first. The very last may lack ranks, and so the majority."""
    most = max(map(len, steps.values()))
    return sorted(steps, key=lambda step: (len(steps[step]) == most, step), reverse=True)


def _lasting_twins(prints: Fingerprints, peers: Peers) -> list[list[int]]:
    latest = [prints.steps[step] for step in fullest_first(prints.steps)[:SAME_STEPS]]
    if len(latest) < SAME_STEPS or len(latest[-1]) < len(latest[0]):
        return []
    groups = sorted(map(sorted, set.intersection(*(_twins(step, peers) for step in latest))))
    if len({*peers.other_batches.values()}) > 1:  # a rank that loads nothing may log a dummy
        return [group for group in groups if latest[0][group[0]] != latest[1][group[0]]]
    return groups


def latest_breach(prints: Fingerprints, peers: Peers) -> Breach | None:
    """Return the two ranks whose past says since when the expectation has been broken."""
    steps = fullest_first(prints.steps)
    if prints.expect == "different":
        return next((Breach(steps[0], group[:2]) for group in _lasting_twins(prints, peers)), None)
    found = ((step, odd) for step in steps for odd in _differences(prints.steps[step], peers))
    return next((Breach(step, [odd.minority[0], odd.peer]) for step, odd in found), None)


def _diverged(prints: Fingerprints, peers: Peers, running: set[int]) -> Finding | None:
    tag, _, steps, since = prints
    latest_first, writing = fullest_first(prints.steps), running & set().union(*steps.values())
    for step in latest_first:
        if parts := _differences(steps[step], peers, writing - steps[step].keys()):
            break
    else:
        return None
    peer, since = parts[0].peer, step if since is None else min(since, step)
    if len(steps.get(since, ())) == len(steps[latest_first[0]]):
        parts = _differences(steps[since], peers)  # where it began, before it spread
    ranks = sorted({rank for odd in parts for rank in odd.minority})
    children = [*dict.fromkeys(filter(None, (odd.part.partition(SHARD)[0] for odd in parts)))]
    what = ", ".join(map(repr, children[:_MAX_NAMED])) + " and more" * (len(children) > _MAX_NAMED)
    what = f"{what} of {tag!r}" if children else repr(tag)
    lasts = step >= latest_first[0]
    how = ("differ" if len(children) > 1 else "differs") if lasts else "differed"
    when = f"since step {since:,}" if lasts else f"from step {since:,} to {step:,}"
    message = f"{what} {how} on {named(ranks)} {when}, compared with rank {peer}."
    return Finding("diverged", ranks, message, tag, since, fails_check=True)


def _same_data(prints: Fingerprints, peers: Peers) -> Finding | None:
    if not (groups := _lasting_twins(prints, peers)):
        return None
    tag, _, steps, since = prints
    since = fullest_first(prints.steps)[SAME_STEPS - 1] if since is None else since
    latest, by_batch = steps[fullest_first(steps)[0]], defaultdict(list)
    for group in groups:  # the twins of each stage and shard may all have the one batch
        by_batch[tuple(latest[group[0]].items())].extend(group)
    groups = list(by_batch.values())
    who = "all ranks" if len(groups[0]) == max(map(len, steps.values())) else named(groups[0])
    others = f", and so have {len(groups) - 1:,} more groups" * (len(groups) > 1)
    message = (
        f"{capital(who)} have had the same {tag!r} since step {since:,}{others}. Give the "
        "DataLoader a DistributedSampler, or each rank a seed of its own."
    )
    ranks = sorted(rank for group in groups for rank in group)
    return Finding("same_data", ranks, message, tag, since, fails_check=True)


def find_diverged(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag that should be the same on all replicas, and is not."""
    peers, running = Peers(snapshot.ranks), snapshot.running
    found = (_diverged(p, peers, running) for p in snapshot.fingerprints if p.expect == "same")
    return list(filter(None, found))


def find_same_data(snapshot: Snapshot) -> list[Finding]:
    """Return a finding for each tag that should differ between the ranks, and does not."""
    peers = Peers(snapshot.ranks)
    found = (_same_data(p, peers) for p in snapshot.fingerprints if p.expect == "different")
    return list(filter(None, found))
