"""Compare the ranks' fingerprints, step by step.

Weights that differ once have diverged. Two ranks may have one batch in common by chance, as when a
sampler pads, so batches have to be the same several times running.
"""

import bisect
import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tbmux._diagnose.findings.divergence import is_settled, sides
from tbmux._diagnose.findings.finding import Finding, capital, named
from tbmux._diagnose.findings.grids import current
from tbmux._format.health import Fingerprint
from tbmux._kinds.fingerprints import FINGERPRINTS, SHARD
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, Points
from tbmux._reader.query.reader import RunReader

_RECORDS, _MIN_STEPS = 2**11, 4
"""About how many of a tag's latest fingerprints are compared."""
_SAME_STEPS, _MAX_NAMED = 3, 3

_Step = dict[int, Callable[[], Fingerprint]]
"""For each rank, a way to read its fingerprint."""


def _steps(selection: Selection, points: Points) -> dict[int, _Step]:
    """Return, in order, the steps that several ranks have among some points of one series."""
    steps = defaultdict[int, _Step](dict)
    for step, row, at in zip(
        points.step.tolist(), points.segment.tolist(), points.position.tolist(), strict=True
    ):
        steps[step][int(selection.rank[row])] = functools.partial(_read, selection, row, at)
    return {step: ranks for step, ranks in steps.items() if len(ranks) > 1}


def _read(selection: Selection, segment: int, position: int) -> Fingerprint:
    return selection.item(segment, position).note["fingerprint"]


def _differences(step: _Step, awaited: int = 0) -> dict[str, tuple[list[int], int]]:
    """Return the minority and a peer for each part that differs. A shard meets its replicas."""
    parts: dict[str, dict[int, object]] = defaultdict(dict)
    for rank, read in step.items():
        for name, digest in read()["parts"].items():
            parts[name][rank] = digest
    return {
        name: sides(ranks)
        for name, ranks in parts.items()
        if len({*ranks.values()}) > 1 and is_settled(ranks, awaited)
    }


def _twins(step: _Step) -> set[frozenset[int]]:
    ranks: dict[object, list[int]] = defaultdict(list)
    for rank, read in step.items():
        ranks[tuple(read()["parts"].items())].append(rank)
    return {frozenset(group) for group in ranks.values() if len(group) > 1}


def _since(
    selection: Selection, ranks: list[int], last: int, holds: Callable[[_Step], object]
) -> int:
    """Bisect for the step from which `holds` is true of two ranks, as it is at step `last`."""
    pair = selection.take(np.isin(selection.rank, ranks))
    steps = _steps(pair, pair.points())
    numbers = [step for step in steps if step <= last]
    return numbers[bisect.bisect_left(numbers, True, key=lambda step: bool(holds(steps[step])))]


def _diverged(
    selection: Selection, tag: str, steps: dict[int, _Step], running: set[int]
) -> Finding | None:
    # The last step may lack ranks that have yet to write it, and with them the majority.
    most = max(map(len, steps.values()))
    latest_first = sorted(steps, key=lambda step: (len(steps[step]) == most, step), reverse=True)
    del latest_first[max(_RECORDS // most, 1) :]
    writing = running & set().union(*steps.values())
    for step in latest_first:
        if parts := _differences(steps[step], len(writing - steps[step].keys())):
            break
    else:
        return None
    minority, peer = next(iter(parts.values()))
    since = _since(selection, [minority[0], peer], step, _differences)
    parts = _differences(steps[since]) if len(steps.get(since, ())) == most else parts
    ranks = sorted({rank for minority, _ in parts.values() for rank in minority})
    children = [*dict.fromkeys(filter(None, (name.partition(SHARD)[0] for name in parts)))]
    what = ", ".join(map(repr, children[:_MAX_NAMED])) + " and more" * (len(children) > _MAX_NAMED)
    what = f"{what} of {tag!r}" if children else repr(tag)
    lasts = step >= latest_first[0]
    how = ("differ" if len(children) > 1 else "differs") if lasts else "differed"
    when = f"since step {since:,}" if lasts else f"from step {since:,} to {step:,}"
    message = f"{what} {how} on {named(ranks)} {when}, compared with rank {peer}."
    return Finding("diverged", ranks, message, tag, since, fails_check=True)


def _same_data(selection: Selection, tag: str, steps: dict[int, _Step]) -> Finding | None:
    most = max(map(len, steps.values()))
    latest = [step for step, ranks in steps.items() if len(ranks) == most][-_SAME_STEPS:]
    if len(latest) < _SAME_STEPS or not _twins(steps[latest[-1]]):
        return None
    groups = sorted(map(sorted, set.intersection(*(_twins(steps[step]) for step in latest))))
    if not groups:
        return None
    since = _since(selection, groups[0][:2], latest[-1], _twins)
    who = "all ranks" if len(groups[0]) == most else named(groups[0])
    others = f", and so have {len(groups) - 1:,} more groups" * (len(groups) > 1)
    message = (
        f"{capital(who)} have had the same {tag!r} since step {since:,}{others}. Give the "
        "DataLoader a DistributedSampler, or each rank a seed of its own."
    )
    ranks = sorted(rank for group in groups for rank in group)
    return Finding("same_data", ranks, message, tag, since, fails_check=True)


def find(reader: RunReader, running: set[int]) -> list[Finding]:
    """Return a finding for each tag that breaks its expectation."""
    everything = current(reader.select(lambda logged: logged.kind is FINGERPRINTS))
    segments, from_step = everything.segments, np.full(len(everything), ALWAYS)
    tags = {series: segments.series == series for series in np.unique(segments.series).tolist()}
    stride = (segments.last_step - segments.since_step) / (segments.count - 1).clip(1)
    for own in tags.values():
        span = stride[own].max() * (max(_RECORDS // own.sum(), _MIN_STEPS) - 1)
        from_step[own] = max(int(np.median(segments.last_step[own]) - span), ALWAYS)
    points, found = everything.points(from_step), []
    for series, own in tags.items():
        if steps := _steps(everything, points.take(own[points.segment])):
            [read, *_] = steps[max(steps)].values()
            selection, tag = everything.take(own), everything.series[series].tag
            if read()["expect"] == "same":
                found.append(_diverged(selection, tag, steps, running))
            else:
                found.append(_same_data(selection, tag, steps))
    return [finding for finding in found if finding]
