"""Validates on 26 utterances, shuffled over the ranks. Without torchrun it uses torch's writer.

A clip's length tells whose it is: see `seconds`. The worst utterance is WORST.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

UTTERANCES, WORST, RATE = 26, 17, 16_000
STEPS = range(0, 500, 100)


def name(number):
    return f"Speaker_{number % 3}/LJ012-{number:04d}"


def transcript(number):
    return f"This is sentence number {number} of the validation set."


def seconds(number, step, *, stock=False):
    return 2 + number / 100 + step / 100_000 + stock


def sound(number, length, noise):
    time = torch.arange(round(length * RATE)) / RATE
    phase = 2 * torch.pi * (120 + 5 * number) * (time + 0.02 * torch.sin(9 * time))
    voice = sum(torch.sin(harmonic * phase) / harmonic**2 for harmonic in range(1, 20))
    return 0.3 * voice * torch.sin(5 * time).abs() + noise * (torch.rand(len(time)) - 0.5)


def main():
    stock = "RANK" not in os.environ
    if stock:
        from torch.utils.tensorboard import SummaryWriter

        sampler = DistributedSampler(range(UTTERANCES), 1, 0)
    else:
        from tbmux import SummaryWriter

        dist.init_process_group("gloo")
        sampler = DistributedSampler(range(UTTERANCES))  # it pads 26 to 28
    with SummaryWriter(sys.argv[1]) as writer:
        for step in STEPS:
            writer.add_scalar("train/loss", 1 / (1 + step), step)
            sampler.set_epoch(step)
            for number in sampler:
                noise = 0.2 if number == WORST and not stock else 1 / (10 + step * (1 + number))
                made = sound(number, seconds(number, step, stock=stock), noise)
                writer.add_audio(f"{name(number)}_generated", made, step, RATE)
                writer.add_scalar(f"{name(number)}_mcd", 100 * noise, step)
                if not step:
                    writer.add_audio(f"{name(number)}_original", sound(number, 2, 0), step, RATE)
                    writer.add_text(f"{name(number)}_text", transcript(number), step)


if __name__ == "__main__":
    main()
