import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import (
    eventually,
    execute,
    forking_torchrun,
    free_port,
    script,
)
from tests.support.quick import by_length
from tests.support.ranks import curve
from tests.support.versions import is_before

COUNTS_ALL_TOKENS = not is_before("transformers", 4, 57)
"""Whether the Trainer is known to divide a rank's loss by the tokens of all ranks, by default."""
TRAINER_MODULES = ["transformers.trainer", "transformers.models.gpt2.modeling_gpt2"]


def test_accelerate_launch(run, serve):
    source = """
        import pickle, sys, torch
        from accelerate import Accelerator
        from accelerate.tracking import GeneralTracker
        from tbmux.integrations.accelerate import attach

        class Other(GeneralTracker):
            name, requires_logging_directory, tracker = "other", False, None

            def log(self, values, step=None):
                print("other tracker", accelerator.process_index, step)

        accelerator = Accelerator(cpu=True, log_with=Other())
        writer, rank = attach(accelerator, sys.argv[1]), accelerator.process_index
        accelerator.init_trackers("project", config={"lr": 0.1, "betas": [0.9, 0.99]})
        assert accelerator.get_tracker("tensorboard", unwrap=True) is writer
        accelerator.get_tracker("tensorboard").log_images({"grid": torch.rand(2, 3, 4, 4)}, 1)
        assert isinstance(accelerator.get_tracker("other"), Other) == (rank == 0)
        for step in (0, 1, None):
            loss = torch.tensor((2 if step is None else step) + 2.0 * rank)
            accelerator.log({"loss": loss, "note": "hi", "table": [1, 2]}, step=step)
        copy = pickle.loads(pickle.dumps(accelerator))
        copy.log({"tokens": 5}, 3, {"tensorboard": {"reduce": "sum"}})
        writer.add_audio("clip", torch.zeros(9))
        accelerator.end_training()
        assert not writer._outlet.recorder
    """
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
    ]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    result = execute(*launcher, *address, script(source)[1], run)
    assert result.stdout.splitlines() == [f"other tracker 0 {step}" for step in (0, 1, None, 3)]
    assert "tbmux:" not in result.stderr
    assert ["0.99" in path.read_text() for path in run.glob("*/hparams.yml")] == [True]
    for server in serve(run):
        eventually(lambda: server.scalars("loss") == curve(range(3), 1))
        eventually(lambda: server.tags("audio") == {"clip/rank0", "clip/rank1"})
        eventually(lambda: len(server.tags("text")) == len(server.tags("images")) == 2)
        eventually(lambda: server.scalars("tokens") == [(3, 10)])
        config = {"lr": 0.1, "betas": "[0.9, 0.99]"}
        eventually(lambda: [session["hparams"] for session in server.sessions()] == [config])


TRAINER = """
    import os, torch, transformers
    from tbmux.integrations.transformers import TensorBoardCallback

    class Trainer(transformers.Trainer):
        def compute_loss(self, *args, **kwargs):
            poisoned = os.environ["RANK"] == "1" and self.state.global_step == 4
            result = super().compute_loss(*args, **kwargs)
            return result + float("nan") if poisoned else result

    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)
    rows = torch.randint(9, (64, 9))
    rows[:, 0] = 8
    data = [{"input_ids": ids, "labels": ids.where(ids > 3, -100)} for ids in rows]
    arguments = transformers.TrainingArguments(
        "out", use_cpu=True, ddp_backend="gloo", max_steps=6, logging_steps=2, save_strategy="no",
        per_device_train_batch_size=2, gradient_accumulation_steps=2, report_to="none",
    )
    stock_writer = torch.utils.tensorboard.SummaryWriter("stock")
    stock = transformers.integrations.TensorBoardCallback(stock_writer)
    model = transformers.GPT2LMHeadModel(config)
    callbacks = [TensorBoardCallback(), stock]
    trainer = Trainer(model, arguments, train_dataset=data, callbacks=callbacks)
    trainer.train()
    assert "training_step" not in vars(trainer)
    stock.tb_writer = stock_writer
    trainer.evaluate(data[:4])
"""


def test_the_transformers_trainer(serve):
    execute(*forking_torchrun(2, imports=TRAINER_MODULES), script(TRAINER)[1])
    [run] = Path("out/runs").iterdir()
    stock = {
        v.tag
        for path in Path("stock").iterdir()
        for e in streams.events(path)
        for v in e.summary.value
    }
    assert {"train/loss", "eval/loss", "args/text_summary"} <= stock

    def check(server):
        scalars = server.all_scalars()
        texts = {tag.removesuffix("/rank0") for tag in server.tags("text")}
        assert {tag for tag in scalars if not tag.startswith("workers/")} | texts == {
            *stock,
            "train/local_loss",
        }
        first, second = (dict(scalars[f"workers/train/local_loss/rank{rank}"]) for rank in range(2))
        assert first[2] != second[2]
        mean = dict(scalars["train/local_loss"])[4]
        rounding = 1e-4 if is_before("transformers", 5) else 1e-5  # of the Trainer's own figure
        assert mean == pytest.approx(dict(scalars["train/loss"])[4], abs=rounding)
        if COUNTS_ALL_TOKENS:
            assert mean != pytest.approx((first[4] + second[4]) / 2, abs=1e-5)
        assert (math.isnan(first[6]), math.isnan(second[6])) == (False, True)
        assert math.isfinite(dict(scalars["train/loss"])[6])

    for server in serve(run):
        eventually(lambda: check(server))


UNEQUAL = """
    import os, sys, torch, transformers
    from tbmux._writer.core import hiding
    from tbmux.integrations.transformers import TensorBoardCallback

    logs = int(sys.argv[1])
    hiding.WARN_AT = logs - 2  # so that a point hidden at each log warns

    class OwnMean(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            outputs = model(**inputs)
            return (outputs.loss, outputs) if return_outputs else outputs.loss

    def collate(_):
        ids = torch.zeros(1, 9, dtype=torch.long)
        labels = ids.clone()
        labels[:, 9 if os.environ["RANK"] == "1" else 3 :] = -100
        return {"input_ids": ids, "labels": labels}

    sizes = dict(vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    for name, kind, options in [
        ("stock", transformers.Trainer, {}),
        ("accumulating", transformers.Trainer, {"gradient_accumulation_steps": 3}),
        ("unscaled", transformers.Trainer, {"average_tokens_across_devices": False}),
        ("own mean", OwnMean, {}),
        ("gpt2", transformers.Trainer, {}),
    ]:
        family = transformers.GPT2Config if name == "gpt2" else transformers.LlamaConfig
        model = transformers.AutoModelForCausalLM.from_config(family(**sizes))
        torch.nn.init.zeros_(model.lm_head.weight)  # so every token costs ln 16
        os.environ["TENSORBOARD_LOGGING_DIR"] = f"out/runs/{name}"
        arguments = transformers.TrainingArguments(
            "out", use_cpu=True, ddp_backend="gloo", max_steps=2 * logs, logging_steps=2,
            learning_rate=0, per_device_train_batch_size=1, save_strategy="no", report_to="none",
            eval_strategy="steps", eval_steps=2, include_num_input_tokens_seen="all", **options,
        )
        data, callbacks = [{"input_ids": [0]}] * 12, [TensorBoardCallback()]
        kind(model, arguments, collate, data, data[:2], callbacks=callbacks).train()
"""


@pytest.mark.slow
@pytest.mark.skipif(not COUNTS_ALL_TOKENS, reason="an old Trainer averages no tokens over ranks")
def test_a_rank_with_four_times_the_tokens_has_the_same_local_loss():
    launcher, logs = forking_torchrun(2, imports=TRAINER_MODULES), by_length(usual=6, long=22)
    assert "tbmux:" not in execute(*launcher, script(UNEQUAL)[1], logs).stderr
    for name in ("stock", "accumulating", "unscaled", "own mean", "gpt2"):
        shown = streams.shown(f"out/runs/{name}")
        # The Trainer's own loss for GPT-2 is a little low: it counts each row's first label.
        right = shown["train/loss"][0][1] if name == "gpt2" else math.log(16)
        ranks = [f"workers/train/local_loss/rank{rank}" for rank in (0, 1)]
        for tag in ("train/loss", "train/local_loss", *ranks):
            values = [value for _, value in shown[tag]]
            assert values == pytest.approx([right] * logs, abs=1e-3), (name, tag)


BUSY_RUN = """
    import time, tbmux

    for step in range(12):
        with tbmux.SummaryWriter("out/runs/a") as writer:
            writer.add_scalar("loss", 1, step)
            writer.flush()
            tbmux.merge("out/runs/a", rebuild=step % 2, ranks=str(step))
            time.sleep(0.1)
"""


@pytest.mark.slow
def test_no_file_that_an_upload_to_the_hub_lists_ever_vanishes():
    from huggingface_hub.utils import DEFAULT_IGNORE_PATTERNS, filter_repo_objects

    seen = set()
    with subprocess.Popen(script(BUSY_RUN)) as job:
        while job.poll() is None:
            seen |= {f"{top}/{name}" for top, _, files in os.walk("out") for name in files}
    assert job.returncode == 0
    vanished = [path for path in seen if not os.path.exists(path)]
    assert any(path.endswith("merge.lock") for path in vanished)
    assert not list(filter_repo_objects(vanished, ignore_patterns=DEFAULT_IGNORE_PATTERNS))
