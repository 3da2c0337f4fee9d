"""Train a small speech model with DDP, and see every rank's clips in TensorBoard.

    torchrun --standalone --nproc-per-node 4 examples/speech_ddp.py --log-dir runs/speech

Each rank trains on its own speakers, whose WAV files it reads in DataLoader workers. At the start
and after each epoch the validation set is dealt out anew, and each rank logs its share. A second
start with the same --log-dir resumes from the last checkpoint.

With --faults, rank 1 has noisy recordings and rank 2 a slow disk. Neither raises an error, and
tbmux is not told of them: see what `tbmux status` and TensorBoard's Ranks tab make of the run.
"""

import argparse
import os
import random
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import voices
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, RandomSampler

from tbmux import SummaryWriter, get_logger

BATCH, LEARNING_RATE, WARM_UP_STEPS = 16, 8e-3, 300


def start_process_group() -> torch.device:
    """Join the job under torchrun or srun. Use a GPU if there is one for each local rank."""
    env = os.environ
    rank = int(env.get("RANK") or env["SLURM_PROCID"])
    world_size = int(env.get("WORLD_SIZE") or env["SLURM_NTASKS"])
    local_rank = int(env.get("LOCAL_RANK") or env["SLURM_LOCALID"])
    per_node = int(env.get("LOCAL_WORLD_SIZE") or env.get("SLURM_NTASKS_PER_NODE") or world_size)
    on_gpus = torch.cuda.device_count() >= per_node
    if on_gpus:
        torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl" if on_gpus else "gloo", rank=rank, world_size=world_size)
    return torch.device("cuda", local_rank) if on_gpus else torch.device("cpu")


def on(device: torch.device, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.to(device) for name, tensor in batch.items()}


@torch.no_grad()
def validate(model, writer: SummaryWriter, step: int, device: torch.device) -> None:
    """Log this rank's utterances. There is no `if rank == 0` here, and that is the point."""
    utterances = list(voices.validation_set().items())
    random.Random(step).shuffle(utterances)  # alike on all ranks
    for name, said in utterances[dist.get_rank() :: dist.get_world_size()]:
        predicted = model(batch := on(device, said))
        error = voices.loss_of(predicted, batch)
        writer.add_scalar("val/loss", error, step, accumulate=True)
        writer.add_scalar(f"val/{name}/error", error, step)
        sound = voices.waveform(batch["pitch"], predicted)
        writer.add_audio(f"val/{name}/generated", sound, step, voices.SAMPLE_RATE)
        if step == 0:  # these never change, and a resume keeps them
            original = voices.waveform(said["pitch"], said["loudness"])
            writer.add_audio(f"val/{name}/original", original, step, voices.SAMPLE_RATE)
            writer.add_text(f"val/{name}/transcript", voices.transcript(said), step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--log-dir", help="by default, a new directory under runs/")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--validate-every", type=int, default=100, help="the steps in an epoch")
    parser.add_argument("--workers", type=int, default=2, help="DataLoader workers for each rank")
    parser.add_argument("--faults", action="store_true", help="give ranks 1 and 2 a fault each")
    args = parser.parse_args()

    device = start_process_group()
    rank, world_size = dist.get_rank(), dist.get_world_size()
    speakers = list(range(rank % voices.SPEAKERS, voices.SPEAKERS, world_size))
    writer = SummaryWriter(args.log_dir, total_steps=args.steps)
    log = get_logger(writer.log_dir)

    torch.manual_seed(0)
    model = voices.Voice().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    checkpoint, done = Path(writer.log_dir, "checkpoint.pt"), 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["step"]
        log.info("resuming after step %d", done)
    validate(model, writer, done, device)  # after a resume too: the last job may have died first
    ddp = DistributedDataParallel(model)

    with tempfile.TemporaryDirectory() as corpus:
        hiss = 0.3 if args.faults and rank == 1 else 0
        delay = 0.015 if args.faults and rank == 2 else 0
        recordings = voices.Recordings(corpus, speakers, hiss, delay)
        while done < args.steps:
            steps = range(done + 1, min(done + args.validate_every, args.steps) + 1)
            sampler = RandomSampler(recordings, num_samples=BATCH * len(steps))
            batches = iter(DataLoader(recordings, BATCH, sampler=sampler, num_workers=args.workers))
            for step in steps:
                with writer.timer("data", step):
                    batch = on(device, next(batches))
                loss = voices.loss_of(ddp(batch), batch)
                optimizer.zero_grad()
                loss.backward()
                optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(step / WARM_UP_STEPS, 1)
                optimizer.step()
                writer.add_scalar("train/loss", loss, step)

            done = steps[-1]
            log.info("step %d of %d: loss %.3f", done, args.steps, loss.item())
            writer.flush()  # a resume starts after the checkpoint, so these must be on the disk
            dist.barrier()
            if rank == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({**state, "step": done}, checkpoint.with_suffix(".new"))
                checkpoint.with_suffix(".new").replace(checkpoint)
            validate(model, writer, done, device)

    writer.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
