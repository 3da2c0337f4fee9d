"""Decide which sources came after which, and so which points a later launch replaces.

A source replaces an earlier one of its own rank. A launch replaces an earlier one on every rank,
but only on evidence that needs no two hosts' clocks to agree. Processes that ran at the same
time replace nothing. This module does no I/O.
"""

import enum
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tbmux._format import names, notes
from tbmux._format.arrays import Array, least_by
from tbmux._store.index import Index
from tbmux._store.points import NEVER
from tbmux._store.sources import Source

_SIMULTANEOUS_SECONDS = 2.0
_MAX_RIVALS = 5

Launch = tuple[str, str]
"""A run and a launch id."""


class _Evidence(enum.IntEnum):
    OVERLAPPED = 0
    CLOCKS_SAY_EARLIER = 1
    EARLIER = 2


class Order(NamedTuple):
    """Who replaces whom."""

    replacements: list[tuple[list[int], list[int]]]
    """Pairs of sources: those replaced, and those that replace them."""
    rivals: list[str]


def _launch(source: Source) -> Launch | None:
    return (source.run, source.header.launch) if source.header.launch else None


def _job(source: Source) -> str:
    """Name the start of the job to which a source belongs, with or without a launch id."""
    header = source.header
    if header.launch and not header.launch.startswith(notes.SCRIPT_LAUNCH):
        return header.launch
    return header.family or header.id


def _named_apart(a: Source, b: Source) -> bool:
    """Tell whether launchers, or the user, gave two sources different launch ids."""
    ids = a.header.launch, b.header.launch
    return ids[0] != ids[1] and all(i and not i.startswith(notes.SCRIPT_LAUNCH) for i in ids)


class _Judge:
    """Weighs the evidence on pairs of sources."""

    def __init__(self, sources: Sequence[Source]) -> None:
        # When each launch began and ended on each host, on that host's own clock.
        self._spans: dict[Launch | None, dict[str, tuple[float, float]]] = defaultdict(dict)
        for source in sources:
            spans, header = self._spans[_launch(source)], source.header
            start, end = spans.get(header.host, (header.started, source.last_time))
            spans[header.host] = min(start, header.started), max(end, source.last_time)

    def _launch_is_earlier(self, a: Source, b: Source) -> bool:
        first, second = _launch(a), _launch(b)
        if first is None or second is None or first == second:
            return False
        if first[1].startswith("slurm-") and first[1].split(".")[0] == second[1].split(".")[0]:
            # One job: its restart count says which came first. Its steps may overlap.
            restarts = [
                names.natural_key(launch[1].rpartition(".")[0]) for launch in (first, second)
            ]
            if restarts[0] != restarts[1]:
                return restarts[0] < restarts[1]
        earlier, later = self._spans[first], self._spans[second]
        return any(end <= later[host][0] for host, (_, end) in earlier.items() if host in later)

    def begins_first(self, a: Source, b: Source) -> bool:
        if a.foreign or b.foreign:
            return a.precedence < b.precedence
        if a.header.id in b.header.seen or b.header.id in a.header.seen:
            return a.header.id in b.header.seen
        if self._launch_is_earlier(a, b) != self._launch_is_earlier(b, a):
            return self._launch_is_earlier(a, b)
        return (a.header.started, a.header.id) < (b.header.started, b.header.id)

    def evidence(self, a: Source, b: Source) -> _Evidence:
        """Tell whether `a`, which began first, had ended when `b` began."""
        if a.foreign:
            return _Evidence.CLOCKS_SAY_EARLIER
        if a.header.id in b.header.seen:
            end, alive = b.header.seen[a.header.id]
            lingered = a.cursor > end or (alive and not a.end)
            ended = a.last_point < end and (not lingered or _named_apart(a, b))
        elif a.header.host == b.header.host:
            together = b.header.started - a.header.started < _SIMULTANEOUS_SECONDS
            ended = a.last_time <= b.header.started
            ended &= bool(a.end) or not together or _named_apart(a, b)
        elif self._launch_is_earlier(a, b):
            ended = True
        elif _job(a) != _job(b) and a.last_time <= b.header.started:
            return _Evidence.CLOCKS_SAY_EARLIER
        else:
            ended = False
        return _Evidence.EARLIER if ended else _Evidence.OVERLAPPED


def _tenants(sources: Sequence[Source]) -> list[list[list[int]]]:
    """Group the sources of each rank. One job's workers count as one tenant."""
    ranks: dict[tuple[str, int], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(range(len(sources)), key=lambda number: sources[number].precedence):
        source = sources[number]
        tenant = f"workers of {_job(source)}" if source.header.worker else source.header.id
        ranks[source.run, source.header.rank][tenant].append(number)
    return [list(tenants.values()) for _, tenants in sorted(ranks.items())]


def _rivalry(a: Source, b: Source) -> str | None:
    one, other = a.header, b.header
    if one.worker or other.worker or one.process == other.process:
        return None
    if one.family == other.family and not (one.distributed and other.distributed):
        return None
    return (
        f"two processes logged as rank {one.rank} at the same time ({a.files[0].path} and "
        f"{b.files[0].path}). Their points are joined, and only one counts at each step. If they "
        "are different ranks, give each its own with rank= or TBMUX_RANK."
    )


def order_of(sources: Sequence[Source]) -> Order:
    """Work out who replaces whom."""
    judge = _Judge(sources)
    successions: list[tuple[list[int], list[int]]] = []
    proven: set[tuple[Launch, Launch]] = set()
    refuted: set[tuple[Launch, Launch]] = set()
    rivals: dict[int, str] = {}
    for tenants in _tenants(sources):
        for earlier, later in itertools.combinations(tenants, 2):
            if not judge.begins_first(sources[earlier[0]], sources[later[0]]):
                earlier, later = later, earlier  # noqa: PLW2901
            a, b = sources[earlier[0]], sources[later[0]]
            workers = a.header.worker or b.header.worker
            if workers and _job(a) == _job(b):
                continue
            evidence = min(judge.evidence(sources[number], b) for number in earlier)
            if evidence != _Evidence.OVERLAPPED:
                successions.append((earlier, later))
            elif rivalry := _rivalry(a, b):
                rivals.setdefault(a.header.rank, rivalry)
            first, second = _launch(a), _launch(b)
            if first and second and first != second and not workers:
                refuted.add((second, first))
                if evidence == _Evidence.EARLIER:
                    proven.add((first, second))
                elif evidence == _Evidence.OVERLAPPED:
                    refuted.add((first, second))
    return Order(
        _replacements(sources, successions, proven - refuted), [*rivals.values()][:_MAX_RIVALS]
    )


def _replacements(
    sources: Sequence[Source],
    successions: list[tuple[list[int], list[int]]],
    ordered: set[tuple[Launch, Launch]],
) -> list[tuple[list[int], list[int]]]:
    """List for each launch, and each tenant that no launch covers, all that come after it."""
    members: dict[Launch | None, list[int]] = defaultdict(list)
    for number, source in enumerate(sources):
        members[_launch(source)].append(number)
    after: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for first, second in ordered:
        after[tuple(members[first])] += members[second]
    for earlier, later in successions:
        if (_launch(sources[earlier[0]]), _launch(sources[later[0]])) not in ordered:
            after[tuple(earlier)] += later
    return [(list(earlier), later) for earlier, later in after.items()]


def ceilings(index: Index, order: Order) -> Array:
    """Return for each row the step from which its points are replaced."""
    rows, sources = index.rows, index.sources
    result = np.full(len(rows), NEVER)
    if not order.replacements:
        return result
    by_source = np.argsort(rows.source, kind="stable")
    rows_of = np.split(by_source, np.searchsorted(rows.source[by_source], range(1, len(sources))))
    for earlier, later in order.replacements:
        old, new = (np.concatenate([rows_of[n] for n in numbers]) for numbers in (earlier, later))
        lows = least_by(rows.series[new], rows.min_step[new], len(index.catalog.series), NEVER)
        job = _job(sources[earlier[0]])
        purges = [
            step
            for n in later
            if (step := sources[n].purge_step) is not None and _job(sources[n]) != job
        ]
        result[old] = np.minimum(
            result[old], lows[rows.series[old]].clip(max=min(purges, default=NEVER))
        )
    result[~index.replaceable()] = NEVER
    return result
