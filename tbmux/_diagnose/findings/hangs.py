"""Find the ranks for which the others are waiting, from where each main thread is.

One rank that hangs stops them all. The others sit in one call of a collective, and the culprit is
somewhere else. A rank that is often in a collective, but each time in a new call, is not waiting.
"""

import statistics
from collections import defaultdict

from tbmux._diagnose.findings import errors
from tbmux._diagnose.findings.finding import Finding, lasting, named, sentence, subject, verb, where
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import FOR_ALL_RANKS, Place
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, STALLED, Attempt

STUCK_SECONDS = 30.0

_WAITING_SECONDS = 17.0  # longer than health takes to be recorded, so that the place is current
_SILENT_SECONDS = 20.0
_STOPPED_FIRST_SECONDS = 2.0
_MAX_GROUPS = 3


def _place(rank: Attempt) -> Place:
    return rank.health["place"] if rank.health else Place("", "")


def is_waiting(rank: Attempt) -> bool:
    """Tell whether a rank has been in one call of a collective for some time."""
    _, function, wait = _place(rank)
    is_in_c_code = wait == "device" or function == "wait"
    idle = rank.still if rank.idle_seconds is None else rank.idle_seconds
    if is_in_c_code and idle < _WAITING_SECONDS:
        return False  # one such call cannot be told from the next, but the rank logs
    return wait not in ("", "loader") and rank.still >= _WAITING_SECONDS


def _by_place(ranks: list[Attempt]) -> list[list[Attempt]]:
    """Group ranks by where they are, the largest group first."""
    groups: dict[Place, list[Attempt]] = defaultdict(list)
    for rank in ranks:
        groups[_place(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def describe_waiting(ranks: list[Attempt]) -> str:
    """Write "63 ranks wait in backward (train.py:91)."."""
    parts = [
        f"{len(group):,} {verb(group, 'rank waits', 'ranks wait')} {where(_place(group[0]))}"
        for group in _by_place(ranks)[:_MAX_GROUPS]
    ]
    return sentence(", and ".join(parts))


def _is_frozen(rank: Attempt, everyone: list[Attempt]) -> bool:
    """Tell whether a rank's heartbeat stopped well before the others' did, if theirs has."""
    freshest = min(other.silence for other in everyone)
    return not rank.has_said_goodbye and rank.silence - freshest >= _SILENT_SECONDS


def _what_it_does(ranks: list[Attempt], waiting: list[Attempt]) -> str:
    rank, has = ranks[0], verb(ranks, "has", "have")
    if rank.state == MISSING:
        return f"{has} written nothing."
    if rank.state == FINISHED:
        return f"{has} stopped logging and will not join them."
    seen = (
        f" Some seconds before that, it was {sentence(where(_place(rank)))}" if rank.health else ""
    )
    if _is_frozen(rank, waiting):
        otherwise = "is suspended, or its host is down" if rank.is_elsewhere else "or is suspended"
        return (
            f"{has} been silent for {lasting(rank.silence)}: "
            f"it hangs with the GIL held, {otherwise}.{seen}"
        )
    if rank.health is None:
        return f"{has} not joined them."
    if rank.still >= _WAITING_SECONDS:
        return f"{has} been {where(_place(rank))} for {lasting(rank.still)}."
    places = (place for place, _ in rank.health["places"] if place.wait not in FOR_ALL_RANKS)
    busiest = next(places, _place(rank))
    return sentence(
        f"{has} not joined them, and {verb(ranks, 'is', 'are')} mostly {where(busiest)}"
    )


def _sides(ranks: list[Attempt]) -> tuple[list[Attempt], list[Attempt]]:
    """Return the ranks that wait, and the ranks that they wait for."""
    present = [rank for rank in ranks if rank.state not in (MISSING, FINISHED)]
    freshest = [min(present, key=lambda rank: rank.silence)] if present else []
    waiting = [rank for rank in present if is_waiting(rank) and not _is_frozen(rank, freshest)]
    if not any(rank.still >= STUCK_SECONDS for rank in waiting):
        return [], []
    numbers = {rank.rank for rank in waiting}
    if others := [rank for rank in present if rank.rank not in numbers]:
        # One that has died on this host, while the others live, has crashed and does not hang.
        is_over = all(rank.state == DEAD for rank in waiting)
        gone = [r for r in others if r.state == DEAD and (r.has_said_goodbye or not r.is_elsewhere)]
        has_crashed = gone and (not is_over or any(_is_frozen(r, freshest) for r in gone))
        return ([], []) if has_crashed else (waiting, others)
    most, *rest = _by_place(waiting)
    odd = [rank for group in rest for rank in group]
    if odd and len(odd) < len(most) and all(_place(r).wait != "exchange" for r in waiting):
        return most, odd  # they have called different collectives
    absent = [rank for rank in ranks if rank.state in (MISSING, FINISHED)]
    return (waiting, absent) if len(absent) <= len(waiting) else ([], [])


def _has_timed_out(rank: Attempt) -> bool:
    return bool(rank.error and errors.is_a_time_out(rank.error))


def may_have_hung(ranks: list[Attempt]) -> bool:
    """Tell whether it is worth looking at the ranks' stacks."""
    return any(rank.still >= _WAITING_SECONDS or _has_timed_out(rank) for rank in ranks)


def _from_time_outs(ranks: list[Attempt]) -> list[Finding]:
    """A short time-out ends a hang before the stacks show it. Those who waited then say so."""
    timed_out = next((rank.error for rank in ranks if _has_timed_out(rank)), None)
    waited = {r.rank for r in ranks if r.error and errors.has_lost_a_peer(r.error)}
    # The launcher may have stopped some of those who waited before they could say so.
    others = [r for r in ranks if r.rank not in waited]
    others = [r for r in others if not (r.still and _place(r).wait in FOR_ALL_RANKS)] or others
    if not (timed_out and others):
        return []
    line = f" ({timed_out['line']})" if timed_out["line"] else ""
    count = f"{len(waited):,} {verb([*waited], 'rank', 'ranks')}"
    message = f"{count} gave up waiting in a collective{line}."
    if len(others) == 1:
        message += f" {subject(others)} did not join it."
        return [Finding("stuck", [others[0].rank], message, step=others[0].step)]
    are_missing = all(rank.state == MISSING for rank in others)
    advice = (
        "`tbmux run` records every rank." if are_missing else "A time-out of a minute would tell."
    )
    message += (
        f" It is not known which of {named(r.rank for r in others)} did not join it. {advice}"
    )
    return [Finding("stuck", [], message)]


def find(snapshot: Snapshot) -> list[Finding]:
    """Return the finding, if there is one."""
    waiting, culprits = _sides(snapshot.ranks)
    if not culprits:
        return _from_time_outs(snapshot.ranks)
    sentences = [describe_waiting(waiting)] + [
        f"{subject(group)} {_what_it_does(group, waiting)}"
        for group in _by_place(culprits)[:_MAX_GROUPS]
    ]
    step = min((rank.step for rank in culprits if rank.step is not None), default=None)
    what = where(_place(culprits[0])) if culprits[0].health else ""
    return [Finding("stuck", [r.rank for r in culprits], " ".join(sentences), step=step, what=what)]


def suspects(snapshot: Snapshot) -> dict[int, str]:
    """Return the stalled ranks that hold the others up, each with the reason.

    The stacks decide. If they do not tell, the few ranks that differ in timer or step are named.
    That is too weak for a finding.
    """
    stalled = [rank for rank in snapshot.ranks if rank.state == STALLED]
    if culprits := {rank.rank for rank in _sides(snapshot.ranks)[1]}:
        return {
            r.rank: "the others wait for it in a collective" for r in stalled if r.rank in culprits
        }
    if len(stalled) < 2 or any(rank.state == DEAD for rank in snapshot.ranks):
        return {}
    timers = [rank.open_timer for rank in stalled]
    usual = statistics.mode([None, *timers] if 2 * timers.count(None) >= len(timers) else timers)
    is_usual = usual is None or 2 * timers.count(usual) > len(timers)
    lowest = min((rank.furthest for rank in stalled), key=lambda step: (step is not None, step))
    longest = max(rank.idle_seconds or 0.0 for rank in stalled) - _STOPPED_FIRST_SECONDS
    clues = [
        {
            rank.rank: f"it sits in the timer {rank.open_timer!r}"
            for rank in stalled
            if is_usual and rank.open_timer not in (usual, None)
        },
        {rank.rank: "it stopped first" for rank in stalled if rank.furthest == lowest},
        {
            r.rank: f"the others sit in the timer {usual!r}"
            for r in stalled
            if usual and not r.open_timer
        },
        {rank.rank: "it stopped first" for rank in stalled if (rank.idle_seconds or 0) > longest},
    ]
    return next((clue for clue in clues if 0 < 2 * len(clue) <= len(stalled)), {})
