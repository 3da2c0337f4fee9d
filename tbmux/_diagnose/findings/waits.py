"""Who waits for whom, in a job that stands still.

Each rank records how many collectives it has issued in each group. Say that ranks 0 and 1 share a
layer, and ranks 0 and 2 their gradients. If rank 0 has issued 31 in the first group and rank 1 only
30, rank 0 waits for rank 1. Rank 2 may in turn wait for rank 0, but only rank 1 is a *root*: it is
waited for, and waits for nobody.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tbmux._diagnose.layout import groups_of
from tbmux._format.health import FOR_OTHER_RANKS, Collective, Group, Place
from tbmux._reader.model.launches import Attempt

WAITING_SECONDS = 17.0
"""Longer than health takes to be recorded, so that a rank's place and counters are current."""


class Wait(NamedTuple):
    """What a rank waits for. If only its stack tells that it does, all of it is unknown."""

    group: Group | None = None
    number: int = 0
    """The first collective of that group that has not been completed."""
    collective: Collective | None = None

    def __str__(self) -> str:
        if self.group is None:
            return ""
        what = self.collective.operation if self.collective else "collective"
        return f"{what}{f' {self.number:,}' * bool(self.number)} of {name_of(self.group)}"


def name_of(group: Group) -> str:
    """Write "the default group" or "the group mesh_tp"."""
    if group.name == "0":
        return "the default group"
    has_one = group.description not in ("", "undefined")
    return f"the group {group.description if has_one else group.name}"


def place_of(rank: Attempt) -> Place:
    """Return where a rank was last seen."""
    return rank.health["place"] if rank.health else Place("", "")


def is_on_a_device(rank: Attempt) -> bool:
    """Tell whether a rank uses a GPU. Then collectives return at once, and any line may block."""
    return rank.health is not None and "busy" in rank.health


def is_waiting(rank: Attempt) -> bool:
    """Tell whether a rank's stack has been in one call that waits for others for some time."""
    _, function, wait = place_of(rank)
    is_in_c_code = wait == "device" or function == "wait"
    idle = rank.still if rank.idle_seconds is None else rank.idle_seconds
    if is_in_c_code and idle < WAITING_SECONDS:
        return False  # one such call cannot be told from the next, but the rank logs
    return wait in FOR_OTHER_RANKS and rank.still >= WAITING_SECONDS


class Waits:
    """What each of some ranks waits for."""

    def __init__(self, ranks: Sequence[Attempt]) -> None:
        self._issued: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
        for rank in ranks:
            for group in groups_of(rank):
                if group.issued is not None:
                    self._issued[group.key][rank.rank] = group.issued
        self._least = {key: min(issued.values()) for key, issued in self._issued.items()}
        self._ranks = ranks
        self.of = {rank.rank: wait for rank in ranks if (wait := self._wait_of(rank)) is not None}
        """By rank, for those that wait."""

    def _wait_of(self, rank: Attempt) -> Wait | None:
        if rank.still < WAITING_SECONDS or rank.health is None:
            return None
        groups, traced = groups_of(rank), rank.health.get("collectives")
        # Its line need not tell: on the CPU too, the wait may come where a result is first used.
        for pending in (each for each in traced or () if each.state != "done"):
            group = next((group for group in groups if group.name == pending.group), None)
            return Wait(group, pending.number, pending)
        if traced == [] and place_of(rank).wait != "exchange":
            return None  # NCCL has nothing pending, so whatever it waits for is its own
        if is_on_a_device(rank):
            known = {each.group for each in traced or ()}
            for group in (group for group in groups if group.name not in known):
                if group.issued is not None and group.issued > self._least[group.key]:
                    return Wait(group, self._least[group.key] + 1)
        return Wait() if is_waiting(rank) else None

    def issued(self, group: Group) -> dict[int, int]:
        """Return how many collectives each member of a group has issued."""
        return self._issued[group.key]

    def knows_groups(self) -> bool:
        """Tell whether any rank has recorded a counter."""
        return bool(self._issued)

    def have_all_joined(self, group: Group, number: int) -> bool:
        """Tell whether every member of a group is known to have issued a collective."""
        return len(self._issued[group.key]) == group.size and self._least[group.key] >= number

    def roots(self, waiting: Sequence[Attempt]) -> list[Attempt]:
        """Return the ranks that some of `waiting` wait for, and that do not wait themselves."""
        numbers = {rank.rank for rank in waiting}
        others = [rank for rank in self._ranks if rank.rank not in numbers]
        waits = [self.of[rank.rank] for rank in waiting]
        wanted = {(wait.group.key, wait.number, wait.group.size) for wait in waits if wait.group}
        behind: set[int] = set()
        is_vague = False
        for key, number, size in wanted:
            behind.update(rank for rank, issued in self._issued[key].items() if issued < number)
            is_vague |= not number or len(self._issued[key]) < size
        if found := [rank for rank in others if rank.rank in behind]:
            return found
        if is_vague or not wanted:
            return [rank for rank in others if not self._has_joined(rank, wanted)]
        # Beside a collective that all have joined, only a send or a receive can be for another.
        return others if any(place_of(rank).wait == "exchange" for rank in waiting) else []

    def _has_joined(self, rank: Attempt, wanted: set[tuple[tuple[str, int], int, int]]) -> bool:
        """Tell whether a rank has issued all that is waited for, as far as that is known."""
        issued = [(self._issued[key].get(rank.rank, -1), number) for key, number, _ in wanted]
        return bool(issued) and all(0 < number <= count for count, number in issued)
