"""What each rank of the latest launch is doing."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tbmux._format.health import Error, Health
from tbmux._format.names import TIMER_PREFIX
from tbmux._format.notes import HEARTBEAT_SECONDS, MAX_WORLD_SIZE
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.files.items import note_at
from tbmux._reader.files.sources import Source, file_time
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS
from tbmux._storage import processes

RUNNING, FINISHED, STALLED, DEAD, MISSING = "running", "finished", "stalled", "dead", "missing"

_PUBLIC = (
    "rank",
    "state",
    "host",
    "step",
    "steps_per_second",
    "first_nonfinite",
    "still_nonfinite",
    "idle_seconds",
    "open_timer",
)
_OTHER_AXIS = re.compile(r"vs[ _-]+(tokens|samples|time|flop|giga)", re.IGNORECASE)
_TOKENS_PER_STEP = 10_000


class TagAtStep(NamedTuple):
    """Names one point of a scalar."""

    tag: str
    step: int


@dataclass
class RankState:
    """One rank. What is unknown is None."""

    rank: int
    state: str = MISSING
    host: str | None = None
    step: int | None = None
    steps_per_second: float | None = None
    first_nonfinite: TagAtStep | None = None
    still_nonfinite: TagAtStep | None = None
    """A scalar whose latest value is not finite."""
    idle_seconds: float | None = None
    open_timer: str | None = None
    error: Error | None = None
    health: Health | None = None
    """The latest that it has recorded."""
    furthest: int = ALWAYS
    """The highest step of anything, timers included."""
    elapsed: float = 0.0
    still: float = 0.0
    """For how long its main thread has not moved, or had not when the rank was last heard from."""
    silence: float = 0.0
    """The seconds since it last wrote anything, even a heartbeat."""
    has_said_goodbye: bool = False
    """Whether its file has an `end` note, even that of a crash. A killed rank leaves none."""
    is_elsewhere: bool = False
    """Whether it is on another host, so that only its silence says that it is dead."""

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        fields = {name: getattr(self, name) for name in _PUBLIC}
        error, health = self.error, self.health
        return {
            **{name: v._asdict() if isinstance(v, TagAtStep) else v for name, v in fields.items()},
            "error": error and {name: v for name, v in error.items() if name != "line"},
            "stack": health["stack"] if health and self.state != FINISHED else None,
            "machine": health and health["machine"],
        }


def rank_states(
    selection: Selection, stall_after: float, total_steps: int | None
) -> list[RankState]:
    """Describe each rank, given all segments that follow the steps of training."""
    sources: dict[int, list[Source]] = defaultdict(list)
    for source in selection.sources:
        if not source.superseded:
            sources[source.header.rank].append(source)
    segments: dict[int, list[_Segment]] = defaultdict(list)
    useful = selection.segments.max_step() != ALWAYS
    chosen = selection.segments.columns(useful)
    columns = (chosen[name].tolist() for name in _Segment._fields)
    for rank, segment in zip(selection.rank[useful].tolist(), map(_Segment, *columns), strict=True):
        segments[rank].append(segment)

    world_size = max(selection.sources, key=Source.recency).header.world_size or 0
    observer = _Observer(selection, stall_after, total_steps)
    return [
        observer.judge(rank, sources[rank], segments[rank]) if rank in sources else RankState(rank)
        for rank in sorted({*sources, *range(min(world_size, MAX_WORLD_SIZE))})
    ]


class _Segment(NamedTuple):
    source: int
    series: int
    count: int  # type: ignore[assignment]
    last_step: int
    replaced_from: int
    last_value: float
    last_time: float
    since_step: int
    since_time: float
    nonfinite_step: int
    nonfinite_time: float


class _Observer:
    """Judges sources at one moment."""

    def __init__(self, selection: Selection, stall_after: float, total_steps: int | None) -> None:
        self._selection, self._stall_after, self._total_steps = selection, stall_after, total_steps
        self._now = file_time(selection.sources)

    def _silence(self, source: Source) -> float:
        return self._now - source.files[-1].mtime

    def _idle(self, source: Source) -> float:
        return self._silence(source) + (source.idle if source.last_note > source.last_point else 0)

    def judge(self, rank: int, sources: list[Source], segments: list[_Segment]) -> RankState:
        """Describe a rank from its current sources, and its segments in all sources."""
        main = max(sources, key=Source.recency)
        found = RankState(rank, host=main.header.host or None)
        found.elapsed = max(main.last_time - main.header.started, 0.0)
        if main.is_alive(self._now):
            idle = min(self._idle(source) for source in sources if source is main or not source.end)
            found.state = STALLED if idle >= self._stall_after else RUNNING
            found.idle_seconds = round(idle, 1)
            found.elapsed += self._silence(main)
        else:
            found.state = FINISHED if main.foreign or main.end in ("closed", "exited") else DEAD
        if found.state != FINISHED and main.open_timers and main.last_note > main.last_point:
            found.open_timer = main.open_timers[-1]
        self._add_health(found, main)
        self._add_progress(
            found, [r for r in segments if self._selection.sources[r.source] is main] or segments
        )
        self._add_nonfinite(found, segments)
        return found

    def _add_health(self, found: RankState, main: Source) -> None:
        found.health = note_at(main, main.health_at).get("health")
        found.silence, found.has_said_goodbye = self._silence(main), bool(main.end)
        found.is_elsewhere = not main.header.process.startswith(processes.machine())
        if found.state != FINISHED:
            found.error = note_at(main, main.error_at).get("error")
            found.still = main.still + min(found.silence, HEARTBEAT_SECONDS) * bool(main.still)

    def _counts_steps(self, segment: _Segment) -> bool:
        """Tell a series that is logged against steps from one against tokens or samples."""
        if self._total_steps:
            return segment.last_step <= 2 * self._total_steps
        stride = (segment.last_step - segment.since_step) / max(segment.count - 1, 1)
        tag = self._selection.series[segment.series].tag
        return stride < _TOKENS_PER_STEP and not _OTHER_AXIS.search(tag)

    def _add_progress(self, found: RankState, segments: list[_Segment]) -> None:
        """Go by the scalar that is logged most often: others may count epochs or tokens."""
        catalog = self._selection.series

        def samples(segment: _Segment) -> int:
            return min(segment.count, segment.last_step - segment.since_step + 1)

        def weight(segment: _Segment) -> tuple[bool, bool, bool, int, int]:
            logged, count = catalog[segment.series], samples(segment)
            timer = logged.tag.startswith(TIMER_PREFIX)
            return logged.kind is SCALARS, count > 1, not timer, count, segment.last_step

        if not segments:
            return
        segment = max(segments, key=weight)
        if not self._counts_steps(segment):
            # One that is logged far less often is more likely to count epochs.
            least = 1 if self._total_steps else samples(segment) // 2
            others = (s for s in segments if samples(s) >= least and self._counts_steps(s))
            segment = max(others, key=weight, default=segment)
        found.step = segment.last_step
        found.furthest = max(each.last_step for each in segments)
        seconds = segment.last_time - segment.since_time
        found.elapsed = max(found.elapsed, seconds)
        if seconds > 0 and segment.last_step > segment.since_step:
            found.steps_per_second = float(
                f"{(segment.last_step - segment.since_step) / seconds:.4g}"
            )

    def _add_nonfinite(self, found: RankState, segments: list[_Segment]) -> None:
        catalog = self._selection.series
        if bad := [s for s in segments if s.nonfinite_step < s.replaced_from]:
            first = min(bad, key=lambda s: (s.nonfinite_time, s.nonfinite_step, s.series))
            found.first_nonfinite = TagAtStep(catalog[first.series].tag, first.nonfinite_step)
        by_reach = sorted(segments, key=lambda s: min(s.last_step, s.replaced_from - 1))
        furthest = {segment.series: segment for segment in by_reach}
        for segment in furthest.values():
            if segment.last_step < segment.replaced_from and not np.isfinite(segment.last_value):
                found.still_nonfinite = TagAtStep(catalog[segment.series].tag, segment.last_step)
                break
