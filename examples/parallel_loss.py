"""The loss and the token count of a pipeline of two stages, each split over two ranks.

    torchrun --standalone --nproc-per-node 4 examples/parallel_loss.py RUN [--stock]
    tensorboard --logdir RUN

It prints the true figures. With --stock it logs with no weights, as a plain mean and sum over the
ranks would have it: the loss is then half of the truth, and the tokens four times.
"""

import sys

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import tbmux

STEPS, BATCH, LENGTH, WIDTH = 30, 4, 16, 8

mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("pp", "tp"))
torch.manual_seed(0)  # all four ranks work on the same batches
layers = nn.Sequential(nn.Linear(WIDTH, 32), nn.ReLU(), nn.Linear(32, WIDTH))
parallelize_module(layers, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
stage = PipelineStage(
    layers, mesh.get_local_rank("pp"), 2, torch.device("cpu"), group=mesh.get_group("pp")
)
schedule = ScheduleGPipe(stage, n_microbatches=2, loss_fn=nn.functional.mse_loss)
optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)

has_loss = stage.is_last
counts_tokens = has_loss and mesh.get_local_rank("tp") == 0

with tbmux.SummaryWriter(sys.argv[1]) as writer:
    for step in range(STEPS):
        batch, tokens, losses = torch.randn(BATCH, LENGTH, WIDTH), BATCH * LENGTH, []
        optimizer.zero_grad()
        if has_loss:
            schedule.step(target=batch, losses=losses)
        else:
            schedule.step(batch)
        optimizer.step()
        loss = torch.stack(losses).mean() if has_loss else 0.0

        if "--stock" in sys.argv:
            writer.add_scalar("loss", loss, step)
            writer.add_scalar("tokens", tokens, step, reduce="sum")
        else:
            writer.add_scalar("loss", loss, step, weight=tokens if has_loss else 0)
            writer.add_scalar(
                "tokens", tokens, step, reduce="sum", weight=1 if counts_tokens else 0
            )
        if counts_tokens:
            print(f"step {step} loss {loss.item():.6f} tokens {tokens}")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
