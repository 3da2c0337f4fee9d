"""Storage that is full, slow, hung or gone never raises, and never holds training for long."""

import errno
import itertools
import logging
import os
import threading
import time

import pytest
import torch

import tbmux
from tbmux._storage import local
from tbmux._writer.core import limits, recorder
from tests.support import streams
from tests.support.disks import filled
from tests.support.processes import eventually, saved
from tests.support.ranks import curve

LONG_LINE = {"msg": "a" * 60_000, "levelno": logging.INFO, "name": "train"}


@pytest.fixture
def writes(monkeypatch):
    """Lets a test put its own function in front of each write to a rank file."""

    def intercept(before):
        real = local.Appender.write
        monkeypatch.setattr(local.Appender, "write", lambda file, data: real(file, before(data)))

    return intercept


@pytest.fixture
def small_queue(monkeypatch):
    """Shrinks the queue 32 times, and with it the run of scalars between two checks of its size."""
    monkeypatch.setattr(limits, "MEDIA_BYTES", limits.MEDIA_BYTES // 32)
    monkeypatch.setattr(limits, "RESERVE_BYTES", limits.RESERVE_BYTES // 32)
    monkeypatch.setattr(recorder, "_BURST_SLOTS", recorder._BURST_SLOTS // 32)


def test_a_full_disk_warns_once_and_logging_resumes(small_disk, caplog):
    run = small_disk / "run"
    writer = tbmux.SummaryWriter(run, auto_merge=False)
    with filled(small_disk, leave=8192):
        for step in range(5):
            writer.add_audio("clip", torch.zeros(9000), step)
            writer.add_scalar("x", step, step)
            writer.flush()
    writer.add_scalar("x", 5, 5)
    writer.flush()
    assert ["No space left" in message for message in caplog.messages] == [True]
    assert tbmux.merge(run)[0].warnings == ()
    assert (streams.shown(run)["x"], streams.steps(run, "clip")) == (
        curve(range(6)),
        list(range(5)),
    )
    writer.close()


def test_a_stale_handle_continues_in_a_further_file(run, writes):
    script = iter(["whole", "whole", "half", "fail"])

    def flaky(data):
        action = next(script, "whole")
        if action == "fail":
            raise OSError(errno.ESTALE, "Stale file handle")
        return data[: len(data) // 2 + 3] if action == "half" else data

    writes(flaky)
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_scalar("x", 0, 0)
        writer.flush()
        for step in range(1, 9):
            writer.add_scalar("x", step, step)
    [summary] = tbmux.merge(run)
    assert (streams.shown(run)["x"], summary.replaced) == (curve(range(9)), 0)
    assert len(streams.rank_files(run)) == 2


def test_flushing_at_every_step_is_one_write_to_one_open_file(run, writes):
    sizes = []
    writes(lambda data: sizes.append(len(data)) or data)
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for step in range(50):
            for tag in "abcdefghij":
                writer.add_scalar(tag, 1.0, step)
            writer.flush()
    assert len(sizes) < 60
    assert len(streams.rank_files(run)) == 1


def test_a_full_queue_waits_for_slow_storage_and_drops_nothing(run, writes, monkeypatch, caplog):
    monkeypatch.setattr(limits, "MEDIA_BYTES", 2**22)
    writes(lambda data: time.sleep(0.01) or data)
    with tbmux.SummaryWriter(run) as writer:
        queue, held = writer._outlet.open()._storer, []
        for step in range(40):
            writer.add_audio("clip", torch.zeros(2**18), step)
            held.append(queue.size())
    assert max(held) <= limits.MEDIA_BYTES + 2**12
    assert (streams.steps(run, "clip"), caplog.messages) == (list(range(40)), [])


@pytest.mark.parametrize("kind", ["text", "line", "scalar"])
def test_the_bound_holds_for_what_needs_no_encoder(run, writes, small_queue, caplog, kind):
    written = [0]
    writes(lambda data: time.sleep(0.03) or written.append(written[-1] + len(data)) or data)
    writer, handler = tbmux.SummaryWriter(run, auto_merge=False), tbmux.LogHandler(run)
    count, size, log = {
        "text": (300, 60_000, lambda step: writer.add_text("x", "a" * 60_000, step)),
        "line": (300, 60_000, lambda step: handler.handle(logging.makeLogRecord(LONG_LINE))),
        "scalar": (80_000, 200, lambda step: writer.add_scalar("x" * 170, 1.0, step)),
    }[kind]
    most = 0
    for step in range(count):
        log(step)
        most = max(most, step * size - written[-1])
    writer.close()
    # Scalars share one tag until they are packed, so the queue takes more of them.
    assert most <= (limits.MEDIA_BYTES + limits.RESERVE_BYTES) * (2 if kind == "scalar" else 1)
    assert len(saved(run) if kind == "line" else streams.logged_tags(run)) == count
    assert caplog.messages == []


def test_the_bound_holds_when_storage_hangs_again_on_a_backlog_of_scalars(
    run, writes, small_queue, monkeypatch
):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.2)
    hangs, answers = threading.Semaphore(0), threading.Semaphore(0)
    writer, steps = tbmux.SummaryWriter(run, auto_merge=False), itertools.count()
    writer.add_scalar("first", 1.0, 0)
    writer.flush()
    writes(lambda data: hangs.release() or (answers.acquire(timeout=60) and data))

    class LogsWhileTheBacklogIsPacked:
        def __float__(self):
            writer.add_scalar("meanwhile", 1.0, 0)
            return 1.0

    def nearly_fill_the_queue_once_storage_hangs():
        assert hangs.acquire(timeout=60)
        for step in itertools.islice(steps, 30_000):
            writer.add_scalar("x" * 80, 1.0, step)

    writer.add_scalar("first", 1.0, 1)
    nearly_fill_the_queue_once_storage_hangs()
    writer._outlet.open().add_scalar("last", LogsWhileTheBacklogIsPacked(), 0, 0.0)
    answers.release()
    nearly_fill_the_queue_once_storage_hangs()
    held = writer._outlet.open()._storer.size()
    answers.release(1000)
    writer.close()
    assert limits.MEDIA_BYTES < held <= limits.MEDIA_BYTES + limits.RESERVE_BYTES + 2**12


def test_hung_storage_has_a_deadline_and_what_is_dropped_is_counted(
    run, writes, monkeypatch, caplog
):
    monkeypatch.setattr(limits, "MEDIA_BYTES", 2**22)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.2)
    back = threading.Event()
    writes(lambda data: back.wait() and data)
    writer = tbmux.SummaryWriter(run, auto_merge=False)
    for step in range(30):
        writer.add_audio("clip", torch.zeros(2**18), step)
        writer.add_scalar("x", step, step)
        writer.flush()
    writer.close()
    assert not streams.rank_files(run)[0].stat().st_size
    assert len(caplog.messages) <= 3
    assert "not yet in" in caplog.messages[-1]

    back.set()
    eventually(lambda: not writer._outlet.find_recorder().is_active())
    [summary] = tbmux.merge(run)
    assert streams.shown(run)["x"] == curve(range(30))
    assert 0 < summary.clips < 30
    assert f"dropped {30 - summary.clips} items" in summary.warnings[0]


def test_a_directory_that_cannot_be_made_warns_and_is_used_once_it_can(tmp_path, caplog):
    (tmp_path / "mount").touch()
    run = tmp_path / "mount" / "run"
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1, 1)
        writer.flush()
        (tmp_path / "mount").unlink()
    assert [str(run) in message for message in caplog.messages] == [True]
    assert streams.shown(run) == {"x": [(1, 1)]}


def test_close_syncs_the_whole_file_and_its_name(run, monkeypatch):
    synced, fsync = set(), os.fsync

    def watch(descriptor):
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watch)
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_scalar("x", 1, 1)
    [file] = streams.rank_files(run)
    assert {(path.stat().st_ino, path.stat().st_size) for path in (file, file.parent)} <= synced


@pytest.mark.parametrize("call", ["sync", "close"])
def test_a_failure_to_sync_or_to_close_is_reported(run, monkeypatch, caplog, call):
    real = getattr(local.Appender, call)

    def over_quota(file):
        real(file)
        if file.path.startswith(str(run)):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr(local.Appender, call, over_quota)
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        writer.add_scalar("x", 1, 1)
    [message] = caplog.messages
    assert f"{run} may not be on the disk: [Errno {errno.EDQUOT}] Disk quota exceeded" in message
