"""Find the ranks for which the others are waiting, and say from their stacks why.

One rank that hangs stops them all. `waits.py` follows the collectives to it. If all ranks wait,
`deadlocks.py` says why.

A rank that is often in a collective, but each time in a new one, is not waiting. Nor is it a hang
if the launch has come through such a wait there before, as for a checkpoint, or if one rank is
preparing the data.
"""

from tbmux._diagnose.findings import deadlocks, errors
from tbmux._diagnose.findings.deadlocks import Verdict
from tbmux._diagnose.findings.finding import (
    Finding,
    capital,
    classes,
    lasting,
    lowest_step,
    named,
    sentence,
    subject,
    verb,
    where,
)
from tbmux._diagnose.findings.waits import (
    WAITING_SECONDS,
    Wait,
    Waits,
    is_on_a_device,
    is_waiting,
    place_of,
)
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import FOR_ALL_RANKS, FOR_OTHER_RANKS, Place
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED, Attempt

__all__ = ["describe_waiting", "find", "is_stopped", "is_waiting", "may_have_hung", "suspects"]

STUCK_SECONDS = 30.0

_SILENT_SECONDS = 20.0
_AT_WORK_PERCENT = 10
_MAX_GROUPS = 3


def describe_waiting(ranks: list[Attempt], waits: dict[int, Wait] | None = None) -> str:
    """Write "63 ranks wait in backward (train.py:91), for all_reduce 9 of the default group."."""

    def what(rank: Attempt) -> str:
        wait = str((waits or {}).get(rank.rank, ""))
        return where(place_of(rank)).rstrip(",") + f", for {wait}" * bool(wait)

    sides = classes(ranks, what)
    parts = [
        f"{len(group):,} {verb(group, 'rank waits', 'ranks wait')} {what(group[0])}"
        for group in sides[:_MAX_GROUPS]
    ]
    rest = sum(map(len, sides[_MAX_GROUPS:]))
    return sentence("; ".join(parts) + f"; {rest:,} more elsewhere" * bool(rest))


def _is_frozen(rank: Attempt, freshest: float) -> bool:
    """Tell whether a rank's heartbeat stopped well before the others' did, if theirs has."""
    return not rank.has_said_goodbye and rank.silence - freshest >= _SILENT_SECONDS


def _what_it_does(ranks: list[Attempt], freshest: float) -> str:
    rank, has, place = ranks[0], verb(ranks, "has", "have"), place_of(ranks[0])
    if rank.state == MISSING:
        return f"{has} written nothing."
    if rank.state == FINISHED:
        return f"{has} stopped logging and will not join them."
    if _is_frozen(rank, freshest):
        otherwise = "is suspended, or its host is down" if rank.is_elsewhere else "or is suspended"
        seen = f" Some seconds before that, it was {sentence(where(place))}" if rank.health else ""
        return (
            f"{has} been silent for {lasting(rank.silence)}: "
            f"it hangs with the GIL held, {otherwise}.{seen}"
        )
    if rank.health is None:
        return f"{has} not joined them."
    if rank.still >= WAITING_SECONDS:
        return f"{has} been {where(place)} for {lasting(rank.still)}."
    places = (place for place, _ in rank.health["places"] if place.wait not in FOR_OTHER_RANKS)
    busiest = where(next(places, place))
    return sentence(f"{has} not joined them, and {verb(ranks, 'is', 'are')} mostly {busiest}")


def _held_up_by(culprits: list[Attempt], freshest: float) -> Verdict:
    sides = classes(culprits, place_of)[:_MAX_GROUPS]
    return Verdict(culprits, " ".join(f"{subject(c)} {_what_it_does(c, freshest)}" for c in sides))


def _may_wait_for_their_devices(roots: list[Attempt], waiting: list[Attempt], waits: Waits) -> bool:
    """Tell whether ranks that are behind may only be blocked by their GPUs, as the others are.

    That needs guessing only where there is no flight recorder.
    """
    if any(waits.of[rank.rank].collective for rank in waiting):
        return False
    places = {place_of(rank) for rank in waiting}
    doubtful = [
        rank
        for rank in roots
        if is_on_a_device(rank) and rank.still >= WAITING_SECONDS and not place_of(rank).wait
    ]
    is_alike = any(place_of(rank) in places for rank in doubtful)
    return len(doubtful) == len(roots) and (is_alike or len(doubtful) > len(waiting))


def _waits_of(lively: list[Attempt], frozen: list[Attempt]) -> Waits:
    """The counters of a silent rank are old, so they count only if nobody else is behind."""
    waits = Waits(lively)
    is_explained = any(wait.group for wait in waits.of.values())
    return waits if is_explained or not frozen else Waits([*lively, *frozen])


def _has_crashed(present: list[Attempt], waiting: list[Attempt], freshest: float) -> bool:
    """Tell whether a rank has died before those that wait. That is a crash, and no hang."""
    numbers, is_over = {rank.rank for rank in waiting}, all(r.state == DEAD for r in waiting)
    return any(
        rank.state == DEAD
        and (rank.has_said_goodbye or not rank.is_elsewhere)
        and rank.rank not in numbers
        and (not is_over or _is_frozen(rank, freshest))
        for rank in present
    )


def _roots(waiting: list[Attempt], frozen: list[Attempt], waits: Waits) -> list[Attempt]:
    silent = {rank.rank for rank in frozen}
    # One that has given up waiting has moved on since, and so only looks as if it did not wait.
    roots = [r for r in waits.roots(waiting) if not (_has_given_up(r) or r.rank in silent)]
    # Compiled code keeps the GIL while it waits for its GPU, so a victim can fall silent too.
    return roots + [rank for rank in frozen if not (roots and is_on_a_device(rank))]


def _without_a_root(ranks: list[Attempt], waiting: list[Attempt], waits: Waits) -> Verdict | None:
    absent = [rank for rank in ranks if rank.state in (MISSING, FINISHED)]
    if (mismatch := deadlocks.mismatch(waiting, waits)) or not absent:
        return mismatch or deadlocks.hung_device(waiting, waits)
    if len(absent) > len(waiting):
        return None  # they may only have no writer, or have closed it
    verdict = _held_up_by(absent, 0.0)
    if sum(rank.state == MISSING for rank in absent) > 1:
        return Verdict([], f"{verdict.text} `tbmux run` would tell which of them hangs.")
    return verdict


def _verdict(ranks: list[Attempt]) -> tuple[list[Attempt], dict[int, Wait], Verdict] | None:
    """Return the ranks that wait, what they wait for, and why."""
    present = [rank for rank in ranks if rank.state not in (MISSING, FINISHED)]
    if not any(rank.still >= WAITING_SECONDS for rank in present):
        return None
    freshest = min(rank.silence for rank in present)
    frozen = [rank for rank in present if _is_frozen(rank, freshest)]
    lively = [rank for rank in present if not _is_frozen(rank, freshest)]
    waits = _waits_of(lively, frozen)
    waiting = [rank for rank in lively if rank.rank in waits.of]
    # A watchdog aborts those who wait, and the launcher then stops the rest. That may come sooner.
    is_aborted = any(map(is_stopped, present)) and any(map(_has_died_by_itself, waiting))
    is_long = is_aborted or any(rank.still >= STUCK_SECONDS for rank in waiting)
    if not is_long or _has_crashed(present, waiting, freshest):
        return None
    roots = _roots(waiting, frozen, waits)
    if roots and not frozen and _may_wait_for_their_devices(roots, waiting, waits):
        waits.of.update({rank.rank: Wait() for rank in roots})
        waiting, roots = sorted([*waiting, *roots], key=lambda rank: rank.rank), []
    if not is_aborted and (_is_usual(roots or waiting, waiting) or _prepares(roots, waiting)):
        return None
    verdict = _held_up_by(roots, freshest) if roots else _without_a_root(ranks, waiting, waits)
    return verdict and (waiting, waits.of, verdict)


def _prepares(roots: list[Attempt], waiting: list[Attempt]) -> bool:
    """Tell whether a rank is at work before the first step, while the others wait at a barrier."""
    is_planned = all(place_of(r).function == "barrier" and r.step is None for r in waiting)
    loads = [rank.health["machine"].get("cpu_percent") if rank.health else 0 for rank in roots]
    is_at_work = bool(loads) and all((load or 0) >= _AT_WORK_PERCENT for load in loads)
    return is_planned and is_at_work and all(r.state == RUNNING for r in waiting)


def is_stopped(rank: Attempt) -> bool:
    """Tell whether a rank has ended because it was told to."""
    is_sigterm = rank.signal is not None and rank.signal.name == "SIGTERM"
    return errors.is_a_stop(rank.error) if rank.error else is_sigterm


def _has_died_by_itself(rank: Attempt) -> bool:
    return rank.state == DEAD and not is_stopped(rank)


def _is_usual(causes: list[Attempt], waiting: list[Attempt]) -> bool:
    longest = max(rank.still for rank in waiting)
    return all(r.health and longest < 2 * r.health.get("survived", 0) for r in causes)


def _errors_in_flight(ranks: list[Attempt]) -> list[str]:
    """Word the exceptions that only some ranks are handling, as in a `finally` that hangs."""
    handled = {r.rank: e for r in ranks if r.health and (e := r.health.get("handling"))}
    own = [r for r in ranks if r.rank in handled and not errors.is_a_victims(handled[r.rank])]
    sides = classes(own, lambda rank: errors.words(handled[rank.rank]))[:_MAX_GROUPS]
    return [
        f"{capital(named(r.rank for r in group))} {verb(group, 'is', 'are')} still handling "
        f"{errors.words(handled[group[0].rank])}."
        for group in sides
    ]


def _has_given_up(rank: Attempt) -> bool:
    return bool(rank.error and errors.has_lost_a_peer(rank.error))


def _has_timed_out(rank: Attempt) -> bool:
    return bool(rank.error and errors.is_a_time_out(rank.error))


def may_have_hung(ranks: list[Attempt]) -> bool:
    """Tell whether it is worth looking at the ranks' health."""
    return any(rank.still >= WAITING_SECONDS or _has_timed_out(rank) for rank in ranks)


def _last_place(rank: Attempt) -> Place | None:
    """Return where a rank was when it was stopped, or else where it had been standing still."""
    if rank.signal and rank.signal.place:
        return rank.signal.place
    is_current = rank.still >= (1 if place_of(rank).wait in FOR_ALL_RANKS else WAITING_SECONDS)
    return place_of(rank) if rank.health and is_current else None


def _from_time_outs(ranks: list[Attempt]) -> list[Finding]:
    """A time-out ends a wait, perhaps before the ranks' health shows it. They then say so."""
    timed_out = next((rank.error for rank in ranks if _has_timed_out(rank)), None)
    waited = {rank.rank for rank in ranks if _has_given_up(rank)}
    # The launcher may have stopped some of those who waited before they could say so.
    silent = [rank for rank in ranks if rank.rank not in waited]
    last = {rank.rank: place for rank in silent if (place := _last_place(rank))}
    others = [r for r in silent if r.rank not in last or last[r.rank].wait not in FOR_ALL_RANKS]
    if not (timed_out and silent):
        return []
    line = f" ({timed_out['line']})" if timed_out["line"] else ""
    count = f"{len(waited):,} {verb([*waited], 'rank', 'ranks')}"
    message = f"{count} gave up waiting in a collective{line}."
    if len(others) == 1:
        [culprit] = others
        what = where(last[culprit.rank]) if culprit.rank in last else ""
        message += sentence(
            f" {subject(others)} did not join it" + f", and was {what}" * bool(what)
        )
        return [Finding("stuck", [culprit.rank], message, step=culprit.step, what=what)]
    if not others:
        return [Finding("stuck", [], f"{message} {describe_waiting(silent)}")]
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
    if (found := _verdict(snapshot.ranks)) is None:
        return _from_time_outs(snapshot.ranks)
    waiting, waits, (culprits, text) = found
    numbers = {rank.rank for rank in culprits}
    victims = [rank for rank in waiting if rank.rank not in numbers]
    sentences = describe_waiting(victims, waits), text, *_errors_in_flight(snapshot.ranks)
    step = lowest_step(culprits)
    what = where(place_of(culprits[0])) if culprits and culprits[0].health else ""
    return [Finding("stuck", sorted(numbers), " ".join(sentences), step=step, what=what)]


def suspects(snapshot: Snapshot) -> dict[int, str]:
    """Return the stalled ranks that the finding names, each with the reason."""
    stalled = {rank.rank for rank in snapshot.ranks if rank.state == STALLED}
    named_ranks = (
        rank for finding in (find(snapshot) if stalled else []) for rank in finding.ranks
    )
    return {
        rank: "the others wait for it in a collective" for rank in named_ranks if rank in stalled
    }
