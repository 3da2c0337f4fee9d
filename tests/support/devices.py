"""Run a test's program on a GPU: a real one where there is one, and otherwise the simulated one.

Each program gets a process of its own, since a device that has failed or hangs stays so. To save
their importing torch, one process imports it and forks them all.
"""

import contextlib
import functools
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import torch
import torch.utils.tensorboard

from tbmux._writer.devices.transfers import Transfer
from tests.support.processes import ROOT, background
from tests.support.simulated_gpu.runtime import SimulatedGpu

_PROGRAM_SECONDS = 100
_HANG_SECONDS = 10


class CudaGpu:
    """The controls of `SimulatedGpu`, as far as CUDA has them."""

    backend = "nccl"

    def __init__(self):
        self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(self.device)
        for _ in range(2):  # the first round loads the kernel
            began = time.perf_counter()
            torch.cuda._sleep(10**8)
            torch.cuda.synchronize()
            self._cycles_a_second = 10**8 / (time.perf_counter() - began)
        self._waits, self._show = 0, warnings.showwarning
        warnings.filterwarnings("always", ".*synchronizing CUDA operation")
        warnings.showwarning = self._count_or_show
        torch.cuda.set_sync_debug_mode("warn")

    def _count_or_show(self, message, *rest):
        if "synchronizing CUDA operation" in str(message):
            self._waits += 1
        else:
            self._show(message, *rest)

    def waits(self):
        return self._waits

    def kernel(self, seconds):
        torch.cuda._sleep(int(seconds * self._cycles_a_second))

    def fail(self):
        torch._assert_async(torch.zeros((), device=self.device))

    def hang(self):
        """A kernel cannot be ended early, so `resume` waits for this one."""
        self.kernel(_HANG_SECONDS)

    def resume(self):
        torch.cuda.synchronize()

    def capture(self):
        return torch.cuda.graph(torch.cuda.CUDAGraph())


@functools.cache
def cuda_gpus():
    """Count them through NVML, which leaves this process free to fork."""
    return torch.cuda.device_count()


def start(*, simulated=False, **options):
    """Return the controls of this process's GPU. The options are those of `SimulatedGpu`."""
    enough = cuda_gpus() >= int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return CudaGpu() if enough and not simulated else SimulatedGpu(**options)


def check(gpu):
    """Have tbmux check the device, for which it waits once."""
    assert Transfer.can_bring(torch.ones(1, device=gpu.device))


@contextlib.contextmanager
def hanging(gpu):
    """Keep the device from doing any of a block's work. The block must not wait for it."""
    check(gpu)
    gpu.hang()
    waits = gpu.waits()
    try:
        yield
        assert gpu.waits() == waits
    finally:
        gpu.resume()


class Outcome(NamedTuple):
    result: Any
    warnings: list[str]
    """The lines on stderr."""


class Launcher:
    """Has programs run. Each takes the controls of its GPU, and exits as a script does."""

    def __init__(self, server):
        self._server = server

    def __call__(self, program, *, status=0, **options):
        # cloudpickle takes a function that is defined inside a test, with pytest's assertions.
        Path("program").write_bytes(cloudpickle.dumps((program, options, dict(os.environ))))
        Path("result").write_bytes(pickle.dumps(None))
        print(os.getcwd(), file=self._server.stdin, flush=True)
        ended, said = int(self._server.stdout.readline()), Path("stderr").read_text()
        assert ended == status, said
        return Outcome(pickle.loads(Path("result").read_bytes()), said.splitlines())


@contextlib.contextmanager
def launcher():
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    with background(
        *command, cwd=ROOT, stdin=pipe, stdout=pipe, env={"OMP_NUM_THREADS": 1}
    ) as server:
        yield Launcher(server)


def _serve():
    """Fork for each directory that comes on stdin, and answer with the exit status."""
    gc.freeze()
    while directory := sys.stdin.readline().strip():
        if not (pid := os.fork()):
            os.chdir(directory)
            return _run_program()
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _run_program():
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    signal.alarm(_PROGRAM_SECONDS)
    program, options, environment = pickle.loads(Path("program").read_bytes())
    os.environ.clear()
    os.environ.update(environment)
    Path("result").write_bytes(pickle.dumps(program(start(**options))))


if __name__ == "__main__":
    _serve()
