"""Which rank is this process? docs/clusters.md lists the sources in their order."""

import dataclasses
import multiprocessing
import operator
import os
import sys
from dataclasses import dataclass
from types import ModuleType

from tbmux._errors import UsageError
from tbmux._format.notes import MAX_RANK
from tbmux._storage import processes

ARGUMENT, TBMUX_RANK, PROCESS_GROUP = "argument", "TBMUX_RANK", "torch.distributed"
SPAWN, PARENT, NOTHING = "mp.spawn", "parent", "default"

_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
)


@dataclass(frozen=True)
class Identity:
    """A process's place in its job."""

    rank: int = 0
    world_size: int | None = 1
    source: str = dataclasses.field(default=NOTHING, compare=False)
    worker: bool = dataclasses.field(default=False, compare=False)

    @property
    def distributed(self) -> bool:
        """Whether this is a rank of a larger job, even one of a size yet unknown."""
        return self.rank > 0 or self.world_size != 1

    @property
    def is_a_guess(self) -> bool:
        """Whether a process group that starts later knows better."""
        return self.source not in (ARGUMENT, TBMUX_RANK, PROCESS_GROUP)


@dataclass(frozen=True)
class Parent:
    """What a process leaves to the children that it forks, or hands a writer to."""

    pid: int
    family: str
    identity: Identity


_forked_from: Parent | None = None
_last_group: Identity | None = None


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return int(text) if text.isdecimal() and int(text) < MAX_RANK else None


def _requested(given: int | None, name: str, variable: str, least: int) -> int | None:
    text = os.environ.get(variable, "").strip()
    if given is None and not text:
        return None
    try:
        number = int(text) if given is None else operator.index(given)
    except (TypeError, ValueError):
        number = -1
    if not least <= number < MAX_RANK:
        setting = f"{variable}={text!r}" if given is None else f"{name}={given!r}"
        raise UsageError(f"{setting} must be a whole number from {least} up.")
    return number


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
    return module if getattr(module, "is_initialized", bool)() else None


def from_process_group() -> Identity | None:
    """Ask the process group, if there is one now."""
    global _last_group  # noqa: PLW0603 - the answer has to outlive destroy_process_group
    if (group := process_group()) is None:
        return None
    try:
        _last_group = Identity(group.get_rank(), group.get_world_size(), PROCESS_GROUP)
    except (ValueError, RuntimeError, AttributeError):  # another thread is destroying it
        return None
    return _last_group


def _from_variables(rank_variable: str, size_variable: str) -> Identity | None:
    rank = _variable(rank_variable)
    return None if rank is None else Identity(rank, _variable(size_variable) or None, rank_variable)


def _from_local_rank() -> Identity | None:
    local = _from_variables("LOCAL_RANK", "WORLD_SIZE")
    node = _variable("NODE_RANK") or _variable("GROUP_RANK")
    if local is None or not node:
        return local
    cuda = sys.modules.get("torch.cuda")
    per_node = _variable("LOCAL_WORLD_SIZE") or (cuda and cuda.device_count())
    # With nothing better, assume that this is the last node.
    per_node = per_node or max((local.world_size or 1) // (node + 1), 1)
    return dataclasses.replace(local, rank=node * per_node + local.rank)


def _from_environment() -> Identity | None:
    found = _from_variables("RANK", "WORLD_SIZE") or _from_local_rank()
    for variables in _MPI_VARIABLES:
        found = found or _from_variables(*variables)
    # A lone process under `sbatch -n 2` also has SLURM_PROCID and SLURM_NTASKS=2.
    if found is None and (_variable("SLURM_STEP_NUM_TASKS") or 0) > 1:
        found = _from_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
    return found


def spawn_index() -> int | None:
    """Return the index that `torch.multiprocessing.spawn` passed to this process."""
    process = multiprocessing.current_process()
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", "") != "torch.multiprocessing.spawn":
        return None
    return next((item for item in getattr(process, "_args", ()) if isinstance(item, int)), None)


def cohort() -> int:
    """Return a number that the children of one `mp.spawn` call share: 0 for a script's first."""
    index, numbers = spawn_index(), getattr(multiprocessing.current_process(), "_identity", ())
    return int(numbers[-1]) - index - 1 if index is not None and numbers else 0


def forked_from() -> Parent | None:
    """Return the process from which this one was forked."""
    return _forked_from


def is_child() -> bool:
    """Tell whether this process was forked, or started by `multiprocessing`."""
    forked = _forked_from is not None and _forked_from.pid != os.getpid()
    return forked or multiprocessing.parent_process() is not None


def is_started_by_lightning() -> bool:
    """Tell whether this job's local rank 0 has started the others by running its script again."""
    return "RANK" not in os.environ and {"LOCAL_RANK", "MASTER_PORT"} <= os.environ.keys()


def family(parent: Parent | None = None) -> str:
    """Name the script of which this process is a part, as all its processes do."""
    parent = parent or _forked_from
    starter = multiprocessing.parent_process()
    if parent and parent.pid != os.getpid() and (starter is None or starter.pid == parent.pid):
        return parent.family
    if starter:
        return processes.token(starter.pid)
    if is_started_by_lightning() and _variable("LOCAL_RANK"):
        return processes.token(os.getppid())
    return processes.token()


def _detected(parent: Parent | None) -> Identity:
    if found := from_process_group():
        return found
    found, index = _from_environment(), spawn_index()
    if found and (found.distributed or index is None):
        return found
    if _last_group:
        return _last_group
    if index is not None:
        return Identity(index, None, SPAWN)
    return dataclasses.replace(parent.identity, source=PARENT) if parent else Identity()


def detect(rank: int | None, world_size: int | None, parent: Parent | None = None) -> Identity:
    """Work out this process's identity. `parent` is the process whose writer it was handed."""
    source = TBMUX_RANK if rank is None else ARGUMENT
    rank, world_size = requested(rank, world_size)
    parent = parent or _forked_from
    if parent and (parent.pid == os.getpid() or not is_child()):
        parent = None
    found = _detected(parent)
    if rank is not None:
        known = found.source not in (NOTHING, PARENT) and rank < (found.world_size or 0)
        found = Identity(rank, found.world_size if known else None, source)
    if world_size is not None:
        found = dataclasses.replace(found, world_size=world_size)
    loader = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()
    borrowed = loader or found.source == NOTHING or (parent and parent.identity == found)
    return dataclasses.replace(
        found, worker=bool(borrowed) and is_child() and spawn_index() is None
    )


def as_parent(
    rank: int | None = None, world_size: int | None = None, parent: Parent | None = None
) -> Parent:
    """Describe this process for a child."""
    try:
        identity = detect(rank, world_size, parent)
    except UsageError:
        identity = Identity()
    return Parent(os.getpid(), family(parent), identity)


def _remember_parent() -> None:
    global _forking  # noqa: PLW0603
    _forking = as_parent()


def _become_child() -> None:
    global _forked_from, _last_group
    _forked_from, _last_group = _forking, None


_forking: Parent | None = None
os.register_at_fork(before=_remember_parent, after_in_child=_become_child)
