"""Stage one pass: everything that the streams lack, given an indexer that is up to date."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tbmux._format import notes
from tbmux._format.arrays import Array
from tbmux._kinds.once import LAYOUT
from tbmux._kinds.scalars import SCALARS
from tbmux._merge import deciding, generations, layouts, once, provisional
from tbmux._merge.compose import Composer
from tbmux._merge.deciding import Leeway
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.generations import Predecessors
from tbmux._merge.naming import Naming
from tbmux._merge.outputs import Outputs, Role
from tbmux._merge.plan import Work, series_with_late_points
from tbmux._merge.publish import Batch
from tbmux._merge.rewinds import Rewinds
from tbmux._merge.state import RebuildError, StreamState, Update
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.series import Series


class Staged(NamedTuple):
    """A pass that is ready to be committed."""

    update: Update
    naming: Naming
    corrected: dict[int, int]
    """For each series, how many published steps of its reduction were written again."""
    corrected_items: dict[int, int]
    """Likewise for the items of series that are not scalars."""
    leaves_more_stale: bool
    refusals: list[str]


def _is_scalar(logged: Series) -> bool:
    return logged.kind is SCALARS


class Pass:
    """One pass. It changes only a draft of the state, or a generation that is not committed yet."""

    def __init__(
        self,
        indexer: Indexer,
        state: StreamState,
        naming: Naming,
        progress: Callable[[int, int], None],
    ) -> None:
        self._indexer, self._state, self._naming, self._progress = indexer, state, naming, progress
        self._draft = state.published.draft()
        started = functools.cache(self._started)
        self._batch = Batch(indexer.run, state.generation.number, self._draft.files, started)

    def stage(self, leeway: Leeway, old: Predecessors | None = None) -> Staged:
        """Stage what is new, or with `old`, the whole of a new generation.

        Without `old` this may raise RebuildError, before anything is written.
        """
        indexer, batch, draft = self._indexer, self._batch, self._draft
        if old:
            changed, sources = indexer.select(), indexer.sources
            changed_from = np.full(len(changed), ALWAYS)
            begun = [
                f for s in sources for f in s.files if notes.position(f.part, 0) <= s.last_point
            ]
        else:
            changed, begun, _ = changes = indexer.changes()
            sources, changed_from = [], changed.segments.changed_from
        work, complete_blocks, refusals = deciding.decide(
            indexer, self._state, changed, changed_from, leeway
        )
        outputs = work.outputs
        before = outputs.take(np.arange(len(outputs)))
        self._name(work)

        for sub_run in {source.sub_run for source in sources}:
            batch.write(sub_run, b"")
        generations.name_inputs(indexer, begun, batch)
        once.publish_singles(indexer, changed, draft.singles, batch.write)
        style = self._naming.style
        if (
            old and style.always_has_band
        ):  # the layout is at step 0, so it goes first if it is known
            valid = changed.where(_is_scalar) & (changed.segments.max_step() != ALWAYS)
            self._publish_layouts(changed.segments.series[valid & ~changed.is_alone], leeway)
        embeddings = Embeddings(draft.projector, batch)
        if old and old.archives:
            embeddings.keep_archived("")
        composer = self._write_points(work, embeddings, old)
        embeddings.copy_foreign(indexer.inventory, self._naming)
        embeddings.write_configs([run for run in draft.files.directories if batch.is_new(run)])
        if old:
            if not style.always_has_band:
                self._publish_layouts(self._banded(outputs), leeway)
            first_steps = self._first_steps(outputs) if old.scalars else {}
            self._state.generation.retired = old.hand_over(first_steps, batch)
        else:
            self._update_layouts(changed, before, outputs, leeway)
            draft.has_late_corrections |= composer.items.has_split_repeats or any(
                _is_scalar(indexer.catalog.series[series]) or series in composer.items.corrected
                for series in series_with_late_points(changes, before).tolist()
            )
        batch.seal()

        draft.disputed |= composer.disputed
        draft.rewritten_bytes += composer.items.rewritten_bytes
        for output, step, size in composer.items.blocks:
            draft.provisional_line_bytes += size * (step > int(complete_blocks[output]))
        more_stale = bool((outputs.stale_from < before.stale_from).any())
        more_stale |= draft.singles.is_stale and not self._state.published.singles.is_stale
        if not old and self._brings_back_a_tag(before, outputs):
            more_stale = draft.has_hidden_tags = True
        update = Update(draft, outputs.columns())
        corrected = composer.corrected, composer.items.corrected
        return Staged(update, self._naming, *corrected, more_stale, refusals)

    def _name(self, work: Work) -> None:
        """Give new outputs their tags. Raise RebuildError if one takes a tag that is published."""
        outputs, known, was = work.outputs, self._state.outputs, self._naming
        new = np.flatnonzero(known.rows_of(outputs) < 0)
        outputs.tag_hash[new] = was.hashes(outputs.take(new))
        self._naming = was.admitting(known, outputs.take(new))
        self._draft.renamed = self._naming.renamed
        if moved := {key for key, _ in self._naming.renamed.items() ^ was.renamed.items()}:
            if not moved.isdisjoint(known.keys(known.has_appeared())):
                raise RebuildError("a tag has had to give way to another")
            self._draft.layouts.is_due = True

    def _brings_back_a_tag(self, before: Outputs, outputs: Outputs) -> bool:
        """Tell whether a retired tag, which this generation began by cutting, has a point again.

        A running TensorBoard shows it. One that is started later hides it, until a rebuild.
        """
        retired = self._state.generation.retired
        if not any(retired.values()):
            return False
        places = self._places(outputs, outputs.has_appeared() & ~before.has_appeared())
        return any(tag in retired.get(directory, ()) for directory, tag in places.values())

    def _places(self, outputs: Outputs, which: Array) -> dict[int, tuple[str, str]]:
        """Return the directory and the tag of those of some outputs that are shown."""
        rows, places = np.flatnonzero(which & outputs.is_shown()), {}
        for row, key in zip(rows.tolist(), outputs.keys(rows), strict=True):
            sub_run = self._naming.catalog.series[key.series].sub_run
            places[row] = self._batch.relative_directory(sub_run), self._naming.tag(key)
        return places

    def _first_steps(self, outputs: Outputs) -> dict[tuple[str, str], int]:
        places = self._places(outputs, ~outputs.is_empty())
        return {place: int(outputs.first_step[row]) for row, place in places.items()}

    def _write_points(
        self, work: Work, embeddings: Embeddings, old: Predecessors | None
    ) -> Composer:
        outputs, plan = work.outputs, work.plan
        catalog, inherited = self._indexer.catalog, self._state.generation.inherited
        replaced_from, replaced = deciding.replaced_points(self._indexer, outputs, plan)
        rewinds = Rewinds(
            outputs, replaced_from, self._naming, self._batch.write, inherited=inherited
        )
        if old and old.scalars:
            places = self._places(outputs, catalog.where(outputs.series, _is_scalar))
            for row, (directory, tag) in places.items():
                if tag in old.scalars.get(directory, ()):
                    rewinds.inherit(row, old.scalars[directory][tag])
        dropped = catalog.where(outputs.series, lambda logged: logged.kind.in_side_files)
        dropped &= replaced_from != NEVER
        embeddings.drop(
            dict(zip(outputs.keys(dropped), replaced_from[dropped].tolist(), strict=True))
        )

        composer = Composer(work, self._naming, rewinds, embeddings, self._batch.write)
        composer.forget(replaced_from)
        if old:
            composer.look_ahead()
        self._feed(composer, work.selection)
        if len(late := composer.bands_to_make_up_for()):
            bands = deciding.plan_bands(self._indexer, work, late)
            second = Composer(bands, self._naming, rewinds, embeddings, self._batch.write)
            self._feed(second, bands.selection)
        outputs.count[:] -= replaced
        outputs.owed_from[:], outputs.wrong_from[:] = plan.owed_from, plan.wrong_from
        outputs.stale_from[:] = rewinds.finish()
        np.maximum(outputs.peak_step, outputs.last_step, out=outputs.peak_step)
        return composer

    def _feed(self, composer: Composer, selection: Selection) -> None:
        done, total = 0, int(selection.segments.count[composer.from_step != NEVER].sum())
        for points in selection.batches(composer.from_step, repeats=True):
            composer.add(points)
            done += points.size
            self._progress(done, total)
        self._progress(total, total)

    def _update_layouts(
        self, changed: Selection, before: Outputs, outputs: Outputs, leeway: Leeway
    ) -> None:
        """Publish the layouts again if a band chart, or the user's own layout, may have changed."""
        state = self._draft.layouts
        was_empty, is_empty = before.is_empty(), outputs.is_empty()
        came_or_went = (was_empty != is_empty) & before.has_appeared()
        is_new = self._naming.style.is_new(before, outputs)
        new_band = (outputs.role == Role.LOWEST) & is_new
        state.is_due |= bool(
            (came_or_went | new_band).any() or changed.where(lambda s: s.kind is LAYOUT).any()
        )
        affordable = provisional.is_affordable(state.provisional_bytes, self._draft)
        if state.is_due and (affordable or not leeway.job_is_running):
            self._publish_layouts(self._banded(outputs), leeway)

    def _banded(self, outputs: Outputs) -> Array:
        """Return the series that get a band chart, once this pass's outputs are committed."""

        def calls_for_one(table: Outputs) -> Array:
            which = table.role == self._naming.style.chart_role
            marks: Array = which & ~table.is_empty()
            return marks

        known = self._state.outputs
        unchanged, rows = calls_for_one(known), known.rows_of(outputs)
        unchanged[rows[rows >= 0]] = False
        series = np.append(known.series[unchanged], outputs.series[calls_for_one(outputs)])
        banded: Array = series[self._indexer.catalog.where(series, _is_scalar)]
        return banded

    def _publish_layouts(self, banded: Array, leeway: Leeway) -> None:
        state, inherited = self._draft.layouts, self._state.generation.inherited
        size = layouts.publish_layouts(
            self._indexer, self._naming, banded, state, self._batch.write, inherited=inherited
        )
        state.provisional_bytes += size * leeway.job_is_running

    def _started(self) -> float:
        """Return when the run began. Other writers' files say so only through their points."""
        sources = self._indexer.sources
        times = [source.header.started for source in sources]
        if any(source.foreign for source in sources):
            times += self._indexer.select().segments.since_time.tolist()
        return min(filter(None, times), default=0.0)
