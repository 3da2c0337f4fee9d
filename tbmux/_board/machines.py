"""The answer of the Machines view: CPU, memory and GPU figures, as heat maps of ranks by time.

A rank notes them every 15 s, which for 1,024 ranks makes 41 million notes a week. So a map takes
one note of each rank for each column, and the more ranks there are, the fewer columns it has.
"""

import math
import time
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from tbmux._board.bins import power_of_two
from tbmux._board.heatmap import Rows
from tbmux._board.questions import LaunchQuestion
from tbmux._board.runs import OpenRun
from tbmux._format.arrays import Array
from tbmux._format.ranks import RankSet
from tbmux._reader.files.health import HealthLog

FIGURES = (
    *("cpu_percent", "memory_bytes", "gpu_memory_bytes"),
    *("utilization_percent", "temperature_celsius", "clock_mhz"),
)

_MAX_NOTES, _MIN_COLUMNS, _MAX_COLUMNS = 2**16, 8, 128
_MIN_SECONDS = 20
"""No column is narrower, so each has a note of every rank that was writing."""
_PATIENCE_SECONDS = 1.5
"""After this long an answer has what has been read so far. The next one goes on from there."""

Moment = Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class MachinesQuestion(LaunchQuestion):
    """Which ranks in which order, and which seconds since the launch began."""

    ranks: str = "all"
    group: Literal["rank", "host"] = "rank"
    since: Moment = 0
    until: Moment = 1e18


class Samples:
    """One note for each rank and span of time. As the run grows, only the last spans are read."""

    def __init__(self, ranks: int, spans: list[tuple[float, float]]) -> None:
        self._spans = spans
        self.times = np.full((ranks, len(spans)), np.nan)
        self.values = np.full((len(FIGURES), ranks, len(spans)), np.nan, np.float32)
        self._settled = [0] * ranks
        """How many of a rank's spans no later note can change."""
        self._read_up_to = [-1] * ranks
        self._turns = [0] * ranks
        """How often each rank has been brought up to date. The least served goes first."""

    def update(self, logs: list[HealthLog]) -> float:
        """Read for a moment, and return the share of the ranks that is up to date."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        behind = [row for row, log in enumerate(logs) if self._read_up_to[row] != log.last_position]
        for done, row in enumerate(sorted(behind, key=lambda row: self._turns[row])):
            if not self._read(row, logs[row], deadline):
                return 1 - (len(behind) - done) / len(logs)
        return 1.0

    def _read(self, row: int, log: HealthLog, deadline: float) -> bool:
        first, latest = self._settled[row], log.last.time if log.last else -math.inf
        for column, sample in enumerate(log.samples(self._spans[first:]), first):
            if sample:
                machine = sample.health["machine"]
                figures: dict[str, Any] = {**machine, **machine.get("gpu", {})}
                self.values[:, row, column] = [figures.get(name) for name in FIGURES]
                self.times[row, column] = sample.time
            if latest < self._spans[column][1]:
                break
            self._settled[row] = column + 1
            if time.monotonic() > deadline:
                return False
        self._read_up_to[row] = log.last_position
        self._turns[row] += 1
        return True


def machines(opened: OpenRun, asked: MachinesQuestion) -> dict[str, Any]:
    """Return a map for each figure that the ranks have. All have the same rows and columns."""
    launch = opened.run.launch(asked.launch)
    logs, wanted = opened.run.health_logs(launch), RankSet(asked.ranks)
    hosts = dict.fromkeys(logs, "") | {r: host.name for host in launch.hosts for r in host.ranks}
    everyone = np.array(sorted(hosts), int)
    hosts = {rank: hosts[rank] for rank in everyone[wanted.holds(everyone)].tolist()}
    logs = {rank: logs[rank] for rank in hosts if rank in logs}
    until = min(asked.until, launch.ended - launch.started)
    answer = {"launch": launch.number, "launches": len(opened.run.launches())}
    if not logs or not asked.since < until:
        return {**answer, "maps": [], "shareRead": 1}

    # The spans stay as they are until a growing launch has doubled.
    most = min(max(_MAX_NOTES // len(logs), _MIN_COLUMNS), _MAX_COLUMNS)
    width = _MIN_SECONDS * power_of_two(int((until - asked.since) / _MIN_SECONDS / most) + 1)
    edges = [asked.since + width * column for column in range(most + 1)]
    spans = [(launch.started + edge, launch.started + edge + width) for edge in edges[:-1]]
    edges = [edge for edge in edges if edge <= until]
    edges.append(min(edges[-1] + width, launch.ended - launch.started))
    rows = Rows.of(hosts, 0, len(hosts), by_host=asked.group == "host")
    ranks = np.array([*logs])
    with opened.lock:
        key = "machines", spans[0], *(log.id for log in logs.values())
        samples = opened.kept(key, lambda: Samples(len(logs), spans))
        share = samples.update([*logs.values()])
        seconds, row_of = samples.times - launch.started, rows.holding(ranks)
        maps = [
            {"figure": name, **_cells(values[:, : len(edges) - 1], seconds, row_of)}
            for name, values in zip(FIGURES, samples.values, strict=True)
        ]
    return {
        **answer,
        "maps": [own for own in maps if own["value"]],
        "shareRead": share,
        "started": launch.started,
        "edges": edges,
        "secondsInAColumn": width,
        "rows": rows.to_json(),
        "writers": [{"rank": rank, "host": hosts[rank]} for rank in logs],
    }


def _cells(values: Array, seconds: Array, row_of: Array) -> dict[str, list[Any]]:
    """Of a row's ranks, keep in each column the one that is furthest from all ranks' median."""
    is_known = ~np.isnan(values)
    writer, column = np.nonzero(is_known)
    medians = np.nanmedian(np.where(is_known.any(axis=0), values, 0), axis=0)
    furthest_first = np.argsort(-np.abs(values - medians)[is_known], kind="stable")
    cell = (row_of[writer] * values.shape[1] + column)[furthest_first]
    kept = furthest_first[np.unique(cell, return_index=True)[1]]
    writer, column = writer[kept], column[kept]
    return {
        "column": column.tolist(),
        "row": row_of[writer].tolist(),
        "writer": writer.tolist(),
        "second": seconds[writer, column].round().astype(int).tolist(),
        "value": values[writer, column].round().astype(np.int64).tolist(),
    }
