"""Tell the rank that failed first from its victims, by what each says and never by the clocks.

When one rank fails, the others lose their peer and raise too, or the launcher stops them without
a word. So a rank with an error of its own is the cause. If there is none, a rank that was killed
while others saw it go is.
"""

from collections import defaultdict

from tbmux._diagnose.findings import errors, hangs
from tbmux._diagnose.findings.finding import Finding, subject, verb
from tbmux._diagnose.snapshot import Snapshot
from tbmux._format.health import Error
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, Attempt

_MAX_FINDINGS = 3
_SAME_STEP = 1


def _step(ranks: list[Attempt]) -> int | None:
    return min((rank.step for rank in ranks if rank.step is not None), default=None)


def _with_errors(failed: list[Attempt], everyone: list[Attempt]) -> list[Finding]:
    """Report the failed ranks that are at the lowest step, which are taken to have failed first."""
    first = _step(failed)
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
        found.append(Finding("crashed", numbers, message, step=_step(ranks), what=what))
    return found


def _killed(killed: list[Attempt], everyone: list[Attempt]) -> Finding:
    was = verb(killed, "was", "were")
    if len(killed) == len(everyone):
        cause = "Look for a time limit or a pre-emption, or for one rank's OOM kill or segfault."
    elif len(killed) == 1:
        cause = "Look for the kernel's OOM killer, a segfault or a lost host."
    else:
        cause = "The launcher may have stopped some of them; its output names the first."
    message = f"{subject(killed)} {was} killed, and left no error. {cause}"
    return Finding("crashed", [rank.rank for rank in killed], message, step=_step(killed))


def find(snapshot: Snapshot) -> list[Finding]:
    """Return who failed first. After a hang, the time-outs and kills are only its result."""
    ranks, has_hung = snapshot.ranks, bool(hangs.find(snapshot))
    everyone = [rank for rank in ranks if rank.state != MISSING]
    dead = [rank for rank in everyone if rank.state == DEAD]
    victims = [rank for rank in everyone if rank.error and errors.is_a_victims(rank.error)]
    of_victims = {rank.rank for rank in victims}
    own = [rank for rank in everyone if rank.error and rank.rank not in of_victims]
    # These may also follow from being stopped.
    doubtful = [r for r in own if r.error and errors.may_be_a_victims(r.error)]
    if len(doubtful) < len(own):
        numbers = {rank.rank for rank in doubtful}
        return _with_errors([rank for rank in own if rank.rank not in numbers], everyone)
    if own and not has_hung:
        return _with_errors(own, everyone)
    if has_hung:
        return []
    if unexplained := [rank for rank in dead if rank.has_said_goodbye and not rank.error]:
        return _with_errors(unexplained, everyone)
    killed = [rank for rank in dead if not rank.has_said_goodbye and not rank.error]
    if any(hangs.is_waiting(rank) and rank.state != DEAD for rank in everyone):
        killed = [rank for rank in killed if not rank.is_elsewhere]  # it may only hang
    if killed:
        return [_killed(killed, everyone)]
    if victims and victims[0].error:
        return _left_behind(victims, victims[0].error, ranks)
    return []


def _left_behind(victims: list[Attempt], error: Error, ranks: list[Attempt]) -> list[Finding]:
    """All who have failed say that they lost a peer, so the cause is a rank that says nothing."""
    for state, what in (MISSING, "wrote nothing"), (FINISHED, "ended early, without an error"):
        if gone := [rank for rank in ranks if rank.state == state]:
            message = (
                f"{subject(gone)} {what}, and the others lost their peer: {errors.words(error)}"
            )
            return [Finding("crashed", [rank.rank for rank in gone], message, step=_step(gone))]
    message = (
        f"{subject(victims)} failed, and no rank recorded a cause of its own: {errors.words(error)}"
    )
    return [
        Finding(
            "crashed",
            [rank.rank for rank in victims],
            message,
            step=_step(victims),
            what=errors.words(error),
        )
    ]
