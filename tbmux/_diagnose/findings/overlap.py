"""Find the slow ranks of a job on GPUs, where the host's work overlaps the device's.

A rank whose loader takes a third of each step may cost nothing, because its GPU has work queued
meanwhile. It holds the others up only if its GPU runs dry. NVML tells that: the others' GPUs stay
busy in NCCL while they wait. So do logged tensors, if the others always have one on its way. With
neither, only a place that takes most of the step is named.
"""

import statistics
from collections.abc import Sequence

from tbmux._diagnose.findings.excess import Excess, Peers
from tbmux._diagnose.findings.finding import Finding, subject, verb
from tbmux._diagnose.findings.waits import is_on_a_device
from tbmux._format.health import Gpu
from tbmux._reader.model.launches import Attempt

_MIN_SAMPLES, _MAX_PAUSED = 100, 0.15
_IDLE_SHARE = 0.15
"""With NVML, a rank's GPU has to be this much less busy than the others'."""
_ALWAYS_BUSY, _DRY_SHARE = 0.9, 0.25
"""Where logged tensors tell, a rank must have none on its way for this much of its time."""
_BLIND_SHARE = 0.55
"""With neither, the place has to take this much more of its time."""
_SLOW_CLOCK = 0.85
_FAULTS = {"thermal", "hardware", "power_brake"}
"""A healthy card at full load is at its power cap too."""


def _gpu(rank: Attempt) -> Gpu | None:
    return rank.health["machine"].get("gpu") if rank.health else None


def _is_steady(rank: Attempt) -> bool:
    """Tell whether the last minute was one of steps, and not of a checkpoint or the start."""
    if (health := rank.health) is None or "paused" not in health:
        return False
    return health["samples"] >= _MIN_SAMPLES and health["paused"] <= _MAX_PAUSED * health["samples"]


def _busy_share(rank: Attempt) -> float:
    health = rank.health
    return sum(health.get("busy", ())) / max(health["samples"], 1) if health else 0.0


def _while_busy(excess: Excess) -> float:
    """Return the share of a rank's time that it spent at the place while its GPU had work."""
    if (health := excess.rank.health) is None:
        return 0.0
    places = (place for place, _ in health["places"])
    busy = dict(zip(places, health.get("busy", ()), strict=False))
    return busy.get(excess.place, 0) / health["samples"]


def starving(peers: Peers) -> list[Excess]:
    """Return where ranks let their GPUs run dry."""
    gpus = {rank.rank: _gpu(rank) for rank in peers.ranks}
    busy = {r: used for r, gpu in gpus.items() if gpu and (used := gpu["utilization_percent"])}
    usual, found = statistics.median_high(busy.values() or [0]), []
    loads = sorted(_busy_share(rank) for rank in peers.ranks)
    tensors_tell = loads[len(loads) // 2] >= _ALWAYS_BUSY
    for excess in filter(None, map(peers.excess_of, filter(_is_steady, peers.ranks))):
        if len(busy) > 1 and excess.rank.rank in busy:
            lost, least = min(excess.share, (usual - busy[excess.rank.rank]) / 100), _IDLE_SHARE
        elif tensors_tell:
            lost, least = min(excess.share, excess.own - _while_busy(excess)), _DRY_SHARE
        elif len(peers.ranks) > 2 or excess.place.wait == "loader":
            lost, least = excess.share - _while_busy(excess), _BLIND_SHARE
        else:
            continue  # of two, it may be the victim, which is blocked at a line of its own
        if lost >= least:
            found.append(excess)
    return found if 2 * len(found) <= len(peers.ranks) else []


def may_hide(peers: Peers, rank: Attempt) -> bool:
    """Tell whether a rank's GPU may be at work while the host is where it stands out."""
    return is_on_a_device(rank) and all(found.rank is not rank for found in starving(peers))


def throttling(rank: Attempt) -> str:
    """Return a sentence, after a space, if a rank's GPU is throttled."""
    if (gpu := _gpu(rank)) and gpu["throttled"] and gpu["clock_mhz"]:
        return (
            f" Its GPU is throttled ({', '.join(gpu['throttled'])}), at {gpu['clock_mhz']:,} MHz."
        )
    return ""


def throttled(ranks: Sequence[Attempt]) -> list[Finding]:
    """Return a finding for the GPUs that a fault keeps well below their peers' clock."""
    gpus = [
        (rank, gpu, clock) for rank in ranks if (gpu := _gpu(rank)) and (clock := gpu["clock_mhz"])
    ]
    slow = []
    for rank, gpu, clock in gpus:
        if reasons := _FAULTS.intersection(gpu["throttled"] or ()):
            alike = [
                its for r, other, its in gpus if r is not rank and other["name"] == gpu["name"]
            ]
            if alike and clock <= _SLOW_CLOCK * (usual := statistics.median_low(alike)):
                slow.append((clock, usual, sorted(reasons), rank))
    if not slow:
        return []
    who, (clock, usual, causes, _) = (
        [each[-1] for each in slow],
        min(slow, key=lambda each: each[0]),
    )
    message = (
        f"{subject(who)} {verb(who, 'has a throttled GPU', 'have throttled GPUs')} "
        f"({', '.join(causes)}): {clock:,} MHz, against the others' {usual:,}."
    )
    return [Finding("slow", [rank.rank for rank in who], message)]
