"""Sort a run's sources into launches.

Each start of a job is a launch, if it takes over from the launch before. Others join that launch:
a rank that was started by hand beside its peers, or a script that evaluates checkpoints while
training goes on.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence

from tbmux._reader.files.sources import Source
from tbmux._reader.index.evidence import Evidence, Judge
from tbmux._reader.index.order import starts_of
from tbmux._reader.model.launches import Launch, RankGroup

_Seats = dict[tuple[str, int], Source]
"""A source for each sub-run and rank."""


def _seats(sources: Sequence[Source]) -> _Seats:
    return {(s.sub_run, s.header.rank): s for s in sorted(sources, key=Source.recency)}


def _any(seats: _Seats) -> Source:
    return next(iter(seats.values()))


def _lasted(source: Source) -> float:
    return source.last_time - source.header.started


def _begins_first(judge: Judge, a: _Seats, b: _Seats) -> bool:
    if _any(a).path_number != _any(b).path_number:
        return _any(a).path_number < _any(b).path_number
    if shared := a.keys() & b.keys():
        return judge.begins_first(a[min(shared)], b[min(shared)])
    return _any(a).header.started < _any(b).header.started


def _takes_over(judge: Judge, new: _Seats, old: _Seats) -> bool:
    first, header = _any(old), _any(new).header
    if first.path_number != _any(new).path_number:
        return True
    if not (shared := [seat for seat in new if seat in old]):
        are_named = header.launch and first.header.launch not in (None, header.launch)
        return bool(are_named) and all(s.last_time < header.started for s in old.values())
    if header.launch is None:  # one rank that is started again by hand is no new launch
        peers = (old.get((shared[0][0], rank)) for rank in range(header.world_size or 0))
        if any(peer and not (peer.superseded or peer.header.launch) for peer in peers):
            return False
    return any(judge.evidence(old[seat], new[seat]) != Evidence.OVERLAPPED for seat in shared)


def group(sources: Sequence[Source]) -> list[list[int]]:
    """Return the numbers of each launch's sources, the earliest launch first."""
    judge = Judge(sources)
    starts = [(numbers, _seats([sources[n] for n in numbers])) for numbers in starts_of(sources)]

    def compare(a: tuple[list[int], _Seats], b: tuple[list[int], _Seats]) -> int:
        return -1 if _begins_first(judge, a[1], b[1]) else 1

    launches: list[list[int]] = []
    held: _Seats = {}  # by those of the current launch that have lasted longest
    for numbers, seats in sorted(starts, key=functools.cmp_to_key(compare)):
        if not held or _takes_over(judge, seats, held):
            launches.append([])
            held = {}
        launches[-1] += numbers
        for seat, source in seats.items():
            held[seat] = max(held.get(seat, source), source, key=_lasted)
    return launches


def main_sources(sources: Sequence[Source]) -> dict[int, Source]:
    """Of a launch's sources, return the one that speaks for each rank.

    That is no worker if possible, and no side job that has finished while the rank goes on.
    """

    def weight(source: Source) -> tuple[object, ...]:
        return source.recency()[:3], not source.has_finished, source.recency()

    return {source.header.rank: source for source in sorted(sources, key=weight)}


def describe(launches: Sequence[Sequence[Source]]) -> list[Launch]:
    """Describe each launch, given its sources. One that names no `total_steps` inherits them."""
    found, total_steps = [], None
    for number, sources in enumerate(launches, 1):
        main, hosts = main_sources(sources), defaultdict(list)
        for rank, source in sorted(main.items()):
            hosts[source.header.host].append(rank)
        declaring = [source for source in sources if source.total_steps is not None]
        total_steps = max(declaring, key=Source.recency).total_steps if declaring else total_steps
        found.append(
            Launch(
                number=number,
                is_latest=number == len(launches),
                world_size=max(main.values(), key=Source.recency).header.world_size,
                total_steps=total_steps,
                hosts=[RankGroup(host, ranks) for host, ranks in hosts.items() if host],
            )
        )
    return found
