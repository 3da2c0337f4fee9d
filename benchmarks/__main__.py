"""Run the benchmarks, and exit 1 if a target is missed."""

import argparse
import importlib.metadata
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks import (
    ageing,
    defaults,
    devices,
    findings,
    following,
    history,
    long_runs,
    merging,
    object_store,
    pruning,
    ranks_tab,
    reading,
    real_faults,
    samples,
    writing,
)

GROUPS = {
    "scalars": writing.scalars,
    "audio": writing.audio,
    "images": writing.images,
    "histograms": writing.histograms,
    "training": writing.training,
    "gpu": devices.training,
    "sweep": defaults.sweep,
    "first-chart": defaults.first_chart,
    "merge": merging.scalars,
    "media": merging.media,
    "prune": pruning.clips,
    "plain": merging.plain_tags,
    "growth": merging.growth,
    "launches": ageing.ageing(ageing.launches, 200, "launches of 64 ranks"),
    "files": ageing.ageing(ageing.files, 8640, "files of one rank"),
    "workers": ageing.ageing(ageing.workers, 9600, "finished workers"),
    "tags": ageing.ageing(ageing.tags, 2000, "tags on 512 ranks"),
    "epochs": ageing.epochs,
    "bytes": ageing.stream_bytes,
    "object-store": object_store.a_day,
    "read": reading.questions,
    "print": long_runs.printing,
    "lines": long_runs.lines,
    "one-tag": long_runs.one_tag,
    "many-tags": long_runs.many_tags,
    "10000": following.ten_thousand_ranks,
    "follow": following.many_ranks,
    "latency": following.latency,
    "findings": findings.accuracy,
    "real-faults": real_faults.accuracy,
    "health": findings.costs,
    "history": history.many_launches,
    "tab": ranks_tab.heat_maps,
    "tab-start": ranks_tab.start,
    "samples": samples.listening,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    parser.add_argument("--dir", help="where to write; it needs 20 GB (default: a temporary one)")
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no group is called {unknown.pop()!r}; choose from {', '.join(GROUPS)}")

    packages = ("torch", "tensorboard", "tensorboardX", "tensorboard-reducer", "numpy")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages), end="\n\n")
    print("| Work | tbmux | Compared with | Result | Target | |\n|---|---|---|---|---|---|")
    missed = 0
    for name in args.groups or GROUPS:
        with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
            for row in GROUPS[name](Path(scratch)):
                print(row, flush=True)
                missed += row.holds is False
    print(f"\n{missed} targets missed" if missed else "\nEvery target holds")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
