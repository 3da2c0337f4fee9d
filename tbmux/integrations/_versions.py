"""Let all ranks agree on Lightning's `version_N` without a collective.

Each version is a sheet in the sense of `job/signup.py`, but other jobs take versions in between.
So the first rank to need one creates the directory, in one step, with a claim in it that says what
it knows of its job. The others look for the latest claim that fits theirs, and sign their seat.
That works before any process group exists, and for a parent after its children have ended.
"""

import itertools
import json
import os
import secrets
from collections import Counter
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._storage import local
from tbmux._writer.job import family, launchers, ranks, store
from tbmux._writer.job.identity import Hints

_MAX_LOOK_BACK = 256
_NAMING_FACTS = {"launcher", "address", "group"}

_made: Counter[str] = Counter()


class _Claim(NamedTuple):
    """One process's claim on a version."""

    signature: str
    seat: str
    facts: dict[str, str]

    def fits(self, other: "_Claim") -> bool:
        """Tell whether both name the same job, and differ in nothing that both know."""
        known = self.facts.keys() & other.facts.keys()
        return bool(known & _NAMING_FACTS) and all(self.facts[k] == other.facts[k] for k in known)


def new_ticket(root: str) -> str:
    """Return what tells a logger from the others in its job. Each rank's nth gets the same."""
    _made[root] += 1
    return f"{family.spawn_call()}.{_made[root]}"


def claim(root: str, ticket: str, next_free: int) -> int:
    """Return the version that this launch's logger has under `root`, or take a new one."""
    if storage.is_url(root):
        return int(store.agree(f"version/{root}/{ticket}", str(next_free)) or next_free)
    mine, claims = _own_claim(root, ticket), _recent_claims(root, next_free)

    def join(version: int, first: _Claim) -> bool:
        if first.signature == mine.signature:
            return True
        free, signature = mine.fits(first) and first.seat != mine.seat, mine.signature.encode()
        return free and local.claim(_seat(root, version, mine), signature) == signature

    if (signed := _signed(root, mine, claims)) is not None:
        return signed
    latest = next((version for version, first in claims.items() if mine.fits(first)), None)
    if latest is not None and join(latest, claims[latest]):
        return latest
    content = json.dumps(mine).encode()
    for version in itertools.count(next_free):
        local.create_directory_with(f"{root}/version_{version}", names.CLAIM, content)
        if (first := _read(root, version)) and join(version, first):
            break
    return version


def find(root: str, ticket: str, next_free: int) -> int | None:
    """Return the version that this process or its children have claimed. This writes nothing."""
    if storage.is_url(root):
        return None
    return _signed(root, _own_claim(root, ticket), _recent_claims(root, next_free))


def _recent_claims(root: str, next_free: int) -> dict[int, _Claim]:
    recent = range(next_free - 1, max(next_free - _MAX_LOOK_BACK, -1), -1)
    return {version: first for version in recent if (first := _read(root, version))}


def _seat(root: str, version: int, mine: _Claim) -> str:
    return f"{root}/version_{version}/{names.CLAIM}-{mine.seat}"


def _signed(root: str, mine: _Claim, claims: dict[int, _Claim]) -> int | None:
    signature = mine.signature.encode()
    for version, first in claims.items():
        is_seated = mine.fits(first) and local.read_all(_seat(root, version, mine)) == signature
        if is_seated or first.signature == mine.signature:
            return version
    return None


def _own_claim(root: str, ticket: str) -> _Claim:
    env, launcher = os.environ, launchers.launcher()
    if launcher and launcher.is_certain():
        return _Claim(names.digest(launcher.name, ticket), "all", {})
    rank = Hints(root).detect_rank()
    # Lightning and mp.spawn start a node's ranks from one script, which signs for them all.
    by_node = not rank.distributed or rank.source == ranks.SPAWN or family.is_started_by_lightning()
    by_node = by_node and launcher is None
    facts = {
        "ticket": ticket,
        "seats": "nodes" if by_node else "ranks",
        "launcher": launcher and not launcher.is_per_node and launcher.name,
        "address": "MASTER_PORT" in env and f"{env.get('MASTER_ADDR')}:{env['MASTER_PORT']}",
        "group": store.agree("job", secrets.token_hex(6)),
        # Until Lightning starts its ranks, WORLD_SIZE may count nodes.
        "world size": rank.distributed and rank.world_size,
        "WORLD_SIZE at first": not rank.distributed and env.get("WORLD_SIZE"),
    }
    return _Claim(
        names.digest(launcher.signature if launcher else family.name(), ticket),
        str((ranks.variable("NODE_RANK") or 0) if by_node else rank.number),
        {name: str(value) for name, value in facts.items() if value},
    )


def _read(root: str, version: int) -> _Claim | None:
    try:
        signature, seat, facts = json.loads(
            local.read_all(f"{root}/version_{version}/{names.CLAIM}") or b""
        )
        return _Claim(signature, seat, dict(facts))
    except (ValueError, TypeError, PermissionError):  # a stock logger's version, or another user's
        return None
