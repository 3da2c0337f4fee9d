"""Where a step's time goes, by the lines of the user's code.

A note on health sums up the minute before it, and 1,024 ranks write 41 million of them a week. So
a profile reads some minutes that are spread evenly, and the more ranks there are, the fewer.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tbmux._diagnose.timing.costs import Cost, Profile
from tbmux._diagnose.timing.pace import Pace
from tbmux._format.arrays import Array
from tbmux._format.health import SAMPLE_SECONDS, Place, Wait
from tbmux._reader.files.health import HealthLog, Sample
from tbmux._reader.model.launches import Launch
from tbmux._reader.query.run import Run

_FULL_NOTE = 600
_MINUTE = _FULL_NOTE * SAMPLE_SECONDS
_BETWEEN_NOTES = 16.0
_MAX_NOTES, _MIN_MINUTES, _MAX_MINUTES = 2**14, 4, 256
_MAX_PLACES = 100
_MOST_BYTES = 2**28
"""Of the one file from which the steps' times come."""


class _Seen(NamedTuple):
    """One rank's samples."""

    places: Counter[Place]
    samples: int
    spans: list[tuple[float, float]]


def latest_note(log: HealthLog, until: float) -> Sample | None:
    """Return a rank's last note before a moment, unless it is long before."""
    found, start = None, until - 2 * _BETWEEN_NOTES
    if log.last and log.last.time < until:
        return log.last
    while (later := next(log.samples([(start, until)]))) and later.time >= start:
        found, start = later, math.nextafter(later.time, math.inf)
    return found


def end_of_training(pace: Pace) -> float:
    """Return until when a note tells of the steps, and not of a final checkpoint or a hang."""
    return pace.span[1] + max(pace.usual_interval, 1.0)


def _counts(note: Sample) -> Counter[Place]:
    return Counter(dict(note.health["places"]))


def _since(log: HealthLog, start: float, note: Sample) -> _Seen:
    """Return those of a note's samples that came after `start`, by taking an older note from it."""
    places, samples = _counts(note), note.health["samples"]
    began = note.time - samples * SAMPLE_SECONDS
    if began >= start - 0.02 * (note.time - began):
        return _Seen(places, samples, [(began, note.time)])
    for lead in (1, 3, 8, _BETWEEN_NOTES):  # the sooner it came, the more samples are left
        older = latest_note(log, min(start + lead, (start + note.time) / 2))
        if older and older.time >= start:
            break
    if older and older.time > began and (before := older.health["samples"]):
        # Until a note is full, it has all the samples of the older one.
        newer = round((note.time - older.time) / SAMPLE_SECONDS) * (samples >= _FULL_NOTE)
        shared = max(min(before, samples - newer), 0)
        places -= Counter({p: round(n * shared / before) for p, n in _counts(older).items()})
        samples, began = max(samples - shared, places.total()), older.time
    return _Seen(places, samples, [(max(began, start), note.time)])


def _seen(log: HealthLog, start: float, end: float, most: int) -> _Seen:
    """Add up at most so many of a rank's minutes."""
    count = int(np.clip(round((end - start) / _MINUTE), 1, most))
    width = (end - start) / count
    # A fixed distance could fall into step with the checkpoints. All ranks get the same moments.
    early = np.random.default_rng(0).uniform(0, max(width - _MINUTE - _BETWEEN_NOTES, 0), count)
    moments = (start + width * np.arange(1, count + 1) - early).tolist()
    notes = [*log.samples((moment - _BETWEEN_NOTES, moment) for moment in moments[:-1])]
    notes.append(latest_note(log, moments[-1]))
    unique = {note.place: note for note in notes if note and note.time > start}
    places, samples, spans = Counter[Place](), 0, []
    for part in (_since(log, start, note) for note in unique.values()):
        places.update(part.places)
        samples += part.samples
        spans += part.spans
    return _Seen(places, samples, spans)


def _sampled_step(pace: Pace, seen: _Seen) -> float:
    """Return how long a step took in the minutes that were read. Those may miss rare pauses."""
    seconds = steps = 0.0
    for span in seen.spans:
        during = pace.during(*span)
        inside = during.inside(*span)
        seconds, steps = seconds + inside @ during.seconds, steps + inside @ during.steps
    return min(seconds / steps, pace.seconds_per_step) if steps else pace.seconds_per_step


def profile_of(logs: Mapping[int, HealthLog], pace: Pace) -> Profile:
    """Divide the time of some steps, of which there must be an interval."""
    start, end, step = pace.span[0], end_of_training(pace), pace.seconds_per_step
    most = int(np.clip(_MAX_NOTES // max(len(logs), 1), _MIN_MINUTES, _MAX_MINUTES))
    seen = {rank: _seen(log, start, end, most) for rank, log in sorted(logs.items())}
    seen = {rank: own for rank, own in seen.items() if own.samples}
    if not seen:
        return Profile(step, step)
    sampled = _sampled_step(pace, max(seen.values(), key=lambda own: own.samples))
    ranks, waits = [*seen], dict[tuple[str, str], Wait]()
    seconds: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros(len(ranks)))
    for row, own in enumerate(seen.values()):
        for place, count in own.places.items():
            seconds[place[:2]][row] += sampled * count / max(own.samples, count)
            waits[place[:2]] = place.wait or waits.get(place[:2], "")
    costs = [
        Cost(Place(*key, waits[key]), float(np.median(own)), ranks[own.argmax()], float(own.max()))
        for key, own in seconds.items()
    ]
    costs.sort(key=lambda cost: (-cost.seconds, -cost.worst_seconds, cost.place))
    known = float(np.median(sum(seconds[cost.place[:2]] for cost in costs[:_MAX_PLACES])))
    samples = int(np.median([own.samples for own in seen.values()]))
    return Profile(step, max(step - known, 0.0), costs[:_MAX_PLACES], len(ranks), samples)


def take_profile(run: Run, launch: Launch) -> Profile:
    """Divide the time from a launch's first logged step to its last."""
    pace = Pace.of(run.steps(launch, most_bytes=_MOST_BYTES))
    if not pace.seconds.any():
        return Profile(None, None, launch=launch.number)
    found = profile_of(run.health_logs(launch), pace)
    return found._replace(launch=launch.number, steps=int(pace.steps.sum()))
