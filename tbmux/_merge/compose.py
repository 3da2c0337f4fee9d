"""Turn the points that a plan asks for into records: points in, bytes out."""

import functools
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tbmux._format import events, scalars, wire
from tbmux._format.arrays import Array, changes, order_by, run_lengths
from tbmux._format.media import media_head
from tbmux._format.notes import Line
from tbmux._merge import render
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.ledger import Ledger, RebuildError
from tbmux._merge.naming import Naming
from tbmux._merge.plan import Plan
from tbmux._merge.reduce import reduce_ranks
from tbmux._storage.local import Buffer
from tbmux._store import select, series
from tbmux._store.index import SOLO, Index
from tbmux._store.points import ALWAYS, NEVER, Points

_REWIND_ONLY = NEVER - 1

Sink = Callable[[str, Buffer], None]
"""Takes a sub-run, and the next bytes of its stream."""


class _Values(NamedTuple):
    output: Array
    step: Array
    wall_time: Array
    value: Array
    lane: Array
    """Values of one step, lane and time share an event. A reduction shares one with its band."""


class Composer:
    """Writes one pass, and keeps the ledger's outputs in line with it."""

    def __init__(
        self,
        index: Index,
        ledger: Ledger,
        naming: Naming,
        plan: Plan,
        sink: Sink,
        embeddings: Embeddings,
    ) -> None:
        self._index, self._ledger, self._naming, self._plan = index, ledger, naming, plan
        self._sink, self._embeddings = sink, embeddings
        self._outputs = outputs = ledger.outputs
        self._runs = sorted({logged.sub_run for logged in index.catalog.series})
        numbers = {run: number for number, run in enumerate(self._runs)}
        self._run_of = np.array(
            [numbers[logged.sub_run] for logged in index.catalog.series], np.int64
        )
        self._defined = outputs.first != NEVER
        self._published_through = outputs.last.copy()
        self.corrected = np.zeros(len(index.catalog.series), np.int64)
        """For each series, how many published steps of its reduction were written again."""

        self.stale_from = np.where(self._defined & (plan.start <= outputs.last), plan.start, NEVER)
        stale = self.stale_from != NEVER
        # What TensorBoard must drop before, or in place of, each output's next point.
        self._drop_from = np.where(~self._defined & ledger.inherited, _REWIND_ONLY, self.stale_from)
        self._drop_from[~naming.shown] = NEVER
        emptied = stale & (plan.start <= outputs.first)
        outputs.last[stale] = plan.start[stale] - 1
        outputs.first[emptied], outputs.last[emptied] = NEVER, ALWAYS
        embeddings.drop(self.stale_from)

    def inherit(self, output: int, step: int) -> None:
        """Note that an earlier generation has published an output's tag from this step on."""
        self._drop_from[output] = step

    def add(self, points: Points) -> None:
        """Write a batch from `select`."""
        if len(self._runs) == 1:
            self._add(self._runs[0], points)
            return
        runs = self._run_of[self._index.rows.series[points.row]]
        order = np.argsort(runs, kind="stable")
        for group in np.split(order, np.flatnonzero(changes(runs[order]))[1:]):
            self._add(self._runs[runs[group[0]]], points.take(group))

    def finish(self) -> None:
        """Drop the stale points that no new point has replaced."""
        left = np.flatnonzero((self._drop_from < _REWIND_ONLY) & self._defined)
        for output in left.tolist():
            self._check_cut(output, remains=self._outputs.first[output] != NEVER)
        self._cut([n for n in left.tolist() if self._naming.series[n].kind != series.EMBEDDING])

    def _check_cut(self, output: int, *, remains: bool = True) -> None:
        kind = self._naming.series[output].kind
        if kind != series.EMBEDDING and not (remains and kind in (series.SCALARS, series.AUDIO)):
            raise RebuildError(f"points of {self._naming.tags[output]!r} have to disappear")

    def _cut(self, outputs: list[int]) -> None:
        tags = defaultdict(list)
        for output in outputs:
            place = self._naming.series[output].sub_run, int(self._drop_from[output])
            tags[place].append(self._naming.tags[output])
        for (run, step), group in tags.items():
            self._sink(run, render.cut(time.time(), step, group))

    def _note_published(self, output: Array, step: Array) -> None:
        np.minimum.at(self._outputs.first, output, step)
        np.maximum.at(self._outputs.last, output, step)

    def _add(self, run: str, points: Points) -> None:
        output = self._plan.output_of_row[points.row]
        own = points.step >= self._plan.start[output]
        self._outputs.standing[:] += np.bincount(output[own], minlength=len(self._outputs))
        self._note_published(output[own], points.step[own])
        scalar = self._naming.is_scalar[output]
        shown = np.flatnonzero(own & scalar & self._naming.shown[output])
        lanes = self._outputs.lane[output]
        ranks = _Values(
            *(c[shown] for c in (output, points.step, points.wall_time, points.value, lanes))
        )
        parts = [ranks, *self._reduce(points.take(scalar), lanes[scalar] != SOLO)]
        values = _Values(*map(np.concatenate, zip(*parts, strict=True)))
        order = order_by(values.step, values.lane)
        encoded, steps = self._encode(run, _Values(*(column[order] for column in values)))

        data, written = memoryview(encoded.data), 0
        media = points.take(own & ~scalar)
        first = np.flatnonzero(changes(media.step, output[own & ~scalar]))
        ends = encoded.bounds[np.searchsorted(steps, media.step[first], side="right")]
        for start, count, end in zip(first, run_lengths(first, media.size), ends, strict=True):
            if end > written:
                self._sink(run, data[written:end])
                written = end
            self._add_media(run, media.take(slice(start, start + count)))
        if written < len(data):
            self._sink(run, data[written:])

    def _reduce(self, points: Points, distributed: Array) -> list[_Values]:
        plan = self._plan
        of = self._index.rows.series[points.row]
        due = (points.step >= plan.start[plan.reductions[0]][of]) & (
            points.step <= plan.through[of]
        )
        if not due.any():
            return []
        reduced = reduce_ranks(points.take(due), of[due], distributed[due])
        disputed = {*self._ledger.disputed, *reduced.series[reduced.disputed].tolist()}
        self._ledger.disputed = sorted(disputed)
        again = reduced.step <= self._published_through[plan.reductions[0, reduced.series]]
        self.corrected += np.bincount(reduced.series[again], minlength=len(self.corrected))

        parts = []
        columns = (reduced.value, reduced.lowest, reduced.highest)
        for outputs, value in zip(plan.reductions, columns, strict=True):
            keep = slice(None) if value is reduced.value else reduced.banded
            output, step = outputs[reduced.series[keep]], reduced.step[keep]
            self._note_published(output, step)
            lane = np.full(len(step), SOLO, np.int32)
            parts.append(_Values(output, step, reduced.wall_time[keep], value[keep], lane))
        if not reduced.banded.any():
            return parts[:1]
        # Keep each reduction next to its band, so that the three land in one event.
        group = np.concatenate(
            [np.arange(len(reduced.step)), *[np.flatnonzero(reduced.banded)] * 2]
        )
        order = np.argsort(group, kind="stable")
        return [_Values(*(np.concatenate(column)[order] for column in zip(*parts, strict=True)))]

    def _encode(self, run: str, values: _Values) -> tuple[scalars.Encoded, Array]:
        """Encode values that are in order. Also return the step to which each event belongs."""
        first = np.flatnonzero(changes(values.step, values.lane, values.wall_time))
        counts, steps = run_lengths(first, len(values.step)), values.step[first]
        rewinding = np.unique(np.searchsorted(first, self._clear(run, values), side="right") - 1)
        encoded = scalars.encode(
            wall_times=np.insert(
                values.wall_time[first], rewinding, values.wall_time[first[rewinding]]
            ),
            steps=np.insert(steps, rewinding, steps[rewinding] + 1),
            counts=np.insert(counts, rewinding, 0),
            templates=self._naming.templates,
            picks=values.output,
            values=values.value,
        )
        return encoded, np.insert(steps, rewinding, steps[rewinding])

    def _clear(self, run: str, values: _Values) -> Array:
        """Cut what these values will not replace, and return the ones that have to rewind."""
        flagged = np.flatnonzero(self._drop_from[values.output] != NEVER)
        outputs, at = np.unique(values.output[flagged], return_index=True)
        at = flagged[at]
        beyond = self._drop_from[outputs] < values.step[at]
        # A cut that is a tag's first event would hide the tag for good, so a point goes before it.
        early = at[beyond & ~self._defined[outputs]]
        if len(early):
            self._sink(
                run,
                scalars.encode(
                    wall_times=values.wall_time[early],
                    steps=values.step[early],
                    counts=np.ones_like(early),
                    templates=self._naming.templates,
                    picks=values.output[early],
                    values=values.value[early],
                ).data,
            )
        self._cut(outputs[beyond].tolist())
        self._drop_from[outputs] = NEVER
        rewinding: Array = at[~beyond]
        return rewinding

    def _add_media(self, run: str, points: Points) -> None:
        """Write one output's point at one step. Only printed lines come as several."""
        row, position, step = int(points.row[0]), int(points.position[0]), int(points.step[0])
        output, wall_time = int(self._plan.output_of_row[row]), float(points.wall_time[0])
        kind, tag = self._naming.series[output].kind, self._naming.tags[output]
        drop_from = int(self._drop_from[output])
        if drop_from < step and kind != series.EMBEDDING:
            self._check_cut(output)
            self._cut([output])
        self._drop_from[output] = NEVER

        if kind == series.EMBEDDING:
            self._embeddings.add(output, run, tag, step, select.load(self._index, row, position)[1])
            return
        if step <= drop_from < NEVER:
            self._sink(run, render.rewind(wall_time, step))
        self._sink(run, events.value_record(wall_time, step, *self._value(output, points)))

    def _value(self, output: int, points: Points) -> list[bytes]:
        """Return the pieces of the `Summary.Value` that shows a point under an output's tag."""
        kind, tag = self._naming.series[output].kind, self._naming.tags[output]
        places = list(zip(points.row.tolist(), points.position.tolist(), strict=True))
        if kind == series.LINES:
            notes = [select.load(self._index, *place)[2] for place in places]
            lines = (Line(*line) for note in notes for line in note["lines"])
            return [render.text_block(tag, lines).SerializeToString()]
        if kind in (series.AUDIO, series.IMAGES):
            payload = select.payload_at(self._index, *places[0])
            if head := media_head(payload, len(payload)):
                return [wire.delimited(events.TAG, events.utf8(tag)), payload[head.content_start :]]
        value, lane = select.load(self._index, *places[0])[1], self._naming.keys[output][1]
        render.retag(value, tag, functools.partial(self._naming.rename, kind=kind, lane=lane))
        return [value.SerializeToString()]
