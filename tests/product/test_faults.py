"""Faults that are planted in real jobs with no timers, and what status says of them."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tbmux._cli import status_text
from tbmux._diagnose import layout
from tbmux._diagnose.status import take_status
from tbmux._errors import TbmuxError
from tbmux._reader.query.run import Run
from tests.support import streams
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
from tests.support.versions import needs_fsdp2

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

JOB = JOBS / "faulty_job.py"


def line(name, job=JOB):
    lines = job.read_text().splitlines()
    return f"({job.name}:{1 + [f'planted: {name}' in text for text in lines].index(True)})"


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

    def train_healthily(self):
        def has_trained():
            status = self.status()
            if status.findings:
                raise RuntimeError(status.findings)
            return all(rank.health and rank.health["samples"] > 120 for rank in status.ranks)

        eventually(has_trained, 150, pause=1)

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
        job.train_healthily()
        job.plant(fault)
        if fault == "freeze":
            job.finding("stuck", [culprit], "GIL held", "it was in ", "faulty_job.py:")
            return
        assert job.process.wait(90)
        [finding] = job.status().findings
        assert (finding.ranks, "killed" in finding.message) == ([culprit], True)


@needs_fsdp2
@pytest.mark.parametrize(("split", "culprit"), [("pp", 2), only_long("tp", 3), only_long("pp", 1)])
def test_a_model_that_is_split_over_two_ranks(split, culprit):
    source, home = JOBS / "parallel_job.py", Path.cwd()
    Path("fault").touch()
    start = forking_torchrun(
        4, imports=["torch.distributed.pipelining", "torch.distributed.tensor"]
    )
    with open("output", "w") as log, background(*start, source, split, culprit, stderr=log) as it:
        job = Job(home, it)
        job.train_healthily()
        assert layout.coordinates(job.status().ranks[2]) == {"dp": 1, split: 0}
        job.plant("slow")
        job.finding("slow", [culprit], "prepare", line("slow", source))
        job.plant("hang")
        job.finding("stuck", [culprit], "of the group mesh_dp", line("hang", source))


BEFORE_THE_FIRST_WRITE = """
import sys, time, torch, torch.distributed as dist, tbmux

dist.init_process_group("gloo")
writer, rank, tensor = tbmux.SummaryWriter("run"), dist.get_rank(), torch.ones(1)
other = dist.new_group()

def other_group():
    dist.all_reduce(tensor, group=other if rank == 1 else None)

def finally_():
    try:
        if rank == 1:
            raise ValueError("label out of range")
        dist.all_reduce(tensor)
    finally:
        dist.barrier(other)

def checkpoints():
    for seconds in 36, 36, 10**4:
        if rank == 1:
            time.sleep(seconds)
        dist.all_reduce(tensor)
        writer.add_scalar("saved", 1, int(time.time()))

globals()[sys.argv[1]]()
"""


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        only_long("other_group", "in different groups: rank 1 in the group 1"),
        ("finally_", "Rank 1 is still handling ValueError: label out of range"),
    ],
)
def test_a_hang_before_the_first_write(fault, words):
    command = *forking_torchrun(3), script(BEFORE_THE_FIRST_WRITE)[1], fault
    with open("output", "w") as log, background(*command, stderr=log) as process:
        Job(Path.cwd(), process).finding("stuck", [1], words)


@pytest.mark.long
def test_a_long_checkpoint_is_a_hang_only_the_first_time_or_if_it_takes_far_longer():
    command = *forking_torchrun(2), script(BEFORE_THE_FIRST_WRITE)[1], "checkpoints"
    with open("output", "w") as log, background(*command, stderr=log) as process:
        job = Job(Path.cwd(), process)
        job.finding("stuck", [1], "checkpoints")
        eventually(lambda: streams.logged_tags("run").count("saved") == 2)
        time.sleep(8)  # for the next heartbeats
        while streams.logged_tags("run").count("saved") < 4:
            assert job.status().findings == []
            time.sleep(1)
        job.finding("stuck", [1], "checkpoints")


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
