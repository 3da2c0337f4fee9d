"""Scalars, which are queued as they come and encoded many at a time."""

import functools
import operator
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tbmux._format import events, scalars
from tbmux._format.arrays import Array, changes, ramps, run_lengths
from tbmux._kinds.kind import Kind, Logged

FIELDS = 4
"""The scalar queue is one flat list: a tag or a `Key`, the value, the step and the time."""

_MAX_EVENT_VALUES = 256
_SAME_MOMENT_SECONDS = 0.01

_template = functools.lru_cache(2**16)(scalars.value_template)


class _Scalars(Kind):
    """The merge also reduces these across ranks, and encodes them many at a time."""

    def for_rank(self, text: str, rank: int) -> str:
        return f"workers/{text}/rank{rank}"


SCALARS = _Scalars("scalars", counted_as="points", is_combined=True, can_be_cut=True)


class Key(NamedTuple):
    """Takes the place of the tag in the queue, for a scalar that was logged with options."""

    tag: str
    run: str = ""
    reduce: str = "mean"
    weight: float = 1.0
    exact: float | None = None
    accumulate: bool = False
    """Whether it joins what was logged before it at its step, and does not replace that."""
    timer: bool = False
    """Whether the value is the seconds of one block, to be added to the others of its step."""
    own_time: bool = False
    """Whether the caller gave the wall time, so that it must not be shared with a neighbour's."""
    metadata: bytes = b""
    """A serialised `SummaryMetadata`."""

    def extras(self) -> bytes:
        """Encode tbmux's fields for the event that holds this scalar."""
        note = {
            "run": self.run,
            "reduce": self.reduce != "mean" and self.reduce,
            "accumulate": self.accumulate,
            "timer": self.timer,
        }
        return events.extras({k: v for k, v in note.items() if v}, self.weight, self.exact)


def _column(code: str, numbers: Sequence[Any]) -> Array:
    """Convert a list three times as fast as numpy does."""
    column = np.empty(len(numbers), code)
    struct.pack_into(f"{len(numbers)}{code}", column.data, 0, *numbers)
    return column


class Packed(NamedTuple):
    """Some scalars as framed events."""

    data: bytearray
    logged: Logged


class ScalarEncoder:
    """Packs the scalars that were logged together at one step into one event."""

    def __init__(self) -> None:
        self._timer_totals: dict[str, tuple[int, float]] = {}

    def _timer_total(self, tag: str, step: int, seconds: float) -> float:
        """Return a timer's total at a step so far. It is logged in place of the one before.

        `accumulate` cannot do this: in format 2 a point joins by the reduction that the ranks do,
        and a timer is the sum of a rank's blocks but the mean of the ranks.
        """
        latest, total = self._timer_totals.get(tag, (step, 0.0))
        total = total + seconds if latest == step else seconds
        self._timer_totals[tag] = step, total
        return total

    def encode(self, queue: list[Any]) -> Packed:
        """Return the records for a queue's content."""
        count, tags = len(queue) // FIELDS, queue[0::FIELDS]
        keys = {key: number for number, key in enumerate(set(tags))}
        picks = _column("q", operator.itemgetter(*tags, tags[0])(keys))[:-1]  # always a tuple
        values, times = _column("d", queue[1::FIELDS]), _column("d", queue[3::FIELDS])
        steps = _column("q", queue[2::FIELDS])

        stored = [k if isinstance(k, str) else events.stored_tag(k.run, k.tag) for k in keys]
        names = [(SCALARS.name, tag) for tag in stored]
        logged = Logged(names, picks, steps, values, joins=np.zeros(count, bool))
        if all(isinstance(key, str) for key in keys):
            endings, ending, begins = {b"": 0}, np.zeros(count, np.int64), changes(steps)
        else:
            full = [Key(key) if isinstance(key, str) else key for key in keys]
            for at in np.flatnonzero(np.array([key.timer for key in full])[picks]).tolist():
                values[at] = self._timer_total(tags[at].tag, int(steps[at]), float(values[at]))
            endings = {}
            ending = np.array([endings.setdefault(k.extras(), len(endings)) for k in full])[picks]
            own_time = np.array([key.own_time for key in full])[picks]
            begins = changes(steps, ending, own_time, np.where(own_time, times, 0.0))
            one_key_of = {tag: number for number, tag in enumerate(stored)}
            logged = logged._replace(
                series=np.array([one_key_of[tag] for tag in stored])[picks],
                joins=np.array([key.accumulate or key.timer for key in full])[picks],
            )
        begins[1:] |= np.abs(np.diff(times)) > _SAME_MOMENT_SECONDS
        first = np.flatnonzero(begins)
        if (lengths := run_lengths(first, count)).max() > _MAX_EVENT_VALUES:
            first = np.flatnonzero(ramps(lengths) % _MAX_EVENT_VALUES == 0)
        metadata = [b"" if isinstance(key, str) else key.metadata for key in keys]
        encoded = scalars.encode(
            wall_times=times[first],
            steps=steps[first],
            counts=run_lengths(first, count),
            templates=scalars.Pieces(list(map(_template, stored, metadata))),
            picks=picks,
            values=values,
            added=(scalars.Pieces(list(endings)), ending[first]),
        )
        return Packed(encoded.data, logged)
