"""`input`: most ranks wait for their data, or for a rank whose loader is no slower than theirs.

The first batch and a validation's batches do not count. Nor does a loader that a GPU's work hides,
however long it takes: the host is seen in it, but no step is the longer for that.
"""

import statistics
from collections import Counter

from tbmux._diagnose.findings.excess import load_as_slowly
from tbmux._diagnose.timing.costs import spelled
from tbmux._diagnose.timing.minutes import Bottleneck, Minute
from tbmux._format.health import FOR_OTHER_RANKS, Place

_LEAST, _LEAST_IN_A_PIPELINE = 0.3, 0.5
_NEARLY_ALL, _NEARLY_NONE = 0.8, 0.05


def _lost(minute: Minute) -> float:
    """Return the share of its time that a rank has lost to its loader."""
    share, gpu = minute.share("loader"), minute.health["machine"].get("gpu")
    if gpu and gpu["utilization_percent"] is not None:
        return min(share, 1 - gpu["utilization_percent"] / 100)
    if minute.is_on_a_device:  # a device that is the slower of the two makes its host wait
        return share * (share >= _NEARLY_ALL and minute.share(*FOR_OTHER_RANKS) < _NEARLY_NONE)
    return share


def _lost_by_all(stage: list[Minute]) -> float:
    last = max(stage, key=_lost)
    if load_as_slowly((minute.health for minute in stage if minute is not last), last.health):
        return _lost(last)
    return statistics.median_low(map(_lost, stage))


def find(stages: list[list[Minute]]) -> Bottleneck | None:
    """Look at each set of like ranks. In a pipeline, only some of them load."""
    share, minutes = max(
        ((_lost_by_all(stage), stage) for stage in stages), key=lambda item: item[0]
    )
    if share < (_LEAST if len(stages) == 1 else _LEAST_IN_A_PIPELINE):
        return None
    places = Counter[Place]()
    for minute in minutes:
        places.update({p: count for p, count in minute.health["places"] if p.wait == "loader"})
    who = "The job waits" if len(stages) == 1 else "A stage of the pipeline waits"
    most = spelled(places.most_common(1)[0][0])
    return Bottleneck(
        "input",
        share,
        f"{who} for data for {share:.0%} of its time, most of all in {most}. "
        "Give the DataLoader more workers, or less to do.",
    )
