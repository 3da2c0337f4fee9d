"""`python validation_job.py torch|tbmux DIR`: validation that is shuffled and padded."""

import os
import sys

import torch
import torch.distributed as dist
import torch.utils.tensorboard
from torch.utils.data import DataLoader, DistributedSampler

import tbmux

UTTERANCES, EPOCHS = 6, 5

kind, directory = sys.argv[1:]
rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
if world_size > 1:
    dist.init_process_group("gloo")
if kind == "torch":
    writer = torch.utils.tensorboard.SummaryWriter(directory)
else:
    writer = tbmux.SummaryWriter(directory, plain_tags=True)

writer.add_text("config", "lr: 0.01", 0)
sampler = DistributedSampler(range(UTTERANCES), world_size, rank, shuffle=True)
for epoch in range(EPOCHS):
    step = 100 * (epoch + 1)
    writer.add_scalar("train/loss", (1 + rank / 10) / (epoch + 1), step)
    writer.add_scalar("train/lr", 0.01, step)
    writer.add_histogram("weights", torch.linspace(-1, 1, 100) * (epoch + 1), step)
    sampler.set_epoch(epoch)
    for number in DataLoader(
        range(UTTERANCES), None, sampler=sampler, num_workers=1, multiprocessing_context="fork"
    ):
        tone = torch.sin(torch.arange(4000) * (number + 1) / (20 - epoch)) / 2
        writer.add_audio(f"gen/LJ00{number}", tone, step, 8000)
        spectrum = torch.stft(tone, 126, window=torch.hann_window(126), return_complex=True).abs()
        writer.add_image(
            f"mel/LJ00{number}", (spectrum / spectrum.max()).flip(0)[None] ** 0.3, step
        )
    if world_size > 1:
        dist.barrier()
writer.close()
if world_size > 1:
    dist.destroy_process_group()
