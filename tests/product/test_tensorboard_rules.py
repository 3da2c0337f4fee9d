"""The behaviour of TensorBoard's loaders on which the merge relies."""

import random
import shutil

import torch.utils.tensorboard

import tbmux
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.model import comparable, launches, model, scalars_of
from tests.support.processes import eventually
from tests.support.quick import by_length
from tests.support.ranks import RankFile, curve


def test_real_loaders_show_what_the_model_predicts(tmp_path, serve):
    """Rewinds, cuts and new generations, both as they happen and when read afterwards."""
    root = tmp_path / "runs"
    root.mkdir()
    running, expected = serve(root), {}
    seeds = range(by_length(usual=5, long=12))
    jobs = {str(seed): launches(random.Random(seed), root / str(seed)) for seed in seeds}
    everyone = {name: [] for name in jobs}

    def check(server):
        for name, shown in expected.items():
            assert comparable(server.all_scalars(name)) == scalars_of(shown), (server, name)

    for _ in range(4):
        for name, job in jobs.items():
            for process in next(job, []):
                everyone[name].append(process)
                process.file.write()
                Merger(str(root / name), automatic=True).merge()
            expected[name] = model(everyone[name])[0]
        for server in running:
            eventually(lambda: check(server))

    def check_media(server):
        check(server)
        for name, shown in expected.items():
            assert server.tags("scalars", name) == set(scalars_of(shown))
            media = {
                tag: server.media(plugin, tag, name)
                for plugin in ("audio", "images")
                for tag in server.tags(plugin, name)
            }
            others = {
                tag: points for tag, points in shown.items() if tag.startswith(("histo", "logs"))
            }
            assert {**media, **scalars_of(shown), **others} == shown
            assert comparable(streams.shown(root / name)) == shown
            for tag, points in others.items():
                route = "histograms/histograms" if "histo" in tag else "text/text"
                found = server.get(route, run=name, tag=tag)
                steps = [point[1] if "histo" in tag else point["step"] for point in found]
                assert steps == [step for step, _ in points], tag

    for server in serve(root):
        eventually(lambda: check_media(server))


def test_a_run_begun_with_torchs_writer_shows_one_curve(run, serve):
    with torch.utils.tensorboard.SummaryWriter(run) as stock:
        for step in range(10):
            stock.add_scalar("loss", step, step)
    before = streams.snapshot(run)
    for rank in range(2):
        with tbmux.SummaryWriter(run, rank=rank, world_size=2) as writer:
            for step in range(5, 8):
                writer.add_scalar("loss", step + 100, step)
    assert before.items() <= streams.snapshot(run).items()
    for server in serve(run):
        eventually(lambda: server.scalars("loss") == curve(range(5)) + curve(range(5, 8), 100))


def test_a_rank_file_is_an_ordinary_event_file(run, tmp_path, serve):
    with tbmux.SummaryWriter(run, rank=3, auto_merge=False) as writer:
        writer.add_scalar("loss", 1.5, 7, weight=2, double_precision=True)
        writer.add_scalars("acc", {"a": 1, "b": 2}, 7)
        writer.add_audio("clip", torch.zeros(10), 7)
        writer.add_embedding(torch.rand(2, 2))
    (tmp_path / "copy").mkdir()
    shutil.copy(*streams.rank_files(run), tmp_path / "copy" / "events.out.tfevents.1")
    expected = {"loss": [(7, 1.5)], "acc_a/acc": [(7, 1)], "acc_b/acc": [(7, 2)]}
    for server in serve(tmp_path / "copy"):
        eventually(
            lambda: server.all_scalars() == expected and len(server.media("audio", "clip")) == 1
        )


def test_lost_state_and_a_new_band_chart_reach_a_running_server(run, serve):
    ranks = [RankFile(run, rank).curve("a", range(5), rank).write() for rank in range(2)]
    tbmux.merge(run)
    servers = serve(run)
    for server in servers:
        eventually(lambda: server.scalars("a") == curve(range(5), 0.5))
    shutil.rmtree(run / ".tbmux")
    ranks[0].curve("a", range(3, 6), 2).curve("b", [1]).write()
    tbmux.merge(run)

    def check(server):
        assert server.scalars("a") == curve(range(3), 0.5) + curve([3, 4], 1.5) + [(5, 7)]
        layout = server.get("custom_scalars/layout")
        assert [category["title"] for category in layout["category"]] == [
            "a across ranks",
            "b across ranks",
        ]

    for server in servers:
        eventually(lambda: check(server))


def test_running_servers_show_a_retired_tag_that_is_back_before_the_rebuild(run, serve):
    old = RankFile(run, 0, world_size=1).curve("x", [1]).curve("y", [9]).close()
    tbmux.merge(run)
    servers, merger = serve(run), Merger(str(run))

    def expect(scalars):
        for server in servers:
            eventually(lambda: server.all_scalars() == scalars and bool(server.everything()))

    expect({"x": curve([1]), "y": curve([9])})
    new = RankFile(run, 0, world_size=1, launch="two", after=[old]).note(purge_step=5).write()
    merger.merge()
    expect({"x": curve([1])})
    new.curve("y", [9], 100).write()
    merger.merge(live=True)
    expect({"x": curve([1]), "y": curve([9], 100)})
    assert len(streams.streams(run)) == 2
    for fresh in serve(run):  # they may hide it for now, but no dashboard fails
        eventually(lambda: fresh.all_scalars()["x"] == curve([1]) and bool(fresh.everything()))
