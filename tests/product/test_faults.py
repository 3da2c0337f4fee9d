"""Faults that are planted in real jobs with no timers, and what status says of them."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tbmux._cli import status_text
from tbmux._diagnose.status import take_status
from tbmux._errors import TbmuxError
from tbmux._reader.query.run import Run
from tests.support.processes import (
    JOBS,
    TRAINING,
    background,
    cli,
    eventually,
    execute,
    forking_torchrun,
    free_port,
    script,
    side_by_side,
)
from tests.support.quick import only_long

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

JOB = JOBS / "faulty_job.py"


def line(name):
    lines = JOB.read_text().splitlines()
    return f"(faulty_job.py:{1 + [f'planted: {name}' in text for text in lines].index(True)})"


class Job:
    def __init__(self, home, process):
        self.home, self.process = home, process

    def plant(self, faults):
        (self.home / "next").write_text(faults)
        (self.home / "next").rename(self.home / "fault")

    def status(self):
        try:
            return take_status(Run(self.home / "run"))
        except TbmuxError as error:
            raise AssertionError((self.home / "output").read_text()) from error

    def finding(self, kind, ranks, *words):
        """Wait for a finding. At no time may one of its kind name another rank."""

        def find():
            status = self.status()
            found = [finding for finding in status.findings if finding.kind == kind]
            text = status_text.render("run", status)
            if any(finding.ranks != ranks for finding in found) and kind != "crashed":
                raise RuntimeError(text)
            assert [finding.ranks for finding in found] == [ranks], text
            assert all(word in found[0].message for word in words), text
            return found[0]

        return eventually(find, 150, pause=1)


@contextlib.contextmanager
def running(launcher, workers, culprit, faults):
    home = Path(f"{launcher}-{workers}-{culprit}").absolute()
    home.mkdir()
    (home / "fault").write_text(faults)
    start = forking_torchrun(3, imports=TRAINING) if launcher == "torchrun" else [sys.executable]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()} if launcher == "spawn" else {}
    with open(home / "output", "w") as output:
        options = {"cwd": home, "env": env, "stdout": output, "stderr": subprocess.STDOUT}
        with background(*start, JOB, launcher, workers, culprit, **options) as process:
            yield Job(home, process)


@pytest.mark.parametrize(
    ("launcher", "workers", "culprit"),
    [
        only_long("torchrun", 0, 0),
        ("torchrun", 1, 1),
        only_long("spawn", 0, 1),
        only_long("spawn", 1, 2),
        ("lightning", 0, 2),
        only_long("lightning", 1, 0),
    ],
)
def test_each_kind_of_fault(launcher, workers, culprit):
    with running(launcher, workers, culprit, "slow drift spike same_data") as job:
        job.finding("slow", [culprit], "__getitem__", line("slow"))
        job.finding("outlier", [(culprit - 1) % 3], "'loss'", "step 20")
        job.finding("same_data", [0, 1, 2], "All ranks", "since step 0")
        job.finding("diverged", [culprit], "'decoder'", "since step 30")
        job.plant("nan")
        job.finding("nonfinite", [culprit], "'loss'")
        job.plant("hang")
        job.finding("stuck", [culprit], "wait", f"has been in __getitem__ {line('hang')}")
        job.plant("raise")
        assert job.process.wait(90)
        job.finding("crashed", [culprit], "failed first: ValueError: sample", line("raise"))
        report = json.loads(cli("status", job.home / "run", "--json", "--check", status=1).stdout)
        assert [*report["findings"][0]] == ["kind", "ranks", "tag", "step", "message"]
        assert report["findings"][0]["kind"] == "crashed"
        assert "is corrupt" in report["ranks"][culprit]["error"]["traceback"]
        assert report["ranks"][culprit]["machine"]["memory_bytes"] > 10**8


@pytest.mark.parametrize(("culprit", "fault"), [(1, "freeze"), (2, "kill")])
def test_a_healthy_job_and_then_a_kill_or_a_hang_with_the_gil_held(culprit, fault):
    with running("torchrun", culprit % 2, culprit, "") as job:

        def has_trained():
            status = job.status()
            if status.findings:
                raise RuntimeError(status.findings)
            return all(rank.health and rank.health["samples"] > 120 for rank in status.ranks)

        eventually(has_trained, 150, pause=1)
        job.plant(fault)
        if fault == "freeze":
            job.finding("stuck", [culprit], "GIL held", "it was in ", "faulty_job.py:")
            return
        assert job.process.wait(90)
        [finding] = job.status().findings
        # A victim that the launcher stops before it can speak looks as if it was killed.
        victims = [rank.rank for rank in job.status().ranks if rank.error]
        assert finding.ranks == sorted({0, 1, 2} - {*victims})
        assert (culprit in finding.ranks, "killed" in finding.message) == (True, True)


UNEQUAL = """
import sys, time, torch, torch.distributed as dist, tbmux

dist.init_process_group("gloo")
rank, tensor = dist.get_rank(), torch.ones(1)

def overlapped():
    dist.all_reduce(tensor, async_op=True).wait()

def asynchronous_stages():
    (dist.isend(tensor, 0) if rank else dist.irecv(tensor, 1)).wait()
    dist.broadcast(tensor, 1)

def stages():
    dist.send(tensor, 0) if rank else dist.recv(tensor, 1)
    dist.barrier()

exchange = globals()[sys.argv[1]]
with tbmux.SummaryWriter(exchange.__name__) as writer:
    for step in range(80):
        if rank:  # the other is seen in its wait at every sample
            time.sleep(0.1)
        exchange()
        writer.add_scalar("loss", 1, step)
dist.destroy_process_group()
"""


def test_a_hand_written_overlap_has_a_slow_rank_and_a_pipeline_has_none():
    job = script(UNEQUAL)[1]

    def story(name, expected):
        execute(*forking_torchrun(2), job, name)
        assert [finding[:2] for finding in take_status(Run(name)).findings] == expected

    side_by_side(
        lambda: story("overlapped", [("slow", [1])]),
        lambda: story("asynchronous_stages", []),
        lambda: story("stages", []),
    )
