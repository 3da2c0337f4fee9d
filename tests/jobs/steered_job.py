"""`steered_job.py RUN FIRST_STEP`: log in lockstep until the working directory has a file `stop`.

Each rank adds a byte for each step to a file there, which shows its progress without tbmux.
"""

import itertools
import os
import sys
import time

import torch
import torch.distributed as dist

import tbmux

run, first = sys.argv[1], int(sys.argv[2])
dist.init_process_group("gloo")
rank = dist.get_rank()
with tbmux.SummaryWriter(run) as writer, open(f"steps-{first}-{rank}", "wb", 0) as progress:
    for step in itertools.count(first):
        writer.add_scalar("x", step + first + rank, step)
        progress.write(b".")
        stop = torch.tensor(int(os.path.exists("stop")))
        dist.all_reduce(stop)
        if stop:
            break
        time.sleep(0.1)
dist.destroy_process_group()
