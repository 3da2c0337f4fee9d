"""Compile the simulated GPU, once for each version of its source and of torch."""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).with_name("device.cpp")
TORCH = importlib.metadata.version("torch")


def obstacle():
    """Return why it cannot be built here, if it cannot."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the simulated GPU needs Linux and g++"
    if tuple(map(int, TORCH.split(".")[:2])) < (2, 13):
        return "the simulated GPU needs torch 2.13"
    return None


def library():
    """Return the path of the shared library. It takes half a minute to make."""
    home = Path(importlib.util.find_spec("torch").origin).parent
    version = hashlib.sha256(SOURCE.read_bytes() + TORCH.encode()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tbmux-tests"
    cache.mkdir(parents=True, exist_ok=True)
    built, draft = cache / f"simulated-gpu-{version}.so", cache / "draft.so"
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            options = ["-std=c++20", "-O2", "-w", "-shared", "-fPIC", f"-I{home}/include"]
            libraries = [f"-L{home}/lib", "-lc10", "-ltorch_cpu"]
            subprocess.run(["g++", *options, SOURCE, "-o", draft, *libraries], check=True)
            draft.replace(built)
    return built


if __name__ == "__main__":
    print(obstacle() or library())
