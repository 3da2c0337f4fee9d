"""The history of real jobs that fail and are started again."""

import functools
import json
import sys
import time
from pathlib import Path

import pytest
import torch

import tbmux
from tests.support.ledgers import assert_times_are_right
from tests.support.processes import (
    JOBS,
    cli,
    execute,
    forking_torchrun,
    free_port,
    script,
    side_by_side,
)
from tests.support.quick import LONG, only_long

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

JOB = JOBS / "restarted_job.py"


def launch(run, ranks, fates, restarts=0, timeout=300):
    options = (
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        f"--max-restarts={restarts}",
    )
    execute(
        *forking_torchrun(ranks, *options), JOB, run, *fates, env={"TIMEOUT": timeout}, status=None
    )


def history(run):
    return json.loads(cli("history", run, "--json").stdout)


def rows(report):
    fields = "world_size", "first_step", "last_step", "outcome"
    return [tuple(launch[field] for field in fields) for launch in report["launches"]]


def test_restarts_time_outs_and_a_resume_on_fewer_ranks():
    def restarted():
        fates = "raise@16", "raise@18", "finish@14", "finish@22"
        launch("restarted", 3, fates, restarts=2)
        time.sleep(5)
        launch("restarted", 2, fates)

    def hung(run, timeout):
        launch(run, 3, ["hang@14", "finish@16"], restarts=1, timeout=timeout)

    # Only a long time-out leaves the stacks time to show the place.
    timeouts = {"short": 8, "long": 40} if LONG else {"short": 8}
    side_by_side(restarted, *(functools.partial(hung, *case) for case in timeouts.items()))

    report = history("restarted")
    assert rows(report) == [
        (3, 1, 16, "crashed"),
        (3, 11, 18, "crashed"),
        (3, 11, 14, "finished"),
        (2, 11, 22, "finished"),
    ]
    assert_times_are_right(report, "restarted")
    assert [host["failures"] for host in report["hosts"]] == [2]
    first = report["launches"][0]
    assert first["versions"] == {
        "python": sys.version.split()[0],
        "torch": torch.__version__,
        "tbmux": tbmux.__version__,
    }
    assert (
        first["findings"]
        == json.loads(cli("status", "restarted", "--json", "--launch", 1).stdout)["findings"]
    )
    assert "failed twice with the same error" in " ".join(
        cli("history", "restarted").stdout.split()
    )
    assert "shard 8 is unreadable" in " ".join(cli("status", "restarted", "--check").stdout.split())
    lines = cli("logs", "restarted", "--launch", 2).stdout.splitlines()
    assert [line[-16:] for line in lines] == ["this is launch 2"] * 3

    line = Path(JOB).read_text().splitlines().index(" " * 12 + "time.sleep(1000)  # planted: hang")
    for run in timeouts:
        words = f"restarted_job.py:{line + 1}" if run == "long" else "did not join"
        report = history(run)
        assert rows(report) == [(3, 1, 14, "stuck"), (3, 11, 16, "finished")]
        [finding] = report["launches"][0]["findings"]
        assert (finding["kind"], finding["ranks"]) == ("stuck", [1])
        assert words in finding["message"]
        assert_times_are_right(report, run)


ENDING = """
import faulthandler, os, resource, sys, time, torch, torch.distributed as dist, tbmux

faulthandler.disable()  # a forked rank has that of torchrun
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
dist.init_process_group("gloo")
rank, fault = dist.get_rank(), sys.argv[1]
writer = tbmux.SummaryWriter(fault)
writer.add_scalar("loss", 1, 0)
writer.flush()
dist.barrier()
if fault == "mismatch" and rank == 1:
    dist.all_reduce(torch.ones(1))
elif fault == "mismatch":
    dist.all_reduce(torch.ones(1000))
elif rank == 1:
    time.sleep(1)
    os.kill(os.getpid(), 9) if fault == "kill" else os.kill(os.getppid(), 15)
time.sleep(100)
"""


@pytest.mark.parametrize(
    ("fault", "outcome", "ranks", "words"),
    [
        ("kill", "crashed", [1], "was killed"),
        ("mismatch", "crashed", [], "aborted by a native thread: SIGABRT in all_reduce"),
        only_long("stop", "killed", [], "stopped by SIGTERM"),
    ],
)
def test_ranks_that_torchrun_stops_are_not_blamed(fault, outcome, ranks, words):
    execute(*forking_torchrun(3), script(ENDING)[1], fault, status=None)
    [launch] = history(fault)["launches"]
    [finding] = launch["findings"]
    assert (launch["outcome"], finding["ranks"]) == (outcome, ranks)
    assert words in finding["message"]
