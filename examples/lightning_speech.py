"""Under Lightning, get every rank's clips by changing the logger's import.

    python examples/lightning_speech.py [--log-dir runs] [--stock]

Two ranks validate different speakers, and both validate speaker 0's first utterance at the same
step. With --stock, Lightning's own logger drops all that rank 1 logs.
"""

import argparse

import lightning
import torch
import voices
from lightning.pytorch import loggers
from torch.utils.data import DataLoader

from tbmux.integrations.lightning import TensorBoardLogger, TimingCallback


class Speech(lightning.LightningModule):
    def __init__(self, learning_rate: float = 3e-3) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.voice = voices.Voice()

    def training_step(self, batch, index):
        loss = voices.loss_of(self.voice(batch), batch)
        self.log("train/loss", loss)  # no sync_dist: the merge takes the mean
        return loss

    def validation_step(self, batch, index):
        sound = voices.waveform(batch["pitch"][0], self.voice(batch)[0])
        for logger in self.trainer.loggers:
            if isinstance(logger, loggers.TensorBoardLogger):
                tag = f"Speaker_{batch['speaker'].item()}/utt0_generated"
                logger.experiment.add_audio(tag, sound, self.global_step, voices.SAMPLE_RATE)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.learning_rate)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log-dir", default="runs")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--stock", action="store_true", help="use Lightning's own logger")
    args = parser.parse_args()

    trainer = lightning.Trainer(
        accelerator="gpu" if torch.cuda.device_count() >= 2 else "cpu",
        devices=2,
        strategy="ddp",
        max_epochs=args.epochs,
        logger=(loggers.TensorBoardLogger if args.stock else TensorBoardLogger)(args.log_dir),
        callbacks=[] if args.stock else [TimingCallback()],
        log_every_n_steps=5,
        num_sanity_val_steps=0,
    )
    train = [voices.utterance(number % 5, number) for number in range(1, 641)]
    # The ranks take turns through this list: rank 0 gets speakers 0, 1 and 3, rank 1 0, 2 and 4.
    validation = [voices.utterance(speaker, 0) for speaker in (0, 0, 1, 2, 3, 4)]
    trainer.fit(Speech(), DataLoader(train, batch_size=8), DataLoader(validation))


if __name__ == "__main__":
    main()
