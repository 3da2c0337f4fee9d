"""Following a job while it writes."""

import contextlib
import itertools
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from tensorboard.compat.proto import event_pb2

import tbmux
from benchmarks.measure import TBMUX, Row, check_values, duration, merged_files
from benchmarks.simulated import TAGS as SIMULATED
from benchmarks.simulated import Writer, scalars
from tbmux._format import frames
from tbmux._merge.merger import Merger

TAGS, WARM_UP, SECONDS = 10, 15, 60


def _cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    )


def _wait(condition: Callable[[], object]) -> float:
    began = time.monotonic()
    while time.monotonic() - began < 60:
        try:
            if condition():
                return time.monotonic() - began
        except (OSError, IndexError):
            pass
        time.sleep(0.05)
    raise SystemExit("a point never appeared")


def many_ranks(scratch: Path) -> Iterator[Row]:
    yield from _follow(scratch / "run", 1024, "all", cores=0.25, seconds_behind=5)


def ten_thousand_ranks(scratch: Path) -> Iterator[Row]:
    yield from _follow(scratch / "run", 10_000, "0-7", cores=1, seconds_behind=10)


def _follow(
    run: Path, ranks: int, shown: str, cores: float, seconds_behind: float
) -> Iterator[Row]:
    """One process appends to all rank files, as writers on other hosts would."""
    writers = [Writer(run, rank, ranks).write(scalars([0])) for rank in range(ranks)]
    command = shlex.join([*TBMUX, "merge", str(run), "--follow", "--ranks", shown])
    line = ["sh", "-c", f"ulimit -n 256 && exec {command}"]
    written, lags, step = {0: time.monotonic()}, [], 0

    means, read, band = [0], 0, f"workers/{SIMULATED[0]}/min".encode()

    def latest_mean() -> int:
        nonlocal read
        for stream in merged_files(run):
            with stream.open("rb") as file:
                file.seek(read)
                data = file.read()
            bounds = frames.intact_records(data).tolist()
            read += bounds[-1]
            for start, end in itertools.pairwise(bounds):
                if band in (payload := data[start + frames.HEAD : end - frames.TAIL]):
                    means.append(event_pb2.Event.FromString(payload).step)
        return max(means)

    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as follower:
        try:
            for step in range(1, WARM_UP + SECONDS):
                written[step], records = time.monotonic(), scalars([step])
                if step == WARM_UP:
                    cpu, clock = _cpu_seconds(follower.pid), written[step]
                if step > WARM_UP:  # how long the oldest step that does not show has been waiting
                    lags.append(written[step] - written[latest_mean() + 1])
                for writer in writers:
                    writer.write(records)
                time.sleep(max(written[step] + 1 - time.monotonic(), 0))
            share = (_cpu_seconds(follower.pid) - cpu) / (time.monotonic() - clock)
            _wait(lambda: latest_mean() == step)
            megabytes = _peak_megabytes(follower.pid)
        finally:
            follower.kill()
    curves = (ranks if shown == "all" else 8) + 3
    check_values(merged_files(run), curves * TAGS * (step + 1) + 1)  # so no mean was corrected
    work = f"`--follow --ranks {shown}`, {ranks:,} ranks of 10 scalars a second"
    cells = (
        f"{share:.0%} of a core, {megabytes:.0f} MB",
        "",
        f"at worst {duration(max(lags))} behind",
    )
    holds = share <= cores and megabytes < 500 and max(lags) < seconds_behind
    yield Row(work, *cells, f"{cores:.0%}, 500 MB, {seconds_behind} s", holds)
    calls = _file_system_calls(run, writers, step + 1)
    listed = ", ".join(f"{count / ranks:.1f} {name}" for name, count in calls.items())
    yield Row(
        "… file system calls for each rank and pass", f"{calls.total() / ranks:.1f}", "", listed
    )


def _file_system_calls(run: Path, writers: list[Writer], step: int) -> Counter[str]:
    merger, calls = Merger(str(run)), Counter[str]()
    for number in range(2):
        for writer in writers:
            writer.write(scalars([step + number]))
        with contextlib.ExitStack() as stack:
            for name in ("open", "fstat", "pread", "close", "stat", "scandir") * number:
                spy = stack.enter_context(mock.patch.object(os, name, wraps=getattr(os, name)))
                stack.callback(lambda name=name, spy=spy: calls.update({name: spy.call_count}))
            merger.merge(live=True)
    return calls


def latency(scratch: Path) -> Iterator[Row]:
    """Time a point from `add_scalar` to a running TensorBoard, as a second rank's mean."""
    run, direct = scratch / "run", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for loader, fast in [("default", "true"), ("Python", "false")]:
        options = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", f"--load_fast={fast}"]
        writers = [tbmux.SummaryWriter(run / loader, rank=rank, world_size=2) for rank in range(2)]
        line = [sys.executable, "-m", "tensorboard.main", f"--logdir={run / loader}", *options]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as server:
            try:
                url = next(
                    word for text in server.stderr for word in text.split() if "127.0.0.1" in word
                )

                def last_step(url: str = url) -> int:
                    return json.load(direct.open(f"{url}data/plugin/scalars/scalars?run=.&tag=x"))[
                        -1
                    ][1]

                delays = []
                for step in range(8):
                    for writer in writers[
                        : 2 if step < 4 else 1
                    ]:  # then the other rank falls silent
                        writer.add_scalar("x", 1.0, step)
                    delays.append(_wait(lambda step=step: last_step() == step))
                    time.sleep(step % 2 * 4.3)  # long enough for the merge to go idle
            finally:
                server.terminate()
        for writer in writers:
            writer.close()
        cells = (
            f"median {duration(statistics.median(delays))}",
            "",
            f"at worst {duration(max(delays))}",
        )
        work = f"From `add_scalar` to the {loader} loader, reloading each second"
        yield Row(work, *cells, "5 s and the reload", max(delays) <= 6)
