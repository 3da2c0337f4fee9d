"""One rank of a job of `real_faults.py`: `torchrun ... faulty_training.py CASE`.

A model chose the faults without seeing tbmux's code. The job logs to `run` in the working
directory. Beside it, `onset` and `steps` tell the runner what really happened.
"""

import contextlib
import ctypes
import os
import random
import signal
import socket
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from benchmarks.real_faults import CASES, ONSET
from tbmux import SummaryWriter

CASE = CASES[sys.argv[1]]
JOB, RANK = CASE.job, int(os.environ["RANK"])
LAST = JOB.size - 1 == RANK
BATCH, WIDTH = 32, 16
KERNELS = 100
"""In a forward or a backward pass, so that the host gets at most five steps ahead of the GPU."""


def fault(step: int) -> str:
    """Return the case's name where and when its fault acts."""
    due = step >= ONSET if CASE.kind == "slow" else step == ONSET
    return CASE.name if due and CASE.guilty == RANK else ""


class Batches(Dataset[tuple[Tensor, Tensor]]):
    """A batch for each step of each rank."""

    def __len__(self) -> int:
        return JOB.steps * JOB.size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        x = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(index))
        y = x.argmax(1)
        time.sleep(0.35 if CASE.name == "gpu_hidden_loader" and RANK == 1 else 0.02)
        match fault(index // JOB.size):
            case "bad_label":  # one shard counts its classes from 1
                y[0] = WIDTH
            case "blank_sample":  # its deviation is zero
                x[0] = 0
            case "dead_mount" | "gpu_watchdog":  # a read that never returns
                os.read(os.pipe()[0], 1)
            case "cold_storage":  # two workers cannot hide this
                time.sleep(1.8)
            case "gpu_starves":
                time.sleep(0.8)
        return x / x.std(1, keepdim=True), y


class Trainer:
    """A training loop, whose computation is sleep or simulated kernels."""

    def __init__(self) -> None:
        self.gpu: Any = None
        if JOB.gpu:
            from tests.support import devices

            options = {"queue": 1000, "watchdog": JOB.timeout or 600}
            self.gpu = devices.start(simulated=True, meeting_file="meeting", **options)
        self.device = self.gpu.device if JOB.gpu else torch.device("cpu")
        timeout = timedelta(seconds=JOB.timeout) if JOB.timeout else None
        dist.init_process_group("simccl" if JOB.gpu else "gloo", timeout=timeout)
        self.pair: Any = None
        self.model = self.build()
        # Simulated collectives average nothing, so only weights that stand still remain equal.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0 if JOB.gpu else 0.05)
        total = {"total_steps": JOB.steps} if JOB.logs in ("timers", "sparse") else {}
        self.writer = SummaryWriter("run", **total)
        self.random = random.Random(RANK)
        self.lock = threading.Lock()

    def build(self) -> nn.Module:
        """Make this rank's model."""
        torch.manual_seed(RANK if JOB.parallel == "pipeline" else 0)
        model = nn.Sequential(nn.Linear(WIDTH, 32), nn.GELU(), nn.Linear(32, WIDTH)).to(self.device)
        match JOB.parallel:
            case "ddp":
                return DistributedDataParallel(model)
            case "pairs":
                mesh = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "ep"))
                self.pair = mesh.get_group("ep")
                return DistributedDataParallel(model, process_group=mesh.get_group("dp"))
            case "fsdp":
                from torch.distributed.fsdp import fully_shard

                mesh = dist.init_device_mesh(self.device.type, (JOB.size,))
                for module in model[0], model[2], model:
                    fully_shard(module, mesh=mesh)
        return model

    def timer(self, name: str, step: int) -> contextlib.AbstractContextManager[Any]:
        """Time a block, in the jobs that do so."""
        return self.writer.timer(name, step) if JOB.logs == "timers" else contextlib.nullcontext()

    def compute(self, seconds: float) -> None:
        """Stand in for the work of a large model."""
        seconds *= self.random.uniform(0.97, 1.03)
        if self.gpu:
            for _ in range(KERNELS):
                self.gpu.kernel(seconds / KERNELS)
        else:
            time.sleep(seconds)

    def train(self) -> None:
        """Run all steps."""
        data = Batches()
        sampler: DistributedSampler[int] = DistributedSampler(data, shuffle=False)
        batches = iter(DataLoader(data, None, sampler=sampler, num_workers=JOB.workers))
        advance = self.pipeline_step if JOB.parallel == "pipeline" else self.step
        for step in range(JOB.steps):
            report(step)
            with self.timer("data", step):
                x, y = (part.to(self.device, non_blocking=True) for part in next(batches))
            loss = advance(step, x, y)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.log(step, loss)
            self.after(step, loss)
        print(f"final loss {loss.item():.3f}", flush=True)
        self.writer.close()
        dist.barrier()
        dist.destroy_process_group()

    def step(self, step: int, x: Tensor, y: Tensor) -> Tensor:
        """Go forward and backward."""
        seconds = JOB.seconds
        if CASE.name == "gpu_varied_lengths":  # a different rank is last at each step
            seconds *= self.random.uniform(0.5, 1.5)
        with self.timer("forward", step):
            logits = self.model(x)
            match fault(step):
                case "null_pointer":  # in an extension
                    ctypes.string_at(0)
                case "bad_free":  # likewise; glibc aborts
                    ctypes.CDLL(None).free(ctypes.c_void_p(x.data_ptr() + 1))
                case "killed":  # as by the kernel when memory runs out
                    os.kill(os.getpid(), signal.SIGKILL)
                case "busy_node" | "gpu_throttles":
                    seconds *= 2
                case "gpu_assert":
                    self.gpu.fail()
                case "gpu_hangs":
                    self.gpu.hang()
                case "gpu_full":
                    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
                case "gpu_overflow":  # beyond the range of half precision
                    logits = (logits * 1e6).half().float()
            self.compute(seconds / 3)
            if self.pair and fault(step) != "pair_skips":  # it has no tokens for its expert
                dist.all_reduce(logits.detach().clone(), group=self.pair)
            loss = nn.functional.cross_entropy(logits, y)
        with self.timer("backward", step):
            self.compute(seconds * 2 / 3)
            loss.backward()
        loss = loss.detach()
        if self.pair:  # this job logs the mean of all ranks
            dist.all_reduce(loss.div_(JOB.size))
        return loss

    def pipeline_step(self, step: int, x: Tensor, y: Tensor) -> Tensor:
        """Go through three stages and back. The last also has the head and the loss."""
        seconds = JOB.seconds * (0.25, 0.3, 0.45)[RANK]
        if RANK:
            dist.recv(x, RANK - 1)
        with self.timer("forward", step):
            out = self.model(x.requires_grad_())
            self.compute(seconds / 3)
        if LAST:
            out = nn.functional.cross_entropy(out, y)
        gradient = torch.ones_like(out)
        if not LAST:
            dist.send(out.detach(), RANK + 1)
            dist.recv(gradient, RANK + 1)
        with self.timer("backward", step):
            self.compute(seconds * 2 / 3)
            out.backward(gradient)
        if RANK and x.grad is not None:
            dist.send(x.grad, RANK - 1)
        return out.detach().mean()

    def log(self, step: int, loss: Tensor) -> None:
        """Log in this job's way."""
        if (JOB.logs == "rank0" and RANK) or (JOB.logs == "sparse" and step % 10):
            return
        if JOB.parallel != "pipeline" or LAST:
            self.writer.add_scalar("loss", loss if JOB.logs == "tensor" else loss.item(), step)
        self.writer.add_scalar("lr", self.optimizer.param_groups[0]["lr"], step)

    def after(self, step: int, loss: Tensor) -> None:
        """Validate, save, and run callbacks."""
        match fault(step):
            case "upload_times_out":  # the store never answers
                ours, _theirs = socket.socketpair()
                ours.recv(1)
            case "lock_taken_twice":  # a callback calls another
                with self.lock:
                    self.lock.acquire()
            case "lone_barrier":  # indented under `if rank == 0`
                dist.barrier()
            case "gpu_lone_gather":  # likewise
                losses = [torch.empty_like(loss) for _ in range(JOB.size)]
                dist.all_gather(losses, loss)
                print(torch.stack(losses).mean().item())
        if step % 45 != 44:
            return
        if CASE.name == "uneven_validation":  # rank 0's shard is the longest
            for _ in range((24, 16, 16, 10)[RANK]):
                self.compute(0.2)
            total = loss.clone()
            dist.all_reduce(total)
            self.writer.add_scalar("val/loss", total.item() / JOB.size, step)
        elif CASE.name in ("checkpoints", "gpu_checkpoints"):
            state = self.model.state_dict()
            if JOB.parallel == "fsdp":
                state = {name: value.to_local().cpu() for name, value in state.items()}
            if JOB.parallel == "fsdp" or RANK == 0:
                torch.save(state, f"checkpoint{RANK}.pt")
                time.sleep(4 if RANK == 0 else 2)
            dist.barrier()


def report(step: int) -> None:
    """Tell the runner that a step begins."""
    if (CASE.guilty or 0) == RANK:
        with Path("steps").open("a") as file:
            print(time.time(), file=file)
        if step == ONSET:
            Path("onset").touch()


if __name__ == "__main__":
    Trainer().train()
