"""`python tracked_job.py TRACKER MODULE`: log with MODULE's writer, under a tracker's hook."""

import importlib
import sys

import torch

TRACKER, MODULE = sys.argv[1:]
SummaryWriter = importlib.import_module(MODULE).SummaryWriter


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        for _ in range(20 * ("tbmux" in MODULE and "wandb" in TRACKER)):  # fills W&B's queue
            writer.add_scalar("worker", 0, 0)
        return index


if TRACKER == "clearml later":
    writer = SummaryWriter("runs/a")
    writer.add_scalar("early", 1.0, 0)
if TRACKER.startswith("wandb"):
    import wandb

    if TRACKER == "wandb root":
        wandb.tensorboard.patch(root_logdir="runs")
    finish = wandb.init(sync_tensorboard=TRACKER == "wandb").finish
else:
    import clearml

    clearml.Task.set_offline(True)
    # ClearML can hang if it forks while its own thread is starting git.
    options = {"auto_connect_frameworks": {"detect_repository": False}}
    finish = clearml.Task.init("project", "task", auto_resource_monitoring=False, **options).close
if TRACKER != "clearml later":
    writer = SummaryWriter("runs/a")

for step in torch.utils.data.DataLoader(
    Data(), None, num_workers=1, multiprocessing_context="fork"
):
    torch.manual_seed(step)
    writer.add_scalar("train/loss", 1.0 / (step + 1), step)
    writer.add_scalar("train/tensor", torch.tensor(step), step)
    writer.add_image("image", torch.rand(3, 8, 8), step)
    writer.add_audio("clip", torch.zeros(80) + step // 2, step, 8000)
    writer.add_histogram("weights", torch.randn(100), step)
    writer.add_text("note", f"step {step}", step)
    if TRACKER != "wandb":  # without a root, W&B's names depend on which file it reads first
        writer.add_scalars("accuracy", {"train": step, "val": -step}, step)
if TRACKER != "wandb":
    writer.add_hparams(
        {"lr": 0.1},
        {"score": 1.0},
        **{"name" if "tensorboardx" in MODULE.lower() else "run_name": "session"},
    )
writer.close()
finish()
