"""`tbmux status` of one run, for people."""

import textwrap
from collections import Counter
from collections.abc import Callable

import click

from tbmux._cli.text import WIDTH, aligned, counted, duration, one_line, short
from tbmux._report.status import Status
from tbmux._store import DEAD, FINISHED, MISSING, RUNNING, STALLED, RankState, describe_ranks

MAX_ROWS = 32
"""With more ranks than this, only those that need attention are listed."""

_MAX_FINDINGS = 5
_HOST_WIDTH = 20


def _headline(status: Status) -> list[str]:
    states = Counter(rank.state for rank in status.ranks)
    order = (RUNNING, FINISHED, STALLED, DEAD, MISSING)
    progress = []
    if status.step is not None:
        progress.append(
            f"step {status.step:,}" + (f" of {status.total_steps:,}" if status.total_steps else "")
        )
    if status.elapsed_seconds is not None:
        progress.append(f"{duration(status.elapsed_seconds)} elapsed")
    if status.eta_seconds is not None and states[RUNNING]:
        progress.append(f"about {duration(status.eta_seconds)} to go")
    counts = ", ".join(f"{states[state]:,} {state}" for state in order if states[state])
    return [f"{counted(len(status.ranks), 'rank')}: {counts}", ", ".join(progress)]


def _table(ranks: list[RankState]) -> list[str]:
    def cells(rank: RankState) -> tuple[str, ...]:
        host = one_line(rank.host or "-")
        return (
            str(rank.rank),
            host if len(host) <= _HOST_WIDTH else f"{host[: _HOST_WIDTH - 2]}..",
            rank.state,
            "-" if rank.step is None else f"{rank.step:,}",
            "-" if rank.steps_per_second is None else f"{rank.steps_per_second:,.2f}",
            duration(rank.idle_seconds),
        )

    return aligned(
        [("rank", "host", "state", "step", "steps/s", "idle"), *map(cells, ranks)], "><<>>>"
    )


def _named(ranks: list[int]) -> str:
    listed = textwrap.shorten(describe_ranks(ranks).replace(",", ", "), 200)
    return f"Rank{'s' * (len(ranks) > 1)} {listed}"


def _findings(status: Status) -> list[str]:
    def having(test: Callable[[RankState], object]) -> list[int]:
        return [rank.rank for rank in status.ranks if test(rank)]

    found = []
    if dead := having(lambda rank: rank.state == DEAD):
        found.append(f"{_named(dead)} died: killed, or crashed.")
    for rank, reason in list(status.suspects.items())[:_MAX_FINDINGS]:
        found.append(f"Rank {rank} seems to have stalled the job: {reason}.")
    if (stalled := having(lambda rank: rank.state == STALLED)) and not status.suspects:
        timers = {rank.open_timer for rank in status.ranks if rank.state == STALLED}
        where = (
            f", in the timer {next(iter(timers))!r}"
            if len(timers) == 1 and None not in timers
            else ""
        )
        if len(stalled) > 1 and not having(lambda rank: rank.state in (RUNNING, DEAD)):
            found.append(f"The job is stalled{where}, and no rank stands out.")
        else:
            found.append(f"{_named(stalled)} stalled: alive, but logging nothing{where}.")
    if firsts := [
        (place.step, r.rank, place.tag) for r in status.ranks if (place := r.first_nonfinite)
    ]:
        step, rank, tag = min(firsts)
        still = having(lambda rank: rank.still_nonfinite)
        now = (
            f"{_named(still)}: a latest value is not finite."
            if still
            else "All latest values are finite."
        )
        found.append(f"First NaN or inf: {tag!r} on rank {rank} at step {step:,}. {now}")
    found += [
        f"Rank {s.rank} is a straggler: {s.timer!r} takes {s.ratio:,.1f} times the others' median."
        for s in status.stragglers[:_MAX_FINDINGS]
    ]
    if missing := having(lambda rank: rank.state == MISSING):
        found.append(f"{_named(missing)}: nothing written in this launch.")
    return found


def _needing_attention(status: Status) -> list[RankState]:
    named = {*status.suspects, *(straggler.rank for straggler in status.stragglers)}

    def urgency(rank: RankState) -> int:
        tests = (
            rank.state == DEAD,
            rank.rank in named,
            rank.first_nonfinite,
            rank.state == STALLED,
            True,
        )
        return next(at for at, test in enumerate(tests) if test)

    return sorted((rank for rank in status.ranks if urgency(rank) < 4), key=urgency)


def render(run: str, status: Status) -> str:
    """Return the whole report."""
    lines = [click.style(one_line(short(run)), bold=True), *_headline(status)]
    listed = status.ranks if len(status.ranks) <= MAX_ROWS else _needing_attention(status)
    if listed:
        shown = listed if listed is status.ranks else listed[: MAX_ROWS // 2]
        lines += ["", *_table(shown)]
        if len(shown) < len(listed):
            lines.append(f"and {len(listed) - len(shown):,} more; --json lists every rank")
    else:
        lines += ["", "No rank needs attention; --json lists them all."]
    if findings := _findings(status):
        lines += [
            "",
            *(textwrap.fill(one_line(f), WIDTH, subsequent_indent="  ") for f in findings),
        ]
    return "\n".join(lines)
