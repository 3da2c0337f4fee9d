"""`--reduced` gives what TensorBoard shows."""

import io
import math
import random
import shutil

import pandas as pd
import pytest

import tbmux
from tests.support.model import comparable, launches, model
from tests.support.processes import cli, eventually, execute, forking_torchrun, script
from tests.support.ranks import RankFile

COLUMNS = ["tag", "step", "wall_time", "value", "min", "min_rank", "max", "max_rank", "ranks"]

JOB = """
import os, sys, tbmux

rank, first = int(os.environ["RANK"]), int(sys.argv[2])
with tbmux.SummaryWriter(sys.argv[1]) as writer:
    for step in range(first, first + 6):
        weight = rank * 3 + step % 2
        writer.add_scalar("weighted", 1 / (step + rank + first + 1), step, weight=weight)
        writer.add_scalar("summed", 10**7 * rank + step / 3, step, reduce="sum")
        writer.add_scalars("group", {"a": rank / 7}, step, reduce="max")
        for micro in range(rank + 2):
            writer.add_scalar("accumulated", micro / 3 + first, step, weight=micro, accumulate=True)
"""


def test_a_weighted_summed_accumulated_and_resumed_run_in_both_loaders(run, serve):
    job = script(JOB)[1]
    execute(*forking_torchrun(3), job, run, 0)
    execute(*forking_torchrun(2), job, run, 4)
    text = cli("export", run, "--reduced").stdout
    table = pd.read_csv(io.StringIO(text), engine="pyarrow")  # pandas 2 itself misreads last digits
    assert list(table.columns) == COLUMNS
    pd.testing.assert_frame_equal(table, tbmux.read_scalars(run, reduced=True), check_dtype=False)
    assert list(table[table.tag == "summed"].ranks) == [3] * 4 + [2] * 6
    assert set(table.tag) == {"weighted", "summed", "accumulated", "group_a/group"}

    def check(server):
        for name, rows in table.groupby("tag"):
            sub_run, _, tag = name.rpartition("/")
            shown = {"value": tag, "min": f"workers/{tag}/min", "max": f"workers/{tag}/max"}
            for column, curve in shown.items():
                answer = server.get("scalars/scalars", run=sub_run or ".", tag=curve)
                assert [point[1:] for point in answer] == [
                    *map(list, zip(rows.step, rows[column], strict=True))
                ]
                assert [point[0] for point in answer] == list(rows.wall_time)

    for server in serve(run):
        eventually(lambda: check(server))


@pytest.mark.parametrize("seed", range(20))
def test_random_jobs(run, seed):
    everyone = []
    for processes in launches(random.Random(seed), run):
        everyone += processes
        for process in processes:
            process.file.write()
    shown = model(everyone)[0]
    table = tbmux.read_scalars(run, reduced=True)
    for column, form in {"value": "{}", "min": "workers/{}/min", "max": "workers/{}/max"}.items():
        curves = {tag: list(zip(t.step, t[column], strict=True)) for tag, t in table.groupby("tag")}
        tags = {"loss", "acc", "val_loss"} & shown.keys()
        assert comparable(curves) == {tag: shown[form.format(tag)] for tag in tags}


def test_who_has_the_extremes(run):
    steps = [[5, 1, 1, 5], [3, math.nan, 9, math.nan], [-1, 2, 4, math.inf]]
    for rank in range(4):
        file = RankFile(run, rank)
        for step, values in enumerate(steps):
            file.scalars({"x": values[rank]}, step, weight=float(values[rank] != -1))
        file.write()
    table = tbmux.read_scalars(run, reduced=True)
    who = ["min_rank", "max_rank", "ranks"]
    assert table[who].to_numpy().tolist() == [[1, 0, 4], [1, 1, 4], [1, 3, 3]]
    some = tbmux.read_scalars(run, reduced=True, ranks=[0, 2])
    assert some[["value", *who]].to_numpy().tolist() == [[3, 2, 0, 2], [6, 0, 2, 2], [4, 2, 2, 1]]
    assert list(tbmux.read_scalars(run, reduced=True, tags="none").columns) == COLUMNS
    cli("export", run, "empty.parquet", "--reduced", "--tag", "none")
    assert pd.read_parquet("empty.parquet").shape == (0, 9)


def test_what_cannot_be_reduced_is_refused(run):
    RankFile(run, 0).curve("x", [1]).close()
    assert "one or the other" in cli("export", run, "--reduced", "--all", status=2).stderr
    tbmux.merge(run)
    shutil.rmtree(run / "ranks")
    assert "Export it unreduced" in cli("export", run, "--reduced", status=1).stderr
