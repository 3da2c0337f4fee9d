import json
import math
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

import tbmux
from tests.support import streams
from tests.support.processes import (
    TBMUX,
    TRAINING,
    background,
    cli,
    eventually,
    forking_torchrun,
    python,
    script,
)
from tests.support.ranks import RankFile


def status(run, *options):
    result = cli("status", run, "--json", "--check", *options, status=None)
    report = json.loads(result.stdout)
    report.update(passes=result.returncode == 0, states=[rank["state"] for rank in report["ranks"]])
    return report


DDP = """
    import os, pathlib, sys, time, torch, tbmux

    torch.distributed.init_process_group("gloo")
    rank, writer = int(os.environ["RANK"]), tbmux.SummaryWriter(sys.argv[1], total_steps=10**6)
    pathlib.Path(f"pid{rank}").write_text(str(os.getpid()))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    for step in range(10**6):
        with writer.timer("step", step):
            with writer.timer("data", step):
                time.sleep(0.02)
                while rank == 1 and os.path.exists("hang"):
                    time.sleep(1)
            with writer.timer("backward", step):
                model(torch.ones(2)).sum().backward()
        writer.add_scalar("time/decode", 1000.0 if rank == 2 else 0.001, step)
        writer.add_scalar("loss", float("nan") if (rank, step) == (3, 7) else 1.0, step)
"""


@pytest.mark.slow
def test_a_real_job_with_a_slow_loader_a_nan_a_hang_and_a_kill(run):
    with background(*forking_torchrun(4, imports=TRAINING), script(DDP)[1], run):
        eventually(lambda: len(streams.rank_files(run)) == 4, 120)
        eventually(lambda: (status(run)["step"] or 0) > 40)
        report = status(run)
        assert (2, "decode") in [(s["rank"], s["timer"]) for s in report["stragglers"]]
        nonfinite = [rank["first_nonfinite"] for rank in report["ranks"]]
        assert nonfinite == [None, None, None, {"tag": "loss", "step": 7}]
        assert (report["states"], report["passes"]) == (["running"] * 4, True)
        assert None not in (report["eta_seconds"], report["elapsed_seconds"])

        Path("hang").touch()
        eventually(lambda: status(run, "--stall-after", 3)["states"] == ["stalled"] * 4)
        suspects = [{"rank": 1, "reason": "the others wait for it in a collective"}]
        eventually(lambda: status(run, "--stall-after", 3)["suspects"] == suspects, 90, pause=1)
        text = cli("status", run, "--stall-after", 3, "--check", status=1).stdout
        assert all(f"ank {rank}" in text for rank in (1, 2, 3))
        assert max(map(len, text.splitlines())) <= 80
        assert "\x1b" not in text

        os.kill(int(Path("pid3").read_text()), signal.SIGKILL)
        eventually(lambda: status(run)["states"][3] == "dead")
        assert not status(run)["passes"]


@pytest.mark.parametrize(("ending", "state"), [("pass", "finished"), ("raise KeyError", "dead")])
def test_an_exit_without_close(run, ending, state):
    source = f"import sys, tbmux\ntbmux.get_logger(sys.argv[1]).info('hello')\n{ending}"
    python(source, run, status=None, env={"RANK": 1, "WORLD_SIZE": 2})
    report = status(run)
    assert (report["states"], report["passes"]) == (["missing", state], state == "finished")
    assert report["ranks"][0] == {
        **dict.fromkeys(report["ranks"][0]),
        "rank": 0,
        "state": "missing",
    }


def age(file, seconds):
    os.utime(file.path, (time.time() - seconds,) * 2)


def test_ranks_on_other_hosts_are_judged_by_their_heartbeats(run):
    files = [RankFile(run, rank, world_size=4).curve("loss", range(5)) for rank in range(4)]
    files[0].note(idle=300).write()  # in a long validation
    files[1].note(idle=700).write()
    age(files[2].write(), 30)
    age(files[3].close(), 9000)
    assert status(run)["states"] == ["running", "stalled", "dead", "finished"]


def test_a_stalled_job_blames_no_rank_for_having_logged_a_step_less(run):
    for rank, last in enumerate([9, 8, 9]):
        RankFile(run, rank, world_size=3).curve("loss", range(last + 1)).note(idle=700).write()
    assert status(run)["suspects"] == []
    assert "The job is stalled" in cli("status", run).stdout


def test_step_rate_and_time_to_finish_go_by_the_busiest_scalar(run):
    file = RankFile(run, 0, world_size=1).note(total_steps=100).curve("tokens", [10**9, 2 * 10**9])
    for step in range(21):
        file.scalars({"loss": 1.0}, step, time=1000 + step / 4)
    file.write()
    report = status(run)
    assert (report["step"], report["ranks"][0]["steps_per_second"], report["eta_seconds"]) == (
        20,
        4,
        20,
    )
    assert status(run, "--total-steps", 60)["eta_seconds"] == 10


def test_only_a_latest_value_that_is_not_finite_fails_the_check(run):
    file = RankFile(run, 0, world_size=1).curve("loss", [1]).curve("loss", [2], math.inf).write()
    assert not status(run)["passes"]
    tbmux.merge(run)
    file.curve("loss", [3]).write()
    assert status(run)["passes"]
    assert status(run)["ranks"][0]["first_nonfinite"] == {"tag": "loss", "step": 2}


def test_a_resume_leaves_the_failures_of_the_launch_before_behind(run):
    old = [
        RankFile(run, rank, world_size=3).curve("loss", [1]).curve("loss", [5], math.nan).write()
        for rank in range(3)
    ]
    for file in old:
        age(file, 100)
    assert status(run)["states"] == ["dead"] * 3
    RankFile(run, 0, launch="two", after=old[:1], started=0.0).curve("loss", [2, 3]).write()
    report = status(run)
    assert (report["world_size"], report["states"], report["passes"]) == (
        2,
        ["running", "missing"],
        True,
    )
    assert report["ranks"][0]["first_nonfinite"] is None


@pytest.mark.parametrize(
    ("slow", "expected"),
    [
        (lambda step: 0.3, [(1, "data")]),
        (lambda step: 0.9 * (step % 4 == 0), [(1, "data")]),
        (lambda step: 9.0 * (step == 0), []),
        (lambda step: 0.02, []),
    ],
    ids=["always", "every fourth batch", "only the first", "a trifle"],
)
def test_of_two_ranks_the_one_that_waits_is_no_straggler(run, slow, expected):
    for rank in range(2):
        file = RankFile(run, rank)
        for step in range(40):
            lost, waited = (0, slow(step)) if rank == 0 else (slow(step), 0)
            file.scalars({"time/data": 0.01 + lost, "time/backward": 0.1 + waited}, step, time=step)
        file.write()
    assert [(s["rank"], s["timer"]) for s in status(run)["stragglers"]] == expected


def test_hundreds_of_ranks_give_a_summary_and_those_that_need_attention(run):
    files = [
        RankFile(run, rank, world_size=300, host="n" * 70).curve("loss", range(3)).write()
        for rank in range(299)
    ]
    age(files[123], 100)
    lines = cli("status", run).stdout.splitlines()
    assert "300 ranks: 298 running, 1 dead, 1 missing" in lines
    assert [line.split()[0] for line in lines if "nn.." in line] == ["123"]
    assert (len(lines) < 18, max(map(len, lines[1:])) <= 80) == (True, True)


def test_watch_keeps_up_and_stops_on_ctrl_c(run):
    file = RankFile(run, 0).curve("loss", [1]).write()
    with background(*TBMUX, "status", run, "--watch", "--json", stdout=subprocess.PIPE) as watcher:
        assert json.loads(watcher.stdout.readline())["step"] == 1
        file.curve("loss", [2]).write()
        eventually(lambda: json.loads(watcher.stdout.readline())["step"] == 2)
        watcher.send_signal(signal.SIGINT)
        assert watcher.wait(30) == 0
    assert os.listdir(run) == ["ranks"]
