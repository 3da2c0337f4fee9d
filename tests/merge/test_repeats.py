"""A job of one process keeps all the values that it logs at one step, as torch's file does."""

import random

import pytest
import torch.utils.tensorboard
from tensorboard.backend.event_processing import plugin_event_accumulator
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbmux
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.processes import cli, eventually
from tests.support.ranks import RankFile

EPISODES = [(step, 10.0 * step + episode) for step in range(10) for episode in range(2)]


def kept(run, tag):
    reader = EventAccumulator(str(run), {"scalars": 0, "images": 0}).Reload()
    if tag in reader.Tags()["images"]:
        return [(image.step, image.encoded_image_string) for image in reader.Images(tag)]
    return [(point.step, point.value) for point in reader.Scalars(tag)]


def rows(run, **options):
    table = tbmux.read_scalars(run, tags="return", **options)
    return list(zip(table.step, table.value, strict=True))


def play(writer):
    with writer:
        for step, value in EPISODES:
            writer.add_scalar("return", value, step)
            writer.add_image("frame", torch.full((1, 1, 1), value / 100), step)
    return writer.log_dir


@pytest.mark.parametrize("plain_tags", [False, True])
def test_two_episodes_at_each_step(run, plain_tags):
    stock = play(torch.utils.tensorboard.SummaryWriter("stock"))
    play(tbmux.SummaryWriter(run, plain_tags=plain_tags))
    assert kept(run, "return") == kept(stock, "return") == rows(run) == EPISODES
    assert len(kept(run, "frame")) == len(kept(stock, "frame")) == 20
    assert rows(run, reduced=True) == EPISODES[1::2]
    assert len(cli("export", run).stdout.splitlines()) == 21
    cli("export", run, "--media", "media")
    assert len([*run.with_name("media").glob("*/*.png")]) == 20
    [summary] = tbmux.merge(run)
    assert (summary.points, summary.images, summary.replaced) == (20, 20, 0)


def test_each_loader_shows_what_it_does_of_torchs_file(tmp_path, serve):
    play(torch.utils.tensorboard.SummaryWriter("logs/stock"))
    play(tbmux.SummaryWriter("logs/ours"))
    for server in serve(tmp_path / "logs"):
        expected = EPISODES if server.loader == "python" else EPISODES[1::2]
        for name in ("stock", "ours"):
            eventually(lambda: server.scalars("return", name) == expected)


@pytest.mark.parametrize("seed", range(10))
def test_however_the_passes_fall(run, seed):
    dice, file = random.Random(seed), RankFile(run, 0, world_size=1)
    merger = Merger(str(run), {"plain_tags": bool(seed % 2)}, paced=False)
    logged = {tag: [] for tag in ("a", "b", "c", "picture")}
    for number in range(100):
        tag = dice.choice(sorted(logged))
        step = max((logged[tag] or [(0, 0)])[-1][0] + dice.choice([0, 0, 0, 1, 1, -1]), 0)
        value = b"%d" % number if tag == "picture" else number
        if tag == "picture":
            file.media("image", tag, step, value)
        else:
            file.scalars({tag: float(value)}, step, time=2000.0 + number // 3)
        goes_back = logged[tag] and step < logged[tag][-1][0]
        logged[tag] = [p for p in logged[tag] if p[0] < step or not goes_back] + [(step, value)]
        if dice.random() < 0.3:
            file.write()
            merger.merge(live=True)
    file.close()
    for rebuild in (False, True):
        [summary] = tbmux.merge(run, rebuild=rebuild)
        assert {tag: kept(run, tag) for tag in logged} == logged
        assert summary.points + summary.images == sum(map(len, logged.values()))


def test_images_without_a_step_are_not_written_again_and_again(run):
    file, merger = RankFile(run, 0, world_size=1), Merger(str(run))
    for epoch in range(20):
        file.curve("loss", [epoch + 1]).media("image", "sample", 0, b"PNG %d." % epoch).write()
        merger.merge(live=True)
    assert streams.stream(run).read_bytes().count(b"PNG") == 21
    loader = plugin_event_accumulator.EventAccumulator(str(run), {"tensors": 0}).Reload()
    assert len(loader.Tensors("sample")) == 20  # which is TensorBoard's Python loader
    file.close()
    merger.merge()
    assert len(kept(run, "sample")) == 20


def test_what_adds_up_or_is_replaced_is_no_repeat(run):
    with tbmux.SummaryWriter(run) as writer:
        for value, accumulate in [(2, False), (9, False), (1, True), (5, True)]:
            writer.add_scalar("return", value, 1, accumulate=accumulate)
            with writer.timer("block", 1):
                pass
    assert (kept(run, "return"), len(kept(run, "time/block"))) == ([(1, 2), (1, 5)], 1)

    run = run.with_name("evaluated again")
    first = RankFile(run, 0, world_size=1).curve("return", [1, 1, 2, 2]).close()
    tbmux.merge(run)
    RankFile(run, 0, world_size=1, launch="two", after=[first]).curve(
        "return", [1, 1, 1], 9
    ).close()
    tbmux.merge(run)
    assert kept(run, "return") == rows(run) == [(1, 10)] * 3 + [(2, 2)] * 2


def test_a_rank_of_a_larger_job_still_has_one_point_at_a_step(run):
    play(tbmux.SummaryWriter(run, rank=0, world_size=2))
    assert kept(run, "workers/return/rank0") == rows(run) == EPISODES[1::2]
