"""Plain tags in real jobs, real servers and a browser."""

import sys

import torch
from playwright.sync_api import expect

import tbmux
from tests.support import streams
from tests.support.browser import new_page
from tests.support.processes import JOBS, cli, eventually, execute, forking_torchrun

STEPS = [100, 200, 300, 400, 500]


def test_each_utterance_has_one_slider_beside_that_of_a_stock_run(tmp_path, serve):
    runs, job = tmp_path / "runs", JOBS / "validation_job.py"
    execute(sys.executable, job, "torch", runs / "one_gpu")
    assert "tbmux:" not in execute(*forking_torchrun(4), job, "tbmux", runs / "four_gpus").stderr

    def check(server):
        found = server.everything()
        ours, stock = ({key[1:] for key in found if key[0] == r} for r in ("four_gpus", "one_gpu"))
        assert ours == stock | {("scalars", f"workers/train/loss/{end}") for end in ("min", "max")}
        for plugin, tag in (key for key in stock if "LJ" in key[1]):
            assert [step for _, step, _ in found["four_gpus", plugin, tag]] == STEPS
        for tag in server.tags("audio", "one_gpu"):
            assert server.media("audio", tag, "four_gpus") == server.media("audio", tag, "one_gpu")
        [*_, (_, _, buckets)] = server.get("histograms/histograms", run="four_gpus", tag="weights")
        assert sum(count for *_, count in buckets) == 400

    servers = serve(runs)
    for server in servers:
        eventually(lambda: check(server))
    with new_page() as page:
        page.goto(f"{servers[0].url}/#audio")
        cards = page.locator("tf-audio-loader", has_text="gen/LJ003")
        expect(cards).to_have_count(2, timeout=60_000)
        for run in ("one_gpu", "four_gpus"):
            card = cards.filter(has_text=run)
            expect(card.locator("paper-slider")).to_have_attribute("aria-valuemax", "4")
            expect(card).to_contain_text("500")


def test_every_kind_has_the_tags_of_one_process_and_those_of_what_differs(tmp_path, serve):
    job = JOBS / "every_method.py"
    execute(sys.executable, job, "torch", tmp_path / "runs" / "one")
    launcher = forking_torchrun(2, imports=["matplotlib.figure", "onnx"])
    execute(*launcher, job, "tbmux", tmp_path / "runs" / "two", env={"TBMUX_PLAIN_TAGS": 1})

    def check(server):
        found = server.everything()
        one, two = ({key[1:] for key in found if key[0] == run} for run in ("one", "two"))
        assert len(one) == 20
        assert one <= two
        media = ["image", "image/grey", "image/rgba", "grid", "boxes", "figure", "video", "clip"]
        assert {tag for _, tag in two - one} == {
            *("video", "workers/train/loss/min", "workers/train/loss/max"),
            *(f"{tag}/rank1" for tag in (*media, "note/text_summary", "mesh")),
        }
        for plugin, tag in one:
            ours, stock = (
                {point[1] for point in found[run, plugin, tag]} for run in ("two", "one")
            )
            assert ours == stock
        names = {e["tensorName"] for e in server.get("projector/info", run="two")["embeddings"]}
        assert {"words:00002", "words/rank1:00002"} < names

    for server in serve(tmp_path / "runs"):
        eventually(lambda: check(server))


def test_running_servers_follow_a_late_rank_and_a_switch_there_and_back(run, serve):
    def log(rank, steps):
        with tbmux.SummaryWriter(run, rank=rank, world_size=2) as writer:
            for step in steps:
                writer.add_scalar("loss", step + rank * (step > 2), step)
                writer.add_audio("clip", torch.full((8,), (step + rank * (step > 2)) / 9), step)
                writer.add_histogram("values", torch.tensor([rank, step]), step)

    def check(server):
        shown = streams.shown(run)
        assert server.all_scalars() == {tag: shown[tag] for tag in shown if "loss" in tag}
        for tag in (tag for tag in shown if "clip" in tag):
            # A card that the other style had too may keep its earlier clips until a restart.
            assert server.media("audio", tag)[-len(shown[tag]) :] == shown[tag]
        for tag in (tag for tag in shown if "values" in tag):
            answer = server.get("histograms/histograms", run=".", tag=tag)
            counts = [(step, sum(count for *_, count in buckets)) for _, step, buckets in answer]
            assert counts == [(step, histogram.num) for step, histogram in shown[tag]]

    log(1, range(5))
    servers = serve(run)
    for action in (
        lambda: None,
        lambda: cli("merge", run, "--plain-tags"),
        lambda: log(0, range(4)),
        lambda: cli("merge", run, "--no-plain-tags"),
        lambda: cli("merge", run, "--plain-tags"),
        lambda: log(0, [4]),
    ):
        action()
        for server in servers:
            eventually(lambda: check(server))
    assert streams.steps(run, "clip") == streams.steps(run, "workers/loss/min") == [*range(5)]
    assert streams.steps(run, "clip/rank1") == [3, 4]
