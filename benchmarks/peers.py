"""Time Trackio or W&B, offline, in a process that has no network but loopback."""

import contextlib
import json
import os
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.trackers import _wandb_records

_LOOPBACK_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class NotIsolatedError(Exception):
    """This machine does not let us make a network name space."""


def seconds_per_value(peer: str, home: Path, tags: list[str], seconds: float) -> float:
    """Have a peer log as fast as it can and finish, and check that it has stored it all."""
    home.mkdir()
    # Nothing of the user's accounts or settings is passed on.
    settings = {"PATH": os.environ["PATH"], "HOME": str(home), "TRACKIO_DIR": str(home)}
    settings["WANDB_ERROR_REPORTING"] = "false"
    line = [*_isolation(), sys.executable, "-m", __name__, peer, str(home), str(seconds), *tags]
    done = subprocess.run(line, env=settings, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{peer} failed:\n{done.stderr}")
    took, steps = json.loads((home / "result.json").read_text())
    stored = _trackio_keys(home) if peer == "Trackio" else _wandb_keys(home)
    if (found := sum(map(stored.count, tags))) != steps * len(tags):
        raise SystemExit(f"{peer} has stored {found:,} values, and not {steps * len(tags):,}")
    return took / found


def _isolation() -> list[str]:
    """Return the start of a command that runs in a new name space."""
    for flags in ("-n", "-rn"):
        line = ["unshare", flags, *_LOOPBACK_UP]
        try:
            tried = subprocess.run([*line, "true"], capture_output=True, text=True, check=False)
        except FileNotFoundError:
            raise NotIsolatedError("`unshare` is not installed") from None
        if not tried.returncode:
            return line
    raise NotIsolatedError(" ".join(tried.stderr.split()))


def _trackio_keys(home: Path) -> list[str]:
    with contextlib.closing(sqlite3.connect(home / "benchmark.db")) as database:
        rows = database.execute("SELECT metrics FROM metrics")
        return [key for (metrics,) in rows for key in json.loads(metrics)]


def _wandb_keys(home: Path) -> list[str]:
    from wandb.proto.wandb_internal_pb2 import Record

    [log] = home.glob("wandb/offline-run-*/*.wandb")
    records = map(Record.FromString, _wandb_records(log))
    return [item.key or ".".join(item.nested_key) for r in records for item in r.history.item]


def _start(peer: str, home: str) -> tuple[Callable[..., object], Callable[[], object]]:
    """Return a peer's `log` and `finish`."""
    if peer == "Trackio":
        import trackio

        trackio.init(project="benchmark")
        return trackio.log, trackio.finish
    import wandb

    run = wandb.init(dir=home, mode="offline")
    return run.log, run.finish


def _log(peer: str, home: str, seconds: str, *tags: str) -> None:
    """Log a step's values in one call, which is how both are meant to be used."""
    if (interfaces := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise SystemExit(f"expected only loopback, and found {interfaces}")
    (log, finish), steps = _start(peer, home), 0
    began = time.perf_counter()
    while time.perf_counter() - began < float(seconds):
        log(dict.fromkeys(tags, 0.5), step=steps)
        steps += 1
    finish()
    Path(home, "result.json").write_text(json.dumps([time.perf_counter() - began, steps]))


if __name__ == "__main__":
    _log(*sys.argv[1:])
