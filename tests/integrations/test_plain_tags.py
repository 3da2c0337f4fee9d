"""Each integration can ask for plain tags."""

import pytest

from tests.support import streams
from tests.support.processes import cli, execute, forking_torchrun, python, script

pytestmark = pytest.mark.slow

EVERY_INTEGRATION = """
import os, types, accelerate, transformers
from tbmux.integrations import fabric, lightning, pytorch_lightning, tensorboardx
from tbmux.integrations.accelerate import attach
from tbmux.integrations.transformers import TensorBoardCallback

accelerator, rank = accelerate.Accelerator(cpu=True), int(os.environ["RANK"])
for module in (fabric, lightning, pytorch_lightning):
    logger = module.TensorBoardLogger("runs", module.__name__, version="", plain_tags=True)
    logger.log_metrics({"train/x": rank}, 1)
    logger.finalize("success")
with tensorboardx.SummaryWriter("runs/x", plain_tags=True) as writer:
    writer.add_scalar("train/x", rank, 1)
with attach(accelerator, "runs/accelerate", plain_tags=True):
    accelerator.log({"train/x": rank}, 1)
os.environ["TENSORBOARD_LOGGING_DIR"] = "runs/trainer"
callback = TensorBoardCallback(plain_tags=True)
state = transformers.TrainerState(global_step=1)
arguments = transformers.TrainingArguments("out", use_cpu=True), state
callback.on_log(*arguments, None, {"x": rank})
callback.on_train_end(*arguments, None)
accelerator.end_training()
"""


def test_the_keyword_reaches_the_writer(tmp_path):
    frameworks = ["lightning", "pytorch_lightning", "transformers.trainer"]
    execute(*forking_torchrun(2, imports=frameworks), script(EVERY_INTEGRATION)[1])
    runs = list((tmp_path / "runs").iterdir())
    assert len(runs) == 6
    for run in runs:
        ends = {"workers/train/x/min": [(1, 0)], "workers/train/x/max": [(1, 1)]}
        assert streams.shown(run) == {"train/x": [(1, 0.5)], **ends}, run


def test_a_script_that_spawns_its_ranks_may_ask_for_them(run):
    source = """
        import sys, tbmux, torch.multiprocessing

        def train(rank, writer):
            writer.add_scalar("x", 1, 1)
            writer.close()

        if __name__ == "__main__":
            with tbmux.SummaryWriter(sys.argv[1], plain_tags=True) as writer:
                torch.multiprocessing.spawn(train, (writer,), nprocs=2)
    """
    assert not python(source, run).stderr
    assert streams.shown(run) == {"x": [(1, 1)]}
    status = cli("status", run).stdout
    assert "2 ranks: 2 finished" in status
    assert status.count("finished     1") == 2, status
