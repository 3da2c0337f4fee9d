"""How long the Ranks tab keeps a person waiting, in a real TensorBoard and a real browser."""

import contextlib
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import tbmux
from benchmarks.measure import Row, duration, megabytes
from benchmarks.simulated import TAGS, Writer, noisy_scalars
from tests.support.processes import eventually
from tests.support.ranks import stock
from tests.support.ranks_tab import RanksTab, ranks_tab
from tests.support.tensorboard import Server

RANKS, STEPS, REPEATS, STARTS = 1024, 1000, 3, 31
SPIKING_RANK, KINDS_OF_NOISE = 700, 61

# These run in the tab's frame, so that the time to drive the browser does not count.
_UNTIL_DRAWN = """async (body, began) => {
    do await new Promise(requestAnimationFrame);
    while (document.querySelector(".screen")?.ariaBusy !== "false");
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
}"""
_CHANGE = f"""(control, value) => {{
    const began = performance.now();
    control.value = value;
    control.dispatchEvent(new Event("change"));
    return ({_UNTIL_DRAWN})(null, began);
}}"""
_NEXT_REFRESH = """async (plot) => {
    performance.setResourceTimingBufferSize(10_000);
    await new Promise((done) => plot.once("plotly_afterplot", done));
    await new Promise(requestAnimationFrame);
    const polls = performance.getEntries().filter(({ name }) => name.includes("api/runs"));
    return (performance.now() - polls.at(-1).startTime) / 1000;
}"""
_ON_SCALARS = "#ranks&ranksView=~2e..scalars"  # the run is called "."

_WAITS = {
    "The first heat map, from the start of the tab's page": 3,
    "… of another tag": 3,
    "A zoom to nine tenths of the steps": 1,
    "… and on to a tenth": 1,
    "A refresh, after a new step on every rank": 1,
    "The Overview's first findings": None,
}
_MEMORY = "The peak memory that all this adds to TensorBoard's Python process"
_MEMORY_BEFORE = "… which before had"


def _write(run: Path, steps: int) -> list[Writer]:
    writers = [Writer(run, rank, RANKS) for rank in range(RANKS)]
    for seed in range(KINDS_OF_NOISE):
        records = noisy_scalars(range(steps), seed)
        for writer in writers[seed::KINDS_OF_NOISE]:
            is_spiking = writer.header.rank == SPIKING_RANK
            writer.write(noisy_scalars(range(steps), seed, steps // 2) if is_spiking else records)
    return writers


@contextlib.contextmanager
def _loaded_server(run: Path, steps: int) -> Iterator[Server]:
    """Start TensorBoard, and let its own loader finish, which would take one of the cores."""
    server = Server(run, "rust", "--samples_per_plugin=", "--reload_interval=5")
    try:
        eventually(lambda: server.scalars(TAGS[0])[-1][0] >= steps - 1, seconds=600)
        yield server
    finally:
        server.stop()


def _waits(tab: RanksTab, writers: list[Writer], steps: int, new_step: int) -> Iterator[float]:
    """Do what `_WAITS` lists, in its order."""
    yield tab.frame.locator("body").evaluate(_UNTIL_DRAWN, 0)
    tab.says(f"Rank {SPIKING_RANK}: ")
    yield tab.field("Tag").evaluate(_CHANGE, TAGS[3])
    yield tab.field("From step").evaluate(_CHANGE, steps // 10)
    yield tab.field("From step").evaluate(_CHANGE, steps * 9 // 10)
    tab.button("Reset zoom").click()
    tab.settle()
    records = noisy_scalars([new_step], 0)
    for writer in writers:
        writer.write(records)
    yield tab.plot.evaluate(_NEXT_REFRESH)
    tab.open("Overview")
    yield tab.frame.locator("body").evaluate(f"() => ({_UNTIL_DRAWN})(null, performance.now())")


def _visits(run: Path, steps: int, ranks: str) -> dict[str, float]:
    writers, figures = _write(run, steps), defaultdict(list)
    for repeat in range(REPEATS):
        tbmux.merge(run, ranks=ranks)
        os.sync()
        with _loaded_server(run, steps) as server:
            figures[_MEMORY_BEFORE].append(before := megabytes(server.pid, "VmRSS"))
            with ranks_tab(server, _ON_SCALARS) as tab:
                tab.page.set_default_timeout(300_000)
                waits = _waits(tab, writers, steps, steps + repeat)
                for work, wait in zip(_WAITS, waits, strict=True):
                    figures[work].append(wait)
            figures[_MEMORY].append(megabytes(server.pid, "VmHWM") - before)
    return {work: statistics.median(own) for work, own in figures.items()}


def heat_maps(scratch: Path) -> Iterator[Row]:
    usual = _visits(scratch / "usual", STEPS, "all")
    for work, target in _WAITS.items():
        verdict = () if target is None else (f"{target} s", usual[work] <= target)
        yield Row(work, duration(usual[work]), "", "", *verdict)
    yield Row(_MEMORY, f"{usual[_MEMORY]:.0f} MB", "", "", "under 300 MB", usual[_MEMORY] < 300)
    yield Row(_MEMORY_BEFORE, f"{usual[_MEMORY_BEFORE]:.0f} MB", "", "")

    # The tab does not read the stream. With all ranks in it, it would be 5 GB.
    long = _visits(scratch / "long", 10 * STEPS, "0-7")
    for work in (*_WAITS, _MEMORY):
        figure = long[work]
        ours = f"{figure:.0f} MB" if work == _MEMORY else duration(figure)
        ratio = figure / usual[work]
        cells = f"Ten times the steps: {work}", ours, "", f"{ratio:.1f} times"
        yield Row(*cells, "10 times", ratio <= 10)


def _seconds_to_start(logdir: Path, site: Path, *, has_tab: bool) -> float:
    """Time TensorBoard until it has told a browser which tabs there are."""
    line = [sys.executable, "-m", "tensorboard.main", f"--logdir={logdir}"]
    line += ["--host=127.0.0.1", "--port=0"]
    env, began = {**os.environ, "PYTHONPATH": str(site)}, time.perf_counter()
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=env) as server:
        try:
            url = next(w for text in server.stderr for w in text.split() if "127.0.0.1" in w)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            tabs = json.load(direct.open(f"{url}data/plugins_listing"))
            seconds = time.perf_counter() - began
        finally:
            server.terminate()
    if ("ranks" in tabs) != has_tab:
        raise SystemExit(f"TensorBoard has the tabs {sorted(tabs)}")
    return seconds


def start(scratch: Path) -> Iterator[Row]:
    for number in range(20):
        stock(scratch / "runs" / str(number), range(100))
    # Metadata that comes first on the path hides the installed one, and its entry point.
    for name in ("with", "without"):
        (scratch / name).mkdir()
    hiding = scratch / "without" / "tbmux-0.dist-info"
    hiding.mkdir()
    (hiding / "METADATA").write_text(importlib.metadata.distribution("tbmux").read_text("METADATA"))
    pairs = [
        (
            _seconds_to_start(scratch / "runs", scratch / "with", has_tab=True),
            _seconds_to_start(scratch / "runs", scratch / "without", has_tab=False),
        )
        for _ in range(STARTS)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    longer = statistics.median(one / other for one, other in pairs) - 1
    cells = duration(ours), f"without the tab {duration(theirs)}", f"{longer:+.1%}"
    yield Row("TensorBoard's start on 20 stock runs", *cells, "at most 5%", longer <= 0.05)
