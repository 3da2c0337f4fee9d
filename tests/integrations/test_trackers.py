"""A tracker that has hooked torch's writer gets from ours what it got before."""

import sys

import pytest
import torch
from torch.utils.tensorboard import FileWriter

import tbmux
from tests.support import streams
from tests.support.processes import JOBS, execute, script, side_by_side, torchrun
from tests.support.trackers import in_clearml, in_wandb, offline


def before_and_after(tmp_path, tracker, read, modules=("torch.utils.tensorboard", "tbmux")):
    def job(module):
        command = [sys.executable, JOBS / "tracked_job.py", tracker, module]
        return lambda: offline(command, tmp_path / module)

    _, result = side_by_side(*map(job, modules))
    assert "tbmux:" not in result.stderr
    run = tmp_path / modules[1] / "runs" / "a"
    assert {path.name for path in run.rglob("*tfevents*")} == {streams.stream(run).name}
    assert streams.steps(run, "train/loss") == streams.steps(run, "image") == [0, 1, 2]
    return (read(tmp_path / module) for module in modules)


@pytest.mark.slow
@pytest.mark.parametrize(("tracker", "prefix"), [("wandb", ""), ("wandb root", "a/")])
def test_wandb(tmp_path, tracker, prefix):
    before, after = before_and_after(tmp_path, tracker, in_wandb)
    assert [
        len(before[prefix + key]) for key in ("train/loss", "image.filenames", "weights.bins")
    ] == [3] * 3
    assert set(after.pop("global_step")) == set(before.pop("global_step")) == {0, 1, 2}
    assert after == before


@pytest.mark.slow
@pytest.mark.parametrize("tracker", ["clearml", "clearml later"])
def test_clearml(tmp_path, tracker):
    before, after = before_and_after(tmp_path, tracker, in_clearml)
    parameters, reports = before
    assert "lr" in parameters
    assert {"train", "accuracy", "Images", "Audio", "Histograms", "note"} <= {r[1] for r in reports}
    assert after == before


@pytest.mark.slow
@pytest.mark.parametrize(("tracker", "read"), [("wandb root", in_wandb), ("clearml", in_clearml)])
def test_in_place_of_tensorboardx(tmp_path, tracker, read):
    modules = "tensorboardX", "tbmux.integrations.tensorboardx"
    before, after = before_and_after(tmp_path, tracker, read, modules)
    assert len(before["a/train/loss"] if tracker != "clearml" else before[1]) >= 3
    if tracker != "clearml":
        assert set(after.pop("global_step")) == set(before.pop("global_step"))
    assert after == before


@pytest.mark.slow
def test_under_a_framework_only_rank_0_reaches_a_tracker():
    source = """
        import os, accelerate, transformers
        from torch.utils.tensorboard import FileWriter
        from tbmux.integrations import accelerate as ours, fabric, lightning, transformers as hf

        heard = []
        FileWriter.add_event = lambda _, event, *args: heard.append(event.summary.value[0].tag)
        accelerator = accelerate.Accelerator(cpu=True)
        ours.attach(accelerator, "a")
        accelerator.log({"accelerate": 1.0}, 0)
        lightning.TensorBoardLogger("b", version=0).log_metrics({"lightning": 1.0}, 0)
        fabric.TensorBoardLogger("c", version=0).log_metrics({"fabric": 1.0}, 0)
        arguments = transformers.TrainingArguments("d", use_cpu=True, ddp_backend="gloo")
        hf.TensorBoardCallback().on_log(arguments, transformers.TrainerState(), None, {"loss": 1.0})
        all_four = ["accelerate", "lightning", "fabric", "train/loss"]
        assert heard == (all_four if os.environ["RANK"] == "0" else []), heard
        accelerator.end_training()
    """
    execute(*torchrun(2), script(source)[1])
    assert streams.shown("a")["workers/accelerate/rank1"] == [(0, 1)]


def test_a_hook_that_fails_is_one_warning(run, monkeypatch, caplog):
    monkeypatch.setattr(FileWriter, "add_event", lambda *_: 1 / 0)
    with tbmux.SummaryWriter(run) as writer:
        for step in range(2):
            writer.add_scalar("loss", 1.0, step)
            writer.add_audio("clip", torch.zeros(9), step)
    assert streams.steps(run, "loss") == streams.steps(run, "clip") == [0, 1]
    assert ["ZeroDivisionError" in message for message in caplog.messages] == [True]


def test_without_a_hook_a_scalar_takes_the_short_way(run, monkeypatch):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("loss", 1.0, 0)
        monkeypatch.setattr(writer._outlet, "add_scalar", None)
        writer.add_scalar("loss", 1.0, 1)
    assert streams.steps(run, "loss") == [0, 1]
