"""What users leave in and beside a run, or call a tag, harms neither it nor its siblings."""

import errno
import os

import pytest

import tbmux
from tbmux._board.logdir import Logdir, Root
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve, stock


@pytest.mark.parametrize("tag", ["9" * 5000, "a/" + "0" * 5000 + "/b", "\u0663" * 5000, "{0}", ""])
@pytest.mark.parametrize("plain_tags", [False, True])
def test_no_tag_stops_a_merge(run, tag, plain_tags):
    for rank in range(2):
        file = RankFile(run, rank).curve(tag, [1], rank).curve("x10", [1]).curve("x9", [1])
        file.scalars({"y": 1.0}, 1, run=tag).media("image", f"{tag}i", 1, b"PNG").close()
    tbmux.merge(run, plain_tags=plain_tags)
    assert streams.shown(run)[tag] == [(1, 1.5)]
    for command in (["status"], ["export", "--reduced"], ["export", "--media", "media"]):
        cli(*command, run)


def loop(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(path.name)


def too_deep(path):
    os.chdir(path)
    for _ in range(20):
        os.mkdir("d" * 250)
        os.chdir("d" * 250)


ODD_THINGS = {
    "a link to itself": lambda run: loop(run / "checkpoints" / "last.ckpt"),
    "one among the rank files": lambda run: loop(run / "ranks" / "0000" / "best"),
    "one named like ours": lambda run: loop(run / "checkpoints" / "ranks"),
    "one named like events": lambda run: loop(run / "events.out.tfevents.1.host"),
    "a link to the run": lambda run: (run / "here").symlink_to("."),
    "a link to nothing": lambda run: (run / "latest").symlink_to("gone"),
    "a pipe": lambda run: os.mkfifo(run / "ranks" / "pipe.tbmux"),
    "a path that is too long": too_deep,
}


def check_both_runs(logs):
    assert len(tbmux.merge(logs, rebuild=True)) == 2
    assert streams.shown(logs / "a")["x"] == streams.shown(logs / "b")["x"] == curve([1])
    assert list(tbmux.read_scalars(logs).run) == ["a", "b"]
    for command in ("merge", "status", "export"):
        assert cli(command, logs / "a").stderr == ""
    assert Logdir([Root(str(logs))]).search(30).runs.keys() == {"a", "b"}


@pytest.fixture
def logs(tmp_path):
    for name in "ab":
        RankFile(tmp_path / "logs" / name, 0, world_size=1).curve("x", [1]).close()
    return tmp_path / "logs"


@pytest.mark.parametrize("thing", ODD_THINGS)
def test_an_odd_thing_in_a_run(logs, thing):
    ODD_THINGS[thing](logs / "a")
    os.chdir(logs)
    check_both_runs(logs)


@pytest.mark.parametrize("number", [errno.EACCES, errno.ENOTCONN])
def test_a_directory_that_cannot_be_entered(logs, monkeypatch, number):
    (logs / "a" / "data").mkdir()

    def refusing(real):
        def call(path, *arguments, **options):
            if "/a/data" in str(path):
                raise OSError(number, os.strerror(number), path)
            return real(path, *arguments, **options)

        return call

    for name in ("open", "stat", "scandir"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    check_both_runs(logs)


@pytest.mark.parametrize(
    "name", ["old/events.out.tfevents.{}.host", "old/.tfevents.{}.swp", "run/ranks/{}.tbmux"]
)
def test_hundreds_of_files_with_one_fault_are_one_warning(tmp_path, run, name):
    stock(tmp_path / "old", [1])
    (run / "ranks").mkdir(parents=True)
    for number in range(380):
        (tmp_path / name.format(number)).touch()
    for command in (["merge", "old", "--out"], ["export"]):
        [warning] = cli(*command, run).stderr.splitlines()
        assert warning.endswith("The same goes for 379 more.")
