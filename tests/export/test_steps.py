"""`--step` filters every form of export."""

import csv
import io
import random
import shutil
from pathlib import Path

import pytest

import tbmux
from tbmux._reader.files.decode import Decoder
from tests.support.model import launches
from tests.support.processes import cli
from tests.support.ranks import RankFile


def table(*arguments):
    return list(csv.DictReader(io.StringIO(cli("export", *arguments).stdout)))


def places(rows):
    return sorted((row["tag"], int(row["rank"]), int(row["step"])) for row in rows)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("form", [[], ["--reduced"], ["--all"]], ids=str)
def test_it_gives_those_rows_of_the_whole_table(run, seed, form):
    for processes in launches(random.Random(seed), run):
        for process in processes:
            process.file.write()
    whole = table(run, *form)
    standing = table(run) if form == ["--all"] else whole
    last = {row["tag"]: row["step"] for row in sorted(standing, key=lambda row: int(row["step"]))}
    at_the_end = [row for row in whole if row["step"] == last.get(row["tag"])]
    assert table(run, *form, "--step", "last") == at_the_end != []
    some = [row for row in whole if int(row["step"]) in (2, 5, 6, 7)]
    assert table(run, *form, "--step", "5-7,2") == some


def test_the_last_step_after_a_resume_and_on_some_ranks(run):
    old = [
        RankFile(run, rank).curve("loss", range(201)).curve("val", [0, 100, 200]).write()
        for rank in range(2)
    ]
    new = RankFile(run, 0, launch="two", after=old[:1])
    new.curve("loss", range(150, 160)).curve("val", [155]).write()
    assert places(table(run, "--step", "last")) == [("loss", 0, 159), ("val", 0, 155)]
    of_rank_1 = places(table(run, "--step", "LAST", "--rank", "1"))
    assert of_rank_1 == [("loss", 1, 149), ("val", 1, 100)]


def test_media_in_a_folder_with_an_archive():
    for name, steps in {"a": (0, 10, 20), "b": (0, 10)}.items():
        file = RankFile(Path("sweep", name), 0).media("audio", "original", 0, b"RIFF")
        for step in steps:
            file.media("audio", "generated", step, b"RIFF%d" % step)
        file.close()
    tbmux.merge("sweep")
    shutil.rmtree("sweep/b/ranks")

    def clips(steps):
        cli("export", "sweep", "--recursive", "--media", steps, "--step", steps)
        index = csv.DictReader(io.StringIO(Path(steps, "index.csv").read_text()))
        return sorted((row["run"], Path(steps, row["path"]).read_bytes()) for row in index)

    assert clips("last") == [("a", b"RIFF"), ("a", b"RIFF20"), ("b", b"RIFF"), ("b", b"RIFF10")]
    assert clips("5-15") == [("a", b"RIFF10"), ("b", b"RIFF10")]


@pytest.mark.parametrize(("steps", "value"), [("last", "9.0"), ("1,3-5", "5.0"), ("77", "")])
def test_a_session_has_its_last_value_among_the_steps(run, steps, value):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for step in range(10):
            writer.add_hparams({"lr": 1}, {"acc": step}, run_name="s", global_step=step)
    assert [row["acc"] for row in table(run, "--hparams", "--step", steps)] == [value]


@pytest.mark.parametrize("steps", ["", "first", "5-1", "-1", "1.5", "1e3", "0,last", "9" * 30])
def test_what_names_no_steps_is_refused(steps):
    error = cli("export", "nowhere", "--step", steps, status=2).stderr
    assert f"{steps!r} does not name steps" in error


@pytest.mark.parametrize("steps", ["none", "50", "9" * 19])
@pytest.mark.parametrize("form", [[], ["--all"]], ids=str)
def test_steps_that_were_not_logged(run, steps, form):
    RankFile(run, 0).curve("x", [-5, 1]).write()
    assert "--step" in cli("export", run, *form, "--step", steps).stderr
    assert places(table(run, *form, "--step", "all")) == [("x", 0, -5), ("x", 0, 1)]


def test_one_step_takes_reading_a_small_part_of_the_run(run, monkeypatch):
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for step in range(600_000):
            writer.add_scalar("x", 1.0, step)
    tbmux.merge(run)
    decode, read = Decoder.decode, []

    def counting(*arguments):
        for decoded in decode(*arguments):
            read.append(decoded.points.size)
            yield decoded

    monkeypatch.setattr(Decoder, "decode", counting)
    for form in [], ["--reduced"], ["--all"]:
        for steps, step in {"last": "599999", "590000": "590000", "7": "7"}.items():
            read.clear()
            assert [row["step"] for row in table(run, *form, "--step", steps)] == [step]
            assert 0 < sum(read) < 200_000, (form, steps)
