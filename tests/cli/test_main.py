import os
import pty
import subprocess
import sys

import pytest

from tests.support import streams
from tests.support.processes import TBMUX, background, cli, execute
from tests.support.ranks import RankFile, stock


@pytest.fixture
def job(run):
    file = RankFile(run, 0, world_size=4).curve("x", [1, 2, 2]).media("audio", "a", 1, b"!").write()
    RankFile(run, 2, world_size=4).media("image", "i", 1, b"!").media("image", "i", 2, b"!").write()
    return file


def test_the_summary_says_what_was_merged_and_what_to_run_next(job):
    result = cli("merge", "run")
    assert result.stdout.splitlines()[:6] == [
        "Merged run",
        "  2 ranks, 2 scalar points, 1 clip, 2 images",
        "  1 point replaced; `tbmux export --all` has them",
        "  missing ranks, which have written nothing: 1,3",
        "",
        "Next: tensorboard --logdir run",
    ]
    assert "--samples_per_plugin" in result.stdout
    assert result.stderr == ""


def test_a_terminal_gets_a_progress_bar(job):
    ours, theirs = pty.openpty()
    with background(*TBMUX, "merge", "run", stderr=theirs, env={"TERM": "xterm"}) as merge:
        assert merge.wait(60) == 0
    assert b"100%" in os.read(ours, 2**16)
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("command", ["merge", "status", "profile", "logs", "export"])
def test_no_command_imports_torch(job, command):
    imports = execute(sys.executable, "-X", "importtime", "-m", "tbmux", command, "run").stderr
    assert "numpy" in imports
    assert "torch" not in imports


@pytest.mark.parametrize("command", ["merge", "status", "profile", "logs", "export"])
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nowhere", "does not exist"),
        ("empty", "looked for ranks/**/rank*.tbmux"),
        ("old", "--out DIR"),
        ("junk", "readable"),
    ],
)
def test_a_path_with_nothing_to_read_fails_with_the_cause(tmp_path, command, path, message):
    (tmp_path / "empty").mkdir()
    stock(tmp_path / "old", [1])
    (tmp_path / "junk" / "ranks").mkdir(parents=True)
    (tmp_path / "junk" / "ranks" / "rank0-a.tbmux").write_text("junk" * 9)
    before = streams.snapshot(tmp_path)
    assert message in cli(command, path, status=1).stderr
    assert streams.snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["merge"], "PATH"),
        (["merge", ""], "empty"),
        (["merge", "run", "--nope"], "--nope"),
        (["merge", "run", "--ranks", "3-1"], "0-7,12"),
        (["merge", "run", "--each-file"], "--out"),
        (["merge", "run", "--out", "s3://bucket"], "local directory"),
        *(
            (["merge", "run", "--tag-format", f], "{rank}")
            for f in ("{tag}", "{rank}{tag", "{rank}{tag.x}", "{rank:s}{tag}", "{}")
        ),
        (["export", "run", "a.xlsx"], ".parquet"),
        (["logs", "run", "--rank", "first"], "0-7,12"),
        (["status", "run", "--stall-after", "-1"], "--stall-after"),
    ],
)
def test_wrong_usage_exits_2_and_changes_nothing(job, run, arguments, message):
    assert message in cli(*arguments, status=2).stderr
    assert os.listdir(run) == ["ranks"]


def test_a_read_only_run_needs_out(small_disk):
    RankFile(small_disk / "run", 0).curve("x", [1]).write()
    subprocess.run(["mount", "-o", "remount,ro", small_disk], check=True)
    error = cli("merge", small_disk / "run", status=1).stderr
    assert ("Read-only" in error, "--out DIR" in error) == (True, True)
    cli("status", small_disk / "run")
    cli("merge", small_disk / "run", "--out", "out")
    assert streams.shown("out")["x"] == [(1, 1)]


def test_an_output_that_is_a_file_or_the_input_is_refused(job, tmp_path):
    assert "cannot merge into" in cli("merge", "run", "--out", job.path, status=1).stderr
    old = stock(tmp_path / "old", [1])
    assert "also the input" in cli("merge", old, "--out", old, status=1).stderr
