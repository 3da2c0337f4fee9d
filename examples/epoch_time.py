"""The mean epoch time over all ranks, and the time to finish, with no collective.

    torchrun --standalone --nproc-per-node 4 examples/epoch_time.py RUN [--stock]
    tbmux status RUN

There is not even a process group here. Stock writers in one directory overwrite each other.
"""

import os
import sys
import time

from torch.utils import tensorboard

import tbmux

EPOCHS = 5


def train_one_epoch() -> None:
    time.sleep(0.1 * (1 + int(os.environ["RANK"])))


if "--stock" in sys.argv:
    writer = tensorboard.SummaryWriter(sys.argv[1])
    for epoch in range(EPOCHS):
        began = time.monotonic()
        train_one_epoch()
        writer.add_scalar("time/epoch", time.monotonic() - began, epoch)
else:
    writer = tbmux.SummaryWriter(sys.argv[1], total_steps=EPOCHS)
    for epoch in range(EPOCHS):
        with writer.timer("epoch", epoch):
            train_one_epoch()
writer.close()
