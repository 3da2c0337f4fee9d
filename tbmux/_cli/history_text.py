"""`tbmux history`, for people. It names hosts and times in full, so that it can be passed on."""

import datetime
import itertools
import shlex

import click

from tbmux._cli.text import WIDTH, aligned, counted, duration, one_line, short, shortened, wrapped
from tbmux._diagnose import endings
from tbmux._diagnose.findings.finding import subject
from tbmux._diagnose.history import History, Report
from tbmux._diagnose.summary import summary
from tbmux._format.notes import Program
from tbmux._format.ranks import describe_ranks

_MAX_ROWS, _MAX_CAUSES, _MAX_NAMED, _MAX_CHANGES = 12, 5, 6, 3
_MARGIN = " " * len("CRASHED  ")
_JOINER = "\N{WORD JOINER}"  # keeps a date and its time on one line
_MEANINGS = {
    "training": "steps that still count",
    "repeated": "steps that a resume took back",
    "starting": "before a launch's first step",
    "paused": "checkpoints, validations, hangs and shutdowns",
    "down": "between launches",
}


def _moment(seconds: float, layout: str = "%Y-%m-%d %H:%M:%S %Z") -> str:
    known = min(max(seconds, 86400), 2**35)  # another writer's file may say anything
    return datetime.datetime.fromtimestamp(known).astimezone().strftime(layout)


def _first_few(items: list[str]) -> str:
    more = len(items) - _MAX_NAMED
    return ", ".join(items[:_MAX_NAMED]) + f" and {more:,} more" * (more > 0)


def _hosts(reports: list[Report]) -> list[str]:
    counts = endings.failures_by_host([report.ending for report in reports])
    return [f"{host} ({count:,})" for host, count in counts]


def _cause(reports: list[Report]) -> list[str]:
    """Describe launches that have failed alike, by the latest of them."""
    latest, ranges = reports[-1], describe_ranks([r.launch.number for r in reports]).split(",")
    cause, when = latest.ending.cause, _moment(latest.ended).replace(" ", _JOINER)
    when = f"ended at {when}" if latest.is_over else "has not ended yet"
    if len(reports) == 1:
        which = f"Launch {latest.launch.number}, which {when}."
    else:
        listed = ", ".join(["..."] * (len(ranges) > _MAX_NAMED) + ranges[-_MAX_NAMED:])
        which = f"Launches {listed}: {len(reports):,} in all. The latest {when}."
        if len(hosts := _hosts(reports)) > 1:
            which += f" Hosts: {_first_few(hosts)}."
    label = click.style(f"{latest.ending.outcome.upper():{len(_MARGIN)}}", fg="red", bold=True)
    message = wrapped(cause.message if cause else "No rank recorded a cause.", _MARGIN, _MARGIN)
    return [label + message.lstrip(" "), wrapped(which, _MARGIN, _MARGIN).replace(_JOINER, " ")]


def _failures(history: History) -> list[list[str]]:
    groups = [[history.reports[at] for at in group] for group in endings.alike(history.endings)]
    lines = [line for group in groups[:_MAX_CAUSES] for line in _cause(group)]
    if more := groups[_MAX_CAUSES:]:
        lines.append(f"and {counted(len(more), 'more cause')}; --json lists them")
    hosts = _hosts(history.reports)
    is_news = len(groups) > 1 and history.has_several_hosts
    by_host = wrapped(f"Failures by host: {_first_few(hosts)}.", "  ")
    return [lines, [by_host] * bool(hosts and is_news)]


def _time(history: History) -> list[str]:
    seconds, total = history.seconds._asdict(), sum(history.seconds) or 1
    width = max(len(duration(part)) for part in seconds.values())
    return [
        f"{name:8}  {duration(part):>{width}}  {part / total:4.0%}  {_MEANINGS[name]}"
        for name, part in seconds.items()
    ]


def _table(reports: list[Report]) -> list[str]:
    def cells(report: Report) -> list[str]:
        launch, first, last = report.launch, report.first_step, report.last_step
        culprits = report.ending.culprits
        return [
            str(launch.number),
            _moment(launch.started, "%b %d %H:%M"),
            duration(report.ended - launch.started),
            f"{launch.world_size:,}" if launch.world_size else "-",
            "-" if first is None else f"{first:,}" + f"-{last:,}" * (last != first),
            report.ending.outcome,
            one_line(subject(culprits)).replace("R", "r", 1) if culprits else "",
        ]

    heading = ["#", "started", "lasted", "ranks", "steps", "outcome", "at fault"]
    rows = [heading, *map(cells, reports[-_MAX_ROWS:])]
    room = WIDTH - sum(max(map(len, column)) + 2 for column in [*zip(*rows, strict=True)][:-1])
    lines = aligned([[*row[:-1], shortened(row[-1], room)] for row in rows], "><>>><<")
    if earlier := reports[:-_MAX_ROWS]:
        since = _moment(earlier[0].launch.started)
        lines.insert(1, f"... {len(earlier):,} before these, since {since}; --json lists them")
    return lines


def _facts(program: Program) -> dict[str, str]:
    commit = {"commit": program["commit"][:12]} if program["commit"] else {}
    return {**commit, **program["versions"]}


def _program(reports: list[Report]) -> list[str]:
    """Say what the latest launch ran, and when that last changed."""
    known = [(report.launch.number, report.program) for report in reports if report.program]
    if not known:
        return []
    changes = []
    for (_, old), (number, new) in itertools.pairwise(known):
        was = _facts(old)
        what = [f"{k} {was[k]} to {v}" for k, v in _facts(new).items() if was.get(k, v) != v]
        what += ["the command"] * (old["command"] != new["command"])
        changes += [f"Launch {number} changed {', '.join(what)}."] * bool(what)
    number, latest = known[-1]
    facts = ", ".join(f"{name} {value}" for name, value in _facts(latest).items())
    lines = [
        f"Launch {number} ran: {shlex.join(latest['command'])}",
        *[f"With {facts}."] * bool(facts),
    ]
    return [wrapped(line, "  ") for line in [*lines, *changes[: -_MAX_CHANGES - 1 : -1]]]


def render(run: str, history: History) -> str:
    """Return the whole report: what matters most, the causes, the time, and then the launches."""
    top = [click.style(one_line(short(run)), bold=True), wrapped(summary(history), "")]
    parts = [top, *_failures(history), _time(history), _table(history.reports)]
    return "\n\n".join("\n".join(part) for part in [*parts, _program(history.reports)] if part)
