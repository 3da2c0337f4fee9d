"""What torch knows of this rank's process groups and their collectives.

All of it is private to torch, so it stays in this module, and whatever a release lacks is left out.
Nothing here is a collective itself.
"""

import contextlib
import pickle
import sys
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from tbmux._format.health import Collective, Group, dimension_of

_USUAL_GROUPS, _MOST_GROUPS = 8, 64
_OLDEST_PENDING, _LATEST, _MAX_TEXT = 2, 3, 60

_without_a_counter: "weakref.WeakSet[Any]" = weakref.WeakSet()


def _process_groups() -> dict[Any, dict[int, int]]:
    """Return each group of this rank, with the place in it of each member."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    groups = dict(getattr(world, "pg_group_ranks", {}))
    return {group: ranks for group, ranks in groups.items() if not isinstance(group, int)}


def _issued(group: Any) -> int | None:
    """Count the collectives that this rank has begun. On gloo, sends and receives count too."""
    if group not in _without_a_counter:
        try:
            return int(group._get_sequence_number_for_group())  # noqa: SLF001
        except Exception:  # noqa: BLE001 - as from MPI's backend, and raising is slow
            _without_a_counter.add(group)
    return None


def counters() -> list[int | None]:
    """Return numbers that change whenever this rank begins a collective."""
    return list(map(_issued, _process_groups()))


def groups(latest: Sequence[Collective] | None = None) -> list[Group]:
    """Describe the groups that are in use or have a name, or in a standstill all of them.

    Then the flight recorder's `latest` give better numbers, which count collectives alone.
    """
    found, numbers = [], {each.group: each.number for each in latest or () if each.number}
    for group, ranks in _process_groups().items():
        with contextlib.suppress(Exception):
            name, issued = str(group.group_name), _issued(group)
            facts = _description(group), len(ranks), group.rank(), numbers.get(name, issued)
            found.append(Group(name, min(ranks), *facts))
    found.sort(key=lambda group: (not dimension_of(group.description), not group.issued))
    if latest is not None:
        return found[:_MOST_GROUPS]
    return [group for group in found if group.issued or dimension_of(group.description)][
        :_USUAL_GROUPS
    ]


def _description(group: Any) -> str:
    with contextlib.suppress(Exception):
        return str(group.group_desc)[:_MAX_TEXT]
    return ""


def latest() -> list[Collective] | None:
    """Return each group's last collectives, and the oldest that are pending. None if unknown.

    This holds the GIL for some 60 ms, so it is for a standstill. An empty list is NCCL's word that
    nothing is pending.
    """
    entries, is_traced = [], False
    with contextlib.suppress(Exception):
        entries += _dump("_dump_fr_trace", in_full=True).get("entries", [])  # gloo's
    with contextlib.suppress(Exception):
        states = _dump("_dump_nccl_trace", in_full=False)["pg_status"].values()
        # The full dump asks the GPU about what is pending, which could break the capture of a
        # graph. But a capture begins on an idle GPU.
        if any(_is_pending(state) for state in states):
            entries += _dump("_dump_nccl_trace", in_full=True).get("entries", [])
        else:
            is_traced = bool(states)
    with contextlib.suppress(Exception):
        return _few_of(entries) if entries or is_traced else None
    return None


def _dump(function: str, *, in_full: bool) -> Any:
    dump = getattr(sys.modules["torch"]._C._distributed_c10d, function)  # noqa: SLF001
    return pickle.loads(dump(in_full, False, False))


def _is_pending(state: dict[str, Any]) -> bool:
    return int(state["last_enqueued_collective"]) > int(state["last_completed_collective"])


def _few_of(entries: list[dict[str, Any]]) -> list[Collective]:
    """Keep the order in which they were issued."""
    found, by_group = list(map(_collective, entries)), defaultdict(list)
    for at, collective in enumerate(found):
        by_group[collective.group].append(at)
    kept = set()
    for ats in by_group.values():
        kept.update([at for at in ats if found[at].state != "done"][:_OLDEST_PENDING])
        kept.update([at for at in ats if found[at].number][-_LATEST:])
    return [found[at] for at in sorted(kept)]


def _collective(entry: dict[str, Any]) -> Collective:
    is_done = entry["retired"] or entry["state"] == "completed"  # gloo never changes the state
    return Collective(
        group=entry["process_group"][0],
        number=0 if entry.get("is_p2p") else entry["collective_seq_id"],
        operation=entry["profiling_name"].partition(":")[2][:_MAX_TEXT],
        sizes=" ".join(map(str, entry["input_sizes"]))[:_MAX_TEXT],
        state="done" if is_done else "started" if entry["state"] == "started" else "queued",
    )
