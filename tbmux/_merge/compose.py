"""Turn the points that a plan asks for into records: points in, bytes out.

`_read` yields batches of points. In `Composer._write_batch` a scalar goes two ways: to its rank's
own output, and into its series' reduction. The values of both are sorted and encoded together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tbmux._format import scalars
from tbmux._format.arrays import Array, changes, greatest_by, groups, order_by, run_lengths
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.draft import Draft
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.items import ItemWriter
from tbmux._merge.outputs import BAND, Links
from tbmux._merge.rewinds import Rewinds
from tbmux._reader.index.scan import Progress
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.model.reduce import Reduced, reduce_ranks


class _Values(NamedTuple):
    """Scalars for the stream. Neighbours of one step, place and time share an event."""

    output: Array
    step: Array
    wall_time: Array
    value: Array
    place: Array
    """Orders the values of a step: 0 for reductions and bands, and then 1 + rank."""

    def take(self, which: Array) -> "_Values":
        return _Values(*(column[which] for column in self))


def _read(
    selection: Selection, from_step: Array, progress: Progress
) -> Iterator[tuple[str, Points]]:
    """Yield each segment's points from a step on, in batches that are each of one sub-run."""
    numbers, which = np.unique(selection.segments.series, return_inverse=True)
    of_series = np.array([selection.series[number].sub_run for number in numbers.tolist()], object)
    sub_runs, places = np.unique(of_series, return_inverse=True)
    done, total = 0, int(selection.segments.count[from_step != NEVER].sum())
    for points in selection.batches(from_step, repeats=True):
        if len(sub_runs) == 1:
            yield sub_runs[0], points
        else:
            place = places[which[points.segment]]
            order = order_by(place)
            for group in groups(order, place[order]):
                yield sub_runs[place[group[0]]], points.take(group)
        done += points.size
        progress(done, total)
    progress(total, total)


def _reduce(points: Points, selection: Selection, links: Links) -> Reduced:
    return reduce_ranks(points, links.reduced[points.segment], ~selection.is_alone[points.segment])


class Composer:
    """Writes one pass's points, and notes in the draft what it has written."""

    def __init__(self, draft: Draft) -> None:
        outputs, plan, naming = draft.outputs, draft.work.plan, draft.naming
        self._draft, self._outputs, self._style = draft, outputs, naming.style
        self._plan, self._selection, self._links = plan, draft.work.selection, draft.work.links
        self.rewinds, self.embeddings = Rewinds(draft), Embeddings(draft)
        self._items = ItemWriter(draft, self.rewinds, self.embeddings)

        # For each segment: whether it is a scalar's, and whether its own output is in the stream.
        self._is_scalar = self._selection.where(lambda logged: logged.kind is SCALARS)
        self._is_shown = np.append(outputs.is_shown(), False)[self._links.own]

        # For each reduction: the rows of its band, and whether that is written along with it.
        self._band = [outputs.rows(outputs.series, role) for role in BAND]
        self._has_band = (outputs.differs_from < plan.start) | self._style.always_has_band

        used = np.flatnonzero(naming.are_scalars(outputs) & outputs.is_shown() & plan.is_active())
        keys = (column[used].tolist() for column in (outputs.series, outputs.role, outputs.rank))
        self._templates = scalars.Pieces(list(map(naming.template, *keys)))
        self._template_of = np.zeros(len(outputs), np.int64)
        self._template_of[used] = np.arange(len(used))

    def write(self, progress: Progress) -> None:
        """Write all that the plan asks for, and cut what is replaced."""
        draft, outputs = self._draft, self._outputs
        from_step = np.minimum(*map(self._plan.start_of, self._links))
        for sub_run, points in _read(self._selection, from_step, progress):
            self._write_batch(sub_run, points)
        self._make_up_for_bands(progress)
        outputs.stale_from[:] = self.rewinds.finish()
        draft.leaves_more_stale |= bool((outputs.stale_from < draft.before.stale_from).any())
        np.maximum(outputs.peak_step, outputs.last_step, out=outputs.peak_step)
        self.embeddings.copy_foreign()
        self.embeddings.write_configs()

    def _write_batch(self, sub_run: str, points: Points) -> None:
        segment, step = points.segment, points.step
        output, reduction = self._links.own[segment], self._links.reduced[segment]
        own, combined = self._plan.covers(output, step), self._plan.covers(reduction, step)
        self._outputs.count[:] += np.bincount(output[own], minlength=len(self._outputs))
        self._outputs.note_published(output[own], step[own])

        scalar, shown = self._is_scalar[segment], own & self._is_shown[segment]
        place = 1 + self._selection.rank[segment]
        of_ranks = _Values(output, step, points.wall_time, points.value, place)
        parts = (
            of_ranks.take(np.flatnonzero(scalar & shown)),
            self._reductions(points.take(scalar & combined)),
        )
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        encoded, steps = self._encode(sub_run, values.take(order_by(values.step, values.place)))
        self._interleave(sub_run, encoded, steps, points.take(~scalar & (combined | shown)))

    def _reductions(self, points: Points) -> _Values:
        """Return each reduction, followed by its band, so that they share an event."""
        draft, outputs = self._draft, self._outputs
        reduced = _reduce(points, self._selection, self._links)
        output, step = reduced.output, reduced.step
        draft.published.disputed.update(outputs.series[output[reduced.disputed]].tolist())
        again = step <= draft.before.last_step[output]
        draft.corrected.update(outputs.series[output[again]].tolist())
        if not self._style.always_has_band and (outputs.differs_from[output] == NEVER).any():
            self._note_differences(reduced)
        return self._values(reduced, reduced.banded & self._has_band[output], with_reduction=True)

    def _values(self, reduced: Reduced, banded: Array, *, with_reduction: bool) -> _Values:
        output, step, wall_time, value, lowest, highest, *_ = reduced
        if banded.any() or not with_reduction:
            present = np.column_stack([np.full(len(step), with_reduction), banded, banded])
            output = np.column_stack([output, *(band[output] for band in self._band)])[present]
            value = np.column_stack([value, lowest, highest])[present]
            step, wall_time = (np.repeat(c, present.sum(axis=1)) for c in (step, wall_time))
        self._outputs.note_published(output, step)
        return _Values(output, step, wall_time, value, np.zeros_like(step))

    def _encode(self, sub_run: str, values: _Values) -> tuple[scalars.Encoded, Array]:
        """Encode values that are in order. Also return the step to which each event belongs."""
        rewinding, too_late = self.rewinds.first_values(values.output, values.step)
        # A cut that is a tag's first event would hide the tag for good, so a point goes before it.
        early = values.take(too_late[~self._outputs.has_appeared()[values.output[too_late]]])
        if len(early.step):
            defining = self._events(early, early.wall_time, early.step, np.ones_like(early.step))
            self._draft.batch.write(sub_run, defining.data)
        self.rewinds.cut_before(values.output[too_late].tolist())

        # Repeats share an event and the last one's time, or `EventAccumulator` would drop them.
        is_last = np.roll(changes(values.output, values.step), -1)
        if not is_last.all():
            last = np.flatnonzero(is_last)[np.cumsum(is_last) - is_last]
            values = values._replace(wall_time=values.wall_time[last])
        first = np.flatnonzero(changes(values.step, values.place, values.wall_time))
        counts = run_lengths(first, len(values.step))
        steps, times = values.step[first], values.wall_time[first]
        at = np.unique(np.searchsorted(first, rewinding, side="right") - 1)
        # A rewind is an event with no values, one step ahead.
        times, counts = np.insert(times, at, times[at]), np.insert(counts, at, 0)
        encoded = self._events(values, times, np.insert(steps, at, steps[at] + 1), counts)
        return encoded, np.insert(steps, at, steps[at])

    def _events(
        self, values: _Values, times: Array, steps: Array, counts: Array
    ) -> scalars.Encoded:
        return scalars.encode(
            wall_times=times,
            steps=steps,
            counts=counts,
            templates=self._templates,
            picks=self._template_of[values.output],
            values=values.value,
        )

    def _interleave(
        self, sub_run: str, encoded: scalars.Encoded, steps: Array, items: Points
    ) -> None:
        """Write each step's scalars, and then its other points."""
        data, written = memoryview(encoded.data), 0
        output = self._style.item_outputs(self._links)[items.segment]
        first = np.flatnonzero(changes(items.step, output))
        ends = encoded.bounds[np.searchsorted(steps, items.step[first], side="right")]
        for at, count, end in zip(first, run_lengths(first, items.size), ends, strict=True):
            if end > written:
                self._draft.batch.write(sub_run, data[written:end])
                written = end
            self._items.add(sub_run, int(output[at]), items.take(slice(at, at + count)))
        if written < len(data):
            self._draft.batch.write(sub_run, data[written:])

    # For a style whose bands begin only when the ranks first differ:

    def look_ahead(self) -> None:
        """In a new generation, begin the bands of the series whose ranks differ at the last step.

        Ranks that drift apart stay apart, so this usually saves reading everything twice.
        """
        if self._style.always_has_band:
            return
        selection, segments = self._selection, self._selection.segments
        last_step = greatest_by(segments.series, segments.max_step(), len(selection.series), ALWAYS)
        wanted = self._is_scalar & (self._plan.through[self._links.reduced] == NEVER)
        for points in selection.batches(np.where(wanted, last_step[segments.series], NEVER)):
            found = _reduce(points, selection, self._links)
            self._has_band[found.output[found.differs()]] = True

    def _note_differences(self, reduced: Reduced) -> None:
        """See which bands are called for, and begin those that have no past."""
        differs, outputs = reduced.differs(), self._outputs
        output = reduced.output[differs]
        np.minimum.at(outputs.differs_from, output, reduced.step[differs])
        self._has_band[output[outputs.is_empty()[output]]] = True

    def _make_up_for_bands(self, progress: Progress) -> None:
        """Write the other bands that were called for, as far as their reductions are published."""
        indexer, outputs = self._draft.indexer, self._outputs
        if not (late := (outputs.differs_from != NEVER) & ~self._has_band).any():
            return
        first_steps = np.full(len(indexer.catalog.series), NEVER)
        first_steps[outputs.series[late]] = outputs.first_step[late]
        selection = indexer.select_from(first_steps)
        links, start = outputs.links(selection), outputs.first_step.copy()
        # Without all its ranks a band would be wrong. What this pass has read is known to be there.
        lacking = links.reduced[selection.needs_gone_file(start[links.reduced])]
        start[lacking] = self._plan.start[lacking]
        for sub_run, points in _read(selection, start[links.reduced], progress):
            published = points.step <= outputs.last_step[links.reduced[points.segment]]
            reduced = _reduce(points.take(published), selection, links)
            values = self._values(reduced, reduced.banded, with_reduction=False)
            self._draft.batch.write(sub_run, self._encode(sub_run, values)[0].data)
