"""Rows of the result, and ways to measure and check."""

import re
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tensorboard.compat.proto import event_pb2

TBMUX = [sys.executable, "-m", "tbmux"]

# A child's peak memory starts at its parent's, so a small process has to stand in between.
_MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Row(NamedTuple):
    """One line of the table. `holds` is None where there is no target."""

    work: str
    ours: str
    theirs: str
    result: str
    target: str = ""
    holds: bool | None = None

    def __str__(self) -> str:
        verdict = {True: "holds", False: "MISSED", None: ""}[self.holds]
        return f"| {' | '.join(self[:5])} | {verdict} |"


class Cost(NamedTuple):
    """What a command took."""

    seconds: float
    megabytes: float


def duration(seconds: float) -> str:
    unit, scale = next(
        u for u in [("s", 1), ("ms", 1e-3), ("µs", 1e-6)] if seconds >= u[1] or u[0] == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def megabytes(pid: int, field: str) -> float:
    """Return a running process's `VmRSS`, or its peak `VmHWM`."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


def faster(work: str, ours: float, peer: str, theirs: float, target: float | None) -> Row:
    ratio = theirs / ours
    cells = work, duration(ours), f"{peer} {duration(theirs)}", f"{ratio:.1f} times faster"
    return Row(*cells) if target is None else Row(*cells, f"{target:g} times", ratio >= target)


def command(*arguments: object) -> Cost:
    line = [sys.executable, "-S", "-c", _MEASURE, *map(str, arguments)]
    seconds, kilobytes = subprocess.check_output(line, text=True).split()
    return Cost(float(seconds), int(kilobytes) * 1024 / 1e6)


def events(files: list[Path]) -> Iterator[Any]:
    """Read event files with protobuf alone."""
    for path in files:
        with path.open("rb") as file:
            while len(head := file.read(12)) == 12:
                yield event_pb2.Event.FromString(file.read(struct.unpack("<Q", head[:8])[0]))
                file.read(4)


def check_values(files: list[Path], expected: int) -> None:
    found = sum(len(event.summary.value) for event in events(files))
    if found != expected:
        raise SystemExit(f"{files[0].parent} holds {found:,} values, and not {expected:,}")


def merged_files(run: Path) -> list[Path]:
    return sorted(run.glob("*tfevents*"))


def undo_merge(run: Path) -> None:
    """Delete a run's streams and state, so that its next merge starts from scratch."""
    shutil.rmtree(run / ".tbmux", ignore_errors=True)
    for file in merged_files(run):
        file.unlink()
