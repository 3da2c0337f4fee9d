"""How long the Samples view keeps a listener waiting, in a real TensorBoard and a real browser."""

import io
import json
import os
import shutil
import statistics
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
from tensorboard.compat.proto import summary_pb2

import tbmux
from benchmarks.measure import Row, duration, megabytes
from benchmarks.simulated import Writer, scalars
from tbmux._format import events
from tbmux._kinds.scalars import ScalarEncoder
from tests.support.ranks_tab import RanksTab, ranks_tab
from tests.support.tensorboard import Server

UTTERANCES, STEPS, RANKS, RUNS = 600, 100, 4, ["today", "yesterday", "baseline"]
RATE, SECONDS, STRIDE, REPEATS = 16_000, 2, 100, 3

# These run in the tab's frame, so that the time to drive the browser does not count.
_UNTIL_DRAWN = """async (body, began) => {
    const bottom = () => document.querySelector(".table").getBoundingClientRect().bottom;
    const isInView = (image) => image.getBoundingClientRect().top < bottom();
    const images = () => [...document.querySelectorAll(".samples img")].filter(isInView);
    do await new Promise(requestAnimationFrame);
    while (document.querySelector(".screen")?.ariaBusy !== "false" || !images().length
        || !images().every((image) => image.naturalWidth));
    await new Promise(requestAnimationFrame);
    return (performance.now() - began) / 1000;
}"""
_UNTIL_HEARD = f"""async (body) => {{
    await ({_UNTIL_DRAWN})(body, 0);
    const audio = document.querySelector("audio");
    audio.muted = true;
    await audio.play();
    audio.pause();
    return performance.now() / 1000;
}}"""
_SLIDE = f"""(slider, place) => {{
    const began = performance.now();
    slider.value = place;
    slider.dispatchEvent(new Event("input"));
    return ({_UNTIL_DRAWN})(null, began);
}}"""

_WAITS = {
    "The first rows of three runs are drawn and a clip plays, from the start of the tab's page": 2,
    "A move of the slider, with a column for each run": 0.5,
    "… with three steps as columns": 0.5,
}
_MEMORY = "The peak memory of TensorBoard's Python process"


def _clip(seconds: float, seed: int) -> bytes:
    """Return the part of a `Summary.Value` that follows its tag."""
    at, file = np.arange(round(seconds * RATE)) / RATE, io.BytesIO()
    noise = np.random.default_rng(seed).normal(0, 0.01, len(at))
    soundfile.write(file, np.sin(at * (900 + 40 * seed)) / 3 + noise, RATE, format="WAV")
    audio = summary_pb2.Summary.Audio(encoded_audio_string=file.getvalue())
    return bytes(summary_pb2.Summary.Value(audio=audio).SerializeToString())


def _write(run: Path, steps: int) -> None:
    """Write a job that shuffles its validation set. Only a hundred steps have whole clips."""
    writers, dice = [Writer(run, rank, RANKS) for rank in range(RANKS)], np.random.default_rng(0)
    whole, short = [_clip(SECONDS, seed) for seed in range(37)], _clip(0.02, 0)
    encoder = ScalarEncoder()

    def clip(tag: str, step: int, content: bytes) -> bytes:
        named = summary_pb2.Summary.Value(tag=tag).SerializeToString()
        return events.value_record(time.time(), step, named, content)

    for place in range(steps):
        step, is_whole = (place + 1) * STRIDE, (place + 1) % (steps // STEPS) == 0
        for writer, own in zip(
            writers, dice.permutation(UTTERANCES).reshape(RANKS, -1), strict=True
        ):
            names = [f"Speaker_{number % 7}/LJ012-{number:04d}" for number in own]
            errors = [x for name in names for x in (f"{name}_mcd", dice.random(), step, 0.0)]
            records = [scalars(range(step - STRIDE, step)), encoder.encode(errors).data]
            for number, name in zip(own, names, strict=True):
                made = whole[(number + place) % len(whole)] if is_whole else short
                records.append(clip(f"{name}_generated", step, made))
                if not place:
                    text = events.string_value(f"{name}_text/text_summary", "text", b"Some words.")
                    records.append(events.value_record(time.time(), step, text))
                    records.append(clip(f"{name}_original", step, whole[number % len(whole)]))
            writer.write(b"".join(records))
    for writer in writers:
        writer.close()


def _prepare(logdir: Path, steps: int) -> None:
    """Make three merged runs. They share their rank files, and the tab needs no stream."""
    _write(logdir / RUNS[0], steps)
    for name in RUNS[1:]:
        shutil.copytree(logdir / RUNS[0], logdir / name, copy_function=os.link)
    for name in RUNS:
        tbmux.merge(logdir / name)
        for stream in (logdir / name).glob("*tfevents*"):
            os.truncate(stream, 0)  # TensorBoard's loader would take a core for minutes
    os.sync()


def _waits(tab: RanksTab, steps: int) -> Iterator[float]:
    """Do what `_WAITS` lists, in its order. The rows are sorted by a number all along."""
    yield tab.frame.locator("body").evaluate(_UNTIL_HEARD)
    for columns, places in [("runs", (70, 10, 40, 41, 90)), ("steps", (20, 80, 50, 51, 30))]:
        tab.field("Columns").select_option(columns)
        tab.frame.locator("body").evaluate(_UNTIL_DRAWN, 0)
        moves = (place * steps // STEPS - 1 for place in places)
        yield statistics.median(tab.field("Step").evaluate(_SLIDE, place) for place in moves)


def _visits(logdir: Path, steps: int) -> dict[str, float]:
    _prepare(logdir, steps)
    figures = defaultdict(list)
    settings = json.dumps({"columns": "runs", "others": RUNS[1:], "sort": "mcd"})
    link = f"#ranks&ranksView={RUNS[0]}.{urllib.parse.quote(settings).replace('%', '~')}.samples"
    for _ in range(REPEATS):
        server = Server(logdir, "rust", "--samples_per_plugin=", "--reload_interval=5")
        try:
            with ranks_tab(server, address=link) as tab:
                for work, wait in zip(_WAITS, _waits(tab, steps), strict=True):
                    figures[work].append(wait)
            figures[_MEMORY].append(megabytes(server.pid, "VmHWM"))
        finally:
            server.stop()
    shutil.rmtree(logdir)
    return {work: statistics.median(own) for work, own in figures.items()}


def listening(scratch: Path) -> Iterator[Row]:
    for prefix, steps in [("", STEPS), ("Ten times the steps: ", 10 * STEPS)]:
        found = _visits(scratch / "runs", steps)
        for work, target in _WAITS.items():
            yield Row(
                prefix + work, duration(found[work]), "", "", f"{target} s", found[work] <= target
            )
        memory = found[_MEMORY]
        yield Row(prefix + _MEMORY, f"{memory:.0f} MB", "", "", "under 300 MB", memory < 300)
