"""Where one rank spends more of its time than its peers do."""

import statistics
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from tbmux._format.health import FOR_OTHER_RANKS, Health, Place
from tbmux._reader.model.launches import Attempt

_AS_BUSY = 0.75


class Excess(NamedTuple):
    """A place, and the share of the samples that a rank and its peers have there."""

    rank: Attempt
    place: Place
    own: float
    usual: float

    @property
    def share(self) -> float:
        """How much more of its time it is."""
        return self.own - self.usual


def load_as_slowly(others: Iterable[Health], one: Health) -> bool:
    """Tell whether the others' DataLoader workers have nearly as much to do as one rank's.

    Say that each rank's workers need a second for a batch, and that rank 0's began last. Rank 0
    then waits for data at every step, and the others wait for rank 0. Yet they could go no faster.
    """
    usual = statistics.median_low([other.get("fetching", 0) for other in others] or [0])
    return usual >= _AS_BUSY * one.get("fetching", 0) > 0


def _shares(rank: Attempt) -> dict[Place, float]:
    if rank.health is None:
        return {}
    return {place: count / max(rank.health["samples"], 1) for place, count in rank.health["places"]}


class Peers:
    """Ranks that do like work."""

    def __init__(self, ranks: Sequence[Attempt]) -> None:
        self.ranks = ranks
        self._sorted: dict[Place, list[float]] = {}

    @cached_property
    def _shares(self) -> dict[int, dict[Place, float]]:
        return {rank.rank: _shares(rank) for rank in self.ranks}

    def _usual(self, place: Place, without: Attempt) -> float:
        """Return the others' median. Of two middle ones it is the higher, which accuses less."""
        if place not in self._sorted:
            self._sorted[place] = sorted(shares.get(place, 0.0) for shares in self._shares.values())
        shares = self._sorted[place]
        if without.rank not in self._shares:
            return shares[len(shares) // 2]
        middle, own = (len(shares) - 1) // 2, self._shares[without.rank].get(place, 0.0)
        if own > shares[middle]:
            return shares[middle]
        return shares[middle + 1] if len(shares) > 1 else own

    def excess_of(self, rank: Attempt) -> Excess | None:
        """Return the place, other than a wait for the others, at which it leads them the most."""
        own = ((p, share) for p, share in _shares(rank).items() if p.wait not in FOR_OTHER_RANKS)
        found = (Excess(rank, place, share, self._usual(place, rank)) for place, share in own)
        return max(found, key=lambda excess: excess.share, default=None)

    def is_only_behind(self, rank: Attempt) -> bool:
        """Tell whether a rank stands out by waiting for a loader that is no slower than theirs."""
        excess = self.excess_of(rank)
        if not (rank.health and excess and excess.place.wait == "loader"):
            return False
        others = (other.health for other in self.ranks if other.health and other is not rank)
        return load_as_slowly(others, rank.health)
