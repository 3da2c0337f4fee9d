"""Turn the points that a plan asks for into records: points in, bytes out."""

import functools
from collections import Counter
from typing import NamedTuple

import numpy as np

from tbmux._format import events, scalars
from tbmux._format.arrays import Array, changes, order_by, run_lengths
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.naming import Naming, key_of
from tbmux._merge.plan import Links, Plan, reductions
from tbmux._merge.rewinds import Rewinds, Sink, rewind
from tbmux._merge.state import HIGHEST, LOWEST, REDUCED, Outputs
from tbmux._store import ALWAYS, NEVER, SOLO, Points, Selection, reduce_ranks


class _Values(NamedTuple):
    """Scalars for the stream. Neighbours of one step, rank and time share an event."""

    output: Array
    step: Array
    wall_time: Array
    value: Array
    rank: Array

    def take(self, which: Array) -> "_Values":
        return _Values(*(column[which] for column in self))


class Work(NamedTuple):
    """What a pass has decided."""

    outputs: Outputs
    plan: Plan
    selection: Selection
    links: Links


class Composer:
    """Writes one pass, and notes in the draft of the outputs what it has written."""

    def __init__(
        self, work: Work, naming: Naming, rewinds: Rewinds, embeddings: Embeddings, sink: Sink
    ) -> None:
        self._outputs, self._plan, self._selection, self._links = outputs, plan, selection, to = (
            work
        )
        self._naming, self._rewinds, self._embeddings, self._sink = (
            naming,
            rewinds,
            embeddings,
            sink,
        )
        self._published_through = outputs.last_step.copy()
        self.corrected: Counter[int] = Counter()
        """For each series, how many published steps of its reduction were written again."""
        self.disputed: set[int] = set()
        self.latest_block_bytes: dict[int, tuple[int, int]] = {}
        """For each output of printed lines: the step and the size of the last block written."""

        # For each segment, the steps that go to its own output and to its reduction.
        start, through = np.append(plan.start, NEVER), np.append(plan.through, ALWAYS)
        self._own_steps = start[to.own], through[to.own]
        self._reduced_steps = start[to.reduced], through[to.reduced]
        self._is_scalar = selection.where(lambda logged: logged.kind is SCALARS)
        self._is_shown = np.append(outputs.tag_hash != 0, False)[to.own]
        self._band = [reductions(outputs, outputs.series, which) for which in (LOWEST, HIGHEST)]
        numbers, which = np.unique(selection.segments.series, return_inverse=True)
        sub_runs = [selection.series[number].sub_run for number in numbers.tolist()]
        self._sub_runs = sorted(set(sub_runs))
        places = {sub_run: place for place, sub_run in enumerate(self._sub_runs)}
        self._sub_run_of = np.array([places[sub_run] for sub_run in sub_runs], np.int64)[which]

        scalar = naming.catalog.where(outputs.series, lambda logged: logged.kind is SCALARS)
        used = np.flatnonzero(scalar & (outputs.tag_hash != 0) & (plan.start != NEVER))
        self._template_of = np.zeros(len(outputs), np.int64)
        self._template_of[used] = np.arange(len(used))
        keys = outputs.series[used].tolist(), outputs.rank[used].tolist()
        self._templates = scalars.Pieces(list(map(naming.template, *keys)))

    def forget(self, replaced_from: Array) -> None:
        """Note that each output's published points from a step on are about to be replaced."""
        outputs, start = self._outputs, self._plan.start
        replaced = replaced_from != NEVER
        emptied = replaced & (start <= outputs.first_step)
        outputs.last_step[replaced] = start[replaced] - 1
        outputs.first_step[emptied], outputs.last_step[emptied] = NEVER, ALWAYS

    def add(self, points: Points) -> None:
        """Write a batch from `Selection.batches`."""
        if len(self._sub_runs) == 1:
            self._add(self._sub_runs[0], points)
            return
        sub_runs = self._sub_run_of[points.segment]
        order = order_by(sub_runs)
        for group in np.split(order, np.flatnonzero(changes(sub_runs[order]))[1:]):
            self._add(self._sub_runs[sub_runs[group[0]]], points.take(group))

    def _add(self, sub_run: str, points: Points) -> None:
        segment, step = points.segment, points.step
        own = (self._own_steps[0][segment] <= step) & (step <= self._own_steps[1][segment])
        output, scalar = self._links.own[segment], self._is_scalar[segment]
        self._outputs.count[:] += np.bincount(output[own], minlength=len(self._outputs))
        self._note_published(output[own], step[own])

        rank = self._selection.shown_rank[segment]
        of_ranks = _Values(output, step, points.wall_time, points.value, rank)
        parts = [
            of_ranks.take(np.flatnonzero(own & scalar & self._is_shown[segment])),
            self._reduce(points),
        ]
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        encoded, steps = self._encode(sub_run, values.take(order_by(values.step, values.rank)))

        # The scalars of each step go before its media.
        data, written = memoryview(encoded.data), 0
        media = points.take(own & ~scalar)
        first = np.flatnonzero(changes(media.step, self._links.own[media.segment]))
        ends = encoded.bounds[np.searchsorted(steps, media.step[first], side="right")]
        for start, count, end in zip(first, run_lengths(first, media.size), ends, strict=True):
            if end > written:
                self._sink(sub_run, data[written:end])
                written = end
            self._add_item(sub_run, media.take(slice(start, start + count)))
        if written < len(data):
            self._sink(sub_run, data[written:])

    def _note_published(self, output: Array, step: Array) -> None:
        np.minimum.at(self._outputs.first_step, output, step)
        np.maximum.at(self._outputs.last_step, output, step)

    def _reduce(self, points: Points) -> _Values:
        """Return each reduction that is due, followed by its band, so that they share an event."""
        start, through = (steps[points.segment] for steps in self._reduced_steps)
        points = points.take((start <= points.step) & (points.step <= through))
        distributed = self._selection.shown_rank[points.segment] != SOLO
        reduced = reduce_ranks(points, self._links.reduced[points.segment], distributed)
        output, series = reduced.output, self._outputs.series
        self.disputed.update(series[output[reduced.disputed]].tolist())
        self.corrected.update(
            series[output[reduced.step <= self._published_through[output]]].tolist()
        )

        step, wall_time, value = reduced.step, reduced.wall_time, reduced.value
        if reduced.banded.any():
            present = np.column_stack([np.ones(len(step), bool), reduced.banded, reduced.banded])
            output = np.column_stack([output, *(band[output] for band in self._band)])[present]
            value = np.column_stack([value, reduced.lowest, reduced.highest])[present]
            step, wall_time = (np.repeat(c, 1 + 2 * reduced.banded) for c in (step, wall_time))
        self._note_published(output, step)
        return _Values(output, step, wall_time, value, np.full(len(step), REDUCED))

    def _encode(self, sub_run: str, values: _Values) -> tuple[scalars.Encoded, Array]:
        """Encode values that are in order. Also return the step to which each event belongs."""
        rewinding, too_late = self._rewinds.first_values(values.output, values.step)
        # A cut that is a tag's first event would hide the tag for good, so a point goes before it.
        early = values.take(too_late[~self._rewinds.is_defined[values.output[too_late]]])
        if len(early.step):
            ones = np.ones_like(early.step)
            self._sink(sub_run, self._events(early, early.wall_time, early.step, ones).data)
        self._rewinds.cut_before(values.output[too_late].tolist())

        first = np.flatnonzero(changes(values.step, values.rank, values.wall_time))
        counts, steps, times = (
            run_lengths(first, len(values.step)),
            values.step[first],
            values.wall_time[first],
        )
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

    def _add_item(self, sub_run: str, points: Points) -> None:
        """Write what one output that is no scalar has at one step."""
        step, wall_time = int(points.step[0]), float(points.wall_time[0])
        output = int(self._links.own[points.segment[0]])
        series, rank = int(self._outputs.series[output]), int(self._outputs.rank[output])
        kind, tag = self._selection.series[series].kind, self._naming.tag(series, rank)
        items = list(map(self._selection.item, points.segment.tolist(), points.position.tolist()))
        if kind.in_side_files:
            self._embeddings.add(key_of(series, rank), sub_run, tag, step, items[0].value)
            return
        if self._rewinds.needs_rewind(output, step):
            self._sink(sub_run, rewind(wall_time, step))
        rename = functools.partial(self._naming.rename, kind=kind, rank=rank)
        record = events.value_record(wall_time, step, *kind.shown_value(items, tag, rename))
        self._sink(sub_run, record)
        if kind.keeps_all:
            self.latest_block_bytes[output] = step, len(record)
