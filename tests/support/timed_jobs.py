"""Jobs whose steps are made of given parts, as the rank files that their samplers would leave."""

from collections import Counter

import numpy as np

from tbmux._kinds.scalars import ScalarEncoder
from tests.support.ranks import RankFile

STARTED = 1000.0
LOADING, FORWARD = ("data.py:14", "__getitem__", "loader"), ("model.py:30", "forward", "")
BACKWARD, ITEM = ("train.py:91", "backward", "collective"), ("train.py:93", "item", "device")
COLLECT, SAVE = ("train.py:70", "collect", ""), ("train.py:97", "save", "")
BARRIER = ("train.py:99", "barrier", "collective")


def _timeline(parts, ranks, seconds, dice):
    """Return each part's place and when each rank leaves it, and when they log each step."""
    now, places, ends, logged = np.zeros(ranks), [], [], []
    while now.max() < seconds:
        for place, spent in parts(len(logged), dice):
            now = (
                now.max() + np.zeros(ranks) if place[2] in ("collective", "device") else now
            ) + spent
            places.append(place)
            ends.append(now)
        logged.append(now)
    return places, np.array(ends), np.array(logged)


def _health(places, visits, machine):
    waits = Counter(visit for visit in visits if places[visit][2] in ("collective", "device"))
    return {
        "stack": [],
        "place": places[visits[-1]],
        "samples": len(visits),
        "places": Counter(places[visit] for visit in visits).most_common(12),
        "waits": sorted(Counter(waits.values()).items()),
        "machine": {"cpu_percent": 9.0, "memory_bytes": 1, "gpu_memory_bytes": None, **machine},
    }


def on_gpu(busy):
    unknown = dict.fromkeys(["name", "temperature_celsius", "clock_mhz", "throttled", "ecc_errors"])
    return {"gpu_memory_bytes": 1, "gpu": {"uuid": "", "utilization_percent": busy, **unknown}}


def timed_job(run, parts, *, ranks=3, seconds=100, seed=0, every=1, timer=None, **more):
    """`parts(step, dice)` has the places of one step, each with its seconds on all or each rank.

    A wait for the others takes its seconds once the last has come. `timer` is a place to time.
    """
    dice = np.random.default_rng(seed)
    places, ends, logged = _timeline(parts, ranks, seconds, dice)
    spent, last = np.diff(ends, axis=0, prepend=0), logged.max()
    timed = spent[[place == timer for place in places]]
    files = []
    for rank in range(ranks):
        file = RankFile(run, rank, world_size=ranks, **more.get("header", {}))
        times = np.cumsum(dice.uniform(0.05, 0.15, int(last * 12)))
        times = times[times < logged[-1, rank]]
        visits, step, encoder = ends[:, rank].searchsorted(times).tolist(), 0, ScalarEncoder()
        for moment in [0.25, 2.25, 6.25, *np.arange(14.25, last, 15).tolist(), last + 0.01]:
            queue = []
            while step < len(logged) and logged[step, rank] < moment:
                at = STARTED + logged[step, rank]
                queue += ["loss", 1.0, step, at]
                queue += ["time/part", float(timed[step, rank]), step, at] if timer else []
                step += every
            file.data += encoder.encode(queue).data if queue else b""
            recent = visits[: times.searchsorted(moment)][-600:]
            health = _health(places, recent, more.get("machine", {}))
            health |= {"groups": more["groups"](rank)} if "groups" in more else {}
            file.note(STARTED + moment, idle=0, health=health)
        files.append(file.note(STARTED + last + 0.01, end="closed").write())
    return files
