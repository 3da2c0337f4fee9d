"""Every kind of summary, through real launchers and both of TensorBoard's loaders."""

import inspect
import io
import re
import sys

import numpy as np
import pytest
import soundfile
import torch.utils.tensorboard
from google.protobuf import text_format
from PIL import Image
from tensorboard.compat.proto import graph_pb2

import tbmux
from tests.support.processes import JOBS, cli, eventually, execute, forking_torchrun

JOB = JOBS / "every_method.py"
STOCK = torch.utils.tensorboard.SummaryWriter
METHODS = [name for name, _ in inspect.getmembers(STOCK, inspect.isfunction) if name[0] != "_"]


@pytest.mark.parametrize("name", ["__init__", *METHODS])
def test_each_method_has_torchs_parameters_and_adds_only_keywords(name):
    theirs, ours = (
        [
            (p.name, p.default)
            for p in inspect.signature(getattr(kind, name)).parameters.values()
            if p.kind != p.KEYWORD_ONLY
        ]
        for kind in (STOCK, tbmux.SummaryWriter)
    )
    assert ours == theirs
    assert name == "__init__" or f"writer.{name}(" in JOB.read_text() or name == "close"


def decoded(plugin, content):
    if plugin == "audio":
        samples, rate = soundfile.read(io.BytesIO(content), dtype="int16")
        return rate, samples.tolist()
    return np.asarray(Image.open(io.BytesIO(content))).tolist()


def graph_of(server):
    return text_format.Parse(server.fetch("graphs/graph", "run=."), graph_pb2.GraphDef())


def answers(server):
    series = server.everything(decoded)
    series["named", "scalars", "score"] = [p[1:] for p in series["named", "scalars", "score"]]
    [session] = server.sessions()
    embeddings = {}
    for info in server.get("projector/info", run=".")["embeddings"]:
        query = f"run=.&name={info['tensorName']}"
        sprite = "sprite" in info and decoded(
            "images", server.fetch("projector/sprite_image", query)
        )
        files = [server.fetch(f"projector/{route}", query) for route in ("tensor", "metadata")]
        embeddings[info["tensorName"]] = files, sprite, info["tensorShape"]
    return {
        "series": series,
        "layout": server.get("custom_scalars/layout"),
        "graphs": server.get("graphs/info"),
        "graph": graph_of(server),
        "hparams": (session["name"], session["hparams"], session["metricValues"][0]["value"]),
        "embeddings": embeddings,
    }


def test_one_process_gets_the_same_answers_as_from_torchs_writer(tmp_path, serve):
    for mode in ("torch", "tbmux"):
        execute(sys.executable, JOB, mode, tmp_path / mode)
    theirs, ours = serve(tmp_path / "torch"), serve(tmp_path / "tbmux")

    def same(stock, server):
        expected, actual = answers(stock), answers(server)
        assert len(expected["series"]) == 23
        assert len(expected["embeddings"]) == 2
        assert actual["series"].keys() == expected["series"].keys()
        for key, points in expected["series"].items():
            assert actual["series"][key] == points, key
        # Of a stock writer's two graphs, the loaders pick different ones. We show the default's.
        assert actual == {**expected, "graph": graph_of(theirs[0])}

    for stock, server in zip(theirs, ours, strict=True):
        eventually(lambda: same(stock, server), 30)


def assert_every_rank_shows(server, ranks):
    def each(*tags):
        return {f"{tag}/rank{rank}" for tag in tags for rank in range(ranks)}

    images = each("image", "image/grey", "image/rgba", "grid", "boxes", "figure", "video")
    assert server.tags("images") == images
    assert server.tags("audio") == each("clip")
    assert server.tags("text") == each("note/text_summary")
    assert server.tags("pr_curves") == each("pr", "pr_raw")
    assert server.tags("mesh") == each("mesh")
    assert server.tags("histograms") >= each("weights", "raw")
    series = server.everything()
    for plugin, tag, count in [("audio", "clip", 3), ("images", "grid", 3), ("mesh", "mesh", 9)]:
        contents = [series[".", plugin, name] for name in each(tag)]
        assert [len(points) for points in contents] == [count] * ranks
        assert len({points[0][2] for points in contents}) == ranks

    middle = (ranks - 1) / 2
    for rank in range(ranks):
        assert server.scalars(f"workers/train/loss/rank{rank}")[:2] == [
            (0, 1 + rank),
            (1, 0.5 + rank),
        ]
    assert server.scalars("train/loss")[0] == (0, 1 + middle)
    assert server.scalars("workers/train/loss/min")[0] == (0, 1)
    assert server.scalars("workers/train/loss/max")[0] == (0, ranks)
    assert server.scalars("split/acc", "split_acc_val/clean") == [(s, middle) for s in range(3)]

    categories = {c["title"]: c["chart"] for c in server.get("custom_scalars/layout")["category"]}
    assert [title for title in categories if title.startswith("of rank")] == ["of rank 0"]
    band = {
        "value": "train/loss",
        "lower": "workers/train/loss/min",
        "upper": "workers/train/loss/max",
    }
    assert [band] in [chart["margin"]["series"] for chart in categories["train across ranks"]]
    graph = server.fetch("graphs/graph", "run=.")
    assert (b"tanh" in graph, b"sigmoid" in graph) == (True, False)
    embeddings = server.get("projector/info", run=".")["embeddings"]
    names = {re.sub(":.*", "", info["tensorName"]) for info in embeddings}
    assert names == each("words", "default")
    vectors = {server.fetch("projector/tensor", f"run=.&name={n}:00002") for n in each("words")}
    assert len(vectors) == ranks
    metrics = [
        (metric["name"]["tag"], metric["value"])
        for session in server.sessions()
        for metric in session["metricValues"]
    ]
    assert len(server.sessions()) == 2
    assert ("score", 1 + middle) in metrics or ("unnamed", middle) in metrics


@pytest.mark.parametrize("launcher", ["torchrun", "spawn"])
def test_every_kind_from_every_rank_reaches_both_loaders(launcher, run, serve):
    if launcher == "torchrun":
        start = forking_torchrun(3, imports=["matplotlib.figure", "onnx"])
        execute(*start, JOB, "tbmux", run, env={"TBMUX_AUTO_MERGE": 0})
        assert not list(run.glob("*tfevents*"))
        assert "3 ranks" in cli("merge", run).stdout
    else:
        execute(sys.executable, JOB, "spawn", run)
    for server in serve(run):
        eventually(lambda: assert_every_rank_shows(server, 3 if launcher == "torchrun" else 2), 30)
