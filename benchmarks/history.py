"""What the history of a job that has failed again and again costs."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import tbmux
from benchmarks.measure import TBMUX, Row, command, duration
from benchmarks.simulated import Writer, noisy_scalars
from tbmux._format import events
from tests.support.nights import ECC, error
from tests.support.simulated_jobs import FORWARD, health

LAUNCHES, RANKS, REPEATS = 200, 64, 5


def _write(run: Path) -> None:
    """Each launch logs 10 tags for 50 steps. Then one rank raises, and all others lose it."""
    ranks: list[list[Writer]] = [[] for _ in range(RANKS)]
    for number in range(LAUNCHES):
        for rank, earlier in enumerate(ranks):
            text = ECC if rank == number % RANKS else "Connection closed by peer"
            end = {"end": "crashed", "error": error(text), "health": health(FORWARD, samples=0)}
            writer = Writer(run, rank, RANKS, f"launch{number}", earlier)
            records = noisy_scalars(range(45 * number, 45 * number + 50), number * RANKS + rank)
            earlier.append(writer.write(records + events.note_record(time.time(), end)))


def many_launches(scratch: Path) -> Iterator[Row]:
    _write(run := scratch / "run")
    tbmux.merge(run)
    launches = json.loads(subprocess.check_output([*TBMUX, "history", run, "--json"]))["launches"]
    if [own["findings"][0]["ranks"] for own in launches] != [[n % RANKS] for n in range(LAUNCHES)]:
        raise SystemExit("the history names the wrong ranks")
    for work, options in [
        ("`tbmux history` of 200 crashed launches of 64 ranks", []),
        ("… with `--json`", ["--json"]),
    ]:
        costs = [command(*TBMUX, "history", run, *options) for _ in range(REPEATS)]
        seconds = statistics.median(cost.seconds for cost in costs)
        yield Row(
            work, duration(seconds), "", f"{costs[0].megabytes:.0f} MB", "under 3 s", seconds < 3
        )
