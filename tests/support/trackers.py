"""Run W&B and ClearML offline, cut off from every network, and read what they have recorded."""

import hashlib
import io
import json
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from tests.support.processes import execute

LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def offline(command, home):
    """Run a job whose working and home directory is `home`."""
    if not shutil.which("unshare") or subprocess.call([*LOOPBACK_ONLY, "true"]):
        pytest.skip("a network name space takes root, unshare and ip")
    home.mkdir()
    env = {"HOME": home, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    return execute(*LOOPBACK_ONLY, *command, env={**env, "CLEARML_OFFLINE_MODE": 1}, cwd=home)


def _fingerprint(path):
    """Sum up an image's pixels, or another file's bytes."""
    content = path.read_bytes()
    if path.suffix in (".png", ".jpeg"):
        content = Image.open(io.BytesIO(content)).tobytes()
    return hashlib.sha1(content).hexdigest()


def _wandb_records(path):
    """Read W&B's log, which is in LevelDB's format behind a header of seven bytes."""
    data, at, record = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _, size, part = struct.unpack_from("<IHB", data, at)
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if part in (1, 4):  # the whole, or the last
            yield record
            record = b""
        if -at % 2**15 < 7:
            at += -at % 2**15


def in_wandb(home):
    """Return the values of each key in the one run, sorted: it reads several files in turns."""
    from wandb.proto import wandb_internal_pb2

    [log] = Path(home).glob("wandb/offline-run-*/*.wandb")
    charts = {}
    for record in map(wandb_internal_pb2.Record.FromString, _wandb_records(log)):
        for item in record.history.item:
            key, value = item.key or ".".join(item.nested_key), json.loads(item.value_json)
            if key.endswith(".filenames"):
                value = [_fingerprint(log.parent / "files" / name) for name in value]
            if not key.startswith("_"):
                charts.setdefault(key, []).append(value)
    # W&B also reads a sub-run's file as its parent's, if that is there when it first looks.
    charts.pop("a/accuracy", None)
    if "global_step" not in charts:  # W&B 0.26 puts the directory before this name too
        charts["global_step"] = charts.pop("a/global_step")
    return {key: sorted(values) for key, values in charts.items()}


def in_clearml(home):
    """Return the one task's hyperparameters, and what was reported to it."""
    [task] = filter(Path.is_dir, Path(home).glob(".clearml/cache/offline/*"))
    reports = []
    for line in (task / "metrics.jsonl").read_text().splitlines():
        for report in json.loads(line):
            name = report.get("key") and Path(report["key"]).name
            content = _fingerprint(next(task.rglob(name))) if name else report.get("value")
            place = report["type"], report["metric"], report["variant"], report["iter"]
            if not report["metric"].startswith(":monitor"):
                reports.append((*place, content, report.get("plot_str")))
    parameters = json.loads((task / "task.json").read_text())["hyperparams"].get("TB_hparams")
    return parameters, sorted(reports, key=repr)
