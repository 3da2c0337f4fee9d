"""`tbmux prune` on bad storage, on a full disk, and beside a job and a TensorBoard."""

import errno
import itertools
import os
import shutil
import signal
import subprocess

import pytest

import tbmux
from tbmux._cli import pruning
from tbmux._format import names
from tbmux._merge.merger import Merger
from tbmux._merge.pruning.pruner import Pruner
from tbmux._storage import local
from tests.merge.test_crashes import failing
from tests.prune.test_choice import stored, with_clips
from tests.support import streams
from tests.support.disks import filled
from tests.support.processes import background, cli, eventually, execute, forking_torchrun, script
from tests.support.quick import STRIDE
from tests.support.ranks import RankFile


def resumed(run):
    """The second launch has one rank fewer, and takes back the steps from 4 on."""
    first = [with_clips(RankFile(run, rank), range(6)).close() for rank in range(2)]
    second = RankFile(run, 0, launch="two", after=first[:1]).media("audio", "a", 0, b"again")
    with_clips(second, range(4, 7)).close()
    tbmux.merge(run)


def lies_between(least, shown, most):
    assert least.keys() <= shown.keys() <= most.keys()
    for tag, points in shown.items():
        assert {*least.get(tag, ())} <= {*points} <= {*most[tag]}, tag


@pytest.mark.parametrize("for_good", [False, True], ids=["error", "kill"])
def test_at_any_storage_call_nothing_else_is_lost_and_a_second_try_finishes(
    run, tmp_path, for_good
):
    resumed(run)
    start, before = shutil.copytree(run, tmp_path / "start"), streams.shown(run)
    cli("prune", run, "--keep", 3, "--yes")
    after, files = streams.shown(run), [path.read_bytes() for path in streams.rank_files(run)]
    assert [step for step, _ in after["a/rank0"]] == [0, 3, 6]

    for number in itertools.count(step=STRIDE):
        shutil.rmtree(run)
        shutil.copytree(start, run)
        with failing(number, for_good=for_good) as failures:
            pruning.prune(str(run), 3, ["*"], asks=False)
        (run / names.MERGE_LOCK).unlink(missing_ok=True)  # this process lives on
        lies_between(after, streams.shown(run), before)
        if number % 2:  # with a merge in between, or without
            assert tbmux.merge(run)[0].warnings == ()
            lies_between(after, streams.shown(run), before)
        cli("prune", run, "--keep", 3, "--yes")
        assert streams.shown(run) == after, number
        assert [path.read_bytes() for path in sorted((run / "ranks/0000").iterdir())] == files
        if not failures:
            break
    assert number > 100


def test_a_merger_that_has_read_the_old_files_reads_them_again(run, monkeypatch):
    resumed(run)
    (run / names.STATE_FILE).unlink()
    pruner, merger = Pruner(str(run), 3, ["*"], lambda *_: None), Merger(str(run), automatic=True)
    locked = merger.locked
    monkeypatch.setattr(merger, "locked", lambda: pruner._prune_files() or locked())
    merger.merge(live=True)
    assert [streams.steps(run, tag) for tag in ("a/rank0", "loss")] == [[0, 3, 6], [*range(7)]]


@pytest.mark.parametrize("mishap", ["grows", "is replaced", "reads as NUL"])
def test_a_file_that_is_not_what_was_read_stays_as_it_is(run, monkeypatch, mishap):
    file = with_clips(RankFile(run, 0), range(5)).close()
    pruner, read = Pruner(str(run), 2, ["*"], lambda *_: None), local.read

    def with_a_hole(path, offset, size):
        return bytes(size) if (path, offset) == (str(file.path), 0) else read(path, offset, size)

    if mishap == "grows":
        file.scalars({"loss": 1.0}, 9).write()
    elif mishap == "is replaced":
        file.path.write_bytes(with_clips(RankFile(run, 0), range(1, 6)).note(end="closed").data)
    else:
        monkeypatch.setattr(local, "read", with_a_hole)
    before = streams.snapshot(run / "ranks")
    with pytest.raises(tbmux.TbmuxError, match="stays as it is"):
        pruner.prune()
    assert streams.snapshot(run / "ranks") == before


def test_an_error_other_than_a_full_disk_leaves_the_stream(run, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EIO, "Input/output error")

    resumed(run)
    before = streams.shown(run)
    monkeypatch.setattr(local, "sync", refuse)
    assert "prune again" in cli("prune", run, "--keep", 2, "--yes", status=1).stderr
    assert streams.shown(run) == before


@pytest.mark.parametrize(("free", "keep"), [(100_000, 2), (20_000, 2), (0, 2), (0, 18)])
def test_on_a_disk_that_is_really_full(small_disk, free, keep):
    run, clips = small_disk / "run", [os.urandom(30_000) for _ in range(20)]
    file = RankFile(run, 0, world_size=1).curve("loss", range(20))
    for step, clip in enumerate(clips):
        file.media("audio", "a", step, clip)
    file.close()
    tbmux.merge(run)
    with filled(small_disk, leave=free):
        cli("prune", run, "--keep", keep, "--yes")
    shown = streams.shown(run)
    assert (len(shown["a"]), len(shown["loss"])) == (keep, 20)
    assert all(clip == clips[step] for step, clip in shown["a"])


def test_a_stream_is_not_emptied_if_a_new_one_would_not_fit(small_disk):
    file = RankFile(run := small_disk / "run", 0, world_size=1).curve("loss", range(20))
    file.media("audio", "a", 0, os.urandom(30_000)).write()
    tbmux.merge(run)
    for step in range(1, 20):
        file.media("audio", "a", step, os.urandom(30_000))
    file.close()
    with filled(small_disk):
        assert "a lower --keep" in cli("prune", run, "--keep", 18, "--yes", status=1).stderr
    assert len(streams.shown(run)["loss"]) == 20


JOB = """
    import pathlib, sys, time, torch, tbmux

    writer = tbmux.SummaryWriter("run")
    for step in range(*map(int, sys.argv[1:3])):
        while pathlib.Path(f"wait{step}").exists():
            time.sleep(0.05)
        writer.add_scalar("loss", step, step)
        writer.add_audio("a", torch.full([8000], step / 100), step, 8000)
    writer.close()
"""


def test_beside_a_live_job_and_two_tensorboards_and_then_a_resume(tmp_path, run, serve):
    job = *forking_torchrun(2), script(JOB)[1]
    execute(*job, 0, 9)
    servers = serve(run)

    def shows(clips, last):
        for server in servers:
            assert server.scalars("loss") == [(step, step) for step in range(last + 1)]
            for rank in range(2):
                assert [step for step, _ in server.media("audio", f"a/rank{rank}")] == clips

    (tmp_path / "wait11").touch()
    with background(*job, 9, 13, stderr=subprocess.PIPE, text=True) as live:
        eventually(lambda: shows([*range(11)], 10), 120)
        assert servers[0].get("ranks/api/samples", run=".")["steps"] == 11
        assert "Another 2 stay" in cli("prune", run, "--keep", 3, "--yes").stdout
        eventually(lambda: shows([0, 5, 9, 10], 10))
        eventually(lambda: servers[0].get("ranks/api/samples", run=".")["steps"] == 4)
        (tmp_path / "wait11").unlink()
        assert "tbmux" not in live.communicate()[1]
    eventually(lambda: shows([0, 5, 9, 10, 11, 12], 12))
    assert (run / names.HELPER_LOG).read_text() == ""

    cli("prune", run, "--keep", 3, "--yes")
    execute(*job, 7, 9)
    eventually(lambda: shows([0, 5, 7, 8], 8))
    assert stored(run) == [0, 0, 5, 5, 7, 7, 8, 8, 12, 12]


KILLED = """
    import itertools, os, signal, sys
    from tbmux._cli import pruning
    from tbmux._storage import local

    calls, rename = itertools.count(1), local.rename

    def rename_or_die(*paths):
        if next(calls) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        rename(*paths)

    local.rename = rename_or_die
    pruning.prune("run", 3, ["*"], asks=False)
"""


def test_real_kills_leave_a_lock_and_drafts_that_the_next_try_clears(run):
    resumed(run)
    for number in (1, 2, 2, 2):
        execute(*script(KILLED), number, status=-signal.SIGKILL)
        assert len(tbmux.read_scalars(run, reduced=True)) == 7
    cli("prune", run, "--keep", 3, "--yes")
    assert streams.steps(run, "a/rank0") == [0, 3, 6]
    assert sorted((run / "ranks/0000").iterdir()) == streams.rank_files(run)
