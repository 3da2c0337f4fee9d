"""What the chain of parent processes says about how this one was started."""

import contextlib
import functools
from typing import NamedTuple

import psutil

from tbmux._storage import processes

SLURM = ("slurmstepd",)
MPI = ("hydra_pmi_proxy", "mpiexec", "mpirun", "orted", "orterun", "prte", "prted", "prterun")


class Task(NamedTuple):
    """What a launcher started on this host: the script, or a wrapper around it."""

    launcher: str
    process: str
    """Both are tokens of `_storage.processes`."""
    through_a_shell: bool
    """Whether someone has typed the script's command, into a shell that is part of the task."""


@functools.cache
def task_of(launchers: tuple[str, ...]) -> Task | None:
    """Find the nearest ancestor with one of some names. A container can hide it."""
    with contextlib.suppress(psutil.Error):
        chain = [psutil.Process()]
        while parent := chain[-1].parent():
            if parent.name() in launchers:
                tokens = processes.token(parent.pid), processes.token(chain[-1].pid)
                return Task(*tokens, any(map(_is_interactive, chain[1:])))
            chain.append(parent)
    return None


def _is_interactive(process: psutil.Process) -> bool:
    """Tell `bash` or `bash -l` from `bash job.sh`."""
    return all(argument.startswith("-") for argument in process.cmdline()[1:])
