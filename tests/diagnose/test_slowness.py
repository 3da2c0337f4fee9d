"""Slow ranks, on the CPU and on GPUs, from samples that are written down."""

import numpy as np
import pytest

from tbmux._diagnose import findings
from tbmux._diagnose.snapshot import Snapshot, Timings
from tbmux._format.health import Group, Place
from tbmux._reader.model.launches import Attempt

BACKWARD, ITEM = Place("t.py:91", "backward", "collective"), Place("t.py:93", "item", "device")
FORWARD, LOADING = Place("m.py:30", "forward"), Place("d.py:14", "load", "loader")
OPTIMIZER, RECEIVING = Place("t.py:92", "main"), Place("t.py:2", "recv", "exchange")


def rank(shares, *, stage=None, paused=0.0, busy=None, fetching=0.0, **gpu):
    """Each wait lasts six samples. With `busy`, which is by place, the rank is on a GPU."""
    waiting = sum(share for place, share in shares.items() if place.wait not in ("", "loader"))
    health = {
        "place": FORWARD,
        "samples": 600,
        "places": [(place, round(600 * share)) for place, share in shares.items()],
        "waits": [(6, round(100 * waiting))],
        "machine": {},
        "paused": 600 * paused,
        "fetching": 600 * fetching,
        "groups": [] if stage is None else [Group("1", 0, "mesh_pp", 2, stage, 0)],
    }
    if gpu:
        usual = {"name": "H100", "utilization_percent": 99, "clock_mhz": 1980, "throttled": []}
        health["machine"]["gpu"] = usual | gpu
    if gpu or busy is not None:
        health["busy"] = [600 * (busy or {}).get(place, 0) for place in shares]
    return health


def timer(name, *seconds):
    steps = np.arange(9)
    return {name: {r: Timings(steps, steps * 1.0, np.full(9, s)) for r, s in enumerate(seconds)}}


def loading(share, **more):
    return rank({LOADING: share, ITEM: 1 - share}, **more)


WORKING, WAITING = {FORWARD: 0.9, BACKWARD: 0.1}, {FORWARD: 0.3, BACKWARD: 0.7}
BLIND, SEEN = rank({ITEM: 1}, busy={}), rank({ITEM: 1}, name="H100")
AHEAD = rank({ITEM: 1}, busy={ITEM: 0.97})
HUNGRY = rank({LOADING: 0.7, FORWARD: 0.3}, fetching=1)
SCATTERED = {Place(f"m.py:{line}", "forward"): 0.02 for line in range(11)}
CASES = {
    "on the CPU": ([rank(WAITING), rank(WORKING), rank(WAITING)], {}, [1]),
    "no place explains it": ([rank(WAITING), rank(SCATTERED), rank(WAITING)], {}, []),
    "one rank sends now and then": (
        [rank({**WAITING, RECEIVING: 0.01}), rank(WORKING), rank(WAITING)],
        {},
        [1],
    ),
    "its loader is the slower": ([rank(WAITING, fetching=0.5), HUNGRY], {}, [1]),
    "its loader is only behind": ([rank(WAITING, fetching=0.95), HUNGRY], {}, []),
    "so it is by a timer": ([rank(WAITING, fetching=0.95), HUNGRY], timer("data", 0.01, 0.7), []),
    "so it is on GPUs": (
        [rank({ITEM: 1}, busy={}, fetching=0.95), loading(0.7, busy={}, fetching=1)],
        {},
        [],
    ),
    "busy workers excuse no other line": (
        [rank(WAITING, fetching=0.9), rank(WORKING, fetching=0.9)],
        {},
        [1],
    ),
    "stages differ": ([rank(WAITING, stage=0)] * 2 + [rank(WORKING, stage=1)] * 2, {}, []),
    "within a stage": (
        [rank({RECEIVING: 0.7}, stage=0)] * 2 + [rank(WAITING, stage=1), rank(WORKING, stage=1)],
        {},
        [3],
    ),
    "a loader that takes most of a GPU's step": ([BLIND, loading(0.7, busy={})], {}, [1]),
    "half a step may cost nothing": ([BLIND, loading(0.5, busy={}), BLIND], {}, []),
    "logged tensors show the GPU at work": ([BLIND, loading(0.8, busy={LOADING: 0.7})], {}, []),
    "logged tensors show it dry": ([AHEAD, loading(0.4, busy={ITEM: 0.6})], {}, [1]),
    "it runs ahead as the others do": (
        [AHEAD, loading(0.6, busy={ITEM: 0.4, LOADING: 0.5})],
        {},
        [],
    ),
    "a checkpoint": ([BLIND, loading(0.7, busy={}, paused=0.7), BLIND], {}, []),
    "NVML shows it idle": ([SEEN, loading(0.3, utilization_percent=70), SEEN], {}, [1]),
    "NVML shows it at work": ([SEEN, loading(0.8, utilization_percent=98), SEEN], {}, []),
    "one of two is blocked at a line of its own": (
        [rank({OPTIMIZER: 0.9}, busy={}), BLIND],
        {},
        [],
    ),
    "a timer of the device's work": ([BLIND] * 3, timer("forward", 0.4, 0.8, 0.4), [1]),
    "a timer of overlapped work": ([BLIND, loading(0.4, busy={})], timer("data", 0.01, 0.4), []),
    "frames a second": ([rank(WAITING)] * 3, timer("fps", 0.4, 0.4, 0.8), []),
    "no duration either": ([rank(WAITING)] * 3, timer("speed", 500, 510, 1000), []),
    "a hot GPU": ([SEEN, rank({ITEM: 1}, clock_mhz=1100, throttled=["thermal"])], {}, [1]),
    "a warm GPU": ([SEEN, rank({ITEM: 1}, clock_mhz=1900, throttled=["thermal"])], {}, []),
    "a GPU at full load": (
        [SEEN, rank({ITEM: 1}, clock_mhz=1400, throttled=["power_cap"])],
        {},
        [],
    ),
}


def found(healths, timers):
    ranks = [Attempt(number, "running", health=health) for number, health in enumerate(healths)]
    return findings.find(Snapshot(ranks, timers=timers))


@pytest.mark.parametrize("case", CASES)
def test_who_is_slow(case):
    healths, timers, culprits = CASES[case]
    assert [finding[:2] for finding in found(healths, timers)] == [("slow", culprits)] * bool(
        culprits
    )


def test_a_straggler_at_its_power_cap_is_said_to_be():
    capped = rank({ITEM: 1}, clock_mhz=900, throttled=["power_cap"])
    [finding] = found([SEEN, capped], timer("forward", 0.4, 0.8))
    assert finding.message.endswith("Its GPU is throttled (power_cap), at 900 MHz.")
