"""A finding, and the words that its messages share."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from tbmux._format.health import Place
from tbmux._format.ranks import describe_ranks
from tbmux._reader.model.launches import Attempt

Kind = Literal["crashed", "stuck", "nonfinite", "diverged", "same_data", "slow", "outlier"]

_MAX_RANGES, _MAX_HOSTS = 8, 2


class Finding(NamedTuple):
    """One cause, and the ranks that have it."""

    kind: Kind
    ranks: list[int]
    message: str
    tag: str | None = None
    step: int | None = None
    fails_check: bool = False
    """Set for a fingerprint that breaks its expectation."""
    what: str = ""
    """For a crash or a hang: the error or the place alone, by which a recurrence shows."""
    is_spike: bool = False
    """Set if it is about `step` alone, and not about the steps from there on."""

    def to_json(self) -> dict[str, Any]:
        """Return the public fields."""
        return {name: getattr(self, name) for name in ("kind", "ranks", "tag", "step", "message")}


def classes(ranks: Iterable[Attempt], key: Callable[[Attempt], Hashable]) -> list[list[Attempt]]:
    """Group ranks by something, the largest group first."""
    groups: dict[Hashable, list[Attempt]] = defaultdict(list)
    for rank in ranks:
        groups[key(rank)].append(rank)
    return sorted(groups.values(), key=len, reverse=True)


def lowest_step(ranks: Iterable[Attempt]) -> int | None:
    """Return the step of the rank that has got least far."""
    return min((rank.step for rank in ranks if rank.step is not None), default=None)


def named(ranks: Iterable[int]) -> str:
    """Write "rank 3" or "ranks 0-2, 5"."""
    numbers = sorted(ranks)
    ranges = describe_ranks(numbers).split(",")
    if len(ranges) > _MAX_RANGES:
        return f"{len(numbers):,} ranks ({', '.join(ranges[:_MAX_RANGES])}, ...)"
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(ranges)}"


def subject(ranks: Sequence[Attempt]) -> str:
    """Begin a sentence: "Rank 3 on n1"."""
    who, hosts = named(rank.rank for rank in ranks), sorted({r.host for r in ranks if r.host})
    where = " and ".join(hosts) if len(hosts) <= _MAX_HOSTS else f"{len(hosts):,} hosts"
    return capital(who) + f" on {where}" * bool(hosts)


def capital(text: str) -> str:
    """Give text a capital first letter."""
    return text[:1].upper() + text[1:]


def verb(subjects: Sequence[object], one: str, several: str) -> str:
    """Pick the form that agrees."""
    return one if len(subjects) == 1 else several


def where(place: Place) -> str:
    """Write "in __getitem__ (data.py:14)"."""
    text = f"in {place.function} ({place.line})"
    is_fetching = place.wait == "loader" and place.function != "the DataLoader"
    return text + ", under the DataLoader," * is_fetching


def sentence(text: str) -> str:
    """End text with a full stop."""
    return f"{text.rstrip(',')}."


def lasting(seconds: float) -> str:
    """Write "45 s", "2 min" or "3 h"."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} h"
