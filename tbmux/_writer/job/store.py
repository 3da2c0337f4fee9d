"""The key-value store that torchrun, or a process group, already runs for the job.

Its `compare_set` lets the first rank's proposal win, with no rank waiting for another.
"""

import datetime
import os
from collections.abc import Callable
from typing import Any

from tbmux._writer.job import ranks
from tbmux._writer.job.remembered import remembered
from tbmux._writer.process.threads import within

_SECONDS = 10.0


def agree(key: str, proposal: str) -> str | None:
    """Return the first proposal that any rank made for a key, or None if there is no store."""
    return ask(lambda store: store.compare_set(f"tbmux/{key}", "", proposal).decode())


def ask(question: Callable[[Any], str]) -> str | None:
    """Put a question to the store. Return None if there is none, or it does not answer in time."""
    try:
        connect = _connector()
        return None if connect is None else within(_SECONDS, lambda: question(connect()))
    except Exception:  # noqa: BLE001 - a store fails in many ways, and each caller can do without
        return None


def is_torchruns() -> bool:
    """Tell whether torchrun shares its store. In torch 2.4, only a static rendezvous does."""
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _connector() -> Callable[[], Any] | None:
    env = os.environ
    if is_torchruns():
        # Imported in the caller's thread, which may itself be in the middle of importing torch.
        from torch.distributed import TCPStore  # type: ignore[attr-defined]

        timeout = datetime.timedelta(seconds=_SECONDS / 2)
        return lambda: TCPStore(env["MASTER_ADDR"], int(env["MASTER_PORT"]), timeout=timeout)
    group, rank, parent = ranks.process_group(), ranks.from_process_group(), remembered.forked_from
    # A child that has inherited the group would talk over its parent's connection.
    if group and rank and rank.distributed and not (parent and parent.had_group):
        return lambda: group.distributed_c10d._get_default_store()  # noqa: SLF001, PLW0108
    return None
