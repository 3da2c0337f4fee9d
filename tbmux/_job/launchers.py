"""What the launcher calls this launch."""

import os
import secrets
import socket
from typing import Any

from tbmux._format import names
from tbmux._job import ranks, store
from tbmux._job.memory import memory


def launch_name() -> str | None:
    """Return the id that the user or a launcher gave this launch."""
    return os.environ.get("TBMUX_LAUNCH") or torchrun() or scheduled()


def _negotiate_attempt(store: Any) -> str:
    """Agree on an id for this attempt of a torchrun job.

    The store outlives a restart, and the restart count ignores changes of membership. So each
    rank signs the current round, and one that finds another's signature opens the next.
    """
    env = os.environ
    prefix = f"tbmux/{env.get('TORCHELASTIC_RESTART_COUNT')}/{env.get('WORLD_SIZE')}"
    # torchrun gives each worker a session, which that worker's children share.
    me = f"{socket.gethostname()} {os.getsid(0)}".encode()
    number = store.add(f"{prefix}/round", 0)
    while store.compare_set(f"{prefix}/{number}/{env.get('RANK')}", "", me) != me:
        store.compare_set(f"{prefix}/round", str(number), str(number + 1))
        number += 1
    return str(store.compare_set(f"{prefix}/{number}/id", "", secrets.token_hex(6)).decode())


def torchrun() -> str | None:
    """Return the id of this attempt of a torchrun job."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" not in env:
        return None
    # The error file lies in a directory that is new for each node and attempt.
    attempt = os.path.dirname(os.path.dirname(env.get("TORCHELASTIC_ERROR_FILE", "")))
    unnamed = env["TORCHELASTIC_RUN_ID"] == "none" and not attempt
    key = (
        env["TORCHELASTIC_RUN_ID"],
        env.get("TORCHELASTIC_RESTART_COUNT", ""),
        attempt,
        str(unnamed and os.getppid()),
    )
    if key not in memory.launches:
        memory.launches.setdefault(key, store.ask(_negotiate_attempt) or names.digest(key))
    return f"torchrun-{memory.launches[key]}"


def scheduled() -> str | None:
    """Return the id that mpirun or srun gave this launch."""
    env = os.environ
    if "OMPI_COMM_WORLD_RANK" in env and (job := env.get("PMIX_NAMESPACE")):
        # Name spaces derive from a pid, and so repeat in containers. The key is random.
        return f"mpi-{names.digest(job, env.get('OMPI_MCA_orte_precondition_transports'))}"
    if ranks.is_srun_task() and "SLURM_JOB_ID" in env:
        restarts, step = env.get("SLURM_RESTART_COUNT", "0"), env.get("SLURM_STEP_ID", "0")
        return f"slurm-{env['SLURM_JOB_ID']}.{restarts}.{step}"
    return None
