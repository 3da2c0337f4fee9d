"""Tell the rank that failed first from its victims, by what each says and never by the clocks.

When one rank fails, the others lose their peer and raise too, or the launcher stops them. So a rank
with an error of its own is the cause. If there is none, `kills.py` looks at the signals. An early
stop on all ranks together is no trouble.
"""

from collections import defaultdict

from tbmux._diagnose.findings import errors, hangs, kills
from tbmux._diagnose.findings.finding import Finding, lowest_step, named, subject, verb
from tbmux._diagnose.snapshot import Snapshot
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, Attempt

_MAX_FINDINGS = 3
_SAME_STEP = 1


def _with_errors(failed: list[Attempt], everyone: list[Attempt]) -> list[Finding]:
    """Report the failed ranks that are at the lowest step, which are taken to have failed first."""
    first = lowest_step(failed)
    alike: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for rank in failed:
        if first is None or rank.step is None or rank.step <= first + _SAME_STEP:
            alike[(rank.error["type"], rank.error["line"]) if rank.error else ("", "")].append(rank)
    # What only a few ranks have is more likely the cause of what many have than the reverse.
    groups, found = sorted(alike.values(), key=len)[:_MAX_FINDINGS], []
    for ranks in groups:
        is_ctrl_c = ranks[0].error and ranks[0].error["type"] == "KeyboardInterrupt"
        how = f"{verb(ranks, 'was', 'were')} interrupted" if is_ctrl_c else "failed"
        how += " first" * (len(ranks) < len(everyone))
        what = errors.words(ranks[0].error) if ranks[0].error else ""
        message = f"{subject(ranks)} {how}" + (f": {what}" if what else ", and recorded no error.")
        numbers = [rank.rank for rank in ranks]
        found.append(Finding("crashed", numbers, message, step=lowest_step(ranks), what=what))
    return found


def find(snapshot: Snapshot) -> list[Finding]:
    """Return who failed first. After a hang, time-outs, aborts and kills are only its result."""
    ranks, has_hung = snapshot.ranks, bool(hangs.find(snapshot))
    everyone = [rank for rank in ranks if rank.state != MISSING]
    own: list[Attempt] = []
    doubtful: list[Attempt] = []  # these may also follow from a hang, or from being stopped
    for rank in everyone:
        if rank.error is None or errors.is_a_victims(rank.error):
            continue
        if len(ranks) > 1 and kills.is_aborted_by_its_backend(rank):
            continue
        is_a_watchdogs = has_hung and rank.error["type"] == "SIGABRT"
        (doubtful if is_a_watchdogs or errors.may_be_a_victims(rank.error) else own).append(rank)
    if own:
        return _with_errors(own, everyone)
    if has_hung:
        return []
    mute = [r for r in everyone if r.state == DEAD and r.has_said_goodbye and not r.error]
    return (
        _with_errors(doubtful or mute, everyone)
        or kills.vanished(everyone)
        or kills.aborted(everyone)
        or _left_behind(ranks)
        or kills.stopped(ranks)
        or _left_first(ranks)
    )


def _left_behind(ranks: list[Attempt]) -> list[Finding]:
    """Some say that they lost a peer, so the cause is a rank that says nothing."""
    victims = [rank for rank in ranks if kills.has_lost_a_peer(rank)]
    if not (victims and victims[0].error):
        return []
    words = errors.words(victims[0].error)
    for state, what in (MISSING, "wrote nothing"), (FINISHED, "ended early, without an error"):
        if gone := [rank for rank in ranks if rank.state == state]:
            message = f"{subject(gone)} {what}, and the others lost their peer: {words}"
            if state == MISSING and len(gone) > 1:
                message += " It is not known which of them failed. `tbmux run` records every rank."
                return [Finding("crashed", [], message)]
            return [
                Finding("crashed", [rank.rank for rank in gone], message, step=lowest_step(gone))
            ]
    if any(map(hangs.is_stopped, ranks)):
        return []
    message = f"{subject(victims)} failed, and no rank recorded a cause of its own: {words}"
    numbers = [rank.rank for rank in victims]
    return [Finding("crashed", numbers, message, step=lowest_step(victims), what=words)]


def _left_first(ranks: list[Attempt]) -> list[Finding]:
    """All have ended well, but too soon, and some had begun a collective that others never did.

    Gloo also counts sends and receives, so a job that has those is left alone.
    """
    issued: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    for rank in ranks:
        if not (rank.has_closed_early and rank.health):
            return []
        if any(place.wait == "exchange" for place, _ in rank.health["places"]):
            return []
        for group in rank.health.get("groups", ()):
            if group.issued is not None:
                issued[group.key][rank.rank] = group.issued
    behind, ahead = set(), set()
    for counts in issued.values():
        if (most := max(counts.values())) > min(counts.values()):
            behind |= {rank for rank, count in counts.items() if count < most}
            ahead |= {rank for rank, count in counts.items() if count == most}
    # A rank that is ahead in one group has only lost its peer there.
    first = [rank for rank in ranks if rank.rank in behind - ahead]
    if not 0 < 2 * len(first) <= len(ranks):
        return []
    message = (
        f"{subject(first)} left first, short of the job's last step, and never joined a collective "
        f"that {named(ahead)} had begun. Look for an `except` that hides its error."
    )
    return [Finding("crashed", [rank.rank for rank in first], message, step=lowest_step(first))]
