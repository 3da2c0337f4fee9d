import csv
import io
import json
import math
import sys
from pathlib import Path

import pandas as pd
import pytest

import tbmux
from tests.support.processes import cli, python
from tests.support.ranks import RankFile

COLUMNS = ["tag", "rank", "step", "wall_time", "value"]
HOSTILE = [
    "=1+1",
    "+a",
    "-a",
    "@a",
    "\t=a",
    " =a",
    "'=1+1",
    'a,"b"\nc',
    "../../x",
    "/x",
    "A",
    "a",
    "a/",
    "a_",
    "\0",
    "é" * 300,
]


@pytest.fixture
def resumed(run):
    old = [RankFile(run, rank).curve("train/loss", range(3), rank).write() for rank in range(2)]
    new = RankFile(run, 0, launch="two", after=old[:1]).curve("train/loss", [2], 10)
    new.curve("val/loss", [2], math.inf).scalars({"acc": 0.5}, 2, run="acc_top").write()
    return run


def rows(text):
    return [
        (row["tag"], int(row["rank"]), int(row["step"]), float(row["value"]))
        for row in csv.DictReader(io.StringIO(text))
    ]


STANDING = [("train/loss", rank, step, step + rank) for step in range(2) for rank in range(2)]
STANDING += [("train/loss", 0, 2, 12), ("val/loss", 0, 2, math.inf), ("acc_top/acc", 0, 2, 0.5)]


def strict_json_lines(path):
    records = [
        json.loads(line, parse_constant=pytest.fail) for line in Path(path).read_text().splitlines()
    ]
    return pd.DataFrame(records).astype({"value": float})


@pytest.mark.parametrize(
    ("name", "read"),
    [("a.csv", pd.read_csv), ("new/a.jsonl", strict_json_lines), ("a.PARQUET", pd.read_parquet)],
)
def test_each_format_has_the_points_that_stand(resumed, name, read):
    assert "7 points" in cli("export", resumed, name).stdout
    table = read(name)
    assert list(table.columns) == COLUMNS
    assert sorted(table.drop(columns="wall_time").itertuples(index=False)) == sorted(STANDING)
    pd.testing.assert_frame_equal(table, tbmux.read_scalars(resumed), check_dtype=False)


def test_filters_and_all(resumed):
    assert rows(cli("export", resumed, "--tag", "train/*", "--rank", "1").stdout) == STANDING[1:4:2]
    everything = rows(cli("export", resumed, "--all").stdout)
    assert sorted(everything) == sorted(
        [*STANDING, ("train/loss", 0, 2, 2), ("train/loss", 1, 2, 3)]
    )
    nothing = cli("export", resumed, "--tag", "nope")
    assert (nothing.stdout.split(), "nothing matches" in nothing.stderr) == (
        [",".join(COLUMNS)],
        True,
    )


def test_nothing_is_sampled_and_a_run_without_scalars_is_an_empty_table(run, tmp_path):
    RankFile(run, 0).curve("x", range(3000)).write()
    assert list(tbmux.read_scalars(run).value) == list(range(3000))
    RankFile(tmp_path / "empty", 0).write()
    assert tbmux.read_scalars(tmp_path / "empty").shape == (0, 5)


def test_a_tag_is_never_a_formula_or_a_path(run, tmp_path):
    file = RankFile(run, 0).scalars(dict.fromkeys(HOSTILE, 1.0), 1)
    for number, tag in enumerate(HOSTILE):
        file.media("audio", tag, 1, b"RIFF%d" % number).media(
            "image", tag, 1, b"\x89PNG%d" % number
        )
    file.media("audio", "a", 1, b"RIFF again").write()
    cli("export", run, "out/table.csv", "--media", "out/media", "--all")

    tables = [
        list(csv.DictReader(io.StringIO(Path(p).read_bytes().decode(), newline="")))
        for p in ("out/table.csv", "out/media/index.csv")
    ]
    for table in tables:
        assert {row["tag"].removeprefix("'").replace("\\x00", "\0") for row in table} == set(
            HOSTILE
        )
        assert not [
            cell for row in table for cell in row.values() if cell.strip().startswith(tuple("=+-@"))
        ]
    index = tables[1]
    assert list(index[0]) == ["tag", "rank", "step", "wall_time", "path"]
    assert len({row["path"].lower() for row in index}) == 2 * len(HOSTILE) + 1
    assert len({Path("out/media", row["path"]).read_bytes() for row in index}) == len(index)
    assert {Path(row["path"]).suffix for row in index} == {".wav", ".png"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "run"]
    assert sum(path.is_file() for path in Path("out").rglob("*")) == len(index) + 2


def test_a_missing_extra_is_named_with_its_command(resumed, monkeypatch):
    source = "import sys; sys.modules['pyarrow'] = None; from tbmux._cli.main import main; main()"
    error = python(source, "export", resumed, "a.parquet", status=1).stderr
    assert (
        "pip install pyarrow" in error,
        "Traceback" in error,
        list(Path().glob("*parquet")),
    ) == (True, False, [])
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(tbmux.TbmuxError, match="pip install pandas"):
        tbmux.read_scalars(resumed)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({"tags": "train/*"}, ["--tag", "train/*"]),
        ({"tags": ["acc", "val/*"]}, ["--tag", "acc", "--tag", "val/*"]),
        ({"tags": []}, ["--tag", "none"]),
        ({"ranks": "1-3"}, ["--rank", "1"]),
        ({"ranks": range(1, 9)}, ["--rank", "1"]),
        ({"ranks": 0}, ["--rank", "0"]),
        ({"ranks": []}, ["--rank", "none"]),
        ({"replaced": True}, ["--all"]),
    ],
)
def test_read_scalars_takes_what_export_does(resumed, arguments, options):
    table = tbmux.read_scalars(resumed, **arguments).drop(columns="wall_time")
    assert list(table.itertuples(index=False)) == rows(cli("export", resumed, *options).stdout)
    assert len(table) != len(STANDING)


@pytest.mark.parametrize(
    "arguments", [{"ranks": [-1]}, {"ranks": [0.5]}, {"ranks": "first"}, {"tags": [1]}]
)
def test_read_scalars_refuses_what_names_nothing(resumed, arguments):
    with pytest.raises(tbmux.TbmuxError, match=next(iter(arguments))):
        tbmux.read_scalars(resumed, **arguments)
