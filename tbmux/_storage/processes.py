"""Name a process so that others can later tell whether it still runs."""

import contextlib
import functools
import os
import socket
import time

from tbmux._format.names import digest
from tbmux._storage import local

_UNKNOWN_BIRTH = "0"


@functools.cache
def _kernel() -> tuple[str, str]:
    """Identify this boot and this pid name space. Containers can share a host name."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read(), os.readlink("/proc/self/ns/pid")
    except OSError:
        return "", ""


def machine() -> str:
    """Name this machine, as each of its processes' tokens begins."""
    return digest(socket.gethostname(), _kernel())


def _birth(pid: int) -> str | None:
    """Return what tells this process from later ones with its pid, or None if it has ended."""
    with contextlib.suppress(OSError, ValueError):
        if _kernel()[0]:
            # Not open(): a finaliser may log so late in Python's exit that this built-in is gone.
            state, *rest = local.read(f"/proc/{pid}/stat", 0, 2**12).rpartition(b")")[2].split()
            return None if state in b"ZX" else rest[18].decode()
    try:  # there is no /proc, or it hides other users' processes, as with hidepid=2
        os.kill(pid, 0)
    except PermissionError:
        pass
    except (OSError, OverflowError):
        return None
    return _UNKNOWN_BIRTH


def token(pid: int | None = None) -> str:
    """Name a process on this machine; by default, this one. The name is safe in a path."""
    pid = pid or os.getpid()
    return f"{machine()}-{pid}-{_birth(pid)}"


def is_alive(process: str) -> bool | None:
    """Tell whether the process behind a token runs, or return None if that cannot be known.

    That is so on another machine, and where a process has the pid but its start time is hidden.
    """
    where, _, rest = process.partition("-")
    pid, _, birth = rest.partition("-")
    if where != machine() or not pid.isdecimal():
        return None
    found = _birth(int(pid))
    if found is None or found == birth:
        return found is not None
    return None if _UNKNOWN_BIRTH in (found, birth) else False


def start_time(process: str) -> float | None:
    """Return when the process behind a local token started. Every caller gets the same answer."""
    try:
        with open("/proc/stat") as file:
            boot = next(int(line.split()[1]) for line in file if line.startswith("btime"))
        birth = process.rpartition("-")[2]
        return None if birth == _UNKNOWN_BIRTH else boot + int(birth) / os.sysconf("SC_CLK_TCK")
    except (OSError, StopIteration, ValueError):
        return None


def age() -> float | None:
    """Return for how long this process has run. Unlike `start_time`, this is exact to a tick."""
    if (birth := _birth(os.getpid())) is None or birth == _UNKNOWN_BIRTH:
        return None
    return time.clock_gettime(time.CLOCK_BOOTTIME) - int(birth) / os.sysconf("SC_CLK_TCK")
