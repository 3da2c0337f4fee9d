"""Take a snapshot of a launch. Mostly, only its latest points are read.

To find where a divergence or a NaN began, the past of the ranks concerned is read too.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tbmux._diagnose import layout
from tbmux._diagnose.findings import divergence, fingerprints, hangs
from tbmux._diagnose.findings.peers import Peers
from tbmux._diagnose.snapshot import Digests, Fingerprints, Parting, Snapshot, Timings
from tbmux._format.arrays import groups, order_by
from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.fingerprints import FINGERPRINTS
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.launches import Launch
from tbmux._reader.model.points import Points
from tbmux._reader.model.scalars import Grid
from tbmux._reader.model.series import Series
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run

STALL_SECONDS = 600.0

_GRID_POINTS, _MIN_STEPS, _MAX_STEPS = 2**20, 30, 1000
"""All grids together have about this many points, and each between these numbers of steps."""
_LEAST_POINTS = 6
"""A rank with fewer points of a scalar is not compared."""
_OLD_PEAK_LEAD = 2.5
"""An old peak is read if it is this many times as high as any other rank's."""
_MAX_OLD_PEAKS, _MAX_PARTINGS, _TIMER_POINTS = 2, 8, 100
_FINGERPRINTS = 2**11
"""Of each tag about this many are read."""
_CLOCKS = {f"{TIMER_PREFIX}elapsed", f"{TIMER_PREFIX}remaining"}


def _is_curve(logged: Series) -> bool:
    return logged.kind is SCALARS and not logged.tag.startswith(TIMER_PREFIX)


def _is_timer(logged: Series) -> bool:
    return logged.kind is SCALARS and not _is_curve(logged) and logged.tag not in _CLOCKS


def _is_scalar(logged: Series) -> bool:
    return logged.kind is SCALARS


def glance(run: Run, launch: Launch) -> Snapshot:
    """Read only what tells how a launch has ended. That is quick enough for hundreds of them."""
    ranks = run.attempts(launch, STALL_SECONDS, with_health=False)
    if hangs.may_have_hung(ranks):
        ranks = run.attempts(launch, STALL_SECONDS)
    has_nan = any(rank.still_nonfinite for rank in ranks)
    onsets = run.select(_is_scalar, launch=launch).nonfinite_onsets() if has_nan else []
    return Snapshot(ranks, onsets)


def take_snapshot(run: Run, launch: Launch, stall_after: float = STALL_SECONDS) -> Snapshot:
    """Read what the findings need."""
    curves = run.select(_is_curve, launch=launch).comparable(_LEAST_POINTS)
    steps = np.clip(_GRID_POINTS // max(len(curves.rank), 1), _MIN_STEPS, _MAX_STEPS)
    recent = list(curves.grids(curves.tail(int(steps))))
    prints = run.select(lambda logged: logged.kind is FINGERPRINTS, launch=launch).comparable(1)
    ranks = run.attempts(launch, stall_after)
    peers = Peers(ranks)
    return Snapshot(
        ranks=ranks,
        onsets=run.select(_is_scalar, launch=launch).nonfinite_onsets(),
        recent=recent,
        old_peaks=list(_around_old_peaks(curves, recent, layout.stages(ranks), peers)),
        partings=dict(_partings(curves, recent, peers)),
        timers=_timers(run.select(_is_timer, launch=launch).comparable(1)),
        fingerprints=list(_fingerprints(prints, peers)),
    )


def _around_old_peaks(
    curves: Query, recent: list[Grid], stages: list[list[int]], peers: Peers
) -> Iterator[Grid]:
    steps = {grid.tag: grid.steps for grid in recent}
    each = (curves.of_ranks(stage).peaks(peers.tensor_group) for stage in stages if len(stage) > 1)
    peaks = (p for own in each for p in own if p.lead >= _OLD_PEAK_LEAD and p.tag in steps)
    old = sorted((peak for peak in peaks if peak.step < steps[peak.tag][0]), reverse=True)
    for _, tag, step in old[:_MAX_OLD_PEAKS]:
        own, half = curves.of_tags([tag]), (int(steps[tag][-1]) - int(steps[tag][0])) // 2
        yield from own.grids(own.points(step - half, step + half))


def _partings(curves: Query, recent: list[Grid], peers: Peers) -> Iterator[tuple[str, Parting]]:
    """Most scalars differ from the start. One short read of two ranks rules all those out.

    They are the first and the last, since neighbours may be of one tensor-parallel group.
    """
    apart = divergence.ending_apart(recent, peers)
    ends = {name: grid.ranks[[0, -1]] for name, grid in apart.items()}
    pairs = curves.of_tags({grid.tag for grid in apart.values()})
    pairs = pairs.of_ranks({int(rank) for pair in ends.values() for rank in pair})
    heads = {head.tag: head for head in pairs.grids(pairs.head(divergence.EQUAL_STEPS))}

    def began_alike(name: str) -> bool:
        head = heads.get(apart[name].tag)
        if head is None:
            return False
        first, last = ends[name]
        if len(columns := np.flatnonzero((head.ranks == first) | (head.ranks == last))) < 2:
            return False
        return not head.of_columns(columns).ranks_differ()[: divergence.EQUAL_STEPS].any()

    for name in [*filter(began_alike, apart)][:_MAX_PARTINGS]:
        minority, peer = divergence.sides(divergence.latest_values(apart[name]))
        if parting := _parting(curves.of_tags([apart[name].tag]).of_ranks([minority[0], peer])):
            yield name, parting


def _parting(pair: Query) -> Parting | None:
    equal_steps, values = 0, set()
    for grid in (grid for points in pair.batches() for grid in pair.grids(points)):
        differs = np.flatnonzero(grid.ranks_differ())
        end = int(differs[0]) if len(differs) else len(grid.steps)
        equal_steps += end
        values.update(np.unique(np.fmin.reduce(grid.values[:end], axis=1))[:3].tolist())
        if len(differs):
            return Parting(int(grid.steps[end]), equal_steps, values)
    return None


def _timers(timers: Query) -> dict[str, dict[int, Timings]]:
    names = [series.tag.removeprefix(TIMER_PREFIX) for series in timers.series]
    found: dict[str, dict[int, Timings]] = {name: {} for name in names}
    points = timers.tail(_TIMER_POINTS)
    points = points.take(np.isfinite(points.value))
    order = order_by(points.segment)
    for own in groups(order, points.segment[order]):
        segment = points.segment[own[0]]
        timings = Timings(points.step[own], points.wall_time[own], points.value[own])
        found[names[timers.series_index[segment]]][int(timers.rank[segment])] = timings
    return found


def _by_step(points: Points) -> dict[int, list[tuple[int, int]]]:
    """Return the segment and the position of the points at each step that several ranks have."""
    steps = defaultdict(list)
    columns = points.step.tolist(), points.segment.tolist(), points.position.tolist()
    for step, segment, position in zip(*columns, strict=True):
        steps[step].append((segment, position))
    return {step: places for step, places in steps.items() if len(places) > 1}


def _digests(query: Query, places: list[tuple[int, int]]) -> Digests:
    return {int(query.rank[at[0]]): query.item(*at).note["fingerprint"]["parts"] for at in places}


def _fingerprints(query: Query, peers: Peers) -> Iterator[Fingerprints]:
    ranks = max(len(query.rank) // max(len(query.series), 1), 1)
    points = query.tail(max(_FINGERPRINTS // ranks, fingerprints.SAME_STEPS))
    for index, series in enumerate(query.series):
        if places := _by_step(points.take(query.series_index[points.segment] == index)):
            latest = _latest_fingerprints(query, series.full_tag, places, peers)
            yield _with_its_beginning(query, latest, peers)


def _latest_fingerprints(
    query: Query, tag: str, places: dict[int, list[tuple[int, int]]], peers: Peers
) -> Fingerprints:
    """Each takes a read, so take only as many steps as can change the finding."""
    latest, *earlier = fingerprints.fullest_first(places)
    expect = query.item(*places[latest][0]).note["fingerprint"]["expect"]
    found = Fingerprints(tag, expect, {latest: _digests(query, places[latest])})
    if expect == "same":
        count = max(_FINGERPRINTS // len(places[latest]), 1)
    else:
        is_broken = fingerprints.is_broken(found, found.steps[latest], peers)
        count = fingerprints.SAME_STEPS if is_broken else 1
    steps = {step: _digests(query, places[step]) for step in earlier[: count - 1]}
    return found._replace(steps={**steps, **found.steps})


def _with_its_beginning(query: Query, found: Fingerprints, peers: Peers) -> Fingerprints:
    if (breach := fingerprints.latest_breach(found, peers)) is None:
        return found
    pair = query.of_ranks(breach.pair).of_tags([found.tag])
    past = [item for item in _by_step(pair.points()).items() if item[0] <= breach.step]
    at = bisect.bisect_left(
        past, True, key=lambda item: fingerprints.is_broken(found, _digests(pair, item[1]), peers)
    )
    return found._replace(broken_since=past[at][0])
