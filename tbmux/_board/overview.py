"""The answers of the Overview: what `tbmux status` says, a page of ranks at a time."""

import functools
from collections import Counter
from typing import Any, Literal

import numpy as np

from tbmux._board.questions import Count, LaunchQuestion, NotFoundError
from tbmux._board.runs import OpenRun, Recent
from tbmux._diagnose.status import Status, rank_to_json, take_status
from tbmux._format.names import natural_key
from tbmux._format.ranks import RankSet
from tbmux._format.text import printable
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED, Attempt
from tbmux._reader.query.run import Run

PAGE = 100

_MAX_LISTED, _MAX_RANKS_OF_A_FINDING = 20, 8
_MEMORY_POINTS = 120
_WORST_FIRST = (DEAD, STALLED, MISSING, RUNNING, FINISHED)
_UNREAD = (
    "This run's directory also holds another writer's event files. "
    "Their points are only in TensorBoard's own tabs."
)


class OverviewQuestion(LaunchQuestion):
    """Which page of which ranks, in which order."""

    ranks: str = "all"
    sort: Literal["rank", "host", "state", "step", "rate", "memory", "place"] = "rank"
    descending: bool = False
    page: Count = 0


class RankQuestion(LaunchQuestion):
    """Whose details."""

    rank: Count = 0


def _is_live(status: Status) -> bool:
    return any(rank.state in (RUNNING, STALLED) for rank in status.ranks)


def _status(opened: OpenRun, launch: int | None) -> Status:
    with opened.lock:
        take = functools.partial(take_status, opened.run, number=launch)
        return opened.kept(("status", launch), lambda: Recent(take)).answer(
            opened.version, _is_live
        )


def _memory(opened: OpenRun, launch: int, rank: int) -> list[int]:
    """Return a rank's memory through a launch, evenly thinned. Only what is new is read."""
    with opened.lock:
        known: dict[int, int | None] = opened.kept(("memory", launch, rank), dict)
        news = opened.run.health(opened.run.launch(launch), rank, next(reversed(known), -1))
        known.update((position, health["machine"]["memory_bytes"]) for position, health in news)
        sizes = [size for size in known.values() if size is not None]
    parts = np.array_split(sizes, min(len(sizes), _MEMORY_POINTS)) if sizes else []
    return [int(part.max()) for part in parts]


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


def _findings(run: Run, status: Status) -> dict[str, Any]:
    scalars = {series.full_tag for series in run.series() if series.kind is SCALARS}
    # Nothing tells whether another writer is still at work, and so in the middle of a record.
    may_be_writing = run.origin == "stock" or any(rank.state == RUNNING for rank in status.ranks)
    problems = run.problems(while_writing=may_be_writing)
    if run.has_unread_stock_files():
        problems = [_UNREAD, *problems]
    return {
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
        "bottlenecks": [
            {"kind": each.kind, "message": printable(each.message)} for each in status.bottlenecks
        ],
        "problems": problems[:_MAX_LISTED],
    }


def _contents(run: Run) -> dict[str, Any]:
    """Count the tags of each kind, which is about all that event files tell of a job."""
    kinds = Counter(series.kind for series in run.series())
    tags = {kind.name: kinds.pop(kind, 0) for kind in (SCALARS, CLIPS, IMAGES)}
    return {"tags": {**tags, "other": kinds.total()}}


def overview(opened: OpenRun, asked: OverviewQuestion) -> dict[str, Any]:
    """Return the job's progress, its findings, and a page of its ranks.

    Event files do not say how a rank has ended, so a launch of those gets the run's contents
    instead. Its number is None if the run has no other sort of launch, and so no timeline.
    """
    run = opened.run
    wanted, status = RankSet(asked.ranks), _status(opened, asked.launch)
    if run.is_foreign(run.launch(status.launch)):
        return {
            "origin": "archive" if run.is_archive else "stock",
            "launch": status.launch if run.origin == "ranks" else None,
            **_contents(run),
            **_findings(run, status),
        }
    held = wanted.holds(np.array([rank.rank for rank in status.ranks]))
    rows = [_row(rank) for rank, is_held in zip(status.ranks, held, strict=True) if is_held]
    page = min(asked.page, max(len(rows) - 1, 0) // PAGE)
    shown = _sorted(rows, asked.sort, descending=asked.descending)[page * PAGE :][:PAGE]
    states = Counter(rank.state for rank in status.ranks)
    return {
        "origin": "ranks",
        "states": {state: states[state] for state in _WORST_FIRST if states[state]},
        "launch": status.launch,
        "launches": status.launches,
        "isHalted": status.is_halted(),
        "step": status.step,
        "totalSteps": status.total_steps,
        "elapsed": status.elapsed_seconds,
        "remaining": status.eta_seconds if states[RUNNING] else None,
        **_findings(run, status),
        "ranks": shown,
        "page": {"number": page, "size": PAGE, "total": len(rows)},
    }


def rank_details(opened: OpenRun, asked: RankQuestion) -> dict[str, Any]:
    """Return a rank's traceback, its stack, and where its time has gone lately."""
    status = _status(opened, asked.launch)
    rank = next((rank for rank in status.ranks if rank.rank == asked.rank), None)
    if rank is None:
        raise NotFoundError(f"Launch {status.launch} has no rank {asked.rank}.")
    health, error = rank.health, rank.error
    return {
        **_row(rank),
        "traceback": error
        and printable(error["traceback"] or f"{error['type']}: {error['message']}"),
        "memoryOverTime": _memory(opened, status.launch, rank.rank),
        **{name: rank_to_json(rank)[name] for name in ("stack", "coordinates")},
        "places": [
            {"place": f"{place.function} ({place.line})", "share": count / health["samples"]}
            for place, count in health["places"]
        ]
        if health and health["samples"]
        else [],
    }
