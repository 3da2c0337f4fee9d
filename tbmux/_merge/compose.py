"""Turn the points that a plan asks for into records: points in, bytes out."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tbmux._format import scalars
from tbmux._format.arrays import Array, changes, greatest_by, groups, order_by, run_lengths
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.items import ItemWriter
from tbmux._merge.naming import Naming
from tbmux._merge.outputs import BAND
from tbmux._merge.plan import Work
from tbmux._merge.rewinds import Rewinds, Sink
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


class Composer:
    """Writes one pass, and notes in the draft of the outputs what it has written."""

    def __init__(
        self, work: Work, naming: Naming, rewinds: Rewinds, embeddings: Embeddings, sink: Sink
    ) -> None:
        outputs, plan, selection, to = work
        self._outputs, self._plan, self._selection, self._links = work
        self._rewinds, self._sink = rewinds, sink
        self.items = ItemWriter(work, naming, rewinds, embeddings, sink)
        self._published_through = outputs.last_step.copy()
        self.corrected: Counter[int] = Counter()
        """For each series, how many published steps of its reduction were written again."""
        self.disputed: set[int] = set()

        self._band = [outputs.rows(outputs.series, role) for role in BAND]
        self._style = naming.style
        self._has_band = np.full(len(outputs), self._style.always_has_band)
        """For each reduction: whether its band is written along with it."""
        self._has_band |= outputs.differs_from < plan.start

        # For each segment, the steps that go to its own output and to its reduction, or, in a
        # pass that only makes up for bands, to its band.
        start, through = np.append(plan.start, NEVER), np.append(plan.through, ALWAYS)
        self._own_steps = start[to.own], through[to.own]
        band = np.append(self._band[0], -1)[to.reduced]
        leader = np.where(start[to.reduced] == NEVER, band, to.reduced)
        self._reduced_steps = start[leader], through[leader]
        self.from_step = np.minimum(start[to.own], start[leader])
        """For each segment, the first step that `add` needs."""
        self._is_scalar = selection.where(lambda logged: logged.kind is SCALARS)
        self._is_shown = np.append(outputs.is_shown(), False)[to.own]
        numbers, which = np.unique(selection.segments.series, return_inverse=True)
        sub_runs = [selection.series[number].sub_run for number in numbers.tolist()]
        self._sub_runs = sorted(set(sub_runs))
        places = {sub_run: place for place, sub_run in enumerate(self._sub_runs)}
        self._sub_run_of = np.array([places[sub_run] for sub_run in sub_runs], np.int64)[which]

        scalar = naming.catalog.where(outputs.series, lambda logged: logged.kind is SCALARS)
        used = np.flatnonzero(scalar & outputs.is_shown() & plan.is_active())
        self._template_of = np.zeros(len(outputs), np.int64)
        self._template_of[used] = np.arange(len(used))
        keys = (column[used].tolist() for column in (outputs.series, outputs.role, outputs.rank))
        self._templates = scalars.Pieces(list(map(naming.template, *keys)))

    def forget(self, replaced_from: Array) -> None:
        """Note that each output's published points from a step on are about to be replaced."""
        outputs, start = self._outputs, self._plan.start
        replaced = replaced_from != NEVER
        emptied = replaced & (start <= outputs.first_step)
        outputs.last_step[replaced] = start[replaced] - 1
        outputs.first_step[emptied], outputs.last_step[emptied] = NEVER, ALWAYS
        outputs.differs_from[start <= outputs.differs_from] = NEVER

    def look_ahead(self) -> None:
        """In a new generation, begin the bands of the series whose ranks differ at the last step.

        Ranks that drift apart stay apart, so this usually saves reading everything twice.
        """
        if self._style.always_has_band:
            return
        segments, reduced = self._selection.segments, self._links.reduced
        last_step = greatest_by(
            segments.series, segments.max_step(), len(self._selection.series), ALWAYS
        )
        wanted = self._is_scalar & (self._reduced_steps[1] == NEVER)
        for points in self._selection.batches(np.where(wanted, last_step[segments.series], NEVER)):
            distributed = ~self._selection.is_alone[points.segment]
            found = reduce_ranks(points, reduced[points.segment], distributed)
            self._has_band[found.output[found.differs()]] = True

    def bands_to_make_up_for(self) -> Array:
        """Return the reductions whose ranks differ, but whose band this pass has not written."""
        return np.flatnonzero((self._outputs.differs_from != NEVER) & ~self._has_band)

    def add(self, points: Points) -> None:
        """Write a batch from `Selection.batches`."""
        if len(self._sub_runs) == 1:
            self._add(self._sub_runs[0], points)
            return
        sub_runs = self._sub_run_of[points.segment]
        order = order_by(sub_runs)
        for group in groups(order, sub_runs[order]):
            self._add(self._sub_runs[sub_runs[group[0]]], points.take(group))

    def _add(self, sub_run: str, points: Points) -> None:
        segment, step = points.segment, points.step
        own = (self._own_steps[0][segment] <= step) & (step <= self._own_steps[1][segment])
        output, scalar = self._links.own[segment], self._is_scalar[segment]
        self._outputs.count[:] += np.bincount(output[own], minlength=len(self._outputs))
        self._note_published(output[own], step[own])

        start, through = (steps[segment] for steps in self._reduced_steps)
        combined = (start <= step) & (step <= through)
        place = 1 + self._selection.rank[segment]
        of_ranks = _Values(output, step, points.wall_time, points.value, place)
        parts = [
            of_ranks.take(np.flatnonzero(own & scalar & self._is_shown[segment])),
            self._reduce(points.take(combined & scalar)),
        ]
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        encoded, steps = self._encode(sub_run, values.take(order_by(values.step, values.place)))

        # The scalars of each step go before its media.
        data, written = memoryview(encoded.data), 0
        media = points.take(~scalar & (combined | (own & self._is_shown[segment])))
        shown_in = self._style.item_outputs(self._links)[media.segment]
        first = np.flatnonzero(changes(media.step, shown_in))
        ends = encoded.bounds[np.searchsorted(steps, media.step[first], side="right")]
        for at, count, end in zip(first, run_lengths(first, media.size), ends, strict=True):
            if end > written:
                self._sink(sub_run, data[written:end])
                written = end
            self.items.add(sub_run, media.take(slice(at, at + count)))
        if written < len(data):
            self._sink(sub_run, data[written:])

    def _note_published(self, output: Array, step: Array) -> None:
        np.minimum.at(self._outputs.first_step, output, step)
        np.maximum.at(self._outputs.last_step, output, step)

    def _reduce(self, points: Points) -> _Values:
        """Return each reduction that is due, followed by its band, so that they share an event."""
        distributed = ~self._selection.is_alone[points.segment]
        reduced = reduce_ranks(points, self._links.reduced[points.segment], distributed)
        output, series = reduced.output, self._outputs.series
        is_due = self._plan.is_active()[output]
        self.disputed.update(series[output[reduced.disputed]].tolist())
        self.corrected.update(
            series[output[reduced.step <= self._published_through[output]]].tolist()
        )
        if not self._style.always_has_band and (self._outputs.differs_from[output] == NEVER).any():
            self._note_differences(reduced)

        step, wall_time, value = reduced.step, reduced.wall_time, reduced.value
        banded = reduced.banded & self._has_band[output]
        if banded.any() or not is_due.all():
            present = np.column_stack([is_due, banded, banded])
            output = np.column_stack([output, *(band[output] for band in self._band)])[present]
            value = np.column_stack([value, reduced.lowest, reduced.highest])[present]
            step, wall_time = (np.repeat(c, present.sum(axis=1)) for c in (step, wall_time))
        self._note_published(output, step)
        return _Values(output, step, wall_time, value, np.zeros_like(step))

    def _note_differences(self, reduced: Reduced) -> None:
        """Under plain tags, see which bands are called for, and begin those that have no past."""
        differs, outputs = reduced.differs(), self._outputs
        output = reduced.output[differs]
        np.minimum.at(outputs.differs_from, output, reduced.step[differs])
        self._has_band[output[outputs.is_empty()[output]]] = True

    def _encode(self, sub_run: str, values: _Values) -> tuple[scalars.Encoded, Array]:
        """Encode values that are in order. Also return the step to which each event belongs."""
        rewinding, too_late = self._rewinds.first_values(values.output, values.step)
        # A cut that is a tag's first event would hide the tag for good, so a point goes before it.
        early = values.take(too_late[~self._rewinds.is_defined[values.output[too_late]]])
        if len(early.step):
            ones = np.ones_like(early.step)
            self._sink(sub_run, self._events(early, early.wall_time, early.step, ones).data)
        self._rewinds.cut_before(values.output[too_late].tolist())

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
