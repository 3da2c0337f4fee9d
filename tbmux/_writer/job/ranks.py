"""Which rank is this process? docs/clusters.md lists the sources in their order."""

import dataclasses
import operator
import os
import sys
from types import ModuleType

from tbmux._errors import UsageError
from tbmux._format.notes import MAX_RANK
from tbmux._writer.job import ancestry, family
from tbmux._writer.job.remembered import Parent, Rank, remembered

ARGUMENT, TBMUX_RANK, PROCESS_GROUP = "argument", "TBMUX_RANK", "torch.distributed"
SPAWN, PARENT, NOTHING = "mp.spawn", "parent", "default"

ALONE = Rank(0, 1, NOTHING)

_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)


def detect(number: int | None, world_size: int | None, parent: Parent | None) -> Rank:
    """Work out the rank, given a writer's arguments and any process that this one comes from."""
    source = TBMUX_RANK if number is None else ARGUMENT
    number, world_size = requested(number, world_size)
    found = _detected(parent)
    if number is not None:
        known = found.source not in (NOTHING, PARENT) and number < (found.world_size or 0)
        found = Rank(number, found.world_size if known else None, source)
    return found if world_size is None else dataclasses.replace(found, world_size=world_size)


def requested(rank: int | None, world_size: int | None) -> tuple[int | None, int | None]:
    """Return the rank and world size that the user has set. Raises if they cannot be right."""
    rank = _requested(rank, "rank", TBMUX_RANK, 0)
    world_size = _requested(world_size, "world_size", "TBMUX_WORLD_SIZE", 1)
    if rank is not None and world_size is not None and rank >= world_size:
        raise UsageError(
            f"rank {rank} is outside a world size of {world_size}; ranks count from 0."
        )
    return rank, world_size


def process_group() -> ModuleType | None:
    """Return `torch.distributed` if it has been initialised. This never imports torch."""
    module = sys.modules.get("torch.distributed")
    try:
        return module if module and module.is_initialized() else None
    except AttributeError:  # it is being imported, or torch was built without it
        return None


def from_process_group() -> Rank | None:
    """Ask the process group, if there is one now."""
    if (group := process_group()) is None:
        return None
    try:
        remembered.last_group = Rank(group.get_rank(), group.get_world_size(), PROCESS_GROUP)
    except (ValueError, RuntimeError, AttributeError):  # another thread is destroying it
        return None
    return remembered.last_group


def variable(name: str) -> int | None:
    """Read a launcher's number from the environment. Anything else counts as not set."""
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() and int(text) < MAX_RANK else None


def _requested(given: int | None, name: str, variable_name: str, least: int) -> int | None:
    text = os.environ.get(variable_name, "").strip()
    if given is None and not text:
        return None
    try:
        number = int(text) if given is None else operator.index(given)
    except (TypeError, ValueError):
        number = -1
    if not least <= number < MAX_RANK:
        setting = f"{variable_name}={text!r}" if given is None else f"{name}={given!r}"
        raise UsageError(f"{setting} must be a whole number from {least} up.")
    return number


def _detected(parent: Parent | None) -> Rank:
    if found := from_process_group():
        return found
    found, index = _from_environment(), family.spawn_index()
    if found and (found.distributed or index is None):
        return found
    if remembered.last_group:
        return remembered.last_group
    if index is not None:
        return Rank(index, None, SPAWN)
    return dataclasses.replace(parent.rank, source=PARENT) if parent else ALONE


def _from_environment() -> Rank | None:
    found = _from_variables("RANK", "WORLD_SIZE") or _from_local_rank()
    found = found or _from_torch_xla() or from_mpi()
    if found is None and is_srun_task():
        found = _from_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    return found


def _from_variables(rank_variable: str, size_variable: str) -> Rank | None:
    rank = variable(rank_variable)
    return None if rank is None else Rank(rank, variable(size_variable) or None, rank_variable)


def _from_local_rank() -> Rank | None:
    local = _from_variables("LOCAL_RANK", "WORLD_SIZE")
    node = variable("NODE_RANK") or variable("GROUP_RANK")
    if local is None or not node:
        return local
    cuda = sys.modules.get("torch.cuda")
    per_node = variable("LOCAL_WORLD_SIZE") or (cuda and cuda.device_count())
    # With nothing better, assume that this is the last node.
    per_node = per_node or max((local.world_size or 1) // (node + 1), 1)
    return dataclasses.replace(local, number=node * per_node + local.number)


def _from_torch_xla() -> Rank | None:
    local = _from_variables("PJRT_LOCAL_PROCESS_RANK", "PJRT_LOCAL_PROCESS_COUNT")
    task, addresses = variable("CLOUD_TPU_TASK_ID"), os.environ.get("TPU_PROCESS_ADDRESSES")
    if local is None or task is None or not addresses:
        return local
    return Rank(task, addresses.count(",") + 1, "CLOUD_TPU_TASK_ID")  # counted over all hosts


def from_mpi() -> Rank | None:
    """Return the rank that `mpirun` gave this process."""
    return next(filter(None, (_from_variables(*pair) for pair in _MPI_VARIABLES)), None)


def is_srun_task() -> bool:
    """Tell whether `srun` started this script as one of several tasks."""
    # A lone process under `sbatch -n 2` also has SLURM_PROCID and SLURM_NTASKS=2.
    if (variable("SLURM_STEP_NUM_TASKS") or 0) <= 1:
        return False
    if "SLURM_PTY_PORT" not in os.environ or variable("SLURM_PROCID"):
        return True
    # After `srun -n 2 --pty bash` the task is that shell, and what is run in it is on its own.
    # The tasks of another srun from that shell inherit the port, but are not below the shell.
    task = ancestry.task_of(ancestry.SLURM)
    return task is not None and not task.through_a_shell
