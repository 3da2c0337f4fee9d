"""`RunReader`: the one way to ask about a run."""

import contextlib
import os
import threading
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format.arrays import Array, padded, reuse_freed_memory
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
from tbmux._reader.index import resumes, saving
from tbmux._reader.index.index import Index, OutdatedError
from tbmux._reader.index.scan import Progress, Scanner
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER
from tbmux._reader.model.series import Catalog, Series
from tbmux._reader.query import lines, queries, ranks
from tbmux._reader.query.queries import Curves, MediaKey, MediaPoint, Query, Scalars
from tbmux._storage.journal import Journal

EVERYTHING = Query()


class Changes(NamedTuple):
    """What a reader has found since it was last saved."""

    segments: Selection
    """Those in which points have come or gone, from their `changed_from` on."""
    begun: list[File]
    """The files whose first points have been read."""
    reopened: set[int]
    """The sources that had closed, and have logged again."""


class RunReader:
    """Answers questions from a run's rank files, as of the latest `refresh`. It writes nothing.

        reader = RunReader.open("runs/speech")
        loss = reader.scalars(Query(tags=("train/loss",), ranks="0-7", first_step=1000))

    Any number of threads may use one reader. A question holds the lock only while it copies the
    few facts that it needs, and reads the files without it.
    """

    def __init__(self, inventory: Inventory, saved: Sequence[bytes] = ()) -> None:
        """`saved` holds a `snapshot` and each `unsaved` since. Raises ValueError if damaged."""
        reuse_freed_memory()
        self.run, self.inventory = inventory.run, inventory
        self.has_restarted = False
        """Whether what was saved has turned out wrong, so that everything was read again."""
        self._lock = threading.RLock()
        self._scanner = Scanner(saving.restore(saved), self.inventory)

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

    @property
    def _index(self) -> Index:
        return self._scanner.index

    def refresh(
        self, *, patient: bool = False, thorough: bool = True, progress: Progress | None = None
    ) -> bool:
        """Read what is new, and tell whether there was anything.

        A `patient` refresh expects another soon, so it gives damage time to heal. One that is not
        `thorough` looks only at the files that can still grow, and at a few of the others.
        """
        with self._lock:
            try:
                return self._scanner.refresh(patient=patient, thorough=thorough, progress=progress)
            except OutdatedError:
                self._scanner, self.has_restarted = Scanner(Index(), self.inventory), True
                return self._scanner.refresh(patient=patient, thorough=thorough, progress=progress)

    # What there is.

    def problems(self) -> list[str]:
        """Return what the user should know about the inputs."""
        with self._lock:
            return self._scanner.problems()

    def series(self) -> list[Series]:
        """Return every series, in the order of their numbers."""
        with self._lock:
            return [*self._index.catalog.series]

    @property
    def catalog(self) -> Catalog:
        """The series by number, with what else is known of them. It only grows."""
        return self._index.catalog

    def source(self, number: int) -> Source:
        """Return one source."""
        return self._index.sources[number]

    def gone_files(self) -> list[File]:
        """Return the files that have been deleted since they were read."""
        with self._lock:
            return self._index.gone_files()

    def sources(self) -> list[Source]:
        """Return every source, in the order of their numbers."""
        with self._lock:
            return [*self._index.sources]

    def open_sources(self) -> dict[int, Source]:
        """Return by number the sources that have neither closed nor been replaced."""
        with self._lock:
            sources = {
                f.source: self._index.sources[f.source] for f in self._scanner.watchlist.watched
            }
            return {n: s for n, s in sources.items() if not (s.end or s.superseded or s.foreign)}

    def is_running(self) -> bool:
        """Tell whether any writer is still open."""
        sources = list(self.open_sources().values())
        now = ranks.file_time(sources)
        return any(ranks.is_alive(source, now) for source in sources)

    def wants_plain_tags(self) -> bool:
        """Tell whether any rank asks for them, in the latest launch that has said either way."""
        with self._lock:
            sources = self._index.sources
            asking = np.array([n for n, s in enumerate(sources) if s.plain_tags is not None], "i8")
            standing = [
                sources[n] for n in resumes.latest_among(self._index.order, asking).tolist()
            ]
        # A DataLoader's workers only repeat what their parent said at the time.
        deciding = [source for source in standing if not source.header.worker] or standing
        return any(source.plain_tags for source in deciding)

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
            index = self._index
            wanted = np.array([test(logged) for logged in index.catalog.series], bool)
            selection = self._selection(wanted[index.segments.series])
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
        with self._lock:
            source = self._index.sources[
                self._scanner.watchlist.number_of(key.sub_run, key.source_id)
            ]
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

    def _selection(self, rows: Array) -> Selection:
        index = self._index
        return Selection(index, index.segments.take(rows), index.preemptions, index.spans)

    # For the merge, which saves the index together with what it has published.

    def changes(self) -> Changes:
        """Return what has happened since `mark_saved`."""
        with self._lock:
            index = self._index
            rows = index.changed_rows()
            segments = self._selection(rows[index.segments.changed_from[rows] != NEVER])
            return Changes(segments, [*index.unsaved.begun], {*index.unsaved.reopened})

    def select_from(self, steps: Array, *, as_saved: bool = False) -> Selection:
        """Return the segments that may have points from `steps[series]` on; NEVER leaves one out.

        So that a reduction knows whom to wait for, it also has those series' segments in the
        latest attempts. With `as_saved`, all is as it was at `mark_saved`.
        """
        with self._lock:
            index, segments, unsaved = self._index, self._index.segments, self._index.unsaved
            steps = padded(steps, len(index.catalog.series), NEVER)
            rows = np.flatnonzero((steps != NEVER)[segments.series])
            reaches = segments.last_step[rows] >= steps[segments.series[rows]]
            if not as_saved:
                latest = ~index.order.superseded() & ~index.order.places.worker
                latest[list(self.open_sources())] = True
                return self._selection(rows[reaches | latest[segments.source[rows]]])
            saved = segments.take(rows[reaches & (rows < unsaved.segment_count)])
            saved.update(unsaved.segments.columns(steps[unsaved.segments.series] != NEVER))
            preemptions = ChainMap(unsaved.preemptions, index.preemptions)
            return Selection(index, saved, preemptions, unsaved.spans)

    def snapshot(self) -> bytes:
        """Return all that has been read, to be saved."""
        with self._lock:
            return saving.snapshot(self._index)

    def unsaved(self) -> bytes:
        """Return what has been read since `mark_saved`, to be saved after the rest."""
        with self._lock:
            return saving.changes(self._index)

    def mark_saved(self) -> None:
        """Take what has been read as saved."""
        with self._lock:
            self._index.mark_saved()
            self.has_restarted = False
