"""Where the time of `jobs/restarted_job.py` went, by its own ledger."""

import itertools
import json
from collections import Counter
from pathlib import Path

import pytest


def planted_seconds(run):
    entries = list(map(json.loads, Path(f"{run}.ledger").read_text().splitlines()))
    seconds = Counter()
    for at, ((before, _, since), (what, step, until)) in enumerate(itertools.pairwise(entries), 2):
        if what == "started":
            part = "down"
        elif before == "started":
            part = "starting"
        elif what == "step":
            part = "repeated" if any(later[1] == step for later in entries[at:]) else "training"
        else:
            part = "paused"
        seconds[part] += until - since
    return seconds


def assert_times_are_right(history, run):
    """Within a tenth. The ledger does not see a process end, so each end may be 2 s later."""
    planted, slack = planted_seconds(run), 2 * len(history["launches"])
    print({part: (round(planted[part], 2), history["seconds"][part]) for part in planted})
    for part in ("training", "repeated", "starting", "paused", "down"):
        exact = part in ("training", "repeated")
        allowed = pytest.approx(planted[part], rel=0.1, abs=0.3 if exact else slack)
        assert history["seconds"][part] == allowed, part
    assert history["seconds"]["total"] == pytest.approx(planted.total(), rel=0.1)
