"""Seeded jobs, healthy or with one planted fault, as the rank files that they would leave."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from tbmux._format import events
from tbmux._kinds.scalars import ScalarEncoder
from tests.support.ranks import RankFile

FAULTS = ["crashed", "stuck", "slow", "spike", "drift", "unequal", "weights", "same_data", "nan"]
KINDS = {"spike": "outlier", "drift": "outlier", "unequal": "diverged", "weights": "diverged"}
KINDS |= {"nan": "nonfinite"}

BACKWARD = ["train.py:91", "backward", "collective"]
BARRIER = ["train.py:99", "barrier", "collective"]
FORWARD, LOADING = ["model.py:30", "forward", ""], ["data.py:14", "__getitem__", ""]
CHECKPOINT, VALIDATION = ["train.py:97", "save", ""], ["train.py:120", "validate", ""]

NOISES = {
    "normal": lambda dice, shape: 1 + dice.normal(0, 0.05, shape),
    "lognormal": lambda dice, shape: dice.lognormal(0, 0.5, shape),
    "student": lambda dice, shape: 1 + 0.1 * np.abs(dice.standard_t(3, shape)),
    "pareto": lambda dice, shape: 1 + 0.3 * dice.pareto(3, shape),
}


class Planted(NamedTuple):
    kind: str
    ranks: list[int]


def health(place, visits=(), samples=None):
    """`visits` has the place, and the number of the visit to it, of each sample."""
    waits = Counter(visit for where, visit in visits if where[2] == "collective")
    return {
        "stack": [f"{place[0]} in {place[1]}"],
        "place": place,
        "samples": len(visits) if samples is None else samples,
        "places": Counter(tuple(where) for where, _ in visits).most_common(6),
        "waits": sorted(Counter(waits.values()).items()),
        "machine": {"cpu_percent": 98.0, "memory_bytes": 12 * 10**8, "gpu_memory_bytes": None},
    }


def sampled(dice, ranks, slow):
    """Return each rank's health, after up to a minute of steps that end in an all-reduce."""
    step = float(dice.choice([0.01, 0.1, 0.5]))
    seconds = dice.uniform(30 if slow is not None else 5, 60)
    steps = int(seconds / step / 0.3)
    phases = [(LOADING, dice.lognormal(np.log(0.1 * step), 0.7, (steps, ranks)))]
    phases.append((FORWARD, step * dice.normal(0.3, 0.02, (steps, ranks))))
    if slow is not None:
        phases[0][1][:, slow] += step * dice.uniform(1, 4)
    own = sum(spent for _, spent in phases)
    phases.append((BACKWARD, own.max(axis=1, keepdims=True) - own + 0.5 * step))
    for place in (CHECKPOINT, VALIDATION):
        pause = np.zeros((steps, ranks))
        at = dice.integers(seconds / step / 2)
        if place is CHECKPOINT:
            pause[at :: max(int(15 / step), 1), 0] = dice.uniform(0, 3)
        elif slow is None:  # some ranks have more batches than others
            pause[at] = dice.uniform(0, 10) * dice.choice([0.3, 1], ranks)
        phases += [(place, pause), (BARRIER, pause.max(axis=1, keepdims=True) - pause)]
    ends = np.stack([spent for _, spent in phases], axis=1).reshape(-1, ranks).cumsum(axis=0)
    for rank in range(ranks):
        times = np.cumsum(dice.uniform(0.05, 0.15, int(seconds * 10)))
        visits = [
            (phases[n % len(phases)][0], n) for n in ends[:, rank].searchsorted(times).tolist()
        ]
        yield health(visits[-1][0], visits)


def curves(dice, ranks, steps):
    """Return what a healthy job logs, each tag as steps by ranks. NaN is for nothing logged."""
    noise, time = NOISES[dice.choice(sorted(NOISES))], np.arange(steps)[:, None]
    shape, shared = (steps, ranks), np.ones(ranks)
    decay = 1 + dice.uniform(0, 8) * np.exp(-time / dice.uniform(5, steps))
    tags = {
        "loss": decay * noise(dice, shape),
        "grad_norm": decay * noise(dice, (steps, 1)) * shared,
        "lr": np.minimum(time + 1, 20) * 1e-4 * shared,
        "accuracy": dice.binomial(16, 0.9 / decay, shape) / 16,
        "adversarial_loss": noise(dice, shape) * (time > dice.integers(steps)),
        "skipped_batches": np.cumsum(dice.random(shape) < 1 / (ranks * steps), axis=0) * 1.0,
        "memory": np.where(np.arange(ranks) == 0, 30.0, 20.0) + 0 * time,
        "reward": dice.normal(0, 1, shape),
        "val/loss": np.where(time % 4 == 3, decay * dice.lognormal(0, 0.3, ranks), np.nan),
    }
    tags["val/loss"] *= dice.normal(1, 0.01, shape)
    smooth = tags["smooth_loss"] = tags["loss"].copy()
    for step in range(1, steps):
        smooth[step] = 0.9 * smooth[step - 1] + 0.1 * smooth[step]
    tags["grad_norm"][dice.integers(steps - 1)] = np.inf  # an overflow under mixed precision
    return tags


def plant(dice, tags, fault, rank, step):
    loss = tags["loss"]
    if fault == "spike":
        loss[step, rank] = np.median(loss[step]) * 10 ** dice.uniform(2, 3)
    elif fault == "drift":
        loss[step:, rank] *= np.minimum(1 + np.arange(len(loss) - step) / 2, dice.uniform(5, 10))
    elif fault == "unequal":
        tags["grad_norm"][step:, rank] *= 1.001
    elif fault == "nan":
        loss[step:, rank] = loss[step + 1 :] = np.inf


def simulate(run, seed, fault=None, ranks=None, steps=None):
    """Write a job that has run until now. Return what status should find, if anything."""
    dice = np.random.default_rng([seed, FAULTS.index(fault) + 1 if fault else 0])
    needs_a_majority = fault in ("drift", "unequal", "weights")
    ranks = ranks or int(dice.choice([2, 3, 4, 8, 16, 64][needs_a_majority:]))
    steps, culprit = steps or int(dice.integers(100, 400)), int(dice.integers(ranks))
    tags, since = curves(dice, ranks, steps), int(dice.integers(steps // 3, steps - 45))
    plant(dice, tags, fault, culprit, since)
    healths = list(sampled(dice, ranks, culprit if fault == "slow" else None))
    first, encoder = int(dice.choice([0, 5000])), ScalarEncoder()
    paths = []
    for rank in range(ranks):
        before = []
        if first:  # a resume, after a launch that went wrong
            old = RankFile(run, rank, world_size=ranks, launch="before")
            before = [old.scalars({"loss": np.inf}, first).note(end="crashed").write()]
        file = RankFile(run, rank, world_size=ranks, after=before, host=f"n{rank // 8}")
        own = {tag: values[:, rank].tolist() for tag, values in tags.items()}
        for start in range(0, steps, 20):
            wrong = fault == "weights" and rank == culprit and start >= since
            for tag, expect, parts in [
                ("weights", "same", {"encoder": f"{start}", "decoder": f"{start + wrong}"}),
                ("batch", "different", {"": f"{start} {0 if fault == 'same_data' else rank}"}),
            ]:
                note = {"fingerprint": {"tag": tag, "expect": expect, "parts": parts}}
                file.data += events.note_record(2000.0, note, first + start)
            points = [
                (tag, values[step], first + step, 2000.0 + step)
                for step in range(start, min(start + 20, steps))
                for tag, values in own.items()
                if values[step] == values[step]
            ]
            file.data += encoder.encode([field for point in points for field in point]).data
        ending(dice, file, fault, healths[rank], is_culprit=rank == culprit)
        paths.append(file.path)
    for path in paths:  # or on a busy machine the first would seem to have fallen silent
        path.touch()
    guilty = list(range(ranks)) if fault == "same_data" else [culprit]
    return fault and Planted(KINDS.get(fault, fault), guilty)


def ending(dice, file, fault, recent, *, is_culprit):
    if fault == "stuck":
        place = LOADING if is_culprit else BACKWARD
        file.note(idle=70, still=dice.uniform(60, 70), health=health(place, [(place, 0)] * 600))
    else:
        file.note(idle=0, health=recent)
    if fault == "crashed":
        message = "out of memory" if is_culprit else "Connection closed by peer"
        error = {"type": "RuntimeError", "message": message, "traceback": "", "line": "train.py:88"}
        if is_culprit or dice.random() < 0.5:
            file.note(end="crashed", error=error)
    file.write()
