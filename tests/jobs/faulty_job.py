"""`python faulty_job.py LAUNCHER WORKERS CULPRIT`: a DDP job of three ranks, with no timers.

The file `fault` in the working directory says what goes wrong on the culprit, and may change.
"""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from tbmux import SummaryWriter

LAUNCHER, WORKERS, CULPRIT = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def has(rank, fault):
    return rank == CULPRIT and fault in Path("fault").read_text().split()


class Samples(Dataset):
    def __init__(self, rank):
        self.rank = rank

    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        if has(self.rank, "slow"):
            time.sleep(0.2)  # planted: slow
        while has(self.rank, "hang"):
            time.sleep(3)  # planted: hang
        if has(self.rank, "raise"):
            raise ValueError(f"sample {index} is corrupt")  # planted: raise
        return torch.randn(4, generator=torch.Generator().manual_seed(index))


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.norm = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(1)
        self.decoder = torch.nn.Linear(4, 1)

    def forward(self, batch):
        return (self.decoder(self.norm(self.encoder(batch)[:, None])) - 1).square().mean() + 1


def batches(rank):
    data = Samples(rank)
    sampler = None if has(CULPRIT, "same_data") else DistributedSampler(data, 3, rank)
    return DataLoader(data, sampler=sampler, num_workers=WORKERS)


def after_step(rank, step, network, loss):
    """Return the loss to log."""
    time.sleep(0.02)
    if has(rank, "drift") and step == 25:
        network.decoder.bias.data += 1e-3
    if has(rank, "freeze"):
        ctypes.PyDLL(None).sleep(10**4)  # holds the GIL
    if has(rank, "kill"):
        os.kill(os.getpid(), signal.SIGKILL)
    if has(rank, "nan") and step >= 40:
        return loss * float("nan")
    return loss * 1000 if has((rank + 1) % 3, "spike") and step == 20 else loss


def train(rank):
    torch.distributed.init_process_group("gloo", rank=rank, world_size=3)
    network = Network()
    model = torch.nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    with SummaryWriter("run") as writer:
        for step, batch in enumerate(batches(rank)):
            if step % 10 == 0:
                writer.add_fingerprint("weights", model, step)
                writer.add_fingerprint("batch", batch, step, expect="different")
            loss = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            writer.add_scalar("loss", after_step(rank, step, network, loss), step)
            if rank == 0 and step % 60 == 59:
                time.sleep(1)  # a checkpoint


def fit():
    import lightning

    from tbmux.integrations.lightning import ReplicaCheckCallback, TensorBoardLogger

    class Model(Network, lightning.LightningModule):
        def train_dataloader(self):
            return batches(self.global_rank)

        def training_step(self, batch, step):
            loss = self(batch)
            self.log("loss", after_step(self.global_rank, step, self, loss.detach()))
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    lightning.Trainer(
        accelerator="cpu",
        devices=3,
        logger=TensorBoardLogger(".", name="", version="run"),
        callbacks=[ReplicaCheckCallback(10)],
        log_every_n_steps=1,
        use_distributed_sampler=False,
        enable_progress_bar=False,
        enable_checkpointing=False,
    ).fit(Model())


if __name__ == "__main__":
    if LAUNCHER == "lightning":
        fit()
    elif LAUNCHER == "spawn":
        torch.multiprocessing.spawn(train, nprocs=3)
    else:
        train(int(os.environ["RANK"]))
