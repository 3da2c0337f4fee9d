"""`speech_job.py RUN MODE`: a speech model that is trained, killed, resumed and evaluated again.

It validates at step 0 each time that it starts, as many recipes do.
"""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

from tbmux import SummaryWriter

RUN, MODE = Path(sys.argv[1]), sys.argv[2]
EVERY, KILLED_AT, LAST = 10, 27, 40
MARK = {"first": 1, "resume": 2, "evaluate": 3}[MODE]

writer, model = SummaryWriter(RUN), torch.nn.Linear(1, 1)
rank = int(os.environ.get("RANK", "0"))


def validate(step):
    """The scalar and the clip's length tell which launch has logged them."""
    writer.add_scalar("val/launch", MARK, step)
    with torch.no_grad():
        tone = torch.sin(torch.arange(100.0 * MARK) * (rank + 1) * model(torch.ones(1)))
    writer.add_audio("val/speech", tone / 2, step, 8000)


if MODE == "evaluate":
    model.load_state_dict(torch.load(RUN / "20.pt", weights_only=True))
    validate(20)
    sys.exit()

dist.init_process_group("gloo")
start = 20 if MODE == "resume" else 0
if start:
    model.load_state_dict(torch.load(RUN / f"{start}.pt"))
parallel = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
validate(0)
loader = DataLoader(torch.rand(LAST - start, 1), num_workers=1, multiprocessing_context="fork")
for step, batch in enumerate(loader, start + 1):
    optimizer.zero_grad()
    loss = (parallel(batch) - 0.3).square().mean()
    loss.backward()
    optimizer.step()
    writer.add_scalar("train/loss", loss, step)
    writer.add_scalar("train/launch", MARK, step)
    if step % EVERY == 0:
        validate(step)
        if rank == 0:
            torch.save(model.state_dict(), RUN / f"{step}.pt")
    if MODE == "first" and step == KILLED_AT:
        writer.flush()
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)
writer.close()
dist.destroy_process_group()
