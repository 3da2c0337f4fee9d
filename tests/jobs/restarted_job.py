"""`python restarted_job.py RUN FATE...`: a DDP job that resumes from its checkpoint.

Each launch meets the next fate: `raise@12`, `hang@12` or `finish@12`. Rank 0 keeps a ledger of
where the time really went, as lines of JSON, for a history to be checked against.
"""

import datetime
import json
import os
import sys
import time
from pathlib import Path

STARTED = time.time()
STEP_SECONDS, SETUP_SECONDS, CHECKPOINT_SECONDS, CHECKPOINT_EVERY = 0.5, 2, 4, 10

RUN, *FATES = sys.argv[1:]
RANK = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
WORLD_SIZE = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
LEDGER, CHECKPOINT = Path(f"{RUN}.ledger"), Path(f"{RUN}.checkpoint")


def note(what, step=None, at=None):
    if RANK == 0:
        with LEDGER.open("a") as ledger:
            print(json.dumps([what, step, at or time.time()]), file=ledger)


def main():
    import torch

    import tbmux

    with open(f"{RUN}.launches{RANK}", "a") as counter:
        launch = counter.tell()
        counter.write("x")
    fate, _, fatal_step = FATES[launch].partition("@")
    note("started", at=STARTED)
    store = f"file://{os.path.abspath(RUN)}.store{launch}"
    torch.distributed.init_process_group("gloo", store, rank=RANK, world_size=WORLD_SIZE)
    timeout = datetime.timedelta(seconds=float(os.environ.get("TIMEOUT", "300")))
    torch.distributed.barrier()
    group = torch.distributed.new_group(timeout=timeout)
    writer, log = tbmux.SummaryWriter(RUN, total_steps=1000), tbmux.get_logger(RUN)
    time.sleep(SETUP_SECONDS)
    first = int(CHECKPOINT.read_text()) + 1 if CHECKPOINT.exists() else 1
    for step in range(first, int(fatal_step) + 1):
        time.sleep(STEP_SECONDS)
        torch.distributed.all_reduce(torch.ones(1), group=group)
        writer.add_scalar("loss", 1 / step, step)
        note("step", step)
        if step == first:
            log.info("this is launch %d", launch + 1)
        if step % CHECKPOINT_EVERY == 0:
            time.sleep(CHECKPOINT_SECONDS)
            CHECKPOINT.with_suffix(f".{RANK}").write_text(str(step))
            CHECKPOINT.with_suffix(f".{RANK}").rename(CHECKPOINT)
            note("checkpoint")
    time.sleep(1)  # a killed rank loses its last half second
    try:
        if RANK == 1 and fate == "raise":
            raise OSError(f"shard {launch + 7} is unreadable")
        if RANK == 1 and fate == "hang":
            time.sleep(1000)  # planted: hang
        note("waiting")
        torch.distributed.all_reduce(torch.ones(1), group=group)
    finally:
        writer.close()
        note("ended")


main()
