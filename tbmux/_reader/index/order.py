"""Put sources and launches in order. This module does no I/O.

An *attempt* is one process's time as a rank. All the DataLoader workers that a job starts for that
rank count as one further attempt. An attempt replaces those of its own rank that had ended before
it began, and a launch replaces earlier launches on every rank. So do the PATHs of --successive,
whatever their files say.

Each attempt is compared only with the next few. If A had ended before B began, it had also ended
before all that began after B, so 200 launches take 200 comparisons for each rank and not 20,000.
"""

import functools
import graphlib
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.table import Table, column
from tbmux._reader.files.sources import Source
from tbmux._reader.index.evidence import Evidence, Judge, LaunchId, job_of, launch_of

NO_PLACE = 2**31 - 1
_MAX_RIVALS = 5
_LOOK_AHEAD = 4  # attempts to search for proof that a launch came later, past the first successor


class Places(Table):
    """A row for each source, in the order of their numbers."""

    source: Array = column("i4")
    rank: Array = column("i4")
    """A number for its sub-run and rank."""
    launch: Array = column("i4", -1)
    """A number for its launch."""
    worker: Array = column("?")
    place: Array = column("i4")
    """0 for its rank's first attempt, and so on."""
    successor: Array = column("i4", NO_PLACE)
    """The place of the first attempt that replaces it. So do all later ones that are no workers."""
    next_job: Array = column("i4", NO_PLACE)
    """The first such place that another job has. From there on, workers and purges count too."""
    compared: Array = column("?")
    """Whether it was compared with a later attempt. If so, its later notes can change the order."""
    attempts_after: Array = column("i4")


class Order:
    """Who replaces whom."""

    def __init__(
        self, places: Places, successions: list[tuple[int, int]], rivals: list[tuple[int, int]]
    ) -> None:
        self.places = places
        self.successions = successions
        """Pairs of an earlier and a later launch, sorted so that the latest launches come first."""
        self.rivals = rivals
        """Pairs of sources that claimed one rank at once."""
        self._workers: dict[tuple[str, int, int, str], int] | None = None

    def superseded(self) -> Array:
        """Mark the sources whose place a later attempt or launch has taken."""
        replaced = np.zeros(self.places.launch.max(initial=0) + 2, bool)  # the last is for none
        replaced[[earlier for earlier, _ in self.successions]] = True
        superseded: Array = replaced[self.places.launch] | (self.places.successor != NO_PLACE)
        return superseded

    def add_worker(self, sources: Sequence[Source], number: int) -> bool:
        """Give a new worker the place of its job's earlier workers, if nothing else can change."""
        new = sources[number]
        if not new.header.worker or number != len(self.places):
            return False
        if self._workers is None:
            known = np.flatnonzero(self.places.worker)[::-1].tolist()
            self._workers = {_workers_key(sources[n]): n for n in known}
        peer = self._workers.get(_workers_key(new))
        if peer is None or self.places.compared[peer] or self.places.attempts_after[peer]:
            return False
        if new.precedence < sources[peer].precedence or launch_of(new) != launch_of(sources[peer]):
            return False
        self.places.update(self.places.columns(np.array([peer])) | {"source": np.array([number])})
        return True


def _workers_key(source: Source) -> tuple[str, int, int, str]:
    return source.sub_run, source.path_number, source.header.rank, job_of(source)


def starts_of(sources: Sequence[Source]) -> list[list[int]]:
    """Return the sources of each start of a job, the earliest first.

    A script that calls `mp.spawn` twice, to train and then to evaluate, has one launch id. So a
    further process of a rank counts as a further start.
    """
    processes: dict[object, set[str]] = defaultdict(set)
    starts: dict[object, list[int]] = defaultdict(list)
    for number in sorted(range(len(sources)), key=lambda number: sources[number].precedence):
        source, header = sources[number], sources[number].header
        job = source.sub_run, source.path_number, job_of(source)
        so_far = processes[job, header.rank, header.distributed]
        if not header.worker:
            so_far.add(header.process)
        starts[job, max(len(so_far), 1)].append(number)

    def began(numbers: list[int]) -> tuple[int, bool, int, float, str]:
        return min((sources[n] for n in numbers), key=lambda s: s.header.rank).precedence

    return sorted(starts.values(), key=began)


def order_of(sources: Sequence[Source]) -> Order:
    """Work out who replaces whom."""
    return _Ordering(sources).result()


class _Ordering:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources, self._judge = sources, Judge(sources)
        numbers: dict[LaunchId | None, int] = {None: -1}
        self._launches = [numbers.setdefault(launch_of(s), len(numbers) - 1) for s in sources]
        self._proven: set[tuple[int, int]] = set()
        self._refuted: set[tuple[int, int]] = set()
        self._rivals: dict[int, tuple[int, int]] = {}

    def result(self) -> Order:
        ranks: dict[tuple[str, int, int], list[int]] = defaultdict(list)
        for number, source in enumerate(self._sources):
            ranks[source.sub_run, source.path_number, source.header.rank].append(number)
        rows: list[tuple[int, ...]] = [()] * len(self._sources)
        for rank, numbers in enumerate(ranks.values()):
            attempts = self._attempts(numbers)
            for place, verdict in enumerate(self._judge_rank(attempts)):
                for number in attempts[place]:
                    rows[number] = rank, place, len(attempts) - place - 1, *verdict
        successions = (self._proven - self._refuted) | self._by_paths()
        names = "rank", "place", "attempts_after", "successor", "next_job", "compared"
        columns = {
            "source": np.arange(len(rows)),
            "launch": np.array(self._launches),
            "worker": np.array([source.header.worker for source in self._sources]),
            **dict(zip(names, np.array(rows).reshape(-1, len(names)).T, strict=True)),
        }
        rivals = [pair for _, pair in sorted(self._rivals.items())][:_MAX_RIVALS]
        return Order(Places(columns), _latest_first(successions), rivals)

    def _by_paths(self) -> set[tuple[int, int]]:
        """Let each PATH's launches follow those of the PATH before. Every source then needs one."""
        by_path: dict[str, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        unnamed: dict[tuple[str, int], int] = {}
        first_free = max(self._launches, default=-1) + 1
        for number, source in enumerate(self._sources):
            if source.path_number:
                if self._launches[number] < 0:
                    key = source.sub_run, source.path_number
                    self._launches[number] = unnamed.setdefault(key, first_free + len(unnamed))
                by_path[source.sub_run][source.path_number].add(self._launches[number])
        return {
            pair
            for launches in by_path.values()
            for earlier, later in itertools.pairwise(sorted(launches))
            for pair in itertools.product(launches[earlier], launches[later])
        }

    def _attempts(self, numbers: list[int]) -> list[list[int]]:
        """Group one rank's sources into attempts, in the order in which they began."""
        sources = self._sources
        attempts: dict[str, list[int]] = defaultdict(list)
        for number in sorted(numbers, key=lambda number: sources[number].precedence):
            source = sources[number]
            name = f"workers of {job_of(source)}" if source.header.worker else source.header.id
            attempts[name].append(number)

        def compare(a: list[int], b: list[int]) -> int:
            return -1 if self._judge.begins_first(sources[a[0]], sources[b[0]]) else 1

        return sorted(attempts.values(), key=functools.cmp_to_key(compare))

    def _judge_rank(self, attempts: list[list[int]]) -> list[tuple[int, int, bool]]:
        """Return each attempt's `successor`, `next_job` and `compared`."""
        firsts = [self._sources[attempt[0]] for attempt in attempts]
        jobs = list(map(job_of, firsts))
        launches = [
            -1 if self._sources[n].header.worker else self._launches[n] for n, *_ in attempts
        ]
        self._refute_returning(launches)
        job_ends = [len(jobs)] * len(jobs)  # the next place that has another job
        for place in reversed(range(len(jobs) - 1)):
            job_ends[place] = job_ends[place + 1] if jobs[place + 1] == jobs[place] else place + 1

        verdicts = []
        for place, first in enumerate(firsts):
            successor = next_job = NO_PLACE
            compared, needs_proof, later = False, launches[place] >= 0, place + 1
            # Go on until another job has replaced it. If nothing has proved by then that a later
            # launch follows its own, look a little further for that.
            while later < len(jobs) and later <= next_job + (_LOOK_AHEAD if needs_proof else 0):
                same_job = jobs[later] == jobs[place]
                if same_job and (first.header.worker or successor != NO_PLACE):
                    later = job_ends[later]  # the rest of its own job can change nothing
                    continue
                is_its_worker = same_job and firsts[later].header.worker
                if not is_its_worker:
                    compared, evidence = True, self._compare(attempts[place], attempts[later][0])
                    if evidence != Evidence.OVERLAPPED:
                        successor = min(successor, later)
                        next_job = next_job if same_job else min(next_job, later)
                    if self._proves(launches[place], launches[later], evidence):
                        needs_proof = False
                later += 1
            verdicts.append((successor, next_job, compared))
        return verdicts

    def _compare(self, attempt: list[int], later: int) -> Evidence:
        a, b = self._sources[attempt[0]], self._sources[later]
        evidence = min([self._judge.evidence(self._sources[number], b) for number in attempt])
        if evidence == Evidence.OVERLAPPED and _are_rivals(a, b):
            self._rivals.setdefault(a.header.rank, (attempt[0], later))
        return evidence

    def _proves(self, first: int, second: int, evidence: Evidence) -> bool:
        """Note what one rank's evidence says about two launches."""
        if first == second or min(first, second) < 0:
            return False
        self._refuted.add((second, first))
        if evidence == Evidence.OVERLAPPED:
            self._refuted.add((first, second))
        elif evidence == Evidence.EARLIER:
            self._proven.add((first, second))
        return evidence == Evidence.EARLIER

    def _refute_returning(self, launches: list[int]) -> None:
        """An id that comes back, as in A, B, A, is neither before nor after those in between."""
        sequence = [launch for launch, _ in itertools.groupby(n for n in launches if n >= 0)]
        last_seen_at: dict[int, int] = {}
        for at, launch in enumerate(sequence):
            for other in sequence[last_seen_at.get(launch, at) + 1 : at]:
                self._refuted |= {(launch, other), (other, launch)}
            last_seen_at[launch] = at


def _are_rivals(a: Source, b: Source) -> bool:
    one, other = a.header, b.header
    if one.worker or other.worker or one.process == other.process:
        return False
    return one.family != other.family or (one.distributed and other.distributed)


def _latest_first(successions: set[tuple[int, int]]) -> list[tuple[int, int]]:
    """Sort pairs of launches, and leave out those on which the ranks contradict each other."""
    later_ones: dict[int, set[int]] = defaultdict(set)
    for earlier, later in successions:
        later_ones[earlier].add(later)
    while True:
        try:
            launches = list(graphlib.TopologicalSorter(later_ones).static_order())
        except graphlib.CycleError as error:
            for launch in error.args[1]:
                later_ones[launch] -= set(error.args[1])
        else:
            return [(earlier, later) for earlier in launches for later in later_ones[earlier]]
