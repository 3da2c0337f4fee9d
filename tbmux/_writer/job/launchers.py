"""What the launcher calls this launch."""

import os
import secrets
import time
from typing import Any, NamedTuple

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._storage import processes
from tbmux._writer.job import ancestry, family, ranks, store
from tbmux._writer.job.remembered import remembered
from tbmux._writer.job.signup import DirectorySheets, StoreSheets, numbered, sign_up
from tbmux._writer.process.threads import within

_DIRECTORY_SECONDS = 15.0


class Launcher(NamedTuple):
    """What all ranks of a launch are told."""

    name: str
    seat: str | None = None
    """Set if an earlier launch may have had the same name: this rank's seat, to sign up with."""
    signature: str = ""
    is_per_node: bool = False
    """Whether the ranks of other nodes may have been told another name."""

    def is_certain(self) -> bool:
        """Tell whether all ranks of this launch have the name, and no other launch has had it."""
        return self.seat is None and not self.is_per_node

    def sheet_in(self, sheets: DirectorySheets) -> int:
        """Return how many launches of this name there have been in some place before this one."""
        if (seat := self.seat) is None:
            return 0
        try:
            return within(_DIRECTORY_SECONDS, lambda: sign_up(sheets, seat, self.signature))
        except OSError:  # the recorder will report what is wrong with storage
            return 0

    def launch_in(self, run: str) -> str:
        """Return an id that no earlier launch in a run has had."""
        if self.seat is None or storage.is_url(run):
            return self.name
        if (key := (self, run)) not in remembered.launches:
            sheet = self.sheet_in(DirectorySheets(run, names.LAUNCHES, self.name))
            remembered.launches.setdefault(key, numbered(self.name, sheet))
        return remembered.launches[key]


def launcher() -> Launcher | None:
    """Return what the user or a launcher says of this launch."""
    if name := os.environ.get("TBMUX_LAUNCH"):
        return Launcher(name)
    if name := torchrun():
        if store.is_torchruns():
            return Launcher(name)
        return Launcher(name, signature=f"{name} {os.environ.get('RANK')}", is_per_node=True)
    # Open MPI names its own jobs. Other MPIs' variables are also set by srun, which names them.
    return _mpirun() if _open_mpi_namespace() else _srun() or _mpirun()


def _sign_up_for_attempt(shared: Any) -> str:
    """Agree on an id for this attempt of a torchrun job.

    The store outlives a restart. Each node counts restarts for itself, and only those that its
    own ranks caused, so the count cannot name an attempt.
    """
    sheets = StoreSheets(shared, f"attempts/{os.environ.get('WORLD_SIZE')}")
    restarts, seat = ranks.variable("TORCHELASTIC_RESTART_COUNT") or 0, os.environ.get("RANK", "")
    session = processes.token(os.getsid(0))  # each rank has one, with its children
    me = f"{session} {restarts}"

    def heading(sheet: int) -> list[str]:
        return sheets.sign(
            sheet, "heading", f"{secrets.token_hex(6)} {restarts} {time.time()}"
        ).split()

    def is_over(sheet: int) -> bool:
        """A rank that failed before it could sign finds its seat free on the old sheet."""
        _, their_restarts, opened = heading(sheet)
        if restarts <= int(their_restarts):
            return False
        before = sheets.sign(sheet - 1, seat, me) if sheet else me
        if before != me and restarts - int(before.split()[-1]) <= 1:
            return False  # it has missed no attempt since it signed the sheet before
        return float(opened) < (processes.start_time(session) or 0)  # only the clocks can tell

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
    if key not in remembered.launches:
        remembered.launches.setdefault(key, store.ask(_sign_up_for_attempt) or names.digest(key))
    return f"torchrun-{remembered.launches[key]}"


def _srun() -> Launcher | None:
    env = os.environ
    if not ranks.is_srun_task() or "SLURM_JOB_ID" not in env:
        return None
    restarts, step = env.get("SLURM_RESTART_COUNT", "0"), env.get("SLURM_STEP_ID", "0")
    return Launcher(f"slurm-{env['SLURM_JOB_ID']}.{restarts}.{step}")


def _open_mpi_namespace() -> str | None:
    return os.environ.get("PMIX_NAMESPACE") if "OMPI_COMM_WORLD_RANK" in os.environ else None


def _mpirun() -> Launcher | None:
    if (rank := ranks.from_mpi()) is None:
        return None
    env, namespace = os.environ, _open_mpi_namespace()
    if namespace and (key := env.get("OMPI_MCA_orte_precondition_transports")):
        return Launcher(f"mpi-{names.digest(namespace, key)}")  # Open MPI 4's key is random
    # MPICH names nothing. Open MPI 5's name space is a host and a pid, which containers repeat.
    task = ancestry.task_of(ancestry.MPI)
    here = ranks.variable("OMPI_COMM_WORLD_LOCAL_SIZE") or ranks.variable("MPI_LOCALNRANKS")
    common_parent = task.launcher if task and here == rank.world_size else None
    batch_job = [env.get(name) for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")]
    name = f"mpi-{names.digest(namespace, rank.world_size, common_parent, batch_job)}"
    return Launcher(name, str(rank.number), task.process if task else family.name())
