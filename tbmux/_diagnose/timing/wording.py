"""A profile in sentences and cells, for the terminal and for the Ranks tab."""

from typing import NamedTuple

from tbmux._diagnose.timing.costs import Cost, Pair, Profile, briefly, compare, spelled

_MAX_ROWS = 15
_LEAST_SHARE = 0.01
_FEW_SAMPLES = 300
_ALIKE = 0.03


class Table(NamedTuple):
    """Each row has a place, some figures, and the rank that stands out there."""

    heading: list[str]
    rows: list[list[str]]
    more: int
    """How many places have no row."""


def about(profile: Profile) -> str:
    """Say what a profile is of."""
    steps = f"launch {profile.launch:,}, {profile.steps:,} step{'s' * (profile.steps != 1)}"
    ranks = f"each of {profile.ranks:,} ranks" if profile.ranks > 1 else "one rank"
    return steps + f", {profile.samples:,} samples of {ranks}" * bool(profile.ranks)


def _place(cost: Cost) -> str:
    return spelled(cost.place)


def _moved(pair: Pair) -> str:
    number = pair.other.place.line.rpartition(":")[2]
    is_moved = pair.own.place.line != pair.other.place.line
    return f"{_place(pair.own)[:-1]}, other :{number})" if is_moved else _place(pair.own)


def _stands_out(cost: Cost, step: float) -> bool:
    """Tell whether the worst rank is further from the median than sampling would put it."""
    return cost.worst_seconds >= max(1.5 * cost.seconds, cost.seconds + 0.1 * step)


def _worst(cost: Cost, step: float) -> str:
    is_the_reason = not cost.seconds and cost.worst_seconds >= _LEAST_SHARE * step
    if is_the_reason or _stands_out(cost, step):
        return f"rank {cost.worst_rank}: {briefly(cost.worst_seconds)}"
    return ""


def _signed(seconds: float) -> str:
    return "+" * (seconds > 0) + briefly(seconds)


def verdict(own: Profile, other: Profile | None) -> str:
    """Say how long a step takes, and where the most of a difference is."""
    if not own.seconds or (other and not other.seconds):
        which = "The other launch" if own.seconds else "This launch"
        return f"{which} has not logged two steps, so there is no step to divide."
    said = f"A step takes {briefly(own.seconds)}"
    if not (other and other.seconds):
        return f"{said}."
    more = own.seconds - other.seconds
    said += f", against {briefly(other.seconds)}"
    if abs(more) < _ALIKE * other.seconds:
        return f"{said}, which is about the same."
    said += f": {abs(more) / other.seconds:.0%} {'more' if more > 0 else 'less'}."
    if not (own.costs and other.costs):
        return said
    pairs = compare(own, other)
    top = max(pairs, key=lambda pair: pair.difference / more)
    if top.difference / more < 0.25:
        return f"{said} No one line accounts for much of that."
    said += f" The greatest change, {_signed(top.difference)}, is in {_place(top.own)}."
    if more > 0 and top.own.place.wait not in ("", "loader"):  # whom do they wait for?
        for pair in pairs:
            grown = pair.own.worst_seconds - pair.other.worst_seconds
            if pair.own.place.wait in ("", "loader") and grown - pair.difference >= more / 2:
                rank, place = pair.own.worst_rank, _place(pair.own)
                return f"{said} Meanwhile rank {rank} spends {briefly(grown)} more in {place}."
    return said


def table(own: Profile, other: Profile | None) -> Table:
    """Return the places that are worth a row, and what is not attributed."""
    if not (own.seconds and own.costs) or (other and not (other.seconds and other.costs)):
        return Table([], [], 0)
    step, rest = own.seconds, own.unattributed or 0.0
    if other is None:
        heading = ["place", "a step", "share", "stands out"]
        rows = [
            [_place(cost), briefly(cost.seconds), f"{cost.seconds / step:.0%}", _worst(cost, step)]
            for cost in own.costs
            if cost.worst_seconds >= _LEAST_SHARE * step
        ]
        count, last = len(own.costs), [briefly(rest), f"{rest / step:.0%}"]
    else:
        heading, pairs = ["place", "this", "other", "change", "stands out"], compare(own, other)
        rows = [
            [
                _moved(p),
                *(briefly(c.seconds) for c in p),
                _signed(p.difference),
                _worst(p.own, step),
            ]
            for p in pairs
            if max(cost.worst_seconds for cost in p) >= _LEAST_SHARE * step
        ]
        theirs = other.unattributed or 0.0
        count, last = len(pairs), [briefly(rest), briefly(theirs), _signed(rest - theirs)]
    # A rank that stands out can be the cause of it all, and have a median of nothing.
    rows = rows[:_MAX_ROWS] + [row for row in rows[_MAX_ROWS:] if row[-1]][:3]
    return Table(heading, [*rows, ["not attributed", *last, ""]], count - len(rows))


def notes(own: Profile, other: Profile | None) -> list[str]:
    """Return what is needed to read the table rightly."""
    profiles = [profile for profile in (own, other) if profile]
    if not all(profile.seconds for profile in profiles):
        return []
    if not all(profile.costs for profile in profiles):
        which = "The other launch" if own.costs else "This launch"
        return [
            f"{which} has no samples from between its steps. It was too short, or ran with "
            "TBMUX_HEALTH=0 or an early tbmux."
        ]
    said = [
        "Figures are the ranks' medians. Not attributed are the rarer lines, and pauses outside "
        "the minutes that were read."
    ]
    if min(profile.samples for profile in profiles) < _FEW_SAMPLES:
        said.append("With so few samples, a figure can be off by a tenth of a step.")
    if any(cost.place.wait == "device" for profile in profiles for cost in profile.costs):
        said.append("A GPU's time shows at the line where the host next waits for it.")
    return [" ".join(said)]
