"""`python lightning_job.py PACKAGE STRATEGY DIR [fail]`: fit, test, and resume."""

import importlib
import os
import sys

import torch
from torch.utils.data import DataLoader

PACKAGE, STRATEGY, DIRECTORY, *FAIL = sys.argv[1:]
pl = importlib.import_module(PACKAGE)
ours = importlib.import_module(f"tbmux.integrations.{PACKAGE.partition('.')[0]}")


class Model(pl.LightningModule):
    def __init__(self, width=2):
        super().__init__()
        self.save_hyperparameters()
        self.layer, self.example_input_array = torch.nn.Linear(width, 1), torch.ones(width)

    def forward(self, batch):
        return self.layer(batch).sum()

    def training_step(self, batch, index):
        self.log("loss", float(self.global_step + 10 * self.global_rank))
        self.log(f"only{self.global_rank}", 1.0)
        assert isinstance(self.logger, pl.loggers.TensorBoardLogger)
        self.logger.experiment.add_audio("clip", torch.zeros(9), self.global_step)
        if FAIL and self.global_step == 2:
            self.logger.experiment.flush()
            self.trainer.strategy.barrier()
            assert self.global_rank == 0, "this rank fails"
        return self(batch)

    def test_step(self, batch, index):
        self.log("test", float(self.global_rank))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_trainer(logger, epochs):
    return pl.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=STRATEGY,
        logger=logger,
        callbacks=[ours.TimingCallback()],
        max_epochs=epochs,
        log_every_n_steps=1,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


if __name__ == "__main__":
    logger = ours.TensorBoardLogger(DIRECTORY, log_graph=True)
    if STRATEGY != "ddp_fork":  # that one leaves the version to the children
        logger.experiment.add_text("before fit", "hello")
        logger.experiment.flush()
    data, trainer = DataLoader(torch.ones(4, 2)), make_trainer(logger, 2)
    trainer.fit(Model(), data)
    trainer.test(Model(), data, verbose=False)
    checkpoint = os.path.join(logger.log_dir, "checkpoints", "epoch=1-step=4.ckpt")
    again = ours.TensorBoardLogger(DIRECTORY, version=logger.version)
    make_trainer(again, 3).fit(Model(), data, ckpt_path=checkpoint)
