"""Sets of ranks, as users write them."""

import re

import numpy as np

from tbmux._errors import UsageError
from tbmux._format.arrays import Array


class RankSet:
    """Ranks, as in `0-7,12`, `all` or `none`."""

    def __init__(self, spec: str) -> None:
        self._ranges: list[tuple[int, int]] = []
        named: dict[str, list[str]] = {"all": [f"0-{2**62}"], "none": []}
        for item in named.get(spec.strip().lower(), spec.split(",")):
            match = re.fullmatch(r"\s*([0-9]{1,19})\s*(?:[-\u2013]\s*([0-9]{1,19})\s*)?", item)
            if match is None or int(match[1]) > int(match[2] or match[1]):
                raise UsageError(
                    f"{spec!r} does not name ranks. Write numbers and rising ranges, as in "
                    "0-7,12, or `all` or `none`."
                )
            self._ranges.append((min(int(match[1]), 2**62), min(int(match[2] or match[1]), 2**62)))

    def holds(self, ranks: Array) -> Array:
        """Mark the ranks that are in the set."""
        held = np.zeros(len(ranks), bool)
        for first, last in self._ranges:
            held |= (first <= ranks) & (ranks <= last)
        return held


def describe_ranks(ranks: list[int]) -> str:
    """Write sorted ranks the way `RankSet` reads them."""
    ranges: list[list[int]] = []
    for rank in ranks:
        if ranges and ranges[-1][1] == rank - 1:
            ranges[-1][1] = rank
        else:
            ranges.append([rank, rank])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in ranges)
