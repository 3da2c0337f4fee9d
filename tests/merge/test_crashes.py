"""Fail every storage call in turn, and kill real mergers."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import threading
import time

import pytest

import tbmux
from tbmux._format import names
from tbmux._storage import local
from tests.support import streams
from tests.support.disks import filled
from tests.support.model import Watcher
from tests.support.processes import background, cli, eventually, script
from tests.support.quick import STRIDE, by_length
from tests.support.ranks import RankFile

KILLS = int(os.environ.get("KILLS") or by_length(quick=6, usual=10, long=20))
CALLS = (
    "stat",
    "peek",
    "names",
    "listing",
    "version",
    "read",
    "read_all",
)
CALLS += ("make_directories", "create", "_write_all", "sync", "rename", "empty", "remove")


class Killed(BaseException):
    pass


@contextlib.contextmanager
def failing(number, *, for_good):
    """Fail the nth storage call; a write gets half way. `for_good` acts as a kill would."""
    counter, failures = itertools.count(), []

    def wrap(name, real):
        def call(*arguments):
            if threading.current_thread() is not threading.main_thread():
                return real(*arguments)  # for a writer that another test has left open
            if next(counter) == number or (failures and for_good):
                if name == "_write_all" and not failures:
                    real(arguments[0], arguments[1][: len(arguments[1]) // 2])
                failures.append(name)
                raise Killed if for_good else OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        return call

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Killed, tbmux.TbmuxError):
        patch.setattr(os, "fsync", lambda descriptor: None)
        for name in CALLS:
            patch.setattr(local, name, wrap(name, getattr(local, name)))
        yield failures


def first_merge(run):
    return [
        RankFile(run, rank)
        .curve("x", range(4), rank)
        .media("image", "i", 3, b"old")
        .scalars({"y": 1.0}, 1, run="sub")
        .write()
        for rank in range(2)
    ]


def late_points(run):
    files = first_merge(run)
    tbmux.merge(run)
    files[1].curve("x", [2, 3, 4], 9).media("image", "i", 3, b"new" * 20_000).scalars(
        {"y": 2.0}, 2, run="sub"
    ).write()


def resume(run):
    files = first_merge(run)
    tbmux.merge(run)
    RankFile(run, 0, launch="two", after=files[:1]).note(purge_step=2).curve("x", [2], 9).write()


def values(run):
    """Count every value in the streams, so that one that is written twice shows."""
    return sum(
        len(event.summary.value)
        for path in run.rglob("*tfevents*")
        for event in streams.events(path)
    )


@pytest.mark.parametrize("for_good", [False, True], ids=["error", "kill"])
@pytest.mark.parametrize("scenario", [first_merge, late_points, resume])
def test_failing_any_storage_call_loses_and_duplicates_nothing(scenario, for_good, run, tmp_path):
    scenario(run)
    start, dice = shutil.copytree(run, tmp_path / "start"), random.Random(0)
    tbmux.merge(run)
    expected = streams.shown(run), streams.shown(run / "sub"), values(run)

    for number in itertools.count(step=STRIDE):
        shutil.rmtree(run)
        shutil.copytree(start, run)
        watcher, failed = Watcher(run), []
        watcher.reload()
        for attempt in (number, dice.randrange(60), dice.randrange(number + 1)):
            with failing(attempt, for_good=for_good) as failures:
                tbmux.merge(run)
            failed += failures if attempt == number else []
            if for_good:  # this process is alive, so its lock would be honoured
                (run / names.MERGE_LOCK).unlink(missing_ok=True)
        tbmux.merge(run)
        watcher.reload()
        assert (streams.shown(run), streams.shown(run / "sub"), values(run)) == expected, number
        assert not [*(run / names.SCRATCH).glob(f"{names.STAGED}*")]
        if not failed:
            break
    assert number > 50


RIVAL = """
    import os, sys
    from tbmux._merge.merger import Merger

    while sys.stdin.readline():  # a fork starts far sooner than an interpreter
        if (pid := os.fork()) == 0:
            merger = Merger(sys.argv[1])
            while True:
                merger.merge(live=bool(os.getpid() % 2))
        print(pid, flush=True)
        print(os.waitpid(pid, 0)[1], flush=True)
"""


def test_two_rival_mergers_that_keep_being_killed(run, tmp_path):
    dice, watcher = random.Random(0), Watcher(run)
    files = [RankFile(run, rank).write() for rank in range(3)]
    steps, command = [0, 0, 0], [*script(RIVAL), run]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with background(*command, **pipes) as one, background(*command, **pipes) as two:
        for number in range(KILLS // 2):
            rivals = []
            for parent in (one, two):
                print(file=parent.stdin, flush=True)
                rivals.append((parent, int(parent.stdout.readline())))
            for parent, pid in dice.sample(rivals, 2):
                for _ in range(dice.randint(1, 8)):
                    rank = dice.randrange(3)
                    files[rank].curve("x", range(steps[rank], steps[rank] + 5), rank)
                    files[rank].media("audio", "a", steps[rank], dice.randbytes(40000)).write()
                    steps[rank] += 5
                    time.sleep(dice.random() / 100)
                if number == 1:  # or a busy machine might kill them all before their first pass
                    eventually(lambda: bool(streams.shown(run)))
                os.kill(pid, signal.SIGKILL)
                assert int(parent.stdout.readline()) == signal.SIGKILL  # it had not failed
            watcher.reload()
    cli("merge", run)
    watcher.reload()
    shutil.copytree(run / "ranks", tmp_path / "scratch" / "ranks")
    tbmux.merge(tmp_path / "scratch")
    assert streams.shown(run) == streams.shown(tmp_path / "scratch") == watcher.loader.shown()
    [stream] = streams.streams(run)
    tags = [value.tag for event in streams.events(stream) for value in event.summary.value]
    assert [tags.count(f"workers/x/rank{rank}") for rank in range(3)] == steps


def test_a_disk_that_really_fills_up(small_disk):
    run = small_disk / "run"
    file = RankFile(run, 0).media("audio", "a", 0, bytes(1000)).write()
    tbmux.merge(run)
    watcher = Watcher(run)
    file.media("audio", "a", 1, os.urandom(200_000)).write()
    elsewhere = shutil.disk_usage(__file__)
    for free in (0, 100_000):  # no room to stage, and none for the stream
        with filled(small_disk, leave=free), pytest.MonkeyPatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: elsewhere)  # as under a quota
            assert "No space left" in cli("merge", run, status=1).stderr
        assert sum(path.stat().st_size for path in streams.streams(run)) < 10_000
        watcher.reload()
    with filled(small_disk, leave=300_000):  # the clip needs room only once
        cli("merge", run)
    watcher.reload()
    assert [(step, len(clip)) for step, clip in streams.shown(run)["a/rank0"]] == [
        (0, 1000),
        (1, 200_000),
    ]
