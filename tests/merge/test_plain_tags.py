"""Plain tags: who asks for them, and what the model test does not see."""

import math
import shutil

import numpy as np
import pytest
import torch
import torch.utils.tensorboard
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.util.tensor_util import make_ndarray

import tbmux
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve

BAND = {"workers/x/min", "workers/x/max"}
OWN = {"workers/x/rank0", "workers/x/rank1"}


def launch(run, monkeypatch, name, *wishes):
    monkeypatch.setenv("TBMUX_LAUNCH", name)
    for rank, wish in enumerate(wishes):
        with tbmux.SummaryWriter(run, rank=rank, world_size=2, plain_tags=wish) as writer:
            writer.add_scalar("x", rank, int(name))
    return set(streams.shown(run)) - {"x", *BAND}


def values(run, tag):
    return [v for e in streams.events(streams.stream(run)) for v in e.summary.value if v.tag == tag]


def charts(run):
    layouts = values(run, "custom_scalars__config__")
    layout = layout_pb2.Layout.FromString(layouts[-1].tensor.string_val[0] if layouts else b"")
    return [chart.title for category in layout.category for chart in category.chart]


def test_any_rank_switches_them_on_none_keeps_them_and_false_goes_back(run, monkeypatch):
    assert launch(run, monkeypatch, "1", None, None) == OWN
    assert launch(run, monkeypatch, "2", False, True) == set()
    assert launch(run, monkeypatch, "3", None, None) == set()
    shutil.rmtree(run / ".tbmux")
    assert launch(run, monkeypatch, "4", None, None) == set()
    assert launch(run, monkeypatch, "5", None, False) == OWN
    assert launch(run, monkeypatch, "6", None, None) == OWN


def test_the_command_line_wins_for_good(run, monkeypatch):
    assert launch(run, monkeypatch, "1", True, True) == set()
    cli("merge", run, "--no-plain-tags")
    assert launch(run, monkeypatch, "2", True, True) == OWN
    assert "restart it" in cli("merge", run, "--plain-tags").stdout
    assert "restart it" not in cli("merge", run).stdout
    assert launch(run, monkeypatch, "3", False, False) == set()


def test_one_process_may_change_its_mind_again_and_again(run, monkeypatch):
    for wish in (True, False, True, False):
        assert launch(run, monkeypatch, "1", wish, wish) == (set() if wish else OWN)


def test_the_environment_stands_in_for_the_argument(run, monkeypatch):
    monkeypatch.setenv("TBMUX_PLAIN_TAGS", "1")
    assert launch(run, monkeypatch, "1", None, None) == set()
    assert launch(run, monkeypatch, "2", False, False) == OWN
    monkeypatch.setenv("TBMUX_PLAIN_TAGS", "plain")
    with pytest.raises(tbmux.TbmuxError, match="must be 1 or 0, not 'plain'"):
        tbmux.SummaryWriter(run)


def test_a_rank_that_logs_nothing_may_ask(run):
    RankFile(run, 1).curve("x", [1]).close()
    tbmux.SummaryWriter(run, rank=0, world_size=2, plain_tags=True).close()
    assert set(streams.shown(run)) == {"x"}


def test_ranks_and_the_tag_format_name_what_remains_for_each_rank(run):
    for rank in range(2):
        RankFile(run, rank).curve("x", [1], rank).media("audio", "a", 1, b"%d" % rank).close()
    plain = {"x", *BAND, "a"}
    for options, others in [
        ({"tag_format": "gpu{rank}/{tag}"}, {"gpu0/x", "gpu1/x", "gpu0/a", "gpu1/a"}),
        ({"plain_tags": True}, {"gpu1/a"}),
        ({"ranks": "1"}, {"gpu1/a", "gpu1/x"}),
        ({"ranks": "all", "tag_format": "default"}, {"a/rank1", *OWN}),
        ({}, {"a/rank1", *OWN}),
        ({"ranks": "default"}, {"a/rank1"}),
    ]:
        tbmux.merge(run, **options)
        assert set(streams.shown(run)) - plain == others


def test_a_band_comes_whole_when_the_ranks_first_differ_and_goes_with_that_step(run):
    files = [RankFile(run, rank).curve("x", range(5)).write() for rank in range(2)]
    for file in files:
        file.scalars({"x": math.nan}, 5).close()
    tbmux.merge(run, plain_tags=True)
    assert (set(streams.shown(run)), charts(run)) == ({"x"}, [])

    for rank, file in enumerate(files):
        file.curve("x", [6], rank).close()
    tbmux.merge(run)
    assert (streams.steps(run, "workers/x/max"), charts(run)) == ([*range(7)], ["x"])
    assert (len(values(run, "x")), len(streams.streams(run))) == (7, 1)

    for rank, file in enumerate(files):
        RankFile(run, rank, launch="two", after=[file]).curve("x", [6]).close()
    tbmux.merge(run)
    assert (set(streams.shown(run)), charts(run)) == ({"x"}, [])


def test_a_band_is_not_made_up_from_only_some_of_its_ranks(run):
    old = [RankFile(run, rank).curve("x", range(3)).close() for rank in range(2)]
    new = [RankFile(run, r, launch="two", after=[old[r]]).curve("x", [3]).close() for r in range(2)]
    tbmux.merge(run, plain_tags=True)
    old[1].path.unlink()
    for rank, file in enumerate(new):
        file.curve("x", [4], 2 * rank).close()
    tbmux.merge(run)
    shown = streams.shown(run)
    assert (shown["x"], shown["workers/x/max"]) == ([*curve(range(4)), (4, 5)], [(4, 6)])


def test_points_go_on_being_merged_if_the_writers_choice_cannot_be_met(run):
    old = [RankFile(run, rank).curve("x", [0]).close() for rank in range(2)]
    tbmux.merge(run)
    old[1].path.unlink()
    RankFile(run, 0, launch="two", after=old[:1]).note(plain_tags=True).curve("x", [1]).close()
    assert "has to wait" in cli("merge", run, status=1).stderr
    assert streams.shown(run)["x"] == curve([0, 1])


def test_late_ranks_do_not_have_an_item_written_twice(run):
    for rank, content in enumerate([b"first", b"second", b"first", b"third", b"second"]):
        RankFile(run, rank, world_size=5).note(plain_tags=True).media(
            "image", "i", 7, content
        ).close()
        tbmux.merge(run)
    [stream] = streams.streams(run)
    assert [stream.read_bytes().count(word) for word in (b"first", b"second", b"third")] == [1] * 3
    assert set(streams.shown(run)) == {"i", "i/rank1", "i/rank3"}


def test_a_live_merge_gives_the_other_ranks_their_chance_first(run):
    files = [RankFile(run, rank).note(plain_tags=True).write() for rank in range(2)]
    merger = Merger(str(run))
    for rank in (1, 0):
        files[rank].media("audio", "a", 1, b"%d" % rank).write()
        merger.merge(live=True)
    assert streams.shown(run) == {"a": [(1, b"0")], "a/rank1": [(1, b"1")]}
    assert len(values(run, "a")) == 1


def test_items_with_one_checksum_are_still_told_apart(run, monkeypatch):
    for rank in range(3):
        RankFile(run, rank, world_size=3).media("audio", "a", 1, b"%d" % (rank % 2)).close()
    monkeypatch.setattr("tbmux._merge.items._checksum", lambda _: 0)
    tbmux.merge(run, plain_tags=True)
    assert streams.shown(run) == {"a": [(1, b"0")], "a/rank1": [(1, b"1")]}


def test_pr_curves_add_up_to_the_curve_of_all_examples(run):
    labels, scores = np.random.default_rng(0).random((2, 300))
    for rank, (shard, thresholds) in enumerate(
        [(np.s_[:20], 127), (np.s_[:9], 5), (np.s_[20:], 127)]
    ):
        with tbmux.SummaryWriter(run, rank=rank, world_size=3, plain_tags=True) as writer:
            writer.add_pr_curve("pr", labels[shard] > 0.5, scores[shard], 0, thresholds)
    whole = torch.utils.tensorboard.summary.compute_curve(labels > 0.5, scores, 127)
    assert make_ndarray(values(run, "pr")[-1].tensor) == pytest.approx(whole)
    assert make_ndarray(values(run, "pr/rank1")[-1].tensor).shape == (6, 5)


def test_a_mesh_that_differs_keeps_the_parts_that_it_shares(run):
    for rank in range(3):
        with tbmux.SummaryWriter(run, rank=rank, world_size=3, plain_tags=True) as writer:
            writer.add_mesh(
                "m", torch.ones(1, 3, 3) * (rank // 2), faces=torch.tensor([[[0, 1, 2]]])
            )
    assert set(streams.shown(run)) == {"m_VERTEX", "m_FACE", "m/rank2_VERTEX", "m/rank2_FACE"}


@pytest.mark.parametrize("is_stock", [False, True])
def test_embeddings(tmp_path, run, is_stock):
    for rank in range(3):
        with (
            torch.utils.tensorboard.SummaryWriter(f"logs/rank{rank}")
            if is_stock
            else tbmux.SummaryWriter("logs", rank=rank, auto_merge=False)
        ) as writer:
            writer.add_embedding(torch.ones(2, 2) * (rank // 2), tag="e")
    tbmux.merge(tmp_path / "logs", out=run, plain_tags=True)
    config = (run / "projector_config.pbtxt").read_text()
    assert [line.split('"')[1] for line in config.splitlines() if "tensor_name" in line] in (
        ["e:00000", "e/rank2:00000"],
        ["e/rank2:00000", "e:00000"],
    )


@pytest.mark.parametrize(("plain_tags", "count"), [(False, 51_800), (True, 600)])
def test_256_ranks_of_200_tags(run, plain_tags, count):
    for rank in range(256):
        RankFile(run, rank, world_size=256).scalars({f"m{n}": rank for n in range(200)}, 0).close()
    tbmux.merge(run, plain_tags=plain_tags)
    assert len(streams.shown(run)) == count
