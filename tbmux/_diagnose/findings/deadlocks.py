"""Explain a hang in which every rank waits: they have called different things, or a GPU hangs."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tbmux._diagnose import layout
from tbmux._diagnose.findings.finding import classes, named, sentence, subject, verb, where
from tbmux._diagnose.findings.waits import Waits, is_on_a_device, name_of, place_of
from tbmux._diagnose.layout import groups_of
from tbmux._format.health import Collective, Group
from tbmux._reader.model.launches import Attempt

_MAX_SIDES, _MAX_CLASSES = 3, 32
_LEARN_MORE = "Torch's flight recorder would tell more: set TORCH_FR_BUFFER_SIZE=2000."


class Verdict(NamedTuple):
    """Why the ranks wait. If nobody can be named, `culprits` is empty."""

    culprits: list[Attempt]
    text: str


def _minority(sides: list[list[Attempt]]) -> list[Attempt]:
    """Return all but the largest side, if that is most of the ranks."""
    odd = [rank for side in sides[1:] for rank in side]
    return odd if len(odd) < len(sides[0]) else []


def _differing(
    ranks: Sequence[Attempt], call: Callable[[Attempt], str], what: str
) -> Verdict | None:
    """Say what each side has called, if there are several."""
    if len(sides := classes(ranks, call)) < 2:
        return None
    parts = (f"{named(r.rank for r in side)} {call(side[0])}" for side in sides[:_MAX_SIDES][::-1])
    return Verdict(_minority(sides), sentence(f"{what}: {'; '.join(parts)}"))


class _Stuck(NamedTuple):
    """A group's oldest collective that some rank waits for, as the flight recorders have it."""

    group: Group
    number: int
    calls: list[tuple[Attempt, Collective]]
    """What each member that has got so far has issued under that number."""

    def mismatch(self) -> Verdict | None:
        calls = {rank.rank: call for rank, call in self.calls}

        def words(rank: Attempt) -> str:
            call = calls[rank.rank]  # only a reduction needs the same sizes on all ranks
            return f"called {call.operation}" + f" on {call.sizes}" * ("reduce" in call.operation)

        what = f"There is a mismatch in collective {self.number:,} of {name_of(self.group)}"
        return _differing([rank for rank, _ in self.calls], words, what)


def _stuck_collectives(waiting: list[Attempt], waits: Waits) -> list[_Stuck]:
    oldest: dict[tuple[str, int], tuple[int, Group]] = {}
    for group, number, collective in (waits.of[rank.rank] for rank in waiting):
        if group and number and collective:
            oldest[group.key] = min(oldest.get(group.key, (number, group)), (number, group))
    wanted = {(group.name, number): key for key, (number, group) in oldest.items()}
    calls = defaultdict(list)
    for rank in waiting:
        for call in rank.health.get("collectives", ()) if rank.health else ():
            if key := wanted.get((call.group, call.number)):
                calls[key].append((rank, call))
    return [_Stuck(group, number, calls[key]) for key, (number, group) in oldest.items()]


def _out_of_order(ranks: list[Attempt]) -> list[Attempt]:
    """Return the few ranks that have issued their collectives in another order than the rest.

    Of two ranks that run the same program, one is at least as far as the other in every kind of
    group. A rank that has skipped a collective is behind in that group, and ahead in the next.
    """

    def counts(rank: Attempt) -> tuple[tuple[str, int], ...]:
        return tuple(
            sorted((name_of(g), g.issued) for g in groups_of(rank) if g.issued is not None)
        )

    def clash(one: list[Attempt], other: list[Attempt]) -> bool:
        its = dict(counts(other[0]))
        leads = [count - its[name] for name, count in counts(one[0]) if name in its]
        return bool(leads) and min(leads) < 0 < max(leads)

    by_number, found = {rank.rank: rank for rank in ranks}, []
    for stage in layout.stages(ranks):
        sides = classes((by_number[number] for number in stage), counts)[:_MAX_CLASSES]
        clashes = [(a, b) for a, b in itertools.combinations(sides, 2) if clash(a, b)]
        in_all = [
            side for side in sides if clashes and all(side is a or side is b for a, b in clashes)
        ]
        if in_all and all(len(in_all[-1]) < len(side) for side in in_all[:-1]):
            found += in_all[-1]
    return found if 2 * len(found) < len(ranks) else []


def mismatch(waiting: list[Attempt], waits: Waits) -> Verdict | None:
    """Look for ranks that wait for different things, so that none of them can ever go on."""
    stuck = _stuck_collectives(waiting, waits)
    if found := next(filter(None, (each.mismatch() for each in stuck)), None):
        return found
    groups = {r.rank: name_of(group) for r in waiting if (group := waits.of[r.rank].group)}
    # That is a cycle only if all who are waited for are here, and wait themselves.
    is_closed = all(sum(r in groups for r in waits.issued(s.group)) == s.group.size for s in stuck)
    if stuck and is_closed and not any(waits.have_all_joined(s.group, s.number) for s in stuck):
        ranks = [rank for rank in waiting if rank.rank in groups]
        what = "They wait for each other, in different groups"
        found = _differing(ranks, lambda r: f"in {groups[r.rank]}", what)
        if found and (odd := _out_of_order(ranks)):
            order = f"{verb(odd, 'has', 'have')} skipped or added a collective."
            return Verdict(odd, f"{found.text} {subject(odd)} {order}")
        return found and Verdict([], found.text)
    # Without a flight recorder, the stacks tell, where a collective blocks until it is over.
    if not stuck and all(
        place_of(r).wait == "collective" and not is_on_a_device(r) for r in waiting
    ):
        return _differing(
            waiting, lambda r: where(place_of(r)), "They are in different collectives"
        )
    return None


def hung_device(waiting: list[Attempt], waits: Waits) -> Verdict | None:
    """Say what is known when there is no sign of a mismatch."""
    stuck = _stuck_collectives(waiting, waits)
    joined = [each for each in stuck if waits.have_all_joined(each.group, each.number)]
    for each in joined:
        late = [rank for rank, call in each.calls if call.state == "queued"]
        if len(late) < len(each.calls) and any(is_on_a_device(rank) for rank in late):
            its = verb(late, "its GPU has", "their GPUs have")
            return Verdict(late, f"{subject(late)} issued it too, but {its} not got there.")
    on_devices = any(map(is_on_a_device, waiting))
    if joined:
        cause = "look at the network."
        if on_devices and all(call.state == "queued" for each in joined for _, call in each.calls):
            cause = "a GPU or the network hangs. TORCH_NCCL_ENABLE_TIMING=1 would tell which."
        return Verdict([], f"All members have joined it, so {cause}")
    return _by_counters(waiting, waits) if on_devices and waits.knows_groups() else None


def _by_counters(waiting: list[Attempt], waits: Waits) -> Verdict:
    """Ranks at one line should have issued equally many. At different lines, they need not."""
    unequal = {wait.group.key: wait.group for wait in waits.of.values() if wait.group}
    if len(unequal) == 1:
        [group] = unequal.values()
        issued = waits.issued(group)
        members = [rank for rank in waiting if rank.rank in issued]
        what = f"They have issued unequally many collectives in {name_of(group)}"
        if found := _differing(members, lambda rank: f"got to {issued[rank.rank]:,}", what):
            is_clear = found.culprits and len(classes(waiting, place_of)) == 1
            return found if is_clear else Verdict([], f"{found.text} {_LEARN_MORE}")
    return Verdict([], f"A GPU hangs, or their collectives do not match. {_LEARN_MORE}")
