"""Sets of ranks and of steps, as users write them."""

import re

import numpy as np

from tbmux._errors import UsageError
from tbmux._format.arrays import Array

_HIGHEST = 2**63 - 1


class _NumberSet:
    """A SPEC: numbers and ranges, `all` or `none`."""

    def __init__(self, spec: str, complaint: str) -> None:
        word = spec.strip().lower()
        self._ranges = [(-_HIGHEST, _HIGHEST)] if word == "all" else []
        for item in [] if word in ("all", "none") else spec.split(","):
            match = re.fullmatch(r"\s*([0-9]{1,19})\s*(?:[-\u2013]\s*([0-9]{1,19})\s*)?", item)
            if match is None or int(match[1]) > int(match[2] or match[1]):
                raise UsageError(f"{spec!r} {complaint}")
            first, last = int(match[1]), int(match[2] or match[1])
            self._ranges.append((min(first, _HIGHEST), min(last, _HIGHEST)))

    def holds(self, numbers: Array) -> Array:
        """Mark the numbers that are in the set."""
        held = np.zeros(len(numbers), bool)
        for first, last in self._ranges:
            held |= (first <= numbers) & (numbers <= last)
        return held


class RankSet(_NumberSet):
    """Ranks, as in `0-7,12`, `all` or `none`."""

    def __init__(self, spec: str) -> None:
        super().__init__(
            spec,
            "does not name ranks. Write numbers and rising ranges, as in 0-7,12, or `all` or "
            "`none`.",
        )


class StepSet(_NumberSet):
    """Steps, as in `100,200-300`, or `last`: each tag's own last step."""

    def __init__(self, spec: str) -> None:
        self.is_last = spec.strip().lower() == "last"
        """If so, it `holds` every step, since any may be a tag's last."""
        super().__init__(
            "all" if self.is_last else spec,
            "does not name steps. Write whole numbers and rising ranges, as in 100,200-300, or "
            "only `last`.",
        )

    def bounds(self) -> tuple[int, int]:
        """Return the lowest step and the highest. Those of `none` have no step between them."""
        lowest = min((first for first, _ in self._ranges), default=_HIGHEST)
        return lowest, max((last for _, last in self._ranges), default=-_HIGHEST)


def describe_ranks(ranks: list[int]) -> str:
    """Write sorted ranks the way `RankSet` reads them."""
    ranges: list[list[int]] = []
    for rank in ranks:
        if ranges and ranges[-1][1] == rank - 1:
            ranges[-1][1] = rank
        else:
            ranges.append([rank, rank])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in ranges)
