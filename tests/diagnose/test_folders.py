"""Folders of runs, and runs nested in runs."""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

import tbmux
from tbmux._diagnose.folders import Monitor
from tbmux._diagnose.status import take_status
from tests.support.processes import cli
from tests.support.ranks import RankFile, stock


def make(*paths):
    for number, path in enumerate(paths):
        file = RankFile(path, 0, world_size=1).curve("x", [1], number)
        file.media("audio", "clip", 1, b"RIFF" + path.encode()).close()


def test_a_sweep_gets_a_column_and_nested_runs_are_named_or_taken_in(caplog):
    make("sweep/lr10", "sweep/lr2", "sweep/=odd/deep", "sweep/lr2/eval")
    stock("sweep/old", [1])
    table = tbmux.read_scalars("sweep")
    assert list(table.columns) == ["run", "tag", "rank", "step", "wall_time", "value"]
    assert [*zip(table.run, table.value, strict=True)] == [
        ("=odd/deep", 3),
        ("lr2", 2),
        ("lr10", 1),
    ]
    nested, others = caplog.messages
    assert ("left out: lr2/eval." in nested, "left out: old." in others) == (True, True)

    result = cli("export", "sweep", "all.csv", "--media", "media", "--recursive", "--reduced")
    assert "lr2/eval" not in result.stderr
    runs = ["'=odd/deep", "lr2", "lr2/eval", "lr10"]
    index = pd.read_csv("media/index.csv")
    assert list(pd.read_csv("all.csv").run) == list(index.run) == runs
    assert Path("media", index.path[2]).read_bytes() == b"RIFFsweep/lr2/eval"


@pytest.mark.parametrize(("path", "names"), [("logs/a", [".", "eval"]), ("logs", ["a", "a/eval"])])
def test_one_run_has_no_column_unless_it_is_asked_for(path, names):
    make("logs/a", "logs/a/eval")
    result = cli("export", path)
    assert result.stdout.splitlines() == ["tag,rank,step,wall_time,value", "x,0,1,2001.0,1.0"]
    assert f"left out: {names[1]}." in result.stderr
    assert list(tbmux.read_scalars(path, recursive=True).run) == names
    assert list(tbmux.read_scalars("logs/a/eval", recursive=True).run) == ["."]
    assert json.loads(cli("status", path, "--json").stdout)["step"] == 1


def test_archives_are_taken_in_and_a_broken_run_is_named(caplog):
    make("sweep/a", "sweep/b", "sweep/c")
    RankFile("sweep/a", 1).scalars({"x": 1}, 1, run="sub").close()
    tbmux.merge("sweep")
    shutil.rmtree("sweep/a/ranks")
    next(Path("sweep/c/ranks").rglob("*.tbmux")).write_bytes(b"x" * 99)
    assert set(tbmux.read_scalars("sweep").run) == {"a", "b"}
    assert "sweep/c was left out" in caplog.text
    assert set(tbmux.read_scalars("sweep", reduced=True).run) == {"b"}
    shutil.rmtree("sweep/c")
    assert "run" not in tbmux.read_scalars("sweep")
    assert "left out: a." in caplog.messages[-1]
    make("sweep/d")
    assert "no rank files any more: a." in cli("status", "sweep").stderr


def test_status_has_a_row_for_each_run():
    long_name = "a name that is far too long for the table, " * 2 + "seed=3"
    make("sweep/good", f"sweep/{long_name}", "sweep/good/eval")
    assert cli("status", "sweep", "--check").returncode == 0
    RankFile("sweep/bad", 0).curve("x", [7]).note(end="crashed").write()
    RankFile("sweep/bad", 1).scalars({"x": math.nan}, 7).close()
    lines = cli("status", "sweep", "--check", status=1).stdout.splitlines()
    assert max(map(len, lines)) == 80
    assert lines[1].startswith("3 runs")
    assert [line.split()[0] for line in lines[5:]] == ["bad", "good"]
    assert ("seed=3" in lines[4], "1 dead" in lines[5], "crashed" in lines[5]) == (True,) * 3
    runs = json.loads(cli("status", "sweep", "--json").stdout)["runs"]
    assert [(run["run"], run["step"]) for run in runs] == [(long_name, 1), ("bad", 7), ("good", 1)]
    assert "Name one of them" in cli("logs", "sweep", status=1).stderr


def test_a_watched_folder_gains_runs():
    file = RankFile("sweep/a", 0).curve("x", [1]).write()
    monitor = Monitor("sweep", take_status, repeated=True)
    assert monitor.look().step == 1
    make("sweep/b")
    file.curve("x", [2]).write()
    for _ in range(2):
        assert {name: run.step for name, run in monitor.look().runs.items()} == {"a": 2, "b": 1}


@pytest.mark.parametrize("path", ["out/run", "out"])
def test_a_run_made_from_sub_runs_alone_is_one_run(path):
    for rank in range(2):
        for name in ("train", "val"):
            stock(f"logs/rank{rank}/{name}", [1], rank)
    tbmux.merge("logs", out="out/run")
    table = tbmux.read_scalars(path)
    assert (sorted({*table.tag}), {*table["rank"]}, table.shape) == (
        ["train/x", "val/x"],
        {0, 1},
        (4, 5),
    )
