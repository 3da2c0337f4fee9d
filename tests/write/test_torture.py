"""Every call that has returned is in the files exactly once, whatever happened around it."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from tensorboard.compat.proto import event_pb2

from tests.support import streams
from tests.support.processes import JOBS, background
from tests.support.quick import by_length

ROUND_SECONDS, WATCHDOG_SECONDS = 6, 90
ROUNDS = int(os.environ.get("TORTURE_SECONDS") or by_length(usual=12, long=18)) // ROUND_SECONDS
# The failures of storage, threads that overtake each other's steps, and what a merge says of files
# that others are writing.
EXPECTED = re.compile(
    "on purpose|has gone back|is cut off|is empty and was skipped|several processes of one script"
)


# What a GPU that hangs, and then fails, is expected to cause.
EXPECTED_OF_A_GPU = re.compile(
    "has not arrived|its device has failed|device-side assert|rank 0 dropped"
)


def stored_calls(run):
    calls = Counter()
    for payload in (
        payload for path in streams.rank_files(run) for payload in streams.records(path)
    ):
        event = event_pb2.Event.FromString(payload)
        tags = (
            v.tag.removesuffix("/text_summary").removeprefix("time/") for v in event.summary.value
        )
        calls.update((tag, event.step) for tag in tags)
        if not event.summary.value:
            lines = re.findall(rb'"(line-\d+) (\d+)"', payload)
            calls.update((tag.decode(), int(step)) for tag, step in lines)
    return calls


@pytest.mark.slow
@pytest.mark.usual_gc
@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("seed", range(ROUNDS))
def test_torture(run, seed, device, request):
    if device == "gpu":
        request.getfixturevalue("simulated_gpu")
    command = sys.executable, "-W", "ignore", JOBS / "torture.py", run, seed, ROUND_SECONDS, device
    with open("output", "w") as output, background(*command, stderr=output) as job:
        try:
            job.wait(WATCHDOG_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGUSR2)  # every process prints its stacks
            time.sleep(1)
    # A deadline that has passed would warn too, so no hang can hide behind one.
    said = [line for line in Path("output").read_text().splitlines() if not EXPECTED.search(line)]
    if device == "gpu":
        assert any("its device has failed" in line for line in said)
        said = [line for line in said if not EXPECTED_OF_A_GPU.search(line)]
    assert (job.returncode, said) == (0, []), "\n".join(said)

    processes = [json.loads(path.read_text()) for path in Path().glob("calls-*.json")]
    begun, returned, doomed = (
        {tuple(call) for calls in processes for call in calls[which]}
        for which in ("begun", "returned", "doomed")
    )
    stored = stored_calls(run)
    assert not returned - stored.keys(), "lost"
    assert not [call for call, count in stored.items() if count > 1], "stored twice"
    assert not stored.keys() - begun, "never logged"
    assert bool(doomed - stored.keys()) == (device == "gpu"), "the failure has touched no call"
    assert len(begun) > len(returned) > 100, "the job has hardly run, or was never interrupted"
    print(f"{len(returned)} calls, {len(begun - returned)} cut short, {len(processes) - 1} forks")
