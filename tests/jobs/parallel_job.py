"""`parallel_job.py tp|pp CULPRIT`: four ranks, as two replicas of a model that is split in two.

With `tp` a layer is split, and with `pp` the model is a pipeline of two unequal stages. The file
`fault` in the working directory says what goes wrong on the culprit, and may change.
"""

import itertools
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import parallel

from tbmux import SummaryWriter

SPLIT, CULPRIT = sys.argv[1], int(sys.argv[2])


class Work(nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x.tanh()


def prepare():
    fault = Path("fault").read_text() if dist.get_rank() == CULPRIT else ""
    if fault == "slow":
        time.sleep(0.5)  # planted: slow
    if fault == "hang":
        time.sleep(10**4)  # planted: hang
    return torch.randn(4, 8)


def split_layer(mesh):
    model = nn.Sequential(nn.Linear(8, 16), Work(0.2), nn.Linear(16, 8))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh, plan)

    def train(batch):
        (loss := model(batch).square().mean()).backward()
        return loss

    return model, train


def split_stages(mesh):
    index = mesh.get_local_rank()
    model = nn.Sequential(nn.Linear(8, 8), Work([0.02, 0.1][index]))
    stage = pipelining.PipelineStage(model, index, 2, torch.device("cpu"), group=mesh.get_group())
    schedule = pipelining.ScheduleGPipe(stage, 2, nn.functional.mse_loss)

    def train(batch):
        losses = []
        schedule.step(target=batch, losses=losses) if index else schedule.step(batch)
        return sum(losses) if index else None

    return model, train


def main():
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", SPLIT))
    torch.manual_seed(mesh["dp"].get_local_rank())
    model, train = {"tp": split_layer, "pp": split_stages}[SPLIT](mesh[SPLIT])
    with SummaryWriter("run") as writer:
        for step in itertools.count():
            loss = train(prepare())
            for gradient in (parameter.grad for parameter in model.parameters()):
                local = gradient.to_local() if hasattr(gradient, "to_local") else gradient
                dist.all_reduce(local, group=mesh["dp"].get_group())
            model.zero_grad()
            if loss is not None:
                writer.add_scalar("loss", loss, step)


main()
