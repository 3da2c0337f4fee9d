"""Stage one pass: everything that the streams lack, given an index that is up to date."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tbmux._format.arrays import Array
from tbmux._merge import generations, once
from tbmux._merge.compose import Composer
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.generations import Predecessors
from tbmux._merge.ledger import Ledger, RebuildError
from tbmux._merge.naming import Naming
from tbmux._merge.plan import Pace, Plan, make_plan
from tbmux._merge.publish import Batch
from tbmux._store.decode import Decoder
from tbmux._store.index import Index
from tbmux._store.inventory import Inventory
from tbmux._store.options import Options
from tbmux._store.points import NEVER
from tbmux._store.select import select


@dataclass
class Generation:
    """A ledger, and what is worth keeping in memory between its passes."""

    ledger: Ledger
    settled: Index | None = None
    """The index as it was when the ledger was last committed; None before the first time."""
    _naming: Naming | None = None

    def naming(self, index: Index, options: Options) -> Naming:
        """Return the tags of the ledger's outputs."""
        if self._naming is None or len(self._naming.tags) != len(self.ledger.outputs):
            self._naming = Naming(index.catalog, self.ledger.outputs, options)
        return self._naming


@dataclass
class Pass:
    """The inputs of one pass."""

    out: str
    index: Index
    decoder: Decoder
    inventory: Inventory
    options: Options
    progress: Callable[[int, int], None]

    def stage(self, generation: Generation, pace: Pace, old: Predecessors | None = None) -> Array:
        """Stage the pass, and return how many steps of each series it corrects.

        Pass `old` to begin a generation. Without it, this may raise RebuildError.
        """
        index, ledger = self.index, generation.ledger
        plan = make_plan(index, ledger.outputs, pace, from_scratch=old is not None)
        naming = generation.naming(index, self.options)
        batch = Batch(self.out, ledger, self._started())
        _check_names(ledger, naming, plan, batch)

        generations.note_inputs(index, ledger, batch)
        once.publish_singles(index, ledger, batch.write, from_scratch=old is not None)
        once.publish_layouts(index, ledger, naming, plan, batch.write)
        embeddings = Embeddings(ledger, batch)
        composer = Composer(index, ledger, naming, plan, batch.write, embeddings)
        if old:
            for output in np.flatnonzero(naming.is_scalar & naming.shown).tolist():
                lows = old.scalars.get(batch.relative_directory(naming.series[output].sub_run), {})
                if naming.tags[output] in lows:
                    composer.inherit(output, lows[naming.tags[output]])
        done, total = 0, int(index.rows.count[plan.want != NEVER].sum())
        for points in select(index, plan.want, self.decoder):
            composer.add(points)
            done += points.size
            self.progress(done, total)
        composer.finish()
        self.progress(total, total)
        if generation.settled:
            self._discount(generation.settled, ledger, plan, composer.stale_from)
        embeddings.copy_foreign(self.inventory, naming)
        embeddings.write_configs()
        if old:
            old.hand_over(ledger, naming, batch)
        batch.seal()
        return composer.corrected

    def _started(self) -> float:
        """Return when the run began. Other writers' files say so only through their points."""
        times = [source.header.started for source in self.index.sources]
        return min(filter(None, times + self.index.rows.since_time.tolist()), default=0.0)

    def _discount(self, settled: Index, ledger: Ledger, plan: Plan, stale_from: Array) -> None:
        """Take the points that were published before, and are now replaced, out of the counts."""
        outputs = plan.output_of_row[: len(settled.rows)]
        if (stale_from != NEVER).any():
            for points in select(
                settled, np.where(outputs >= 0, stale_from[outputs], NEVER), self.decoder
            ):
                np.subtract.at(ledger.outputs.standing, outputs[points.row], 1)


def _check_names(ledger: Ledger, naming: Naming, plan: Plan, batch: Batch) -> None:
    """Raise if a published tag has to change hands, or a hidden one has to come back."""
    published = ledger.outputs.first != NEVER
    if naming.renamed != ledger.renamed:
        for output in np.flatnonzero(published).tolist():
            if naming.renamed.get(naming.key(output)) != ledger.renamed.get(naming.key(output)):
                raise RebuildError(f"{naming.tags[output]!r} has had to give way to another tag")
        ledger.renamed = naming.renamed
    retired = {(directory, tag) for directory, tags in ledger.retired.items() for tag in tags}
    for output in np.flatnonzero(naming.shown & ~published & (plan.start != NEVER)).tolist():
        if (
            batch.relative_directory(naming.series[output].sub_run),
            naming.tags[output],
        ) in retired:
            raise RebuildError(f"{naming.tags[output]!r} is back")
