"""Each example first shows the stock behaviour, and then ours."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import tbmux
from tests.support.processes import EXAMPLES, TRAINING, cli, eventually, execute, forking_torchrun
from tests.support.quick import only_long
from tests.support.versions import is_before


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


@pytest.mark.slow
@pytest.mark.skipif(is_before("torch", 2, 6), reason="a PipelineStage needs example inputs")
@pytest.mark.parametrize(
    ("flags", "loss_by", "tokens_by"), [([], 1, 1), only_long(["--stock"], 0.5, 4)]
)
def test_a_loss_and_tokens_in_a_pipeline_of_tensor_parallel_stages(run, flags, loss_by, tokens_by):
    imports = [*TRAINING, "torch.distributed.pipelining", "torch.distributed.tensor.parallel"]
    job = execute(*forking_torchrun(4, imports=imports), EXAMPLES / "parallel_loss.py", run, *flags)
    printed = [line.split() for line in job.stdout.splitlines()]
    assert len(printed) == 30
    curves = tbmux.read_scalars(run, reduced=True).groupby("tag").value.agg(list)
    assert curves["loss"] == pytest.approx([float(row[3]) * loss_by for row in printed], rel=1e-5)
    assert curves["tokens"] == [int(row[5]) * tokens_by for row in printed]
    assert json.loads(cli("status", run, "--json", "--check").stdout)["findings"] == []


def test_a_loss_and_tokens_of_replicas_whose_batches_differ_in_length(run):
    for rank, (pp, dp, tp) in enumerate(np.ndindex(2, 2, 2)):
        has_loss, loss, tokens = pp == 1, [2.0, 6.0][dp], [300, 100][dp]
        with tbmux.SummaryWriter(run, rank=rank, world_size=8) as writer:
            writer.add_scalar("loss", loss if has_loss else 0.0, 0, weight=tokens * has_loss)
            writer.add_scalar("tokens", tokens, 0, reduce="sum", weight=int(has_loss and tp == 0))
    curves = tbmux.read_scalars(run, reduced=True).set_index("tag")
    assert curves.value.to_dict() == {"loss": 3, "tokens": 400}
    assert curves["min"]["loss"] == 2
