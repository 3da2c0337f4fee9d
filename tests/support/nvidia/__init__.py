"""NVIDIA's driver, and the little of torch that tells of a GPU, for a process that has neither."""

import ctypes
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace


def build(directory):
    """Compile the driver, and return the environment in which it is found. None if it cannot be."""
    if sys.platform != "linux" or not shutil.which("cc"):
        return None
    source, library = Path(__file__).with_name("driver.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    (directory / "libcuda.so.1").symlink_to(library)
    return {"LD_LIBRARY_PATH": str(directory), "PYTHONPATH": str(Path(__file__).parents[3])}


class Driver:
    """The variables of driver.c, as attributes."""

    def __getattr__(self, name):
        return self._variable(name).value

    def __setattr__(self, name, value):
        self._variable(name).value = value

    def _variable(self, name):
        return ctypes.c_int.in_dll(ctypes.CDLL("libnvidia-ml.so.1"), name)


def torch_with(reserved, *, is_started=True, backend="native", hip=None):
    """Return a torch 2.4 whose allocator holds what the list `reserved` says on each device."""
    cuda = SimpleNamespace(
        is_initialized=lambda: is_started,
        device_count=lambda: len(reserved),
        get_allocator_backend=lambda: backend,
        memory_reserved=reserved.__getitem__,
    )
    private = SimpleNamespace(_cuda_hasPrimaryContext=lambda number: reserved[number] > 0)
    return SimpleNamespace(
        cuda=cuda, _C=private, version=SimpleNamespace(hip=hip), __version__="2.4.1"
    )
