"""Which launch is this, and what can its ranks agree on without waiting for each other?"""

import datetime
import json
import os
import secrets
import socket
from collections import Counter
from collections.abc import Callable
from typing import Any

from tbmux._format import names
from tbmux._format.notes import SCRIPT_LAUNCH
from tbmux._process.threads import within
from tbmux._storage import processes
from tbmux._write import identity
from tbmux._write.identity import Identity

_STORE_SECONDS = 10.0
_DIRECTORIES_VARIABLE = "TBMUX_DEFAULT_DIRECTORIES"

_attempts: dict[tuple[str, ...], str] = {}
_default_counts: Counter[tuple[str, int | None]] = Counter()
_default_names: dict[str, str] = {}
os.register_at_fork(after_in_child=_default_counts.clear)
os.register_at_fork(after_in_child=_default_names.clear)


def _store() -> Any:
    """Return a key-value store that the job's ranks share, or None."""
    env = os.environ
    if env.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        from torch.distributed import TCPStore  # type: ignore[attr-defined]

        timeout = datetime.timedelta(seconds=_STORE_SECONDS / 2)
        return TCPStore(env["MASTER_ADDR"], int(env["MASTER_PORT"]), timeout=timeout)
    group = identity.process_group()
    # A forked child would share its parent's connection.
    if group and group.get_world_size() > 1 and not identity.detect(None, None).worker:
        return group.distributed_c10d._get_default_store()  # noqa: SLF001
    return None


def _ask_store(question: Callable[[Any], bytes]) -> str | None:
    def ask() -> str | None:
        store = _store()
        return None if store is None else question(store).decode()

    if "TORCHELASTIC_USE_AGENT_STORE" not in os.environ and not identity.process_group():
        return None
    try:
        return within(_STORE_SECONDS, ask)
    except Exception:  # noqa: BLE001 - a store fails in many ways, and each caller can do without
        return None


def agree(key: str, proposal: str) -> str | None:
    """Return the first proposal that any rank made for a key, or None if there is no store."""
    return _ask_store(lambda store: store.compare_set(f"tbmux/{key}", "", proposal))


def _negotiate_attempt(store: Any) -> bytes:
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
    return bytes(store.compare_set(f"{prefix}/{number}/id", "", secrets.token_hex(6)))


def _torchrun() -> str | None:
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
    if key not in _attempts:
        _attempts[key] = _ask_store(_negotiate_attempt) or names.digest(key)
    return f"torchrun-{_attempts[key]}"


def _scheduled() -> str | None:
    """Return the id that mpirun or srun gave this launch."""
    env = os.environ
    if "OMPI_COMM_WORLD_RANK" in env and (job := env.get("PMIX_NAMESPACE")):
        # Name spaces derive from a pid, and so repeat in containers. The key is random.
        return f"mpi-{names.digest(job, env.get('OMPI_MCA_orte_precondition_transports'))}"
    if env.get("SLURM_STEP_NUM_TASKS", "1") != "1" and "SLURM_JOB_ID" in env:
        restarts, step = env.get("SLURM_RESTART_COUNT", "0"), env.get("SLURM_STEP_ID", "0")
        return f"slurm-{env['SLURM_JOB_ID']}.{restarts}.{step}"
    return None


def from_launcher() -> str | None:
    """Return the id that the user or a launcher gave this launch."""
    return os.environ.get("TBMUX_LAUNCH") or _torchrun() or _scheduled()


def launch_id(who: Identity, family: str) -> str | None:
    """Return this launch's id. A rank that was started by hand, on its own, has none."""
    if named := from_launcher():
        return named
    if not who.distributed or identity.is_child() or identity.is_started_by_lightning():
        return SCRIPT_LAUNCH + names.digest(family)
    agreed = agree("launch", secrets.token_hex(6))
    return agreed and f"group-{agreed}"


def _stamped(moment: datetime.datetime) -> str:
    return f"{moment:%b%d_%H-%M-%S}_{socket.gethostname()}"


def default_directory(comment: str, rank: int | None) -> str:
    """Name a directory as torch does, but so that each rank's nth default writer gets the same."""
    count = _default_counts[comment, rank]
    _default_counts[comment, rank] += 1
    key = f"directory/{comment}/{count}"
    if key not in _default_names:
        _default_names[key] = _default_name(key, count)
        if not identity.is_child():  # for the ranks that Lightning may start from this process
            os.environ[_DIRECTORIES_VARIABLE] = json.dumps({identity.family(): _default_names})
    return os.path.join("runs", _default_names[key] + comment)


def _default_name(key: str, count: int) -> str:
    family, now = identity.family(), _stamped(datetime.datetime.now())
    inherited = json.loads(os.environ.get(_DIRECTORIES_VARIABLE, "{}")).get(family, {})
    if key in inherited and not identity.is_child():
        return str(inherited[key])
    suffix = "".join(f"_{number}" for number in (identity.cohort(), count) if number)
    named = (
        None
        if "TORCHELASTIC_RUN_ID" in os.environ
        else os.environ.get("TBMUX_LAUNCH") or _scheduled()
    )
    if named:
        return names.safe_component(named) + suffix
    if agreed := agree(key, now):
        return agreed
    if identity.is_child():
        started = processes.start_time(family)
        name = (
            _stamped(datetime.datetime.fromtimestamp(started)) if started else names.digest(family)
        )
        return name + suffix
    return (_torchrun() and f"{_torchrun()}{suffix}") or now
