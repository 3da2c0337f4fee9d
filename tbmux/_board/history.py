"""The answer of the Overview's timeline: what `tbmux history` says."""

from typing import Any

from tbmux._board.questions import Question
from tbmux._board.runs import OpenRun, Recent
from tbmux._diagnose.history import Historian, Report
from tbmux._diagnose.summary import summary
from tbmux._format.text import printable
from tbmux._reader.query.run import Run

MAX_LAUNCHES = 1000


def _row(run: Run, report: Report) -> dict[str, Any]:
    launch, cause = report.launch, report.ending.cause or next(iter(report.findings), None)
    return {
        "number": launch.number,
        "started": launch.started,
        "ranks": launch.world_size,
        "hosts": len(launch.hosts),
        "firstStep": report.first_step,
        "lastStep": report.last_step,
        "outcome": "unknown" if run.is_foreign(launch) else report.ending.outcome,
        "cause": cause and printable(cause.message),
        "seconds": {name: round(part, 1) for name, part in report.seconds._asdict().items()},
    }


def history(opened: OpenRun, _: Question) -> dict[str, Any]:
    """Return the summary, where the time went, and the latest launches."""
    with opened.lock:
        recent = opened.kept("history", lambda: Recent(Historian(opened.run).history))
        found = recent.answer(opened.version, lambda known: not known.reports[-1].is_over)
    return {
        "summary": printable(summary(found)),
        "seconds": found.seconds._asdict(),
        "launches": [_row(opened.run, report) for report in found.reports[-MAX_LAUNCHES:]],
    }
