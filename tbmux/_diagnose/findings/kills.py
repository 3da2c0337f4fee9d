"""Explain ranks that have ended with no exception: by a signal, or without any trace.

A launcher stops the others with SIGTERM once one rank has gone, and a scheduler stops them all so.
So SIGTERM blames nobody, and a rank that has vanished without it is the cause. An abort in a
collective blames nobody either: gloo and NCCL abort the rank that notices the trouble.
"""

import statistics
from collections import defaultdict

from tbmux._diagnose.findings import errors, hangs
from tbmux._diagnose.findings.finding import (
    Finding,
    capital,
    lasting,
    lowest_step,
    named,
    subject,
    verb,
    where,
)
from tbmux._diagnose.findings.hangs import is_stopped
from tbmux._format.notes import HEARTBEAT_SECONDS
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED, Attempt

_EARLIER_SECONDS = 3 * HEARTBEAT_SECONDS
_MORE_MEMORY = 1.25
_MAX_SIDES = 3


def is_aborted_by_its_backend(rank: Attempt) -> bool:
    """Tell whether a thread of native code has aborted a rank that may have been waiting."""
    if rank.signal is None or rank.signal.name != "SIGABRT":
        return False
    is_in_a_collective = bool(rank.signal.place and rank.signal.place.wait)
    return rank.signal.is_from_native_thread and (is_in_a_collective or rank.still > 0)


def has_lost_a_peer(rank: Attempt) -> bool:
    """Tell whether a rank has failed only because another one had gone."""
    return bool(rank.error and errors.has_lost_a_peer(rank.error)) and not is_stopped(rank)


def _memory(rank: Attempt) -> int:
    machine = rank.health.get("machine") if rank.health else None
    return (machine["memory_bytes"] or 0) if machine else 0


def _why_killed(gone: list[Attempt], everyone: list[Attempt]) -> str:
    numbers = {rank.rank for rank in gone}
    others = [_memory(rank) for rank in everyone if rank.rank not in numbers and _memory(rank)]
    own, usual = max(map(_memory, gone)), statistics.median(others or [0])
    held = f"{verb(gone, 'It', 'The largest')} last held {own / 1e9:.2f} GB of memory"
    fatal = "" if all(rank.shows_fatal_signals for rank in gone) else "an abort, a segfault, "
    host = "a lost host, " if gone[0].is_elsewhere else ""
    if own and usual and own >= _MORE_MEMORY * usual:
        return f"{held}, against {usual / 1e9:.2f} GB on the others: look for the OOM killer."
    if own and usual and fatal:
        return (
            f"{held}, and the others {usual / 1e9:.2f} GB. tbmux could not watch its "
            "signals, so look for the one that ended it in the launcher's output."
        )
    if own and usual:
        return (
            f"{held}, and the others {usual / 1e9:.2f} GB. Unless the host was full, look for "
            f"{host}a kill or os._exit. The launcher's output has the signal."
        )
    return f"{held}. " * bool(own) + f"Look for {fatal}{host}the OOM killer or a kill."


def _is_a_whole_host(gone: list[Attempt], everyone: list[Attempt]) -> bool:
    return gone[0].host is not None and gone == [r for r in everyone if r.host == gone[0].host]


def vanished(everyone: list[Attempt]) -> list[Finding]:
    """Return the ranks that have gone without a word, if that sets them apart from the others."""
    gone = [r for r in everyone if r.state == DEAD and not (r.has_said_goodbye or r.error)]
    gone = [rank for rank in gone if rank.signal is None]
    if any(hangs.is_waiting(rank) and rank.state != DEAD for rank in everyone):
        gone = [rank for rank in gone if not rank.is_elsewhere]  # it may only hang
    # Ranks that do not react to SIGTERM live on, until the launcher kills them too.
    freshest = min((rank.silence for rank in gone), default=0.0)
    earlier = [rank for rank in gone if rank.silence - freshest >= _EARLIER_SECONDS]
    not_told = [r for r in gone if r.shows_sigterm] if any(map(is_stopped, everyone)) else []
    is_certain, gone = bool(not_told or earlier), not_told or earlier or gone
    has_a_witness = any(rank.error or rank.state in (RUNNING, STALLED) for rank in everyone)
    is_alone = len(everyone) == 1 or (len(gone) == 1 and gone[0].shows_sigterm)
    if not gone or not (is_certain or has_a_witness or is_alone):
        return []
    if len(gone) > 1 and not (is_certain or _is_a_whole_host(gone, everyone)):
        message = (
            f"{subject(gone)} were killed, and left no error. The launcher may have stopped all "
            "but one of them; its output names the first."
        )
        return [Finding("crashed", [], message, step=lowest_step(gone))]
    message = f"{subject(gone)} {verb(gone, 'was', 'were')} killed, and left no error. "
    message += _why_killed(gone, everyone)
    return [Finding("crashed", [rank.rank for rank in gone], message, step=lowest_step(gone))]


def _sides(everyone: list[Attempt]) -> list[str]:
    """Write "ranks 0, 2 in backward (train.py:9)" for each line of a collective."""
    lines, calls = defaultdict(list), {}
    for rank in everyone:
        if rank.signal and (place := rank.signal.place) and place.wait:
            lines[place.line].append(rank.rank)
            calls[place.line] = where(place)
        elif rank.error and has_lost_a_peer(rank):
            lines[errors.first_cause(rank.error)["line"]].append(rank.rank)
    return [f"{named(ranks)} {calls.get(line, f'at {line}')}" for line, ranks in lines.items()]


def aborted(everyone: list[Attempt]) -> list[Finding]:
    """Return what is known if the backend has aborted some ranks."""
    ranks = [rank for rank in everyone if is_aborted_by_its_backend(rank)]
    if not (ranks and ranks[0].signal):
        return []
    place, sides = ranks[0].signal.place, _sides(everyone)
    what = "SIGABRT" + (f" {where(place)}" if place else "")
    message = f"{subject(ranks)} {verb(ranks, 'was', 'were')} aborted by a native thread: {what}. "
    if len(sides) > 1 and place and place.wait and ranks[0].still < HEARTBEAT_SECONDS:
        message += (
            f"It looks like a mismatch of collectives, with {', and '.join(sides[:_MAX_SIDES])}."
        )
    else:
        message += (
            "Gloo does that when the collectives do not match, and NCCL when one times out, so the "
            "cause may be another rank. The job's stderr has the reason."
        )
    return [Finding("crashed", [], message, step=lowest_step(ranks), what=what)]


def stopped(ranks: list[Attempt]) -> list[Finding]:
    """Return what is left to say of ranks that were told to stop, or were all killed at once."""
    dead = [rank for rank in ranks if rank.state == DEAD and not has_lost_a_peer(rank)]
    if any(hangs.is_waiting(rank) and rank.state != DEAD for rank in ranks):
        dead = [rank for rank in dead if is_stopped(rank)]  # the others may only hang
    if not dead:
        return []
    step, were = lowest_step(dead), verb(dead, "was", "were")
    told = [rank for rank in dead if is_stopped(rank)]
    bereft = [r for r in ranks if has_lost_a_peer(r) or (r.state != DEAD and hangs.is_waiting(r))]
    if len(dead) == len(told) == 1 and 0 < len(bereft) == len(ranks) - 1:
        message = f"{subject(told)} alone was stopped by SIGTERM, and the others lost their peer."
        return [Finding("crashed", [told[0].rank], message, step=step, what="SIGTERM")]
    if told:
        message = (
            f"{subject(told)} {verb(told, 'was', 'were')} stopped by SIGTERM. "
            "Look for a time limit, a pre-emption or a kill by hand."
        )
    elif all(rank.shows_sigterm and rank.shows_fatal_signals for rank in dead):
        message = (
            f"{subject(dead)} {were} killed at once, with no SIGTERM before. "
            "Look for a lost host, a hard time limit, or a memory limit of the whole job."
        )
    else:
        message = (
            f"{subject(dead)} {were} killed, and left no error. "
            "Look for a time limit or a pre-emption, or for one rank's OOM kill or segfault."
        )
    if all(map(hangs.is_waiting, dead)):
        seconds = lasting(min(rank.still for rank in dead))
        message += f" Before that, for {seconds}: {hangs.describe_waiting(dead)}"
    unseen = [rank for rank in ranks if rank.state in (MISSING, FINISHED)]
    unseen += [rank for rank in dead if told and not is_stopped(rank)]
    if unseen:
        who = capital(named(rank.rank for rank in unseen))
        message += f" {who} may also have failed unrecorded; the launcher's output would say so."
    return [Finding("crashed", [], message, step=step)]
