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
from tbmux._reader.index.indexer import Indexer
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
    """Tell whether a start of a job ends the current launch. Mostly, a rank of both shows that."""
    first, header = _any(old), _any(new).header
    if first.path_number != _any(new).path_number:
        return True
    if not (shared := [seat for seat in new if seat in old]):
        # With no rank in common, only two launch ids and the clocks can tell.
        are_named = header.launch and first.header.launch not in (None, header.launch)
        return bool(are_named) and all(s.last_time < header.started for s in old.values())
    if header.launch is None:  # one rank that is started again by hand is no new launch
        sub_run = _any(new).sub_run
        peers = (old.get((sub_run, rank)) for rank in range(header.world_size or 0))
        if any(peer and not (peer.superseded or peer.header.launch) for peer in peers):
            return False
    return any(judge.evidence(old[seat], new[seat]) != Evidence.OVERLAPPED for seat in shared)


def _group(sources: Sequence[Source]) -> list[list[int]]:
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
        is_current, is_no_worker, is_of_a_job, *began = source.recency()
        return is_current, is_no_worker, is_of_a_job, not source.has_finished, began

    return {source.header.rank: source for source in sorted(sources, key=weight)}


def _describe(sources: Sequence[Source], before: Launch | None, *, is_latest: bool) -> Launch:
    """Describe a launch. One that names no `total_steps` has those of the launch `before`."""
    main, hosts = main_sources(sources), defaultdict(list)
    for rank, source in sorted(main.items()):
        hosts[source.header.host].append(rank)
    declaring = max((s for s in sources if s.total_steps), key=Source.recency, default=None)
    started = min(source.process_started or source.header.started for source in sources)
    if before:  # a shell that has run one launch, and then execs the next, hands its own age on
        started = max(started, min(before.ended, *(source.header.started for source in sources)))
    return Launch(
        number=before.number + 1 if before else 1,
        is_latest=is_latest,
        world_size=max(main.values(), key=Source.recency).header.world_size,
        total_steps=declaring.total_steps if declaring else before.total_steps if before else None,
        hosts=[RankGroup(host, ranks) for host, ranks in hosts.items() if host],
        started=started,
        ended=max(started, *(source.last_time for source in sources)),
        has_finished=all(source.has_finished for source in main.values()),
    )


class Launches:
    """Keeps an index's launches. Only the latest changes, unless sources come or change places."""

    def __init__(self) -> None:
        self._sorted_for: tuple[object, int] | None = None
        self.all: list[Launch] = []
        self.sources: list[list[int]] = []
        """The numbers of each one's sources."""

    def update(self, indexer: Indexer) -> None:
        """Catch up after a refresh."""
        if self._sorted_for != (key := (indexer.index.order, len(indexer.sources))):
            self._sorted_for, self.all, self.sources = key, [], _group(indexer.sources)
        described = self.all[:-1]
        for numbers in self.sources[len(described) :]:
            sources, before = (
                [indexer.sources[n] for n in numbers],
                described[-1] if described else None,
            )
            described.append(_describe(sources, before, is_latest=numbers is self.sources[-1]))
        self.all = described
