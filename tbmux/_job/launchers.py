"""What the launcher calls this launch."""

import os
import secrets
import time
from typing import Any

from tbmux._format import names
from tbmux._job import ranks, store
from tbmux._job.memory import memory
from tbmux._job.signup import StoreSheets, sign_up
from tbmux._storage import processes


def launch_name() -> str | None:
    """Return the id that the user or a launcher gave this launch."""
    return os.environ.get("TBMUX_LAUNCH") or torchrun() or scheduled()


def _sign_up_for_attempt(shared: Any) -> str:
    """Agree on an id for this attempt of a torchrun job.

    The store outlives a restart. Each node counts restarts for itself, and only those that its
    own workers caused, so the count cannot name an attempt.
    """
    sheets = StoreSheets(shared, f"attempts/{os.environ.get('WORLD_SIZE')}")
    restarts, seat = ranks.variable("TORCHELASTIC_RESTART_COUNT") or 0, os.environ.get("RANK", "")
    worker = processes.token(os.getsid(0))  # torchrun gives each a session, for its children too
    me = f"{worker} {restarts}"

    def heading(sheet: int) -> list[str]:
        return sheets.sign(
            sheet, "heading", f"{secrets.token_hex(6)} {restarts} {time.time()}"
        ).split()

    def is_over(sheet: int) -> bool:
        """A rank that failed before it could sign finds its seat free on the old sheet."""
        _, their_restarts, opened = heading(sheet)
        if restarts <= int(their_restarts) or (sheet and sheets.sign(sheet - 1, seat, me) != me):
            return False
        return float(opened) < (processes.start_time(worker) or 0)  # only the clocks can tell

    return heading(sign_up(sheets, seat, me, is_over))[0]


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
        memory.launches.setdefault(key, store.ask(_sign_up_for_attempt) or names.digest(key))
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
