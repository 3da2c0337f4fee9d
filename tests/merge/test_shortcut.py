"""A short trial is published without a merge, and nobody can tell."""

import random
import shutil

import pytest
import torch

import tbmux
from tbmux._format import names
from tbmux._merge import shortcut
from tests.support import streams
from tests.support.ranks import curve, stock

SIMPLE = [
    lambda writer, step: writer.add_scalar("loss", step / 7, step),
    lambda writer, step: writer.add_scalar("exact", 0.5, step, double_precision=True, weight=0),
    lambda writer, step: writer.add_scalars("both/../x", {"a": step, "b/c": -step}, step),
    lambda writer, step: writer.add_image("image", torch.rand(3, 2, 2), step),
    lambda writer, step: writer.add_audio("clip", torch.rand(9), step),
    lambda writer, step: writer.add_histogram("histogram", torch.rand(9), step),
    lambda writer, step: writer.add_text("text", f"{step}", step),
    lambda writer, step: writer.add_mesh("mesh", torch.rand(1, 3, 3), global_step=step),
    lambda writer, step: writer.add_hparams({"lr": step}, {"score": step}, run_name=f"{step}"),
]
NOT_SIMPLE = {
    "going back": lambda writer: writer.add_scalar("loss", 1, -5),
    "accumulating": lambda writer: writer.add_scalar("sum", 1, 1, accumulate=True),
    "one tag for two kinds": lambda writer: writer.add_audio("loss", torch.rand(9), 99),
    "an embedding": lambda writer: writer.add_embedding(torch.rand(2, 2)),
    "a layout": lambda writer: writer.add_custom_scalars({}),
    "a fingerprint": lambda writer: writer.add_fingerprint("weights", torch.ones(1)),
    "a printed line": lambda writer: tbmux.get_logger(writer.log_dir).info("hello"),
    "a stock file": lambda writer: stock(writer.log_dir, [1]),
    "a directory in the way": lambda writer: stock(f"{writer.log_dir}/session", [1]),
}


def everything(run):
    directories = {path.parent for path in run.rglob("*tfevents.tbmux*")}
    return {str(path.relative_to(run)): streams.shown(path) for path in directories}


def merged_from_scratch(run):
    copy = shutil.copytree(run / "ranks", run.with_name("scratch") / "ranks").parent
    [summary] = tbmux.merge(copy)
    return everything(copy), summary


def trial(run, seed, steps=range(12), then=lambda _: None):
    dice = random.Random(seed)
    with tbmux.SummaryWriter(run) as writer:
        for step in steps:
            for log in [SIMPLE[0], *dice.sample(SIMPLE[1:], 2)]:
                log(writer, step)
        then(writer)


@pytest.mark.parametrize("seed", range(5))
def test_it_shows_what_a_merge_would_and_later_merges_only_append(run, seed):
    trial(run, seed)
    assert not (run / names.STATE_FILE).exists()
    shown, published = everything(run), {p: p.read_bytes() for p in run.rglob("*tfevents*")}
    if seed % 2:
        tbmux.merge(run)
        assert {path: path.read_bytes() for path in run.rglob("*tfevents*")} == published
    else:
        trial(run, seed, range(12, 15), NOT_SIMPLE["accumulating"])
        assert all(path.read_bytes().startswith(data) for path, data in published.items())
        shown = everything(run)
    expected, summary = merged_from_scratch(run)
    [adopted] = tbmux.merge(run)
    assert (shown, adopted.points, adopted.clips) == (expected, summary.points, summary.clips)


@pytest.mark.parametrize("name", NOT_SIMPLE)
def test_anything_else_gets_a_merge(run, name):
    def then(writer):
        writer.add_hparams({}, {"score": 1}, run_name="session")
        NOT_SIMPLE[name](writer)

    trial(run, 0, range(2), then)
    assert (run / names.STATE_FILE).exists()
    assert everything(run) == merged_from_scratch(run)[0]


@pytest.mark.parametrize("size", [None, 0, 100])
def test_a_stream_that_is_not_whole_is_rebuilt(run, size):
    with tbmux.SummaryWriter(run) as writer:
        for step in range(9):
            writer.add_scalars("x", {"a": step}, step)
    stream = streams.stream(run / "x_a")
    stream.unlink() if size is None else stream.write_bytes(stream.read_bytes()[:size])
    tbmux.merge(run)
    assert streams.shown(run / "x_a") == {"x": curve(range(9))}


def test_a_merge_that_begins_meanwhile_leaves_one_stream(run, monkeypatch):
    def after_a_merge(*arguments):
        monkeypatch.undo()
        content = shortcut.streams_of(*arguments)
        tbmux.merge(run)
        streams.stream(run).rename(run / names.stream(1))  # as if that were a second ago
        return content

    monkeypatch.setattr(shortcut, "streams_of", after_a_merge)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
    assert [bool(path.stat().st_size) for path in streams.streams(run)] == [False, False, True]
    assert streams.shown(run) == {"x": curve([1])}
