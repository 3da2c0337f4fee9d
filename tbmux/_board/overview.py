"""The answers of the Overview: what `tbmux status` says, a page of ranks at a time."""

import time
from collections import Counter
from typing import Any, Literal

import numpy as np

from tbmux._board.questions import Count, NotFoundError, Question
from tbmux._board.runs import OpenRun
from tbmux._diagnose.status import Status, rank_to_json, take_status
from tbmux._format.names import natural_key
from tbmux._format.ranks import RankSet
from tbmux._format.text import printable
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED, Attempt

PAGE = 100

_MAX_LISTED, _MAX_RANKS_OF_A_FINDING = 20, 8
_MIN_REST_SECONDS, _REST_FACTOR = 1.0, 4
_WORST_FIRST = (DEAD, STALLED, MISSING, RUNNING, FINISHED)


class OverviewQuestion(Question):
    """Which page of which ranks, in which order."""

    ranks: str = "all"
    sort: Literal["rank", "host", "state", "step", "rate", "memory", "place"] = "rank"
    descending: bool = False
    page: Count = 0


class RankQuestion(Question):
    """Whose details."""

    rank: Count


class _LatestStatus:
    """Status takes seconds in a large job, so it is taken at most a fifth of the time."""

    def __init__(self) -> None:
        self._status: Status | None = None
        self._version = self._rest_until = 0.0

    def of(self, opened: OpenRun) -> Status:
        status, began = self._status, time.monotonic()
        if status is not None:
            # Without a new byte, a running rank may still stall or die.
            is_live = any(rank.state in (RUNNING, STALLED) for rank in status.ranks)
            if began < self._rest_until or not (is_live or opened.version != self._version):
                return status
        self._version, self._status = opened.version, take_status(opened.run)
        now = time.monotonic()
        self._rest_until = now + max(_MIN_REST_SECONDS, _REST_FACTOR * (now - began))
        return self._status


def _status(opened: OpenRun) -> Status:
    with opened.lock:
        return opened.kept("status", _LatestStatus).of(opened)


def _row(rank: Attempt) -> dict[str, Any]:
    health, error, place = rank.health, rank.error, None
    if error:
        place = f"{error['type']} at {error['line']}" if error["line"] else error["type"]
    elif health and rank.state != FINISHED:
        place = f"{health['place'].function} ({health['place'].line})"
    return {
        "rank": rank.rank,
        "host": rank.host,
        "state": rank.state,
        "step": rank.step,
        "rate": rank.steps_per_second,
        "memory": health and health["machine"]["memory_bytes"],
        "place": place,
    }


def _sorted(rows: list[dict[str, Any]], column: str, *, descending: bool) -> list[dict[str, Any]]:
    """Sort rows by a column. Those without a value in it come last either way."""

    def key(row: dict[str, Any]) -> Any:
        if column == "state":
            return _WORST_FIRST.index(row[column])
        return natural_key(row[column]) if isinstance(row[column], str) else row[column]

    known = sorted((row for row in rows if row[column] is not None), key=key, reverse=descending)
    return known + [row for row in rows if row[column] is None]


def overview(opened: OpenRun, asked: OverviewQuestion) -> dict[str, Any]:
    """Return the job's progress, its findings, and a page of its ranks."""
    wanted, status = RankSet(asked.ranks), _status(opened)
    held = wanted.holds(np.array([rank.rank for rank in status.ranks]))
    rows = [_row(rank) for rank, is_held in zip(status.ranks, held, strict=True) if is_held]
    page = min(asked.page, max(len(rows) - 1, 0) // PAGE)
    shown = _sorted(rows, asked.sort, descending=asked.descending)[page * PAGE :][:PAGE]
    states = Counter(rank.state for rank in status.ranks)
    scalars = {series.full_tag for series in opened.run.series() if series.kind is SCALARS}
    return {
        "states": {state: states[state] for state in _WORST_FIRST if states[state]},
        "isHalted": status.is_halted(),
        "step": status.step,
        "totalSteps": status.total_steps,
        "elapsed": status.elapsed_seconds,
        "remaining": status.eta_seconds if states[RUNNING] else None,
        "findings": [
            {
                **finding.to_json(),
                "ranks": finding.ranks[:_MAX_RANKS_OF_A_FINDING],
                "message": printable(finding.message),
                "isScalar": finding.tag in scalars and not finding.fails_check,
            }
            for finding in status.findings[:_MAX_LISTED]
        ],
        "moreFindings": len(status.findings[_MAX_LISTED:]),
        "problems": opened.run.problems(while_writing=bool(states[RUNNING]))[:_MAX_LISTED],
        "ranks": shown,
        "page": {"number": page, "size": PAGE, "total": len(rows)},
    }


def rank_details(opened: OpenRun, asked: RankQuestion) -> dict[str, Any]:
    """Return a rank's traceback, its stack, and where its time has gone lately."""
    rank = next((rank for rank in _status(opened).ranks if rank.rank == asked.rank), None)
    if rank is None:
        raise NotFoundError(f"The latest launch has no rank {asked.rank}.")
    health, error = rank.health, rank.error
    return {
        **_row(rank),
        "traceback": error
        and printable(error["traceback"] or f"{error['type']}: {error['message']}"),
        "stack": rank_to_json(rank)["stack"],
        "places": [
            {"place": f"{place.function} ({place.line})", "share": count / health["samples"]}
            for place, count in health["places"]
        ]
        if health and health["samples"]
        else [],
    }
