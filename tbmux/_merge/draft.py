"""What one pass works on. If the pass fails, its draft is dropped and nothing has changed."""

import functools
from collections import Counter

import numpy as np

from tbmux._format import packing
from tbmux._format.arrays import Array
from tbmux._merge.naming import Naming
from tbmux._merge.plan import Work
from tbmux._merge.publish import Batch
from tbmux._merge.state import Published, RebuildError, StreamState, Update
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.model.points import ALWAYS, NEVER


class Draft:
    """A copy of the state that each writer of the pass brings up to date, and the staged files."""

    def __init__(self, indexer: Indexer, state: StreamState, naming: Naming, work: Work) -> None:
        """Raises RebuildError if a new output takes a tag that is published."""
        self.indexer, self.state, self.naming, self.work = indexer, state, naming, work
        self.outputs, self.before = work.outputs, work.outputs.take(np.arange(len(work.outputs)))
        """The outputs that the pass visits, as they are now and as it found them."""
        self.published = packing.unpack(packing.pack(state.published), Published)
        started = functools.cache(lambda: _started(indexer))  # a method would keep this alive
        self.batch = Batch(indexer.run, state.generation.number, self.published.files, started)
        self.corrected: Counter[int] = Counter()
        """For each series, how many published steps or items were redone for another rank."""
        self.provisional_line_bytes = 0
        """What this pass has spent on open blocks of lines. It counts from the next one on."""
        self.leaves_more_stale = False
        self._name_new_outputs()
        self._take_back_replaced_points()

    def places(self, which: Array) -> dict[int, tuple[str, str]]:
        """Return by row the directory and the tag of those of some outputs that are shown."""
        rows, series = np.flatnonzero(which & self.outputs.is_shown()), self.indexer.catalog.series
        return {
            row: (self.batch.relative_directory(series[key.series].sub_run), self.naming.tag(key))
            for row, key in zip(rows.tolist(), self.outputs.keys(rows), strict=True)
        }

    def seal(self) -> "Draft":
        """End the pass, and make the staged files durable."""
        self.batch.seal()
        self.published.provisional_line_bytes += self.provisional_line_bytes
        return self

    def update(self) -> Update:
        """Return what is to be committed."""
        return Update(self.published, self.outputs.columns())

    def _name_new_outputs(self) -> None:
        outputs, known, was = self.outputs, self.state.outputs, self.naming
        new = np.flatnonzero(known.rows_of(outputs) < 0)
        if not len(new):
            return
        outputs.tag_hash[new] = was.hashes(outputs.take(new))
        self.naming = was.admitting(known, outputs.take(new))
        self.published.renamed = self.naming.renamed
        if moved := {key for key, _ in self.naming.renamed.items() ^ was.renamed.items()}:
            if not moved.isdisjoint(known.keys(known.has_appeared())):
                raise RebuildError("a tag has had to give way to another")
            self.published.layouts.is_due = True

    def _take_back_replaced_points(self) -> None:
        outputs, plan, replaced = self.outputs, self.work.plan, self.work.replaced_from != NEVER
        emptied = replaced & (plan.start <= outputs.first_step)
        outputs.last_step[replaced] = plan.start[replaced] - 1
        outputs.first_step[emptied], outputs.last_step[emptied] = NEVER, ALWAYS
        outputs.differs_from[plan.start <= outputs.differs_from] = NEVER
        outputs.count[:] -= self.work.replaced_count
        outputs.owed_from[:], outputs.wrong_from[:] = plan.owed_from, plan.wrong_from


def _started(indexer: Indexer) -> float:
    """Return when the run began. Other writers' files say so only through their points."""
    times = [source.header.started for source in indexer.sources]
    if any(source.foreign for source in indexer.sources):
        times += indexer.select().segments.since_time.tolist()
    return min(filter(None, times), default=0.0)
