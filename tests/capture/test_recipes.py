"""Each example first shows the stock behaviour, and then ours."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tbmux
from tests.support.processes import EXAMPLES, cli, eventually, execute, forking_torchrun


def example(name, *arguments, **options):
    return execute(sys.executable, EXAMPLES / f"{name}.py", *arguments, **options)


@pytest.mark.slow
@pytest.mark.long
def test_a_stock_logger_passed_through_spawn(run):
    stock = example("logger_through_spawn", run, "--stock")
    assert stock.stdout == Path(f"{run}.log").read_text() == "starting\n"


@pytest.mark.slow
def test_a_logger_passed_through_spawn(run):
    printed = example("logger_through_spawn", run).stdout.splitlines()
    expected = [
        f"[rank {r}] INFO worker {r} finished epoch {e}" for r in range(2) for e in range(2)
    ]
    assert sorted(line[20:] for line in printed) == sorted(["[rank 0] INFO starting", *expected])
    assert sorted(cli("logs", run).stdout.splitlines()) == sorted(printed)


def test_lines_that_print_twice(run):
    stock = example("lines_print_twice", run, "--stock")
    assert (stock.stdout, stock.stderr) == ("epoch 1 done\n", "INFO:train:epoch 1 done\n")

    ours = example("lines_print_twice", run)
    assert (ours.stdout.count("epoch 1 done"), ours.stderr) == (1, "")


@pytest.mark.slow
def test_output_that_arrives_late_or_never(run):
    def job_output(*arguments):
        with open("job.out", "w") as file:
            example("late_output", run, *arguments, stdout=file, status=-signal.SIGTERM)
        return Path("job.out").read_text()

    assert job_output("--stock") == ""
    assert job_output() == "step 0\nstep 1\nstep 2\n"
    assert cli("logs", run).stdout.count("stdout step") == 3


def test_the_mean_epoch_time(tmp_path, serve):
    for name, flags in [("stock", ["--stock"]), ("ours", [])]:
        execute(*forking_torchrun(4), EXAMPLES / "epoch_time.py", tmp_path / "runs" / name, *flags)
    assert len(list(tmp_path.glob("runs/stock/*tfevents*"))) == 4
    means = tbmux.read_scalars(tmp_path / "runs" / "ours").groupby("step").value.mean()
    [server] = serve(tmp_path / "runs", ["rust"])

    def check():
        assert server.tags("scalars", "stock") == {"time/epoch"}
        assert len(server.scalars("time/epoch", "stock")) == 5  # of 20
        assert [value for _, value in server.scalars("time/epoch", "ours")] == pytest.approx(
            list(means)
        )
        assert len(server.scalars("workers/time/epoch/rank3", "ours")) == 5

    eventually(check)


def test_four_epoch_times_show_their_mean(run, serve):
    times = [189.20574188232422, 189.20563769340515, 189.20640778541565, 189.20853972434998]
    for rank, seconds in enumerate(times):
        with tbmux.SummaryWriter(run, rank=rank, world_size=4) as writer:
            writer.add_scalar("time/epoch", seconds, 0)
    for server in serve(run):
        eventually(lambda: server.scalars("time/epoch") == [(0, float(np.float32(np.mean(times))))])
