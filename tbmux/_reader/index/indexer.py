"""`Indexer`: keeps a run's index current, and hands out selections of it."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tbmux import _storage as storage
from tbmux._format.arrays import Array, padded
from tbmux._reader.files.inventory import Inventory
from tbmux._reader.files.options import Options
from tbmux._reader.files.sources import File, Source, file_time
from tbmux._reader.index import resumes, saving
from tbmux._reader.index.index import Index, OutdatedError
from tbmux._reader.index.scan import Progress, Scanner
from tbmux._reader.index.segments import Segments
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER
from tbmux._reader.model.series import Catalog, Series
from tbmux._storage.journal import Journal


class Changes(NamedTuple):
    """What an index has gained since it was last saved."""

    segments: Selection
    """Those in which points have come or gone, from their `changed_from` on."""
    begun: list[File]
    """The files whose first points have been read."""
    reopened: set[int]
    """The sources that had closed, and have logged again."""


class Indexer:
    """Knows a run's rank files as of the latest `refresh`. It writes nothing, and takes no lock."""

    def __init__(self, inventory: Inventory, saved: Sequence[bytes] = ()) -> None:
        """`saved` holds a `dump` and each `dump_changes` since. Raises ValueError if damaged."""
        self.run, self.inventory = inventory.run, inventory
        self.has_restarted = False
        """Whether what was saved has turned out wrong, so that everything was read again."""
        self._scanner = Scanner(saving.restore(saved), inventory)

    @classmethod
    def from_the_last_merge(cls, run: str) -> "Indexer":
        """Return one that knows what the last merge of a run had read, if that was saved."""
        if storage.is_url(run):
            return cls(Inventory(run, Options()))
        inventory = Inventory(run, Options.load(run))
        with contextlib.suppress(ValueError):
            return cls(inventory, [entry.read for entry in Journal(run).read()])
        return cls(inventory)

    @property
    def index(self) -> Index:
        """All that has been read. A refresh may put another in its place."""
        return self._scanner.index

    @property
    def catalog(self) -> Catalog:
        """The series by number, with what else is known of them."""
        return self.index.catalog

    @property
    def sources(self) -> list[Source]:
        """Every source, in the order of their numbers."""
        return self.index.sources

    def refresh(
        self, *, patient: bool = False, thorough: bool = True, progress: Progress | None = None
    ) -> bool:
        """Read what is new, and tell whether there was anything.

        A `patient` refresh expects another soon, so it gives damage time to heal. One that is not
        `thorough` looks only at the files that can still grow, and at a few of the others.
        """
        try:
            return self._scanner.refresh(patient=patient, thorough=thorough, progress=progress)
        except OutdatedError:
            self._scanner, self.has_restarted = Scanner(Index(), self.inventory), True
            return self._scanner.refresh(patient=patient, thorough=thorough, progress=progress)

    def problems(self, *, while_writing: bool = False) -> list[str]:
        """Return what the user should know about the inputs.

        At any moment a rank may be in the middle of a record. `while_writing` leaves that out.
        """
        return self._scanner.problems(while_writing=while_writing)

    def gone_files(self) -> list[File]:
        """Return the files that have been deleted since they were read."""
        return self.index.gone_files()

    def open_sources(self) -> dict[int, Source]:
        """Return by number the sources that have neither closed nor been replaced."""
        watched = {f.source: self.sources[f.source] for f in self._scanner.watchlist.watched}
        return {n: s for n, s in watched.items() if not (s.end or s.superseded or s.foreign)}

    def is_running(self) -> bool:
        """Tell whether any writer is still open."""
        sources = self.open_sources().values()
        now = file_time(sources)
        return any(source.is_alive(now) for source in sources)

    def wants_plain_tags(self) -> bool:
        """Tell whether any rank asks for them, in the latest launch that has said either way."""
        asking = np.array([n for n, s in enumerate(self.sources) if s.plain_tags is not None], "i8")
        standing = [self.sources[n] for n in resumes.latest_among(self.index.order, asking)]
        # A DataLoader's workers only repeat what their parent said at the time.
        deciding = [source for source in standing if not source.header.worker] or standing
        return any(source.plain_tags for source in deciding)

    def select(
        self, test: Callable[[Series], bool] = lambda _: True, sources: list[int] | None = None
    ) -> Selection:
        """Return the segments of the series that pass a test, in some sources or in all."""
        segments = self.index.segments
        passes = np.array([test(logged) for logged in self.catalog.series], bool)
        if sources is None:
            return self._selection(passes.take(segments.series))
        is_chosen = np.zeros(len(self.sources), bool)
        is_chosen[sources] = True
        rows = np.flatnonzero(is_chosen.take(segments.source))
        return self._selection(rows[passes[segments.series[rows]]])

    def read_steps(self, segments: Segments) -> list[Array]:
        """Return each segment's `step` and `wall_time`, in the order in which it logged them."""
        return self._scanner.read_steps(segments)

    def _selection(self, rows: Array) -> Selection:
        index = self.index
        return Selection(index, index.segments.take(rows), index.preemptions, index.spans)

    # For the merge, which saves the index together with what it has published.

    def changes(self) -> Changes:
        """Return what has happened since `mark_saved`."""
        index, rows = self.index, self.index.changed_rows()
        segments = self._selection(rows[index.segments.changed_from[rows] != NEVER])
        return Changes(segments, [*index.unsaved.begun], {*index.unsaved.reopened})

    def select_from(self, steps: Array, *, as_saved: bool = False) -> Selection:
        """Return the segments that may have points from `steps[series]` on; NEVER leaves one out.

        So that a reduction knows whom to wait for, it also has those series' segments in the
        latest attempts. With `as_saved`, all is as it was at `mark_saved`.
        """
        index, segments, unsaved = self.index, self.index.segments, self.index.unsaved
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

    def dump(self) -> bytes:
        """Return all that has been read, to be saved."""
        return saving.whole(self.index)

    def dump_changes(self) -> bytes:
        """Return what has been read since `mark_saved`, to be saved after the rest."""
        return saving.changes(self.index)

    def mark_saved(self) -> None:
        """Take what has been read as saved."""
        self.index.mark_saved()
        self.has_restarted = False
