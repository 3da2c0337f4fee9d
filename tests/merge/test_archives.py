"""Runs of which someone has kept only the merged stream."""

import os
import shutil

import pytest
import torch

import tbmux
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve


def table(run):
    points = tbmux.read_scalars(run).groupby("tag")
    return {tag: list(zip(found.step, found.value, strict=True)) for tag, found in points}


@pytest.fixture(params=["copied", "copied with its state", "rank files deleted"])
def archive(request, run, tmp_path):
    """A run whose stream has a correction, a cut and a sub-run."""
    old = [RankFile(run, rank).curve("x", range(6), 2 * rank) for rank in range(2)]
    old[0].scalars({"y": 7.0}, 1, run="sub").media("audio", "clip", 1, b"RIFF")
    for file in old:
        file.close()
    tbmux.merge(run)
    RankFile(run, 0, launch="two", after=old[:1]).curve("x", [3, 4], 50).close()
    tbmux.merge(run)
    if request.param == "rank files deleted":
        shutil.rmtree(run / "ranks")
        return run
    left_out = ["ranks"] + [".tbmux"] * (request.param == "copied")
    return shutil.copytree(run, tmp_path / "kept", ignore=shutil.ignore_patterns(*left_out))


def test_it_exports_under_its_shown_tags(archive, tmp_path):
    scalars = {tag: points for tag, points in streams.shown(archive).items() if "x" in tag}
    assert scalars["workers/x/rank1"] == curve(range(3), 2)
    inner = {f"sub/{tag}": points for tag, points in streams.shown(archive / "sub").items()}
    assert (table(archive), inner["sub/y"]) == (scalars | inner, [(1, 7)])
    result = cli("export", archive, "--media", tmp_path / "media")
    assert "its merged stream is read" in result.stderr
    assert [path.read_bytes() for path in tmp_path.glob("media/clip_rank0-*/*")] == [b"RIFF"]


def test_a_resume_continues_it(archive):
    kept = streams.stream(archive).read_bytes()
    for rank in range(2):
        new = RankFile(archive, rank, launch="three", started=5000.0)
        new.curve("x", [3, 4, 5], 100 + 2 * rank).close()
    tbmux.merge(archive)
    assert tbmux.merge(archive, rebuild=True)[0].warnings == ()
    shown = streams.shown(archive)
    assert shown["x"] == curve(range(3), 1) + curve([3, 4, 5], 101)
    assert (shown["clip/rank0"], streams.shown(archive / "sub")["y"]) == ([(1, b"RIFF")], [(1, 7)])
    assert streams.streams(archive)[0].read_bytes() == kept


def test_it_outlasts_rebuilds_with_its_embeddings_and_export_says_where_it_is(run):
    for step in (1, 2):
        with tbmux.SummaryWriter(run) as writer:
            writer.add_scalar("x", float(step), step)
            writer.add_embedding(torch.ones(2, 2), global_step=step)
        if step == 1:
            shutil.rmtree(run / "ranks")
            shutil.rmtree(run / ".tbmux")
    tbmux.merge(run, rebuild=True)
    assert streams.shown(run)["x"] == curve([1, 2])
    assert (run / "projector_config.pbtxt").read_text().count("tensor_name") == 2
    assert f"{streams.streams(run)[0]} is an earlier stream" in cli("export", run).stderr
    assert table(streams.streams(run)[0]) == {"x": curve([1])}


def test_what_the_docs_say_can_be_deleted(run, tmp_path):
    for rank in range(2):
        RankFile(run, rank).curve("x", range(3), rank).media("audio", "a", 1, b"RIFF").close()
    tbmux.merge(run, plain_tags=True)
    shown = streams.shown(run)
    streams.stream(run).unlink()
    tbmux.merge(run)
    assert streams.shown(run) == shown

    shutil.copytree(run, tmp_path / "archive", ignore=shutil.ignore_patterns("ranks"))
    assert streams.shown(tmp_path / "archive") == shown
    for command in (["status"], ["logs"], ["export", "--reduced"], ["merge", "--no-plain-tags"]):
        cli(*command, tmp_path / "archive", status=1)

    shutil.rmtree(run / ".tbmux")
    tbmux.merge(run)
    assert "a/rank1" in streams.shown(run)


def test_a_stream_does_not_say_where_its_run_is(run, tmp_path):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalars("x", {"a": 1}, 1)
        writer.add_embedding(torch.ones(2, 2))
    published = [*run.rglob("*tfevents*"), run / "projector_config.pbtxt"]
    assert [tmp_path.name.encode() in path.read_bytes() for path in published] == [False] * 3


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_after_a_resume_the_streams_can_be_deleted_too(archive, monkeypatch, has_hard_links):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", lambda *_: os.close(-1))
    RankFile(archive, 0, launch="three", started=5000.0).curve("x", [5, 6]).close()
    tbmux.merge(archive)
    shown = streams.shown(archive), streams.shown(archive / "sub")
    assert ([step for step, _ in shown[0]["x"]], shown[1]["y"]) == ([*range(7)], [(1, 7)])
    for path in list(archive.rglob("events.out.tfevents.tbmux.*")):
        path.unlink()
    shutil.rmtree(archive / ".tbmux")
    assert tbmux.merge(archive)[0].warnings == ()
    assert (streams.shown(archive), streams.shown(archive / "sub")) == shown
