"""`python reductions_job.py PACKAGE EPOCHS`: a healthy Lightning job on two unequal shards.

It logs each value twice: as `NAME` without `sync_dist`, and as `synced/NAME` with it.
"""

import importlib
import sys

import torch
import torchmetrics
from torch.utils.data import DataLoader

from tbmux._writer.core import hiding

pl = importlib.import_module(sys.argv[1])
ours = importlib.import_module(f"tbmux.integrations.{sys.argv[1].partition('.')[0]}")
EPOCHS = int(sys.argv[2])
hiding.WARN_AT = min(hiding.WARN_AT, EPOCHS - 1)  # so that a point hidden in each epoch warns
REDUCTIONS = ["mean", "sum", "min", "max", "avg", torch.sum, torch.max]


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
        self.whole = torchmetrics.MeanMetric()
        self.apart = torchmetrics.MeanMetric(sync_on_compute=False)

    def loader(self, batches):
        # Lightning rounds the ranks' mean count of examples down, so the total is even.
        size, noise = 3 - 2 * self.global_rank, torch.Generator().manual_seed(self.global_rank)
        return DataLoader(torch.randn(batches * size, 1, generator=noise), batch_size=size)

    def train_dataloader(self):
        return self.loader(4)

    def val_dataloader(self):
        return [self.loader(2), self.loader(3)]

    def test_dataloader(self):
        return DataLoader(torch.zeros(1) if self.global_rank else torch.ones(3))

    def twice(self, name, value, **options):
        self.log(name, value, **options)
        self.log(f"synced/{name}", value, sync_dist=True, **options)

    def each_way(self, stage, batch):
        value = batch.mean() + self.current_epoch
        for number, reduce_fx in enumerate(REDUCTIONS):
            for step, epoch in [(True, False), (False, True), (True, True)]:
                name = f"{stage}{number}{step:d}{epoch:d}"
                self.twice(name, value, reduce_fx=reduce_fx, on_step=step, on_epoch=epoch)
        self.twice(f"{stage}_tokens", value, on_epoch=True, batch_size=2 + 8 * self.global_rank)

    def training_step(self, batch, index):
        self.each_way("train", batch)
        return self.layer(batch).sum()

    def on_train_epoch_end(self):
        self.twice("seen", 1.0 + self.global_rank, reduce_fx="sum")
        self.twice("first", 1.0 + self.global_rank, rank_zero_only=True)

    def validation_step(self, batch, index, dataloader_idx):
        self.each_way("val", batch)

    def test_step(self, batch, index):
        self.log("accuracy", batch.mean())
        self.log("correct", batch.sum(), reduce_fx="sum")
        self.whole.update(batch)
        self.apart.update(batch)
        self.log_dict({"whole": self.whole, "apart": self.apart})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    monitors = [pl.callbacks.LearningRateMonitor(), pl.callbacks.DeviceStatsMonitor()]
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=2,
        logger=ours.TensorBoardLogger("logs"),
        callbacks=[*monitors, ours.TimingCallback()],
        max_epochs=EPOCHS,
        use_distributed_sampler=False,
        accumulate_grad_batches=2,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_checkpointing=False,
    )
    trainer.fit(Model())
    trainer.validate(Model(), verbose=False)
    trainer.test(Model(), verbose=False)
