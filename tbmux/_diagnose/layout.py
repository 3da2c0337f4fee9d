"""How a job's ranks are laid out, as its process groups tell. These are pure functions."""

import re
from collections import defaultdict
from collections.abc import Sequence

from tbmux._format.health import Group, dimension_of
from tbmux._reader.model.launches import Attempt

_PIPELINE = re.compile(r"pp|pipe.*|stages?", re.IGNORECASE)
_EXCHANGING_SHARE = 0.05


def groups_of(rank: Attempt) -> Sequence[Group]:
    """Return the process groups that a rank has last recorded."""
    return rank.health.get("groups", ()) if rank.health else ()


def coordinates(rank: Attempt) -> dict[str, int] | None:
    """Return a rank's place in each named dimension, as in {"pp": 1, "dp": 0, "tp": 1}."""
    named = ((dimension_of(group.description), group.place) for group in groups_of(rank))
    return {dimension: place for dimension, place in named if dimension} or None


def along(ranks: Sequence[Attempt], dimension: str) -> list[list[int]]:
    """Return the groups of one dimension: with "tp", each has the ranks that share a layer."""
    members: dict[tuple[str, int], list[int]] = defaultdict(list)
    for rank in ranks:
        for group in groups_of(rank):
            if dimension_of(group.description) == dimension:
                members[group.key].append(rank.rank)
    return list(members.values())


def stages(ranks: Sequence[Attempt]) -> list[list[int]]:
    """Return the sets of ranks that do like work, and so can be compared.

    That is all of them, except in a pipeline. Its stages are known from its groups, or else from
    the lines at which the ranks send and receive.
    """
    keys: dict[int, object] = {rank.rank: _stage(rank) for rank in ranks}
    if all(key is None for key in keys.values()):
        keys = {rank.rank: _exchanges(rank) for rank in ranks}
    members: dict[object, list[int]] = defaultdict(list)
    for number, key in keys.items():
        members[key].append(number)
    return list(members.values())


def _stage(rank: Attempt) -> int | None:
    places = (coordinates(rank) or {}).items()
    return next((place for dimension, place in places if _PIPELINE.fullmatch(dimension)), None)


def _exchanges(rank: Attempt) -> frozenset[object]:
    """Return where a rank often waits for one other. Under a schedule, all stages have one line."""
    if rank.health is None:
        return frozenset()
    least = _EXCHANGING_SHARE * rank.health["samples"]
    often = (p for p, count in rank.health["places"] if p.wait == "exchange" and count >= least)
    return frozenset(rank.rank if "schedule" in place.function else place for place in often)
