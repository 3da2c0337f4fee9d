"""Give this process the accelerator "sim", and the backend "simccl". That cannot be undone."""

import contextlib
import ctypes
import os
import tempfile
import types
import zlib

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

from tests.support.simulated_gpu import build


class SimulatedGpu:
    """The controls. `tests/support/devices.py` has the same ones for CUDA."""

    backend = "simccl"

    def __init__(self, meeting_file=None, queue=4096, watchdog=1e9):
        """All ranks name one file.

        A launch blocks once `queue` are pending, and a collective aborts after `watchdog` seconds.
        """
        torch.utils.rename_privateuse1_backend("sim")
        self._lib = lib = ctypes.CDLL(str(build.library()))
        lib.sim_start.argtypes = [ctypes.c_char_p, *[ctypes.c_int] * 3, ctypes.c_double]
        lib.sim_kernel.argtypes, lib.sim_collective.argtypes = [ctypes.c_double], [ctypes.c_long]
        lib.sim_pinned_bytes.restype = lib.sim_copied_bytes.restype = ctypes.c_long
        place = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
        with tempfile.NamedTemporaryFile() as alone:
            lib.sim_start(os.fsencode(meeting_file or alone.name), *place, queue, watchdog)
        torch._register_device_module("sim", _device_module())
        dist.Backend.register_backend(
            "simccl",
            lambda store, rank, size, timeout: _Group(lib, rank, size),
            devices=["sim", "cpu"],
        )
        self.device = torch.device("sim:0")

        self.kernel = lib.sim_kernel
        """Queue work that takes some seconds."""
        self.fail = lib.sim_fail
        """Queue work that fails, as a device-side assert does."""
        self.hang, self.resume = lib.sim_hang, lib.sim_resume
        """Queue work that takes until `resume` is called."""
        self.waits = lib.sim_waits
        """Count the calls that wait for the device, even if it happened to be idle."""

        # What only a simulation can tell:
        self.foreign_calls = lib.sim_foreign_calls
        """Count the calls into the driver from threads other than this one."""
        self.pinned_bytes, self.copied_bytes = lib.sim_pinned_bytes, lib.sim_copied_bytes
        """The pinned memory that there is now, and all that has been copied to the host."""

    @contextlib.contextmanager
    def capture(self):
        """Capture a graph. It fails if any thread queries or waits for the device meanwhile."""
        before = self._lib.sim_forbidden_calls()
        self._lib.sim_capture(1)
        try:
            yield
        finally:
            self._lib.sim_capture(0)
        assert self._lib.sim_forbidden_calls() == before, "the capture is broken"


def _device_module():
    """Make `torch.sim`, with what torch expects of it."""
    module, pid = types.ModuleType("torch.sim"), os.getpid()
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: os.getpid() == pid,
        _is_in_bad_fork=lambda: os.getpid() != pid,
        current_device=lambda: 0,
        device_count=lambda: 1,
        set_device=lambda device: None,
        manual_seed_all=lambda seed: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        synchronize=lambda *_: torch.accelerator.synchronize(),
        Event=torch.Event,
        Stream=lambda *_, **__: torch.Stream("sim"),
        current_stream=lambda *_: torch.accelerator.current_stream(),
        stream=lambda _: contextlib.nullcontext(),
        is_current_stream_capturing=torch.Stream("sim").is_capturing,
    )
    return module


class _Group(dist.ProcessGroup):
    """Its collectives return at once, as NCCL's do. They move no data: give all ranks one seed."""

    def __init__(self, lib, rank, size):
        super().__init__(rank, size)
        self._lib = lib

    @property
    def group_name(self):
        return dist.distributed_c10d._world.pg_names[self]

    def getBackendName(self):  # noqa: N802
        return "simccl"

    def _get_sequence_number_for_group(self):
        return self._lib.sim_collectives()

    def _launched(self, name, result):
        self._lib.sim_collective(zlib.crc32(name.encode()) + 1)
        future = torch.futures.Future()
        future.set_result(result)
        return _create_work_from_future(future)

    def allreduce(self, tensors, options=None):
        return self._launched("allreduce", tensors)

    def broadcast(self, tensors, options=None):
        return self._launched("broadcast", tensors)

    def barrier(self, opts=None):
        work = self._launched("allreduce", [])
        torch.accelerator.synchronize()
        return work

    def allgather(self, outputs, inputs, options=None):
        for output in outputs[0]:
            output.copy_(inputs[0])
        return self._launched("allgather", outputs[0])

    def all_gather_single(self, output, tensor, options=None):
        output.view(self.size(), -1).copy_(tensor.view(1, -1).clone())
        return self._launched("allgather", [output])

    def reduce_scatter_single(self, output, tensor, options=None):
        output.copy_(tensor.view(self.size(), -1)[self.rank()])
        return self._launched("reduce_scatter", [output])

    _allgather_base, _reduce_scatter_base = all_gather_single, reduce_scatter_single
