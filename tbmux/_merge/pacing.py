"""When to publish a reduction while ranks are still writing.

A step's mean is published once every rank that logs the tag has reported that step, or has had its
chance. How long that takes depends on the rank:

| The rank | Has had its chance |
|---|---|
| has closed, or was replaced | at once |
| is on this machine | 1.5 s after the step was first seen |
| is on another host, or uploads | when its file has grown twice since then, or has gone silent |
| is behind, and catching up in this tag | after 15 s |

Twice, because the first growth may have been on its way already. A quiet rank's heartbeat counts.
No rank is waited for longer than a minute. One that accumulates has reported a step only when it
has gone on to the next.
"""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from tbmux import _storage as storage
from tbmux._format.arrays import Array, least_by, look_up
from tbmux._format.table import Table, column
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files.sources import Source
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER
from tbmux._reader.model.series import Catalog
from tbmux._storage import processes
from tbmux._storage.presence import SILENT_SECONDS

WAIT_SECONDS = 1.5
CATCH_UP_SECONDS = 15.0
MAX_WAIT_SECONDS = 60.0

CORRECTED_STEPS_PER_SECOND, CORRECTED_ITEMS_PER_SECOND = 200, 1
"""A rank that stays far behind would otherwise have its whole lag rewritten in every pass."""


class _Sighting(NamedTuple):
    time: float
    series: Array
    max_step: Array


class _Heard(NamedTuple):
    cursor: int
    latest: float
    before_that: float


class _Advances(Table):
    source: Array = column("i4")
    series: Array = column("i4")
    step: Array = column("i8", ALWAYS)
    time: Array = column("f8")


class Pacer:
    """Remembers when steps were first seen, and when ranks were last heard from."""

    def __init__(self) -> None:
        self._sightings: deque[_Sighting] = deque()
        self._heard: dict[int, _Heard] = {}
        self._advances = _Advances()
        self._launch: str | None = None
        self._first_seen: dict[int, float] = {}  # each series, in this launch
        self._rest_until: dict[int, float] = {}

    def horizons(
        self, series: Array, max_step: Array, selection: Selection, writers: dict[int, Source]
    ) -> Array:
        """Return how far each of some series, in rising order, may be reduced now.

        `selection` has their segments in the latest attempts, and `writers` the open sources.
        """
        now = time.monotonic()
        if not writers or not len(series):
            return np.full(len(series), NEVER)
        self._sightings.append(_Sighting(now, series, max_step))
        while len(self._sightings) > 1 and self._sightings[1].time < now - MAX_WAIT_SECONDS:
            self._sightings.popleft()
        segments, cutoff_of = selection.segments, self._cutoffs(writers, now)
        of = np.minimum(np.searchsorted(series, segments.series), len(series) - 1)
        relevant = series[of] == segments.series

        writing = (
            relevant & np.isin(segments.source, list(writers)) & (segments.replaced_from == NEVER)
        )
        source, last = segments.source[writing], segments.last_step[writing]
        cutoff = np.array(list(cutoff_of.values()))[np.searchsorted(list(cutoff_of), source)]
        catching_up = self._advanced_at(source, series[of[writing]], last, now) > cutoff
        cutoff = np.where(catching_up, np.minimum(cutoff, now - CATCH_UP_SECONDS), cutoff)
        reported = last - segments.accumulates[writing]
        done = np.maximum(reported, self._seen_by(cutoff, series[of[writing]]))
        horizon = least_by(of[writing], done, len(series), NEVER)

        # Ranks that have not logged a tag yet get one chance, when it first appears.
        latest = max(writers.values(), key=Source.recency).header
        if latest.launch != self._launch:
            self._launch, self._first_seen = latest.launch, {}
        first_seen = np.array([self._first_seen.setdefault(n, now) for n in series.tolist()])
        current = relevant & ~selection.of_source(lambda s: s.superseded or s.header.worker)
        incomplete = np.bincount(of[current], minlength=len(series)) < (latest.world_size or 0)
        return np.where(incomplete & (first_seen > min(cutoff_of.values())), ALWAYS, horizon)

    def may_correct(self, series: Array) -> Array:
        """Mark the series whose last correction is long enough ago to allow another."""
        now = time.monotonic()
        self._rest_until = {n: until for n, until in self._rest_until.items() if until > now}
        return ~np.isin(series, list(self._rest_until))

    def corrected(self, counts: dict[int, int], catalog: Catalog) -> None:
        """Note how many published steps of some scalars, or items of other series, were redone."""
        for number, count in counts.items():
            is_scalar = catalog.series[number].kind is SCALARS
            rate = CORRECTED_STEPS_PER_SECOND if is_scalar else CORRECTED_ITEMS_PER_SECOND
            self._rest_until[number] = time.monotonic() + count / rate

    def _cutoffs(self, writers: dict[int, Source], now: float) -> dict[int, float]:
        """Map each source, in order, to a time. Steps first seen by then no longer wait for it."""
        here, cutoffs, heard = processes.machine(), {}, {}
        newest = max(source.files[-1].mtime for source in writers.values())
        for number, source in sorted(writers.items()):
            last = self._heard.get(number) or _Heard(source.cursor, now, -np.inf)
            if source.cursor != last.cursor:
                last = _Heard(source.cursor, now, last.latest)
            heard[number], cutoffs[number], file = last, now - WAIT_SECONDS, source.files[-1]
            uploads = storage.is_url(file.path)
            silence = max(now - last.latest, newest - file.mtime)
            alive = silence < (MAX_WAIT_SECONDS if uploads else SILENT_SECONDS)
            if alive and (uploads or not source.header.process.startswith(here)):
                cutoff = min(cutoffs[number], last.before_that - 1e-6)
                cutoffs[number] = max(cutoff, now - MAX_WAIT_SECONDS)
        self._heard = heard
        return cutoffs

    def _advanced_at(self, source: Array, series: Array, last_step: Array, now: float) -> Array:
        """Return when each segment was last seen to move on."""
        advances = self._advances
        rows = advances.ensure(source, series)
        advances.time[rows[advances.step[rows] != last_step]] = now
        advances.step[rows] = last_step
        times: Array = advances.time[rows]
        return times

    def _seen_by(self, times: Array, series: Array) -> Array:
        """Return the highest step that each series had reached at some time."""
        which = np.searchsorted([seen.time for seen in self._sightings], times, side="right") - 1
        steps = np.full(len(series), ALWAYS)
        for number in np.unique(which[which >= 0]).tolist():
            seen, asking = self._sightings[number], np.flatnonzero(which == number)
            steps[asking] = look_up(seen.series, seen.max_step, series[asking], ALWAYS)
        return steps
