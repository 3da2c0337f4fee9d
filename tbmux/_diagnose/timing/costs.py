"""A profile, and how two of them compare. These are pure functions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tbmux._format.health import Place

_NOTICEABLE = 0.005
"""A line with a smaller share of a step is sampled by chance, and says nothing of a shift."""


class Cost(NamedTuple):
    """What one place adds to a step."""

    place: Place
    seconds: float
    """The ranks' median."""
    worst_rank: int | None
    worst_seconds: float

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {
            "line": self.place.line,
            "function": self.place.function,
            "waits_for": self.place.wait or None,
            "seconds_per_step": _rounded(self.seconds),
            "worst_rank": self.worst_rank,
            "worst_seconds_per_step": _rounded(self.worst_seconds),
        }


class Profile(NamedTuple):
    """Where the time of a launch's mean step goes. Without two steps, there are no seconds."""

    seconds: float | None
    unattributed: float | None
    """What no place accounts for, on the median rank."""
    costs: Sequence[Cost] = ()
    """The costliest first."""
    ranks: int = 0
    """How many have samples."""
    samples: int = 0
    """How many of the median rank's were read."""
    launch: int = 0
    steps: int = 0

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {
            **{name: getattr(self, name) for name in ("launch", "steps", "ranks", "samples")},
            "seconds_per_step": _rounded(self.seconds),
            "unattributed_seconds_per_step": _rounded(self.unattributed),
            "places": [cost.to_json() for cost in self.costs],
        }


class Pair(NamedTuple):
    """One place in two profiles. Where it has no samples, it costs nothing."""

    own: Cost
    other: Cost

    @property
    def difference(self) -> float:
        """How many seconds more it takes in the first."""
        return self.own.seconds - self.other.seconds


def _rounded(seconds: float | None) -> float | None:
    return seconds and float(f"{seconds:.4g}")


def _both(own: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    shared = "function", "waits_for", "places"
    return own | {f"other_{name}": value for name, value in other.items() if name not in shared}


def to_json(profile: Profile, other: Profile | None = None) -> dict[str, Any]:
    """Return the public fields of one profile, or of two side by side."""
    if other is None:
        return profile.to_json()
    places = [_both(a.to_json(), b.to_json()) for a, b in compare(profile, other)]
    return _both(profile.to_json(), other.to_json()) | {"places": places}


def _file(cost: Cost) -> str:
    return cost.place.line.rpartition(":")[0]


def _number(cost: Cost) -> int:
    number = cost.place.line.rpartition(":")[2]
    return int(number) if number.isdecimal() else 0


def _shift(pair: Pair) -> int:
    return _number(pair.other) - _number(pair.own)


def _fits(new: Pair, settled: list[Pair]) -> bool:
    """Tell whether an edit could have moved a line so: not past others, and not alone."""
    if any(new.own == pair.own or new.other == pair.other for pair in settled):
        return False
    above = [pair for pair in settled if _number(pair.own) <= _number(new.own)]
    below = [pair for pair in settled if _number(pair.own) >= _number(new.own)]
    is_in_order = all(_number(pair.other) <= _number(new.other) for pair in above) and all(
        _number(pair.other) >= _number(new.other) for pair in below
    )
    return is_in_order and ({*map(_shift, above)} & {*map(_shift, below)}) <= {_shift(new)}


def _paired(own: list[Cost], other: list[Cost], least: float) -> list[Pair]:
    """Match the lines of one file, which may have been edited. The commonest shift goes first."""
    settled: list[Pair] = []
    possible = [Pair(a, b) for a in own for b in other if a.place.function == b.place.function]
    while possible := [pair for pair in possible if _fits(pair, settled)]:
        votes = Counter(_shift(p) for p in possible if min(c.worst_seconds for c in p) >= least)
        shift = max(sorted(votes, key=abs), key=votes.__getitem__, default=0)
        settled += [pair for pair in possible if _shift(pair) == shift]
        if not votes:
            break
    return settled


def compare(own: Profile, other: Profile, *, is_same_code: bool = False) -> list[Pair]:
    """Return the places of two profiles side by side, the greatest difference first."""
    least = _NOTICEABLE * min(own.seconds or 0, other.seconds or 0)
    pairs = []
    for file in sorted({*map(_file, own.costs)}):
        ours, theirs = ([c for c in p.costs if _file(c) == file] for p in (own, other))
        pairs += _paired(ours, theirs, float("inf") if is_same_code else least)
    left, right = {pair.own for pair in pairs}, {pair.other for pair in pairs}
    pairs += [Pair(c, Cost(c.place, 0.0, None, 0.0)) for c in own.costs if c not in left]
    pairs += [Pair(Cost(c.place, 0.0, None, 0.0), c) for c in other.costs if c not in right]
    return sorted(
        pairs, key=lambda p: (-abs(p.difference), -abs(p.own.worst_seconds - p.other.worst_seconds))
    )


def spelled(place: Place) -> str:
    """Write "__getitem__ (data.py:14)"."""
    return f"{place.function} ({place.line})"


def briefly(seconds: float) -> str:
    """Write "1.25 s", "87 ms" or "0.4 ms"."""
    if abs(seconds) >= 0.9995:
        return f"{seconds:,.2f} s"
    return f"{seconds * 1000:.{int(0 < abs(seconds) < 0.00995)}f} ms"
