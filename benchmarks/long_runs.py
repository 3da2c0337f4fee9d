"""Costs that show only in a long or a wide run, on files that real writers wrote."""

import logging
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas

import tbmux
from benchmarks.measure import TBMUX, Row, duration, merged_files, undo_merge
from benchmarks.simulated import TAGS
from tbmux._board import logs
from tbmux._board.runs import OpenRun
from tbmux._reader.files.discover import list_runs

REPEATS = 3
PRINTS = 200_000


def log_lines(run: Path, count: int) -> None:
    """Log a line a second, by a clock that is set ahead. So each is in a record of its own."""
    logger, handler = logging.Logger("train"), tbmux.LogHandler(run)
    logger.addHandler(handler)
    now = time.time() - count
    clock = mock.patch.multiple(time, time=lambda: now, time_ns=lambda: int(now * 1e9))
    with clock, tbmux.SummaryWriter(run, auto_merge=False):
        for step in range(count):
            logger.info("step %d: loss %.4f, %d samples a second", step, 1 / (step + 1), step % 997)
            handler.flush()
            now += 1


def log_scalars(run: Path, ranks: int, tags: list[str], steps: int) -> None:
    """Log noise on each rank, and flush every 100 steps."""
    for rank in range(ranks):
        values = np.random.default_rng(rank).normal(1, 0.1, (steps, len(tags))).tolist()
        with tbmux.SummaryWriter(run, rank=rank, world_size=ranks, auto_merge=False) as writer:
            for step, row in enumerate(values):
                for tag, value in zip(tags, row, strict=True):
                    writer.add_scalar(tag, value, step)
                if step % 100 == 99:
                    writer.flush()


def cpu_seconds(*arguments: object) -> float:
    """Run `tbmux`, and return the CPU time of the whole command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*TBMUX, *map(str, arguments)], capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def merge_from_scratch(run: Path) -> float:
    undo_merge(run)
    return cpu_seconds("merge", run)


def medians(*measures: Callable[[], float], repeats: int = REPEATS) -> list[float]:
    """Take turns, so that a busy moment of the machine falls on all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def share(work: str, ours: float, peer: str, theirs: float, limit: float) -> Row:
    cells = duration(ours), f"{peer} {duration(theirs)}", f"{ours / theirs:.2f} times"
    return Row(work, *cells, f"under {limit:g}", ours / theirs < limit)


def check(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise SystemExit(f"found {found:,} {what}, and not {expected:,}")


# The pause lets the store thread save the last lines, which is part of their cost.
_PRINTER = f"""
import sys, time, torch
time.sleep(1)
began = time.process_time()
for step in range({PRINTS}):
    print("step", step, "loss", 1.5)
time.sleep(1)
print((time.process_time() - began) / {PRINTS}, file=sys.stderr)
"""


def printing(scratch: Path) -> Iterator[Row]:
    run, environment = scratch / "run", os.environ | {"TBMUX_RANK": "0", "TBMUX_WORLD_SIZE": "1"}
    environment.pop("PYTHONUNBUFFERED", None)

    def per_line(*launcher: object) -> float:
        shutil.rmtree(run, ignore_errors=True)
        line = [*map(str, launcher), sys.executable, "-c", _PRINTER]
        with (scratch / "out").open("w") as file:
            done = subprocess.run(
                line, stdout=file, stderr=subprocess.PIPE, env=environment, check=True
            )
        return float(done.stderr.split()[-1])

    plain, ours = medians(per_line, lambda: per_line(*TBMUX, "run", "--log-dir", run, "--"))
    check(subprocess.check_output([*TBMUX, "logs", run]).count(b" loss "), PRINTS, "saved lines")
    yield share("`print` to a file under `tbmux run`, CPU a line", ours, "plain Python", plain, 10)


def page_seconds(opened: OpenRun, lines: int = logs.PAGE, **question: str) -> float:
    began = time.process_time()
    answer = logs.logs(opened, logs.LogsQuestion(run=".", **question))
    seconds = time.process_time() - began
    check(len(answer["lines"]), lines, "lines on a page")
    return seconds


def lines(scratch: Path) -> Iterator[Row]:
    short, long, count = scratch / "short", scratch / "long", 40_000
    log_lines(short, 1000)
    log_lines(long, count)
    (cost,) = medians(lambda: merge_from_scratch(long) / count)
    check(merged_files(long)[0].read_bytes().count(b" a second"), count, "merged lines")
    work = "Merge of 40,000 lines that came one a second, CPU a line"
    yield Row(work, duration(cost), "", "", "under 30 µs", cost < 30e-6)

    tbmux.merge(short)
    few, many = (OpenRun(*list_runs(str(run)).values()) for run in (short, long))
    middle = f"{int(time.time() - count / 2) * 1000}_0_0"
    usual, newest, older = medians(
        lambda: page_seconds(few),
        lambda: page_seconds(many),
        lambda: page_seconds(many, before=middle),
        repeats=21,
    )
    yield share("The newest page of those lines in the tab", newest, "of 1,000 lines", usual, 1.25)
    yield share("… a page from their middle", older, "of 1,000 lines", usual, 1.25)
    (search,) = medians(lambda: page_seconds(many, 1, text="step 7:"))
    yield Row("… a search through them all, CPU a line", duration(search / count), "", "")


def one_tag(scratch: Path) -> Iterator[Row]:
    run = scratch / "run"
    log_scalars(run, 1024, TAGS, 1000)
    cpu_seconds("merge", run)
    for name, repeats in {"Parquet": REPEATS, "CSV": 1}.items():
        file = scratch / f"points.{name.lower()}"
        of_all, of_one = medians(
            partial(cpu_seconds, "export", run, file),
            partial(cpu_seconds, "export", run, file, "--tag", TAGS[3]),
            repeats=repeats,
        )
        check(len(getattr(pandas, f"read_{name.lower()}")(file)), 1024 * 1000, "points")
        work = f"`export --tag` of one tag in ten, 10M points from 1,024 writers, {name}, CPU"
        yield share(work, of_one, "all ten", of_all, 0.25)


def many_tags(scratch: Path) -> Iterator[Row]:
    run = scratch / "run"
    log_scalars(run, 8, [f"gradient_norm/layer_{number}" for number in range(10_000)], 50)
    merge, status = medians(lambda: merge_from_scratch(run), lambda: cpu_seconds("status", run))
    yield share("`status` of 10,000 tags on 8 ranks, 50 steps, CPU", status, "the merge", merge, 1)
