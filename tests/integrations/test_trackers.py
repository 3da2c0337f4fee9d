"""A tracker that has hooked torch's writer gets from ours what it got before."""

import functools
import json
import sys

import matplotlib.figure
import pytest
import torch
from torch.utils.tensorboard import FileWriter, SummaryWriter

import tbmux
from tests.support import streams
from tests.support.processes import JOBS, execute, forking_torchrun, script, side_by_side
from tests.support.quick import only_long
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
@pytest.mark.parametrize(("tracker", "prefix"), [("wandb", ""), only_long("wandb root", "a/")])
def test_wandb(tmp_path, tracker, prefix):
    before, after = before_and_after(tmp_path, tracker, in_wandb)
    assert [
        len(before[prefix + key]) for key in ("train/loss", "image.filenames", "weights.bins")
    ] == [3] * 3
    assert set(after.pop("global_step")) == set(before.pop("global_step")) == {0, 1, 2}
    assert after == before


@pytest.mark.slow
@pytest.mark.parametrize("tracker", [only_long("clearml"), "clearml later"])
def test_clearml(tmp_path, tracker):
    before, after = before_and_after(tmp_path, tracker, in_clearml)
    parameters, reports = before
    assert "lr" in parameters
    assert {"train", "accuracy", "Images", "Audio", "Histograms", "note"} <= {r[1] for r in reports}
    assert after == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tracker", "read"), [("wandb root", in_wandb), only_long("clearml", in_clearml)]
)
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
    # Lightning reads its rank on import, so each rank imports it for itself.
    execute(*forking_torchrun(2, imports=["transformers.trainer"]), script(source)[1])
    assert streams.shown("a")["workers/accelerate/rank1"] == [(0, 1)]


@pytest.mark.slow
def test_mlflow(tmp_path):
    source = """
        import json, os
        os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
        import mlflow.pytorch, tbmux, torch.utils.tensorboard

        mlflow.set_tracking_uri(f"file://{os.getcwd()}/mlruns")
        mlflow.pytorch.autolog(log_every_n_step=1)
        for module in (torch.utils.tensorboard, tbmux):
            with mlflow.start_run() as run, module.SummaryWriter(module.__name__) as writer:
                for step in range(3):
                    writer.add_scalar("loss", 1.0 + step, step)
                writer.add_scalars("both", {"a": 1}, 2)
                writer.add_hparams({"lr": 0.1}, {"acc": 0.5})
            mlflow.utils.autologging_utils.metrics_queue.flush_metrics_queue()
            client, name = mlflow.MlflowClient(), run.info.run_id
            data = client.get_run(name).data
            histories = {key: client.get_metric_history(name, key) for key in data.metrics}
            points = {key: [(p.step, p.value) for p in found] for key, found in histories.items()}
            print(json.dumps([data.params, points]))
    """
    result = offline(script(source), tmp_path / "home")
    before, after = map(json.loads, result.stdout.splitlines())
    assert (before[0], before[1]["loss"]) == ({"lr": "0.1"}, [[0, 1], [1, 2], [2, 3]])
    assert (after, "tbmux:" in result.stderr) == (before, False)
    assert streams.steps(tmp_path / "home" / "tbmux", "loss") == [0, 1, 2]


@pytest.mark.parametrize("is_late", [False, True])
def test_a_wrapped_method_gets_the_calls_that_it_does_from_torchs_writer(
    run, monkeypatch, caplog, is_late
):
    """Comet and Neptune wrap the methods. Both reach for the network, so this stands in."""
    heard, pixels = [], torch.zeros(3, 2, 2)

    def wrap(name):
        @functools.wraps(original := getattr(SummaryWriter, name))
        def wrapper(self, *args, **kwargs):
            original(self, *args, **kwargs)
            heard.append((name, args[0] if isinstance(args[0], str | dict) else None))

        monkeypatch.setattr(SummaryWriter, name, wrapper)

    def log(writer, **own):
        writer.add_scalar("scalar", 1.0, 1, **own)
        writer.add_scalar("scalar", 1.0, 2)
        writer.add_scalars("scalars", {"a": 1}, **own)
        writer.add_hparams({"lr": 0.1}, {"score": 1}, run_name="session")
        writer.add_audio("audio", torch.zeros(9))
        writer.add_image("image", pixels)
        writer.add_images("images", pixels[None])
        writer.add_image_with_boxes("boxes", pixels, torch.ones(1, 4))
        writer.add_figure("figure", matplotlib.figure.Figure(figsize=(0.1, 0.1)))
        writer.add_histogram("histogram", pixels)
        writer.add_histogram_raw("raw", 0, 1, 1, 1, 1, [1], [1])
        writer.add_embedding(pixels[0])
        writer.add_mesh("mesh", torch.ones(1, 3, 3))
        writer.add_text("text", "text")
        writer.add_pr_curve("pr", torch.ones(2), torch.ones(2))
        writer.close()
        return [heard.pop(0) for _ in heard[:]]

    writer = tbmux.SummaryWriter(run)
    if is_late:
        writer.add_scalar("scalar", 1.0, 0)
    for name in [name for name in vars(SummaryWriter) if name.startswith("add_")]:
        wrap(name)
    before = log(SummaryWriter("stock"))
    assert (log(writer, weight=2), len(before), caplog.messages) == (before, 17, [])
    assert {path.name for path in run.rglob("*tfevents*")} == {streams.stream(run).name}
    assert streams.steps(run, "scalar") == [0, 1, 2][not is_late :]
    assert not (run / "00000").exists()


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
