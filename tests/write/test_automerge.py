import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tbmux
from tbmux._format import names
from tbmux._storage import processes
from tbmux._storage.lock import Lock
from tbmux._writer.core import automerge, helper
from tests.support import streams
from tests.support.processes import background, eventually, execute, script, torchrun
from tests.support.ranks import RankFile, curve


@pytest.fixture(autouse=True)
def own_helper(monkeypatch):
    """This process's helper may be busy with a logger that an earlier test has left open."""
    monkeypatch.setattr(automerge, "HELPER", fresh := helper._Helper())
    yield
    fresh.let_go()


def helper_of(run):
    """Return the token of the run's helper, once that process has taken over the lock."""
    token = (run / names.HELPER_LOCK).read_text().partition(" ")[2].strip()
    assert token
    assert b"tbmux._merge.helper" in Path(f"/proc/{pid_of(token)}/cmdline").read_bytes()
    return token


def pid_of(token):
    return int(token.split("-")[1])


def test_a_short_lived_writer_starts_no_process_and_close_merges(run, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
    assert streams.shown(run) == {"x": [(1, 1)]}
    assert not (run / names.HELPER_LOG).exists()


@pytest.mark.parametrize("how", ["argument", "variable"])
def test_it_can_be_turned_off(run, monkeypatch, how):
    if how == "variable":
        monkeypatch.setenv("TBMUX_AUTO_MERGE", "0")
    with tbmux.SummaryWriter(run, auto_merge=how == "variable") as writer:
        writer.add_scalar("x", 1, 1)
    assert os.listdir(run) == [names.RANKS]


WAITING_RANK = """
    import os, sys, time, tbmux

    writer = tbmux.SummaryWriter(sys.argv[1], rank=int(sys.argv[2]), world_size=4)
    writer.add_scalar("x", 1.0, 1)
    writer.flush()
    print("logged", flush=True)
    sys.stdin.readline()
    writer.add_scalar("x", 2.0, 2)
    writer.close() if sys.argv[3] == "close" else writer.flush()
    print("done", flush=True)
    sys.stdin.readline()
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def proceed(job):
    print(file=job.stdin, flush=True)
    assert job.stdout.readline() == "done\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="looks at the helper through /proc")
def test_one_helper_serves_any_ranks_and_the_last_close_ends_it(run):
    rank = script(WAITING_RANK)
    with (
        background(*rank, run, 2, "close", **PIPES) as one,
        background(*rank, run, 3, "close", **PIPES) as two,
    ):
        assert one.stdout.readline() == two.stdout.readline() == "logged\n"
        eventually(lambda: {"workers/x/rank2", "workers/x/rank3"} <= set(streams.shown(run)))
        token = eventually(lambda: helper_of(run))
        proc = Path(f"/proc/{pid_of(token)}")
        assert "libtorch" not in (proc / "maps").read_text()
        assert not [fd for fd in "012" if "pipe" in os.readlink(proc / "fd" / fd)]
        assert os.getsid(pid_of(token)) not in (one.pid, two.pid)

        proceed(one)
        assert helper_of(run) == token
        proceed(two)
        assert not (run / names.HELPER_LOCK).exists()
        assert streams.shown(run)["workers/x/rank3"] == streams.shown(run)["x"] == curve([1, 2])
        before = streams.snapshot(run)
        eventually(lambda: not processes.is_alive(token))
        assert streams.snapshot(run) == before


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="looks at the helper through /proc")
def test_a_killed_helper_is_replaced_and_a_killed_job_gets_a_last_pass(run):
    with background(*script(WAITING_RANK), run, 1, "flush", **PIPES) as job:
        job.stdout.readline()
        first = eventually(lambda: helper_of(run))
        os.kill(pid_of(first), signal.SIGKILL)
        eventually(lambda: helper_of(run) != first)
        second = helper_of(run)
        proceed(job)
        os.killpg(job.pid, signal.SIGKILL)
        eventually(lambda: not processes.is_alive(second))
    assert streams.shown(run)["x"] == curve([1, 2])


@pytest.mark.slow
def test_a_job_that_fails_in_its_first_moments_is_merged(run):
    source = """
        import os, sys, time, torch, tbmux

        torch.distributed.init_process_group("gloo")
        writer = tbmux.SummaryWriter(sys.argv[1])
        writer.add_scalar("x", 1.0, 1)
        writer.flush()
        torch.distributed.barrier()
        assert os.environ["RANK"] == "0"
        time.sleep(600)
    """
    execute(*torchrun(2), script(source)[1], run, status=1)
    assert {"workers/x/rank0", "workers/x/rank1"} <= set(streams.shown(run))
    eventually(lambda: not (run / names.HELPER_LOCK).exists())


@pytest.mark.parametrize("interpreter", ["/no/such/python", "false"])
def test_a_helper_that_cannot_run_costs_one_warning(run, monkeypatch, caplog, interpreter):
    monkeypatch.setattr(sys, "executable", interpreter)
    monkeypatch.setattr(automerge, "START_SECONDS", 0)
    monkeypatch.setattr(automerge, "_CHECK_SECONDS", 0)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
        eventually(lambda: bool(caplog.messages))
    assert [f"tbmux merge {run} --follow" in message for message in caplog.messages] == [True]
    assert streams.shown(run) == {"x": [(1, 1)]}


def test_the_wait_for_the_merge_is_bounded(run, monkeypatch, caplog):
    monkeypatch.setattr(automerge, "FINISH_SECONDS", 0.3)
    (run / names.SCRATCH).mkdir(parents=True)
    assert Lock(str(run / names.MERGE_LOCK)).try_acquire()
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
    assert [f"Run: tbmux merge {run}" in message for message in caplog.messages] == [True]
    assert not streams.streams(run)


def test_it_leaves_the_users_random_numbers_alone(run, monkeypatch):
    monkeypatch.setattr(automerge, "START_SECONDS", 0)
    before = random.getstate()
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
        eventually((run / names.HELPER_LOG).exists)
    assert random.getstate() == before


@pytest.mark.parametrize("has_helper", [False, True])
def test_a_writer_that_is_dropped_is_closed_and_merged(run, monkeypatch, has_helper):
    monkeypatch.setattr(automerge, "START_SECONDS", 0 if has_helper else 600)
    monkeypatch.setattr("tbmux._writer.core.writers.ORPHAN_SECONDS", 0)
    monkeypatch.setattr("tbmux._writer.core.keeper._HAND_OVER_SECONDS", 0)
    writer = tbmux.SummaryWriter(run, flush_secs=0)
    writer.add_scalar("x", 1, 1)
    if has_helper:
        eventually(lambda: bool(streams.shown(run)))
    writer.add_scalar("x", 2, 2)
    del writer
    eventually(lambda: streams.shown(run) == {"x": curve([1, 2])})
    eventually(lambda: not (run / names.HELPER_LOCK).exists())
    assert b'"end":"closed"' in streams.rank_files(run)[0].read_bytes()


def test_a_writer_for_each_call_makes_one_file(run, monkeypatch):
    monkeypatch.setattr("tbmux._writer.core.writers.ORPHAN_SECONDS", 600)
    for step in range(5):
        writer = tbmux.SummaryWriter(run, auto_merge=False)
        writer.add_scalar("x", step, step)
        writer.flush()
    assert len(streams.rank_files(run)) == 1


def test_a_rank_that_has_logged_nothing_leaves_the_merge_to_others(run):
    RankFile(run, 0).curve("x", [1]).close()
    tbmux.SummaryWriter(run, rank=1, world_size=2).close()
    assert not (run / names.STATE).exists()
    tbmux.SummaryWriter(run).close()  # as the parent of mp.spawn does
    assert streams.shown(run)["x"] == curve([1])


def test_the_helper_comes_back_when_its_directory_is_deleted(run, monkeypatch, caplog):
    monkeypatch.setattr(automerge, "START_SECONDS", 0)
    monkeypatch.setattr(automerge, "_CHECK_SECONDS", 0.5)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
        eventually(lambda: bool(streams.shown(run)))
        first = helper_of(run)
        (run / names.STATE).rename(run.with_name("trash"))  # all at once, as the merge is busy
        eventually(lambda: not processes.is_alive(first))
        writer.add_scalar("x", 2, 2)
        eventually(lambda: streams.shown(run) == {"x": curve([1, 2])})
    assert caplog.messages == []


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_run_that_is_renamed_is_merged_in_both_places(run, monkeypatch, caplog, goes_on):
    monkeypatch.setattr("tbmux._writer.core.sinks._LOOK_SECONDS", 0 if goes_on else 600)
    monkeypatch.setattr("tbmux._writer.core.keeper._MOVED_SECONDS", 0)
    baseline = run.with_name("baseline")
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 0, 0)
        writer.flush()
        run.rename(baseline)
        writer.add_scalar("x", 1, 1)
        if goes_on:
            eventually(lambda: streams.shown(baseline) == {"x": curve([0, 1])})
            writer.add_scalar("x", 2, 2)
    assert streams.shown(baseline) == {"x": curve([0, 1])}
    assert streams.shown(run) == {"x": curve([2])} if goes_on else not run.exists()
    assert [f"until now is in {baseline}." in message for message in caplog.messages] == [True]


def test_close_says_nothing_of_files_that_others_are_in_the_middle_of_writing(run, caplog):
    RankFile(run, 1).write(0)
    RankFile(run, 2).write(20)
    RankFile(run, 3).curve("y", [1]).write(-1)
    RankFile(run, 4).path.write_text("not an event file\n" * 9)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
    assert ["no readable header" in message for message in caplog.messages] == [True]
    assert sum("is still writing" in text for text in tbmux.merge(run)[0].warnings) == 3


def test_the_last_close_takes_the_helpers_word_and_its_warnings(run, monkeypatch, caplog):
    writers = [tbmux.SummaryWriter(run, rank=rank, world_size=2) for rank in range(2)]
    for writer, reduce in zip(writers, ["sum", "mean"], strict=True):
        writer.add_scalar("x", 1.0, 1, reduce=reduce)
    eventually(lambda: streams.shown(run)["x"] == [(1, 2)])
    monkeypatch.setattr("tbmux._merge.merger.Merger.merge", None)  # in this process alone
    for writer in writers:
        writer.add_scalar("y", 1.0, 1)
        writer.close()
    assert streams.shown(run)["y"] == [(1, 1)]
    assert ["different reductions" in message for message in caplog.messages] == [True]
