"""A history in three sentences, for the terminal and for the Ranks tab."""

from tbmux._diagnose import endings
from tbmux._diagnose.endings import Ending
from tbmux._diagnose.findings.finding import lasting, subject
from tbmux._diagnose.history import History


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def _about(group: list[Ending]) -> str:
    """Write "Rank 3 on gpu-b failed twice with the same error."."""
    latest, count = group[-1], len(group)
    if latest.outcome == "killed":
        return f"All ranks were stopped from outside {_times(count)}, as at a time limit."
    verb, how = (
        ("hung", "in the same place")
        if latest.outcome == "stuck"
        else ("failed", "with the same error")
    )
    if not (latest.cause and latest.cause.what):
        verb, how = verb.replace("failed", "died"), ""
    how = f" {how}" * (count > 1 and bool(how))
    if latest.culprits and len({subject(ending.culprits) for ending in group}) == 1:
        return f"{subject(latest.culprits)} {verb} {_times(count)}{how}."
    [(host, most), *others] = endings.failures_by_host(group) or [("", 0)]
    stands_out = most > 1 and all(most > failures for _, failures in others)
    where = f", {'all' if most == count else f'{most:,}'} of them on {host}" * stands_out
    return f"{count:,} {'launches' if count > 1 else 'launch'} {verb}{how}{where}."


def summary(history: History) -> str:
    """Say how many launches there were, what went wrong most often, and what that has cost."""
    count, all_endings = len(history.reports), history.endings
    sentences = [f"{count:,} {'launches' if count > 1 else 'launch'}."]
    if groups := endings.alike(all_endings):
        sentences.append(_about([all_endings[place] for place in groups[0]]))
        hosts = {host.name for report in history.reports for host in report.launch.hosts}
        for host, failures in endings.failures_by_host(all_endings)[:1]:
            if failures > len(groups[0]) and len(hosts) > 1:
                sentences.append(f"Ranks on {host} were named for {failures:,} failures in all.")
    total = lasting(sum(history.seconds))
    if history.seconds.training or history.seconds.repeated:
        sentences.append(f"{history.goodput or 0:.0%} of {total} went to steps that count.")
    else:
        sentences.append(f"No training was logged in {total}.")
    return " ".join(sentences)
