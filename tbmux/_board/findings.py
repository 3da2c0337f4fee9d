"""Which ranks the Scalars view rings, and which tags its list marks. `_diagnose` alone judges.

Status reads only the end of the latest launch, and a map shows the whole run. So the steps around
the map's furthest cells are put before the same judge, in case that one of them is a spike.
"""

from typing import Any, NamedTuple

from tbmux._board.runs import OpenRun, Recent
from tbmux._board.scalars import MapQuestion, current_map
from tbmux._diagnose.findings import Finding, find_all
from tbmux._diagnose.findings.outliers import find_spikes
from tbmux._diagnose.observe import take_snapshot
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.names import TIMER_PREFIX
from tbmux._format.ranks import describe_ranks
from tbmux._format.text import printable
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.launches import Attempt
from tbmux._reader.query.query import Query

_WORTH_A_LOOK, _MAX_LOOKS = 10.0, 5
"""Cells at this distance are looked at, and this many of them."""
_POINTS_AROUND, _MIN_STEPS_AROUND, _MAX_STEPS_AROUND = 2**16, 30, 1000
_MAX_FINDINGS, _MAX_TAGS = 8, 100


class _Verdict(NamedTuple):
    version: float
    ranks: list[Attempt]
    findings: list[Finding]


def _of_the_latest_launch(opened: OpenRun) -> _Verdict:
    version, run = opened.version, opened.run
    snapshot = take_snapshot(run, run.launch())
    scalars = {series.full_tag for series in run.series() if series.kind is SCALARS}
    found = [f for f in find_all(snapshot) if f.tag in scalars and f.ranks and not f.fails_check]
    return _Verdict(version, snapshot.ranks, found)


def _spikes_around(query: Query, steps: list[int], ranks: list[Attempt]) -> list[Finding]:
    query = query.comparable(1)
    if not query.series or query.series[0].tag.startswith(TIMER_PREFIX):
        return []  # a timer's rare long wait is no fault
    logging = len({*query.rank.tolist()})
    rows = min(max(_POINTS_AROUND // logging, _MIN_STEPS_AROUND), _MAX_STEPS_AROUND)
    span = query.steps()
    half = rows * max((span.stop - span.start) * logging // query.count(), 1) // 2
    windows = ((max(at - half, span.start), min(at + half, span.stop)) for at in steps)
    grids = [grid for window in {*windows} for grid in query.grids(query.points(*window))]
    return find_spikes(Snapshot(ranks, old_peaks=grids))


def findings(opened: OpenRun, asked: MapQuestion) -> dict[str, Any]:
    """Return the odd ranks of each tag that has any, and the findings of the map's own tag."""
    with opened.lock:
        query = opened.select(SCALARS.name, asked.tag)
        steps = current_map(opened, asked, query).furthest_steps(query, _WORTH_A_LOOK)[:_MAX_LOOKS]

        def look_around() -> _Verdict:
            version, ranks = opened.version, latest.answer(opened.version, lambda _: False).ranks
            current = opened.select(SCALARS.name, asked.tag)
            return _Verdict(version, ranks, _spikes_around(current, steps, ranks))

        latest = opened.kept("findings", lambda: Recent(lambda: _of_the_latest_launch(opened)))
        around = opened.kept(("spikes", asked.tag, *sorted(steps)), lambda: Recent(look_around))
        verdicts = [own.answer(opened.version, lambda _: False) for own in (latest, around)]

    odd: dict[str | None, set[int]] = {}
    for finding in verdicts[0].findings:
        odd.setdefault(finding.tag, set()).update(finding.ranks)
    found = (f for verdict in verdicts for f in verdict.findings if f.tag == asked.tag)
    distinct = {(f.is_spike and f.step, *f.ranks): f for f in found}
    return {
        "tags": [
            {"tag": tag, "ranks": describe_ranks(sorted(ranks))}
            for tag, ranks in [*odd.items()][:_MAX_TAGS]
        ],
        "findings": [_to_json(finding) for finding in [*distinct.values()][:_MAX_FINDINGS]],
        "isCurrent": all(verdict.version == opened.version for verdict in verdicts),
    }


def _to_json(finding: Finding) -> dict[str, Any]:
    return {
        **finding.to_json(),
        "message": printable(finding.message),
        "named": describe_ranks(finding.ranks),
        "isSpike": finding.is_spike,
    }
