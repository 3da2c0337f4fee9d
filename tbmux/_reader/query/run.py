"""`Run`: the one way to ask about a run."""

import os
import threading
from collections.abc import Callable, Iterator

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, UsageError
from tbmux._format.arrays import reuse_freed_memory
from tbmux._format.health import Health
from tbmux._format.notes import Line, Program
from tbmux._format.ranks import RankSet
from tbmux._kinds.lines import LINES
from tbmux._reader.files import discover
from tbmux._reader.files.health import HealthLog
from tbmux._reader.files.inventory import StockInventory, StreamInventory, stock_files_in
from tbmux._reader.files.items import note_at
from tbmux._reader.files.sources import Source
from tbmux._reader.index import streaming
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.launches import MISSING, Attempt, Launch, Steps
from tbmux._reader.model.series import Series
from tbmux._reader.query import attempts, launches, lines, nonfinite, progress
from tbmux._reader.query.query import Query

Test = Callable[[Series], bool]


def _read(indexer: Indexer) -> Indexer:
    indexer.refresh()
    return indexer


def _own(path: str, *, or_streams: bool) -> Indexer:
    """Read what tbmux has written at a path, or else the only run under it."""
    indexer = _read(Indexer.from_the_last_merge(path))
    if or_streams and not indexer.inventory.inputs:
        streams = StreamInventory(indexer.run)
        streams.refresh(thorough=True)
        if streams.is_one_run():
            indexer = _read(Indexer(streams))
    if not indexer.inventory.inputs:
        indexer = _read(Indexer.from_the_last_merge(discover.only_run_in(indexer.run)))
    return indexer


class Run:
    """Answers questions from a run's rank files, as of the latest `refresh`. It writes nothing.

        run = Run("runs/speech")
        loss = run.select(lambda series: series.tag == "loss", ranks="0-7", launch=run.launch())
        grids = loss.grids(loss.tail(100))

    Any number of threads may share one. A question holds the lock only while it copies the few
    facts that it needs, and reads the files without it. The exception is `steps`, which keeps
    what it has read.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, or_streams: bool = False, stock: bool = False
    ) -> None:
        """Read the run at a path or URL, or the only run under it, from where its merge left off.

        With `or_streams`, a run of which only the merged streams are left is read from those.
        With `stock`, other writers' event files in that directory are read instead.
        Raises TbmuxError if there is nothing to read.
        """
        if not os.fspath(path):
            raise TbmuxError(
                "the path is empty. Name the directory that the SummaryWriter was given."
            )
        reuse_freed_memory()
        path = storage.locate(path)
        if stock:
            indexer = _read(Indexer(StockInventory(path)))
        else:
            indexer = _own(path, or_streams=or_streams)
        if not indexer.sources:
            lack = f"{indexer.run} has no readable {'event' if stock else 'rank'} file."
            raise TbmuxError("\n".join([*indexer.problems(), lack]))
        self.path, self.is_archive = indexer.run, indexer.sources[0].is_stream
        self._indexer, self._lock = indexer, threading.RLock()
        self._launches, self._are_launches_current = launches.Launches(), False

    @classmethod
    def open(cls, listed: discover.ListedRun) -> "Run":
        """Read any run that `list_runs` has found. A stock run or an archive has only rank 0."""
        return cls(listed.path, or_streams=True, stock=listed.origin == "stock")

    @property
    def origin(self) -> discover.Origin:
        """What it is read from. Only rank files tell of hosts, health, printed lines and endings.

        A run that was merged from nothing but stock files is "stock" too, and may have many ranks.
        """
        with self._lock:
            if not all(source.foreign for source in self._indexer.sources):
                return "ranks"
        return "archive" if self.is_archive else "stock"

    def refresh(self) -> bool:
        """Read what is new in the files that can still grow, and tell whether there was any."""
        with self._lock:
            self._are_launches_current = False
            return self._indexer.refresh(patient=True, thorough=False)

    def problems(self, *, while_writing: bool = False) -> list[str]:
        """Return what the user should know about the inputs. See `Indexer.problems`."""
        with self._lock:
            return self._indexer.problems(while_writing=while_writing)

    def has_unread_stock_files(self) -> bool:
        """Tell whether other writers' event files lie beside its own, and are left out."""
        is_read = isinstance(self._indexer.inventory, StockInventory)
        return not is_read and bool(stock_files_in(self.path))

    def count_gone_files(self) -> int:
        """Return how many files have been deleted since they were read."""
        with self._lock:
            return len(self._indexer.gone_files())

    # Launches.

    def launches(self) -> list[Launch]:
        """Return them all, the earliest first."""
        with self._lock:
            if not self._are_launches_current:
                self._launches.update(self._indexer)
                self._are_launches_current = True
            return self._launches.all

    def launch(self, number: int | None = None) -> Launch:
        """Return one launch, by default the latest. Raises UsageError if there is none such."""
        count = len(known := self.launches())
        if not 1 <= (number := count if number is None else number) <= count:
            choice = f"Choose one from 1 to {count}" if count > 1 else "It has only launch 1"
            raise UsageError(f"{self.path} has no launch {number}. {choice}.")
        return known[number - 1]

    def is_foreign(self, launch: Launch) -> bool:
        """Tell whether a launch has only event files, which tell of no start and no ending."""
        return all(source.foreign for source in self._sources(launch))

    def attempts(
        self, launch: Launch, stall_after: float, *, with_health: bool = True
    ) -> list[Attempt]:
        """Describe each rank of a launch. Their health takes a read of each file."""
        with self._lock:
            sources, own = self._sources(launch), self._select(_follows_steps, launch=launch)
            # A curve's latest value may be from a launch before the latest.
            curves = self._select(_follows_steps) if launch.is_latest else own
        found = attempts.attempts_of(launch, sources, stall_after, with_health=with_health)
        attempts.add_progress(found, own, launch.total_steps)
        first, latest = nonfinite.first_by_rank(curves), nonfinite.latest_by_rank(curves)
        for each in found:
            if each.state != MISSING:
                each.first_nonfinite = first.get(each.rank)
                each.still_nonfinite = latest.get(each.rank)
        return found

    def steps(self, launch: Launch, *, most_bytes: int | None = None) -> Steps:
        """Return when a launch reached each of its steps.

        If that takes reading over `most_bytes`, it has only the first steps and the last.
        """
        with self._lock:
            own = self._indexer.select(_follows_steps, self._numbers(launch))
            return progress.steps_of(own, launch.total_steps, self._indexer.read_steps, most_bytes)

    def program(self, launch: Launch) -> Program | None:
        """Return what a launch's lowest rank ran. Older files do not say."""
        known = [source for source in self._sources(launch) if source.program_at >= 0]
        first = min(known, key=lambda s: (s.header.rank, s.header.started), default=None)
        return note_at(first, first.program_at).get("program") if first else None

    def health(self, launch: Launch, rank: int, after: int = -1) -> Iterator[tuple[int, Health]]:
        """Yield the position and the health of each of a rank's notes after a position."""
        with self._lock:
            index, source = (
                self._indexer.index,
                launches.main_sources(self._sources(launch)).get(rank),
            )
        if source:
            pieces = streaming.pieces_of(source, max(after, 0), source.health_at)
            for _, at, _, note in (
                n for found in index.decoder().decode(pieces) for n in found.notes
            ):
                if at > after and "health" in note:
                    yield at, note["health"]

    def health_logs(self, launch: Launch) -> dict[int, HealthLog]:
        """Return each rank's notes on its health, to take samples of. Nothing is read yet."""
        with self._lock:
            mains = launches.main_sources(self._sources(launch))
            return {rank: HealthLog(main) for rank, main in mains.items() if main.health_at >= 0}

    # What was logged.

    def series(self) -> list[Series]:
        """Return every series, in the order in which they were first read."""
        return [*self._indexer.catalog.series]

    def select(self, test: Test, ranks: str = "all", launch: Launch | None = None) -> Query:
        """Return the series that pass a test, on some ranks.

        A `launch` is seen as it was at its end: with the points that later ones have replaced.
        """
        return Query(self._select(test, ranks, launch))

    def resumes(self, series: Series) -> dict[int, int]:
        """Return the step from which each launch that went on with a series did so."""
        with self._lock:
            self.launches()
            return progress.first_steps(self._select(series.__eq__), self._launches.sources)

    def lines_after(
        self, ranks: str, launch: Launch | None, bookmark: lines.Bookmark, level: int = 0
    ) -> Iterator[tuple[int, Line]]:
        """Yield the printed lines after a bookmark, and their ranks, by time. It is moved on."""
        return lines.after(self._lines(ranks, launch, level), bookmark)

    def lines_backwards(
        self, ranks: str, launch: Launch | None, before: lines.Key | None, level: int = 0
    ) -> Iterator[lines.Printed]:
        """Yield the records of printed lines, the newest first."""
        return lines.newest_first(self._lines(ranks, launch, level), before)

    def _lines(self, ranks: str, launch: Launch | None, level: int) -> lines.Asked:
        with self._lock:
            numbers = self._numbers(launch) if launch else range(len(self._indexer.sources))
            return lines.ask(self._select(_is_printed, ranks, launch), numbers, ranks, level)

    def _numbers(self, launch: Launch) -> list[int]:
        self.launch(launch.number)  # brings the launches up to date, and checks the number
        return self._launches.sources[launch.number - 1]

    def _sources(self, launch: Launch) -> list[Source]:
        with self._lock:
            return [self._indexer.sources[number] for number in self._numbers(launch)]

    def _select(self, test: Test, ranks: str = "all", launch: Launch | None = None) -> Selection:
        with self._lock:
            selection = self._indexer.select(test, launch and self._numbers(launch))
        if ranks != "all":
            selection = selection.take(RankSet(ranks).holds(selection.rank))
        return selection if launch is None or launch.is_latest else selection.as_it_was()


def _is_printed(series: Series) -> bool:
    return series.kind is LINES


def _follows_steps(series: Series) -> bool:
    return series.kind.replaceable
