"""The layer for tensorboardX. test_random_programs.py compares what TensorBoard shows."""

import inspect
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorboardX
import torch
from PIL import Image

import tbmux
from tbmux.integrations.tensorboardx import SummaryWriter
from tests.support import streams
from tests.support.processes import execute, forking_torchrun, script

STOCK = tensorboardX.SummaryWriter
METHODS = [name for name, _ in inspect.getmembers(STOCK, inspect.isfunction) if name[0] != "_"]


@pytest.mark.parametrize("name", ["__init__", *METHODS])
def test_each_method_has_tensorboardxs_parameters_and_adds_only_keywords(name):
    theirs, ours = (
        inspect.signature(getattr(kind, name)).parameters for kind in (STOCK, SummaryWriter)
    )

    def positional(parameters):
        return [(p.name, p.default) for p in parameters.values() if p.kind < p.KEYWORD_ONLY]

    assert positional(ours) == positional(theirs)
    assert {p.name for p in theirs.values() if p.kind == p.KEYWORD_ONLY} <= ours.keys()


@pytest.mark.slow
def test_two_ranks_log_with_tbmuxs_keywords_and_without_tensorboardx(run):
    source = """
        import os, sys, torch
        sys.modules["tensorboardX"] = None
        from tbmux.integrations.tensorboardx import SummaryWriter

        rank = int(os.environ["RANK"])
        with SummaryWriter(logdir=sys.argv[1], audio_format="flac") as writer:
            writer.add_scalar("top 1", rank, 5, None, "Top 1", weight=1 + 2 * rank)
            writer.add_scalars("a b", {"c": rank}, 5)
            writer.add_mesh("bunny", torch.rand(1, 3, 3))
            writer.add_audio("a clip", torch.zeros(99))
    """
    execute(*forking_torchrun(2), script(source)[1], run)
    shown = streams.shown(run)
    assert (shown["top_1"], shown["workers/top_1/rank1"]) == ([(5, 0.75)], [(5, 1)])
    assert streams.shown(run / "a b" / "c")["a_b"] == [(5, 0.5)]
    assert {"bunny/rank0_1", "bunny/rank1_1"} <= shown.keys()
    assert shown["a clip/rank1"][0][1].startswith(b"fLaC")


def test_exported_scalars_are_tensorboardxs():
    exports = []
    for kind in (STOCK, SummaryWriter):
        with kind(log_dir="run", write_to_disk=False) as writer:
            writer.add_scalars("a b", {"x": torch.tensor(1.5), "y": [2]}, 3, 1e9)
            writer.add_scalars("a b", {"x": 4}, None, 2e9)
            writer.export_scalars_to_json("scalars.json")
        exports.append((json.loads(Path("scalars.json").read_text()), writer.scalar_dict))
    assert exports[0] == exports[1]
    assert len(exports[1][0]["run/a b/x"]) == 2


def test_without_write_to_disk_nothing_is_written(run):
    writer = pickle.loads(pickle.dumps(SummaryWriter(run, write_to_disk=False)))
    with writer, writer.timer("t", 1), writer.use_metadata(global_step=1):
        writer.add_scalar("x", 1.0, 1)
        writer.add_image("empty", np.zeros((3, 0, 0)))
        writer.add_hparams({"a": 1}, {"b": 2})
        writer.add_embedding(np.ones((2, 2)))
        writer.add_text("t", "text")
        writer.flush()
    assert (writer.logdir, list(Path().iterdir())) == (run, [])


def test_use_metadata_fills_in_what_a_call_leaves_out_and_ends_with_an_error(run):
    with SummaryWriter(run) as writer:
        with writer.use_metadata(walltime=1e9), writer.use_metadata(global_step=7):
            writer.add_scalar("a", 1.0)
            writer.add_scalar("b", 1.0, 8)
            writer.add_audio("clip", np.zeros(9))
        with pytest.raises(ZeroDivisionError), writer.use_metadata(global_step=9):
            writer.add_scalar("c", 1 / 0)
        writer.add_scalar("c", 1.0)
    points = tbmux.read_scalars(run)
    assert sorted(zip(points.tag, points.step, points.wall_time == 1e9, strict=True)) == [
        ("a", 7, True),
        ("b", 8, True),
        ("c", 0, False),
    ]
    assert streams.steps(run, "clip") == [7]


def test_the_file_writer_takes_tensorboardxs_own_messages(run):
    with SummaryWriter(run) as writer:
        writer.file_writer.add_summary(tensorboardX.summary.scalar("x", 1.5), 1)
        event = tensorboardX.writer.Event(summary=tensorboardX.summary.scalar("x", 2.5))
        writer.file_writer.add_event(event, 2)
    assert streams.shown(run) == {"x": [(1, 1.5), (2, 2.5)]}


def test_a_video_may_have_its_axes_in_any_order(run):
    video = torch.rand(1, 2, 3, 4, 5)
    with SummaryWriter(run) as writer:
        writer.add_video("a b", video)
        writer.add_video("c", video.permute(1, 0, 3, 4, 2), dataformats="TNHWC")
        with pytest.raises(ValueError, match=r"add_video\('d'\).*an order of NTCHW"):
            writer.add_video("d", video, dataformats="NCHW")
    shown = streams.shown(run)
    assert shown["a_b"] == shown["c"]
    assert Image.open(io.BytesIO(shown["c"][0][1])).size == (5, 4)


def test_what_belongs_to_other_vendors_is_refused(run):
    with pytest.raises(tbmux.TbmuxError, match=r"comet_config.*Leave it out"):
        SummaryWriter(run, comet_config={"disabled": False})
    assert not run.exists()
    with pytest.raises(tbmux.TbmuxError, match=r"OpenVINO.*add_onnx_graph"):
        SummaryWriter(run).add_openvino_graph("model.xml")


def test_an_unknown_keyword_is_ignored_as_before_but_named(run, caplog):
    with SummaryWriter(run, no_such_keyword=1) as writer:
        writer.add_scalar("x", 1, 0)
    assert streams.shown(run) == {"x": [(0, 1)]}
    assert "'no_such_keyword'" in caplog.text
