"""Take samples of a rank's health over time, without reading all of its file.

The index knows only where the latest note on health is. But a file is in the order of time, so the
note of any other moment can be found as a word is in a dictionary.
"""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._format import events, frames, notes, wire
from tbmux._format.health import Health
from tbmux._reader.files import decode, slices
from tbmux._reader.files.sources import File, Source

_HEALTH_KEY, _NOTE_KEY = b'"health":{', wire.opening(events.NOTE, 0)[:-1]
_BEFORE_THE_NOTE = frames.HEAD + len(events.stamp(0, 0))
_FIRST_READ, _LARGEST_READ, _OVERLAP = 2**13, 2**20, 2**10
_MAX_SEARCH_BYTES = 2**26
"""A note that is behind more than this of other data is missed."""
_USUAL_SECONDS_AHEAD = 7.5
"""From any place in a file, how far away the next note is on average."""


class Sample(NamedTuple):
    """One note."""

    place: int
    """Its offset, as if all the source's files were one."""
    time: float
    health: Health


class HealthLog:
    """The notes on health of one source, which has some, as of the moment that this is made."""

    def __init__(self, source: Source) -> None:
        self.id = source.header.id
        self.last_position, self._started = source.health_at, source.header.started
        self._files = source.files[: source.index_of(notes.locate(source.health_at)[0]) + 1]

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(file.offset for file in self._files)]

    @functools.cached_property
    def last(self) -> Sample | None:
        """The latest note, unless its file is gone."""
        return _sample_at(self._files[-1], self._starts[-2], notes.locate(self.last_position)[1])

    def samples(self, spans: Iterable[tuple[float, float]]) -> Iterator[Sample | None]:
        """Yield for each of some rising spans of time one note from within it, if there is any."""
        last, before, silent_until = self.last, (0, self._started), float("-inf")
        for start, end in spans:
            if last is None or last.time < start or end <= silent_until:
                yield None
                continue
            # All notes before the place `before` are too early. From `after` on they are too late.
            found, after = last if last.time < end else None, (last.place, last.time)
            for tries in itertools.count():
                if found or before[0] >= after[0]:
                    break
                guess = _guess(before, after, (start + end) / 2, tries)
                near = self._first_between(guess, after[0])
                if near is None or near.time >= end:
                    after = guess, near.time if near else after[1]
                else:
                    before = near.place + 1, near.time
                    found = near if near.time >= start else None
            silent_until = silent_until if found else after[1]
            yield found

    def _first_between(self, low: int, high: int) -> Sample | None:
        """Return the first note that begins in a range of places."""
        size, high = _FIRST_READ, min(high, low + _MAX_SEARCH_BYTES)
        while low < high:
            number = bisect.bisect_right(self._starts, low) - 1
            file, base = self._files[number], self._starts[number]
            data = b"" if file.gone else storage.read(file.path, low - base, size)
            at = -1
            while (at := data.find(_HEALTH_KEY, at + 1)) >= 0:
                # A note is ASCII, and its key is not. What only looks like one fails its checksum.
                start = data.rfind(_NOTE_KEY, 0, at) - _BEFORE_THE_NOTE
                if start >= 0 and (found := _sample_at(file, base, low - base + start)):
                    return found if found.place < high else None
            end = self._starts[number + 1]
            low = min(low + size - _OVERLAP, end) if len(data) == size else end
            size = min(2 * size, _LARGEST_READ)
        return None


def _guess(before: tuple[int, float], after: tuple[int, float], time: float, tries: int) -> int:
    """Choose where to look between two places. Every other try halves, in case of uneven writes."""
    (low, early), (high, late) = before, after
    if high - low < _FIRST_READ:
        return low
    share = (
        0.5
        if tries % 2 or late <= early
        else (time - _USUAL_SECONDS_AHEAD - early) / (late - early)
    )
    return low + int(min(max(share, 0), 1) * (high - low - 1))


def _sample_at(file: File, base: int, offset: int) -> Sample | None:
    try:
        event, extras = decode.parse(slices.read_payload(file.path, offset) or b"")
        return Sample(base + offset, event.wall_time, extras.note["health"])
    except (FileNotFoundError, ValueError, KeyError):
        return None
