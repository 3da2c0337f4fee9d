"""`RunReader`: the one way to ask about a run."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format.notes import Line
from tbmux._format.ranks import RankSet
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.kind import Kind
from tbmux._kinds.lines import LINES
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files import discover
from tbmux._reader.files.inventory import Inventory, StreamInventory
from tbmux._reader.files.items import Item
from tbmux._reader.files.options import Options
from tbmux._reader.files.sources import File, Source
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.series import Series
from tbmux._reader.query import lines, queries, ranks
from tbmux._reader.query.queries import Curves, MediaKey, MediaPoint, Query, Scalars
from tbmux._storage.journal import Journal

EVERYTHING = Query()


class RunReader:
    """Answers questions from a run's rank files, as of the latest `refresh`. It writes nothing.

        reader = RunReader.open("runs/speech")
        loss = reader.scalars(Query(tags=("train/loss",), ranks="0-7", first_step=1000))

    Any number of threads may use one reader. A question holds the lock only while it copies the
    few facts that it needs, and reads the files without it.
    """

    def __init__(self, inventory: Inventory, saved: Sequence[bytes] = ()) -> None:
        self.run, self.inventory = inventory.run, inventory
        self._lock, self._indexer = threading.RLock(), Indexer(inventory, saved)

    @classmethod
    def open(
        cls, path: str | os.PathLike[str], *, patient: bool = False, or_streams: bool = False
    ) -> "RunReader":
        """Read the run at a path or URL, or the only run under it, from where its merge left off.

        With `or_streams`, a run of which only the merged streams are left is read from those.
        Raises TbmuxError if there is nothing to read.
        """
        if not os.fspath(path):
            raise TbmuxError(
                "the path is empty. Name the directory that the SummaryWriter was given."
            )
        reader = cls._resume(storage.locate(path))
        reader.inventory.refresh(thorough=True)
        if or_streams and not reader.inventory.inputs:
            streams = StreamInventory(reader.run)
            streams.refresh(thorough=True)
            reader = cls(streams) if streams.is_one_run() else reader
        if not reader.inventory.inputs:
            reader = cls._resume(discover.only_run_in(reader.run))
        reader.refresh(patient=patient)
        if not reader.sources():
            raise TbmuxError(
                "\n".join([*reader.problems(), f"{reader.run} has no readable rank file."])
            )
        return reader

    @classmethod
    def _resume(cls, run: str) -> "RunReader":
        if storage.is_url(run):
            return cls(Inventory(run, Options()))
        inventory = Inventory(run, Options.load(run))
        with contextlib.suppress(ValueError):
            return cls(inventory, [entry.read for entry in Journal(run).read()])
        return cls(inventory)

    def refresh(self, *, patient: bool = False, thorough: bool = True) -> bool:
        """Read what is new, and tell whether there was anything."""
        with self._lock:
            return self._indexer.refresh(patient=patient, thorough=thorough)

    def problems(self) -> list[str]:
        """Return what the user should know about the inputs."""
        with self._lock:
            return self._indexer.problems()

    def series(self) -> list[Series]:
        """Return every series, in the order of their numbers."""
        return [*self._indexer.catalog.series]

    def gone_files(self) -> list[File]:
        """Return the files that have been deleted since they were read."""
        with self._lock:
            return self._indexer.gone_files()

    def sources(self) -> list[Source]:
        """Return every source, in the order of their numbers."""
        with self._lock:
            return [*self._indexer.sources]

    def rank_states(
        self, stall_after: float, total_steps: int | None = None
    ) -> list[ranks.RankState]:
        """Describe each rank of the latest launch."""
        with self._lock:
            selection = self.select(lambda logged: logged.kind.replaceable)
            return ranks.rank_states(selection, stall_after, total_steps)

    # What was logged.

    def select(
        self, test: Callable[[Series], bool] = lambda _: True, ranks: str = "all"
    ) -> Selection:
        """Return the segments of the series that pass a test, on some ranks."""
        with self._lock:
            selection = self._indexer.select(test)
        return selection if ranks == "all" else selection.take(RankSet(ranks).holds(selection.rank))

    def scalars(self, query: Query = EVERYTHING) -> Scalars:
        """Return scalar points, unsampled and unreduced, sorted by step, series and rank."""
        selection = self._matching(query, SCALARS)
        return next(queries.scalars_of(selection, iter([query.points(selection)])))

    def scalar_batches(self, query: Query = EVERYTHING) -> Iterator[Scalars]:
        """Yield the same in bounded memory. Each series comes in the order of its steps."""
        selection = self._matching(query, SCALARS)
        return queries.scalars_of(selection, query.batches(selection))

    def curve_batches(self, query: Query = EVERYTHING) -> Iterator[Curves]:
        """Yield the reductions of the valid scalar points, in bounded memory."""
        selection = self._matching(query, SCALARS)
        return queries.curves_of(selection, selection.batches(query.first_step, query.last_step))

    def media(self, query: Query = EVERYTHING) -> Iterator[MediaPoint]:
        """Yield clips and images, without reading their content."""
        selection = self._matching(query, CLIPS, IMAGES)
        return queries.media_of(selection, query.batches(selection))

    def blobs(self, key: MediaKey) -> list[bytes]:
        """Return a clip or an image as a file's content. TensorFlow logs several at once."""
        source = next(s for s in self.sources() if (s.sub_run, s.header.id) == key[1:3])
        return key.series.kind.files(Item(key.series, source, key.position).value)

    def lines(
        self, ranks: str = "all", bookmark: lines.Bookmark | None = None
    ) -> Iterator[tuple[int, Line]]:
        """Yield printed lines and their ranks, by time. Keep a `bookmark` to get each once."""
        selection = self.select(lambda logged: logged.kind is LINES, ranks)
        return lines.lines_after(selection, {} if bookmark is None else bookmark)

    def _matching(self, query: Query, *kinds: Kind) -> Selection:
        return self.select(
            lambda logged: logged.kind in kinds and query.matches(logged), query.ranks
        )
