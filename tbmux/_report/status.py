"""What each rank of a job is doing."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tbmux._format.names import TIMER_PREFIX
from tbmux._report import stragglers
from tbmux._report.stragglers import Straggler
from tbmux._storage import processes
from tbmux._storage.presence import SILENT_SECONDS
from tbmux._store import series
from tbmux._store.index import Index
from tbmux._store.points import ALWAYS
from tbmux._store.sources import Source

STALL_SECONDS = 600.0
RUNNING, FINISHED, STALLED, DEAD, MISSING = "running", "finished", "stalled", "dead", "missing"

_MAX_WORLD_SIZE = 2**20
_STOPPED_FIRST_SECONDS = 2.0


class Place(NamedTuple):
    """A scalar at a step."""

    tag: str
    step: int


@dataclass
class RankStatus:
    """One rank. What is unknown is None."""

    rank: int
    state: str = MISSING
    host: str | None = None
    step: int | None = None
    steps_per_second: float | None = None
    first_nonfinite: Place | None = None
    still_nonfinite: Place | None = None
    """A scalar whose latest value is not finite."""
    idle_seconds: float | None = None
    open_timer: str | None = None
    furthest: int = field(default=ALWAYS, repr=False)
    """The highest step of anything, timers included."""
    elapsed: float = field(default=0.0, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        fields = {
            name: value for name, value in vars(self).items() if name not in ("furthest", "elapsed")
        }
        return {name: v._asdict() if isinstance(v, Place) else v for name, v in fields.items()}


@dataclass
class Status:
    """A job."""

    world_size: int | None
    step: int | None
    total_steps: int | None
    elapsed_seconds: float | None
    eta_seconds: float | None
    ranks: list[RankStatus]
    stragglers: list[Straggler]
    suspects: dict[int, str]
    """The stalled ranks that the others seem to be waiting for, each with the reason."""

    def is_healthy(self) -> bool:
        """Tell whether no rank is dead or stalled, and every scalar's latest value is finite."""
        return not any(rank.state in (DEAD, STALLED) or rank.still_nonfinite for rank in self.ranks)

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {
            **vars(self),
            "ranks": [rank.to_json() for rank in self.ranks],
            "stragglers": [
                {"rank": s.rank, "timer": s.timer, "ratio": s.ratio} for s in self.stragglers
            ],
            "suspects": [{"rank": rank, "reason": why} for rank, why in self.suspects.items()],
        }


class _Row(NamedTuple):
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

    def __init__(self, index: Index, stall_after: float) -> None:
        self._index, self._stall_after = index, stall_after
        # Files are stamped by the file server, whose clock may be ahead of ours.
        self._now = max(time.time(), *(source.files[-1].mtime for source in index.sources))

    def _silence(self, source: Source) -> float:
        return self._now - source.files[-1].mtime

    def _idle(self, source: Source) -> float:
        return self._silence(source) + (source.idle if source.last_note > source.last_point else 0)

    def _is_alive(self, source: Source) -> bool:
        if source.end or source.foreign:
            return False
        alive = processes.is_alive(source.header.process)
        if alive is None:
            silence = min(self._silence(source), abs(time.time() - source.last_time))
            return silence < SILENT_SECONDS
        return alive

    def judge(self, rank: int, sources: list[Source], rows: list[_Row]) -> RankStatus:
        """Describe a rank from its current sources, and its rows in all sources."""
        main = max(sources, key=Source.recency)
        status = RankStatus(rank, host=main.header.host or None)
        status.elapsed = max(main.last_time - main.header.started, 0.0)
        if self._is_alive(main):
            idle = min(self._idle(source) for source in sources if source is main or not source.end)
            status.state = STALLED if idle >= self._stall_after else RUNNING
            status.idle_seconds = round(idle, 1)
            status.elapsed += self._silence(main)
        else:
            status.state = FINISHED if main.foreign or main.end in ("closed", "exited") else DEAD
        if status.state != FINISHED and main.open_timers and main.last_note > main.last_point:
            status.open_timer = main.open_timers[-1]
        self._add_progress(
            status, [r for r in rows if self._index.sources[r.source] is main] or rows
        )
        self._add_nonfinite(status, rows)
        return status

    def _add_progress(self, status: RankStatus, rows: list[_Row]) -> None:
        """Go by the scalar that is logged most often: others may count epochs or tokens."""
        catalog = self._index.catalog.series

        def weight(row: _Row) -> tuple[bool, bool, bool, int, int]:
            logged, samples = (
                catalog[row.series],
                min(row.count, row.last_step - row.since_step + 1),
            )
            timer = logged.tag.startswith(TIMER_PREFIX)
            return logged.kind == series.SCALARS, samples > 1, not timer, samples, row.last_step

        if not rows:
            return
        row = max(rows, key=weight)
        status.step, status.furthest = row.last_step, max(row.last_step for row in rows)
        seconds = row.last_time - row.since_time
        status.elapsed = max(status.elapsed, seconds)
        if seconds > 0 and row.last_step > row.since_step:
            status.steps_per_second = float(f"{(row.last_step - row.since_step) / seconds:.4g}")

    def _add_nonfinite(self, status: RankStatus, rows: list[_Row]) -> None:
        catalog = self._index.catalog.series
        if bad := [row for row in rows if row.nonfinite_step < row.replaced_from]:
            first = min(bad, key=lambda row: (row.nonfinite_time, row.nonfinite_step, row.series))
            status.first_nonfinite = Place(catalog[first.series].tag, first.nonfinite_step)
        latest = {
            row.series: row
            for row in sorted(rows, key=lambda row: min(row.last_step, row.replaced_from - 1))
        }
        for row in latest.values():
            if row.last_step < row.replaced_from and not np.isfinite(row.last_value):
                status.still_nonfinite = status.still_nonfinite or Place(
                    catalog[row.series].tag, row.last_step
                )


def _suspects(ranks: list[RankStatus]) -> dict[int, str]:
    """One hung rank stalls them all. Point to those that differ from the rest."""
    stalled = [rank for rank in ranks if rank.state == STALLED]
    if len(stalled) < 2 or any(rank.state == DEAD for rank in ranks):
        return {}

    def few(some: list[RankStatus]) -> bool:
        return 0 < 2 * len(some) <= len(stalled)

    timers = [rank.open_timer for rank in stalled]
    usual = statistics.mode([None, *timers] if 2 * timers.count(None) >= len(timers) else timers)
    if few(odd := [rank for rank in stalled if rank.open_timer not in (usual, None)]) and (
        usual is None or 2 * timers.count(usual) > len(timers)
    ):
        return {rank.rank: f"it sits in the timer {rank.open_timer!r}" for rank in odd}
    lowest = min(rank.furthest for rank in stalled)
    if few(behind := [rank for rank in stalled if rank.furthest == lowest]):
        return {rank.rank: "it stopped first" for rank in behind}
    if usual and few(outside := [rank for rank in stalled if rank.open_timer is None]):
        return {rank.rank: f"the others sit in the timer {usual!r}" for rank in outside}
    longest = max(rank.idle_seconds or 0.0 for rank in stalled) - _STOPPED_FIRST_SECONDS
    early = [rank for rank in stalled if (rank.idle_seconds or 0.0) > longest]
    return {rank.rank: "it stopped first" for rank in early} if few(early) else {}


def take_status(
    index: Index, total_steps: int | None = None, stall_after: float = STALL_SECONDS
) -> Status:
    """Describe the latest launch of a run."""
    world_size = index.latest_source().header.world_size
    current = np.array([not source.superseded for source in index.sources], bool)
    sources: dict[int, list[Source]] = defaultdict(list)
    for source in index.sources:
        if not source.superseded:
            sources[source.header.rank].append(source)
    rows: dict[int, list[_Row]] = defaultdict(list)
    useful = index.replaceable() & (index.tops() != ALWAYS)
    chosen = index.rows.columns(useful)
    columns = (chosen[name].tolist() for name in _Row._fields)
    for rank, row in zip(index.ranks()[useful].tolist(), map(_Row, *columns), strict=True):
        rows[rank].append(row)

    observer = _Observer(index, stall_after)
    ranks = [
        observer.judge(rank, sources[rank], rows[rank]) if rank in sources else RankStatus(rank)
        for rank in sorted({*sources, *range(min(world_size or 0, _MAX_WORLD_SIZE))})
    ]
    step = max((rank.step for rank in ranks if rank.step is not None), default=None)
    if total_steps is None:
        newest_first = sorted(index.sources, key=Source.recency, reverse=True)
        total_steps = next((s.total_steps for s in newest_first if s.total_steps is not None), None)
    rates = [rank.steps_per_second for rank in ranks if rank.steps_per_second]
    eta = None
    if total_steps is not None and step is not None and rates:
        eta = (
            0.0
            if step + 1 >= total_steps
            else round((total_steps - step) / statistics.median(rates), 1)
        )
    return Status(
        world_size=world_size,
        step=step,
        total_steps=total_steps,
        elapsed_seconds=round(max(rank.elapsed for rank in ranks), 1),
        eta_seconds=eta,
        ranks=ranks,
        stragglers=stragglers.find(index, current),
        suspects=_suspects(ranks),
    )
