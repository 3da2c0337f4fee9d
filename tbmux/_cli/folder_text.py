"""`tbmux status` of a folder of runs, for people."""

from collections import Counter

import click

from tbmux._cli.text import WIDTH, aligned, counted, duration, one_line, short
from tbmux._diagnose.folders import Folder
from tbmux._diagnose.status import Status
from tbmux._reader.model.launches import DEAD, FINISHED, MISSING, RUNNING, STALLED

_LEAST_NAME_WIDTH = 20


def _cells(status: Status) -> tuple[str, ...]:
    states = Counter(rank.state for rank in status.ranks)
    worst = next(state for state in (DEAD, STALLED, RUNNING, FINISHED, MISSING) if states[state])
    some = worst in (DEAD, STALLED) and states[worst] < len(status.ranks)
    idle = (rank.idle_seconds for rank in status.ranks if rank.idle_seconds is not None)
    return (
        f"{len(status.ranks):,}",
        f"{states[worst]:,} {worst}" if some else worst,
        "-" if status.step is None else f"{status.step:,}",
        duration(status.elapsed_seconds),
        duration(min(idle, default=None)),
        status.findings[0].kind if status.findings else "",
    )


def render(path: str, folder: Folder) -> str:
    """Return the whole report."""
    rows = [
        ("ranks", "state", "step", "elapsed", "idle", "finding"),
        *map(_cells, folder.runs.values()),
    ]
    taken = sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))
    room = max(WIDTH - taken, _LEAST_NAME_WIDTH)
    # Runs of a sweep tend to differ at their ends.
    names = (n if len(n) <= room else f"..{n[2 - room :]}" for n in map(one_line, folder.runs))
    named = [(name, *row) for name, row in zip(("run", *names), rows, strict=True)]
    return "\n".join(
        [
            click.style(one_line(short(path)), bold=True),
            f"{counted(len(folder.runs), 'run')}. Name one to see its ranks.",
            "",
            *aligned(named, "<><>>><"),
        ]
    )
