import importlib
import inspect
import itertools
import json
import os
import sys

import pytest

from tests.support import streams
from tests.support.processes import (
    EXAMPLES,
    JOBS,
    cli,
    eventually,
    execute,
    python,
    torchrun,
)
from tests.support.quick import by_length, only_long
from tests.support.ranks import curve

JOB = JOBS / "lightning_job.py"


@pytest.mark.parametrize(
    ("package", "strategy", "under_torchrun"),
    [
        ("lightning.pytorch", "ddp", False),
        only_long("lightning.pytorch", "ddp_spawn", False),
        ("pytorch_lightning", "ddp_fork", False),
        only_long("lightning.pytorch", "ddp", True),
    ],
)
def test_fit_test_and_resume(tmp_path, serve, package, strategy, under_torchrun):
    root = tmp_path / "logs" / "lightning_logs"
    (root / "version_0").mkdir(parents=True)
    launcher = torchrun(2) if under_torchrun else [sys.executable]
    result = execute(*launcher, JOB, package, strategy, tmp_path / "logs")
    run = root / "version_1"
    assert sorted(os.listdir(root)) == ["version_0", "version_1"]
    assert (run / "hparams.yaml").read_text() == "width: 2\n"
    assert (run / "checkpoints" / "epoch=2-step=6.ckpt").exists()
    assert [line[:7] for line in result.stdout.splitlines()] == ["Epoch 0", "Epoch 1", "Epoch 2"]
    assert "tbmux:" not in result.stderr

    def check(server):
        scalars = server.all_scalars()
        assert scalars["loss"] == curve(range(6), 5)
        assert scalars["workers/loss/rank1"] == curve(range(6), 10)
        assert scalars["only0"] == scalars["only1"] == [(step, 1) for step in range(6)]
        assert [value for _, value in scalars["test"] + scalars["hp_metric"]] == [0.5, -1]
        for rank in range(2):
            assert len(server.media("audio", f"clip/rank{rank}")) == 6
            for name in ("epoch", "data", "forward", "elapsed", "remaining"):
                assert len(scalars[f"workers/time/{name}/rank{rank}"]) >= 3
        assert scalars["time/remaining"][-1] == (6, 0)
        assert server.sessions()[0]["hparams"] == {"width": 2}
        assert server.get("graphs/info")["."]["run_graph"]
        if strategy == "ddp":
            assert server.tags("text") == {
                f"before fit/text_summary/rank{rank}" for rank in range(2)
            }

    for server in serve(run):
        eventually(lambda: check(server))
    report = json.loads(cli("status", run, "--json", "--check").stdout)
    assert (report["world_size"], report["total_steps"]) == (2, 6)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [only_long("ddp"), "ddp_spawn", only_long("ddp_fork")])
def test_the_run_is_merged_after_an_exception(tmp_path, strategy):
    result = execute(
        sys.executable, JOB, "lightning.pytorch", strategy, tmp_path, "fail", status=None
    )
    assert (result.returncode != 0, "this rank fails" in result.stderr) == (True, True)
    run = tmp_path / "lightning_logs" / "version_0"
    assert streams.steps(run, "clip/rank0") == streams.steps(run, "clip/rank1") == [0, 1, 2]
    assert "dead" in cli("status", run, "--check", status=1).stdout


def speech_example(tmp_path, serve, *flags):
    execute(sys.executable, EXAMPLES / "lightning_speech.py", "--epochs", 1, *flags)
    return serve(tmp_path / "runs" / "lightning_logs" / "version_0", ["rust"])[0]


@pytest.mark.long
def test_the_speech_example_loses_clips_with_the_stock_logger(tmp_path, serve):
    server = speech_example(tmp_path, serve, "--stock")
    eventually(lambda: server.tags("audio") == {f"Speaker_{s}/utt0_generated" for s in (0, 1, 3)})


def test_the_speech_example_keeps_the_clips_of_both_ranks(tmp_path, serve):
    server = speech_example(tmp_path, serve)
    clips = [(0, 0), (1, 0), (3, 0), (0, 1), (2, 1), (4, 1)]

    def check():
        assert server.tags("audio") == {f"Speaker_{s}/utt0_generated/rank{r}" for s, r in clips}
        shared = [server.media("audio", f"Speaker_0/utt0_generated/rank{r}") for r in (0, 1)]
        assert [[step for step, _ in clip] for clip in shared] == [[40], [40]]

    eventually(check)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "epochs"),
    [("lightning.pytorch", by_length(usual=5, long=24)), only_long("pytorch_lightning", 5)],
)
def test_self_log_shows_what_sync_dist_would(package, epochs):
    result = execute(sys.executable, JOBS / "reductions_job.py", package, epochs)
    [warning] = [line for line in result.stderr.splitlines() if "tbmux:" in line]
    assert "'apart' is shown as the plain mean" in warning

    shown = streams.shown("logs/lightning_logs/version_0")
    names = [tag.removeprefix("synced/") for tag in shown if tag.startswith("synced/")]
    assert len(names) == 3 * 7 * 4 + 4 + 2  # three loaders, seven reductions, four tags; the rest
    for name in names:
        assert dict(shown[name]) == pytest.approx(dict(shown[f"synced/{name}"]), abs=1e-4), name
        assert shown[f"workers/{name}/rank0"] != shown[f"workers/{name}/rank1"]
    assert [shown[name][0][1] for name in ("accuracy", "correct", "whole")] == [0.75, 3, 0.75]


def test_fabric(tmp_path, serve):
    source = """
        import sys, torch
        from lightning.fabric import Fabric
        from tbmux.integrations.fabric import TensorBoardLogger

        fabric = Fabric(accelerator="cpu", devices=2, loggers=TensorBoardLogger("logs", prefix="p"))
        fabric.launch()
        fabric.logger.log_hyperparams({"a": 1})
        for step in range(3):
            fabric.log_dict({"loss": torch.tensor(step + 2.0 * fabric.global_rank)}, step)
        fabric.logger.experiment.add_audio("clip", torch.zeros(9))
        for value in range(21):
            fabric.log("no step", value)
    """
    assert "'p-no step'" in python(source).stderr
    [run] = (tmp_path / "logs" / "lightning_logs").iterdir()
    for server in serve(run):
        eventually(lambda: server.scalars("p-loss") == curve(range(3), 1))
        eventually(lambda: server.tags("audio") == {"clip/rank0", "clip/rank1"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "stock"),
    [
        ("lightning", "lightning.pytorch"),
        ("pytorch_lightning", "pytorch_lightning"),
        ("fabric", "lightning.fabric"),
    ],
)
def test_each_logger_is_a_stock_one_with_the_same_arguments(module, stock):
    ours = importlib.import_module(f"tbmux.integrations.{module}").TensorBoardLogger
    theirs = importlib.import_module(f"{stock}.loggers").TensorBoardLogger
    assert issubclass(ours, theirs)
    assert inspect.signature(ours) == inspect.signature(theirs)
    assert inspect.getfullargspec(ours.__init__)[:4] == inspect.getfullargspec(theirs.__init__)[:4]
    assert inspect.getfullargspec(ours).args == inspect.getfullargspec(theirs).args
    for status, version in itertools.product(["failed", "finished", "success"], [None, 3]):
        for kind, root in ((ours, "ours"), (theirs, "theirs")):
            kind(f"{root}{status}{version}", version=version).finalize(status)
        assert os.path.exists(f"ours{status}{version}") == os.path.exists(
            f"theirs{status}{version}"
        )
    assert [ours("logs").version for _ in range(2)] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "package"),
    [
        ("lightning", "lightning"),
        only_long("fabric", "lightning"),
        only_long("pytorch_lightning", "pytorch_lightning"),
        ("accelerate", "accelerate"),
        ("transformers", "transformers"),
    ],
)
def test_a_missing_framework_is_named_with_its_command(module, package):
    source = f"import sys; sys.modules[{package!r}] = None; import tbmux.integrations.{module}"
    assert f"pip install {package.replace('_', '-')}" in python(source, status=1).stderr


@pytest.mark.slow
def test_lightning_cli_takes_the_short_name_for_the_stock_logger_and_the_full_one_for_ours():
    source = """
        from lightning.pytorch import LightningModule, cli, loggers
        from tbmux.integrations.lightning import TensorBoardLogger

        for name, kind in [
            ("TensorBoardLogger", loggers.TensorBoardLogger),
            ("tbmux.integrations.lightning.TensorBoardLogger", TensorBoardLogger),
        ]:
            options = [f"--trainer.logger={name}", "--trainer.logger.save_dir=logs"]
            made = cli.LightningCLI(LightningModule, run=False, args=options)
            print(type(made.trainer.logger) is kind)
        print(made.config.trainer.logger.class_path)
    """
    full_name = "tbmux.integrations.lightning.TensorBoardLogger"
    assert python(source).stdout.split() == ["True", "True", full_name]
