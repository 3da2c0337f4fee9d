"""A history in a few sentences, for the terminal and for the Ranks tab."""

from tbmux._diagnose import endings
from tbmux._diagnose.endings import Ending
from tbmux._diagnose.findings.finding import lasting, subject
from tbmux._diagnose.history import History


def _launches(count: int) -> str:
    return f"{count:,} {'launches' if count > 1 else 'launch'}"


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _bad_host(some: list[Ending]) -> tuple[str, int] | None:
    """Return the host that was named twice as often as any other. Chance explains less."""
    first, second, *_ = [*endings.failures_by_host(some), ("", 0), ("", 0)]
    return first if first[1] >= max(2, 2 * second[1]) else None


def _about(group: list[Ending], *, has_several_hosts: bool) -> str:
    """Write "Rank 3 on gpu-b failed twice with the same error."."""
    latest, count = group[-1], len(group)
    if latest.outcome == "killed":
        return f"All ranks were killed {_times(count)}, with no error of their own."
    is_stuck = latest.outcome == "stuck"
    verb, how = ("hung", " in the same place") if is_stuck else ("failed", " with the same error")
    how = how if count > 1 and latest.cause and latest.cause.what else ""
    if latest.culprits and len({subject(ending.culprits) for ending in group}) == 1:
        return f"{subject(latest.culprits)} {verb} {_times(count)}{how}."
    if has_several_hosts and (bad := _bad_host(group)):
        how += f", {'all' if bad[1] == count else f'{bad[1]:,}'} of them on {bad[0]}"
    return f"{_launches(count)} {verb}{how}."


def summary(history: History) -> str:
    """Say how many launches there were, what went wrong most often, and what that has cost."""
    sentences, all_endings = [f"{_launches(len(history.reports))}."], history.endings
    if groups := endings.alike(all_endings):
        commonest, several = [all_endings[at] for at in groups[0]], history.has_several_hosts
        if len(groups) > 1 and all(len(group) == 1 for group in groups):
            sentences.append(f"{len(groups):,} of them failed, each in its own way.")
        else:
            sentences.append(_about(commonest, has_several_hosts=several))
        if all_endings[-1].outcome == "stuck" and not history.reports[-1].is_over:
            sentences.append("The job is hanging now.")
        if several and (bad := _bad_host(all_endings)) and bad[1] > len(commonest):
            sentences.append(f"Ranks on {bad[0]} were named for {bad[1]:,} failures in all.")
    total = lasting(sum(history.seconds))
    if history.seconds.training or history.seconds.repeated:
        sentences.append(f"{history.goodput or 0:.0%} of {total} went to steps that count.")
    else:
        sentences.append(f"No training was logged in {total}.")
    return " ".join(sentences)
