"""`tbmux status` of one run, for people."""

from collections import Counter
from collections.abc import Sequence

import click

from tbmux._cli import gpu_text
from tbmux._cli.text import aligned, counted, duration, one_line, short, shortened, wrapped
from tbmux._diagnose.findings import Finding
from tbmux._diagnose.findings.finding import capital, named
from tbmux._diagnose.findings.hangs import describe_waiting
from tbmux._diagnose.status import Status
from tbmux._diagnose.timing.minutes import Bottleneck
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED, Attempt

MAX_ROWS = 32
"""With more ranks than this, only those that need attention are listed."""

MAX_FINDINGS = 8

_ROWS_OF_A_FINDING = 4
_HOST_WIDTH = 14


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
    if status.launches > 1:
        progress.insert(0, f"launch {status.launch:,} of {status.launches:,}")
    return [f"{counted(len(status.ranks), 'rank')}: {counts}", wrapped(", ".join(progress), "  ")]


def _earlier(status: Status) -> list[str]:
    """Say what became of the launches before the latest."""
    if status.launch == 1 or status.launch < status.launches:
        return []
    before = f"{status.launch - 1:,} earlier launch{'es' * (status.launch > 2)}"
    if status.earlier is None:
        return ["", f"{before} finished. `tbmux history` has more."]
    failures, number, (outcome, cause, _) = status.earlier
    how = {"stuck": "hung", "killed": "was killed"}.get(outcome, outcome)
    counts = f"{failures:,} of {before}" if failures < status.launch - 1 else before
    lines = [wrapped(f"{counts} failed; `tbmux history` has more. Launch {number:,} {how}:", "")]
    return ["", *lines, wrapped(cause.message if cause else "No cause was recorded.", "  ", "  ")]


def _table(status: Status, ranks: list[Attempt]) -> list[str]:
    def cells(rank: Attempt) -> tuple[str, ...]:
        host, machine = one_line(rank.host or "-"), rank.health and rank.health["machine"]
        cpu, memory = (machine["cpu_percent"], machine["memory_bytes"]) if machine else (None, None)
        return (
            str(rank.rank),
            shortened(host, _HOST_WIDTH),
            rank.state,
            "-" if rank.step is None else f"{rank.step:,}",
            "-" if rank.steps_per_second is None else f"{rank.steps_per_second:,.2f}",
            duration(rank.idle_seconds),
            "-" if cpu is None else f"{cpu:.0f}%",
            "-" if memory is None else f"{memory / 1e9:.1f} GB",
        )

    heading = "rank", "host", "state", "step", "steps/s", "idle", "cpu", "memory"
    return aligned([heading, *map(cells, ranks)], "><<>>>>>", is_halted=status.is_halted())


def _stalling(status: Status) -> list[str]:
    """Say what is known of a stall that no finding explains."""
    stalled = [rank for rank in status.ranks if rank.state == STALLED]
    if status.suspects:
        suspects = list(status.suspects.items())[:MAX_FINDINGS]
        return [f"Rank {rank} seems to have stalled the job: {why}." for rank, why in suspects]
    if not stalled:
        return []
    timers = {rank.open_timer for rank in stalled}
    timer = f", in the timer {timers.pop()!r}" if len(timers) == 1 and None not in timers else ""
    known = [rank for rank in stalled if rank.health]
    places = f" {describe_waiting(known)}" if known else ""
    if len(stalled) > 1 and all(rank.state not in (RUNNING, DEAD) for rank in status.ranks):
        return [f"The job is stalled{timer}, and no rank stands out.{places}"]
    who = capital(named(rank.rank for rank in stalled))
    return [f"{who} stalled: alive, but logging nothing{timer}.{places}"]


def _remarks(status: Status) -> list[str]:
    """Return what is worth knowing besides the findings."""
    kinds, ranks = {finding.kind for finding in status.findings}, status.ranks
    remarks = [] if kinds & {"stuck", "crashed"} else _stalling(status)
    firsts = [(place.step, r.rank, place.tag) for r in ranks if (place := r.first_nonfinite)]
    if firsts and "nonfinite" not in kinds:
        # Each tag has its own first, since one may count steps and another epochs.
        by_tag = {tag: f"on rank {r} at step {s:,}" for s, r, tag in sorted(firsts, reverse=True)}
        places = "; ".join(f"{tag!r} {by_tag[tag]}" for tag in sorted(by_tag)[:3])
        now = "" if any(r.still_nonfinite for r in ranks) else " All latest values are finite."
        remarks.append(f"First NaN or inf: {places}.{now}")
    if missing := [rank.rank for rank in ranks if rank.state == MISSING]:
        remarks.append(f"{capital(named(missing))}: nothing written in this launch.")
    if any(rank.error for rank in ranks):
        remarks.append("--json has each rank's traceback.")
    return remarks


def _needing_attention(status: Status) -> list[Attempt]:
    """Return the ranks of the findings, and any others that are dead or stalled."""
    states = {rank.rank: rank for rank in status.ranks}
    numbers = [rank for finding in status.findings for rank in finding.ranks[:_ROWS_OF_A_FINDING]]
    numbers += status.suspects
    if not numbers:
        numbers = [r.rank for r in status.ranks if r.state in (DEAD, STALLED)]
    return [states[number] for number in dict.fromkeys(numbers) if number in states]


def render(run: str, status: Status) -> str:
    """Return the whole report: the job, what is wrong with it, and then the ranks."""
    lines = [click.style(one_line(short(run)), bold=True), *filter(None, _headline(status))]
    if status.findings:
        lines += ["", *describe_findings(status.findings)]
    if status.bottlenecks:
        lines += ["", *_behind_their_kinds(status.bottlenecks, "yellow")]
    listed = status.ranks if len(status.ranks) <= MAX_ROWS else _needing_attention(status)
    shown = listed if listed is status.ranks else listed[: MAX_ROWS // 2]
    lines += [
        "",
        *(_table(status, shown) if shown else ["No rank needs attention; --json lists them all."]),
    ]
    if 0 < len(shown) < len(status.ranks):
        lines.append(f"and {len(status.ranks) - len(shown):,} more; --json lists every rank")
    if gpus := gpu_text.describe(status.ranks, is_large=len(status.ranks) > MAX_ROWS):
        lines += ["", *gpus]
    if remarks := _remarks(status):
        lines += ["", *(wrapped(remark, "  ") for remark in remarks)]
    return "\n".join(lines + _earlier(status))


def _behind_their_kinds(shown: Sequence[Finding | Bottleneck], colour: str) -> list[str]:
    margin = " " * (max(len(each.kind) for each in shown) + 2)
    return [
        click.style(f"{each.kind:{len(margin)}}".upper(), fg=colour, bold=True)
        + wrapped(each.message, margin, margin).lstrip(" ")
        for each in shown
    ]


def describe_findings(findings: list[Finding]) -> list[str]:
    """Return a paragraph for each of the first few findings, behind its kind."""
    lines, more = _behind_their_kinds(findings[:MAX_FINDINGS], "red"), len(findings[MAX_FINDINGS:])
    return lines + [f"and {counted(more, 'more finding')}; --json lists them"] * bool(more)
