"""Let all ranks agree on Lightning's `version_N` without a collective.

The first to need a version creates the directory with a claim in it, in one step. The others find
the claim. That works before any process group exists, and for a parent after its children ended.
"""

import os
import time
from collections import Counter

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._job import family, launchers, store
from tbmux._storage import local

_MAX_LOOK_BACK = 256

_made: Counter[str] = Counter()


def new_ticket(root: str) -> str:
    """Return what tells a logger from the others in its job. Each rank's nth gets the same."""
    _made[root] += 1
    return f"{family.spawn_call()}.{_made[root]}"


def _read(path: str) -> bytes | None:
    deadline = time.monotonic() + 1.0
    while (content := local.read_all(path)) == b"" and time.monotonic() < deadline:
        time.sleep(0.01)  # its maker is about to fill it
    return content


def claim(root: str, ticket: str, next_free: int) -> int:
    """Return the version that this launch's logger has under `root`, or take a new one."""
    if storage.is_url(root):
        return int(store.agree(f"version/{root}/{ticket}", str(next_free)) or next_free)
    env, launcher = os.environ, launchers.launcher()
    named = launcher and launcher.seat is None and launcher.name
    me = job = names.digest(named or family.name(), ticket).encode()
    seat = "0"
    if not named:
        # Nodes that were started by hand share only an address, which earlier jobs had too.
        # So each signs the claim, and passes over one that it has signed in an earlier life.
        seat = names.safe_component(env.get("RANK") or env.get("NODE_RANK") or seat)
        if "MASTER_PORT" in env:
            job = names.digest(env.get("MASTER_ADDR"), env["MASTER_PORT"], ticket).encode()

    def is_ours(version: int) -> bool:
        path = f"{root}/version_{version}/{names.CLAIM}"
        if local.read_all(path) == job:
            local.create(f"{path}-{seat}", me)
        return _read(f"{path}-{seat}") == me

    for version in range(next_free - 1, max(next_free - _MAX_LOOK_BACK, -1), -1):
        if is_ours(version):
            return version
    version = next_free
    while True:
        local.create_directory_with(f"{root}/version_{version}", names.CLAIM, job)
        if is_ours(version):
            return version
        version += 1
