"""A family is a script and the processes that it starts, such as DataLoader workers."""

import multiprocessing
import os
import sys

from tbmux._storage import processes
from tbmux._writer.job.remembered import Parent, remembered


def is_child() -> bool:
    """Tell whether this process was forked, or started by `multiprocessing`."""
    return remembered.forked_from is not None or multiprocessing.parent_process() is not None


def is_loader_worker() -> bool:
    """Tell whether this is a DataLoader's worker. This never imports torch."""
    ask = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return ask is not None and ask() is not None


def is_started_by_lightning() -> bool:
    """Tell whether this job's local rank 0 has started the others by running its script again."""
    return "RANK" not in os.environ and "LOCAL_RANK" in os.environ and "MASTER_PORT" in os.environ


def spawn_index() -> int | None:
    """Return the index that `torch.multiprocessing.spawn` passed to this process."""
    process = multiprocessing.current_process()
    target = getattr(process, "_target", None)
    if getattr(target, "__module__", "") != "torch.multiprocessing.spawn":
        return None
    return next((item for item in getattr(process, "_args", ()) if isinstance(item, int)), None)


def spawn_call() -> int:
    """Return a number that the children of one `mp.spawn` call share: 0 for a script's first."""
    index, numbers = spawn_index(), getattr(multiprocessing.current_process(), "_identity", ())
    return int(numbers[-1]) - index - 1 if index is not None and numbers else 0


def name(parent: Parent | None = None) -> str:
    """Name this process's family, as all its processes do: by the script's own process."""
    parent = parent or remembered.forked_from
    starter = multiprocessing.parent_process()
    if parent and (starter is None or starter.pid == parent.pid):
        return parent.family
    if starter:
        return processes.token(starter.pid)
    if is_started_by_lightning() and os.environ["LOCAL_RANK"].strip() != "0":
        return processes.token(os.getppid())
    return processes.token()
