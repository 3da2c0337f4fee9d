"""Each rule of `_storage/lag.py`, on a simulated host whose caches are behind."""

import errno
import os
import time
import types
from pathlib import Path

import pytest

import tbmux
from tbmux._format import names
from tbmux._merge.merger import Merger
from tbmux._reader.index import watchlist
from tbmux._storage import lag, local
from tests.support import streams
from tests.support.ranks import RankFile, curve


class Caches:
    """Shows old copies of files for a second. Sleeping makes the time pass, and takes none."""

    def __init__(self, patch):
        self.slept, self._copies, self._until = 0.0, {}, 0.0
        self._touched = set()
        real = types.SimpleNamespace(**vars(local))

        def read(path, offset, size):
            old = self._old(path)
            return real.read(path, offset, size) if old is None else old[offset : offset + size]

        def peek(path, offset, size):
            entry, old = real.peek(path, 0, 0)[0], self._old(path)
            if old is not None and path not in self._touched:  # which refreshes only the size
                entry = entry._replace(size=len(old))
            return entry, read(path, offset, size)

        def touch(path):
            self._touched.add(path)
            real.touch(path)

        patch.setattr(local, "read", read)
        patch.setattr(local, "peek", peek)
        patch.setattr(local, "touch", touch)
        patch.setattr(local, "read_all", lambda path: self._old(path) or real.read_all(path))
        patch.setattr(lag, "time", types.SimpleNamespace(sleep=self._sleep))

    def show(self, copies):
        self._copies, self._until, self._touched = copies, self.slept + 1, set()

    def _old(self, path):
        return self._copies.get(Path(path)) if self.slept < self._until else None

    def _sleep(self, seconds):
        self.slept += seconds


@pytest.fixture
def caches(monkeypatch):
    return Caches(monkeypatch)


FILES = {"state": names.STATE_FILE, "stream": "*tfevents*", "rank 0": "rank0-*.tbmux"}


@pytest.mark.parametrize("behind", [*FILES, "state, stream", "state, stream, rank 0"])
def test_a_host_that_is_behind_another_merger_adds_to_the_same_stream(run, caches, behind):
    files = [RankFile(run, rank).curve("x", [1], 2 * rank).write() for rank in range(2)]
    here = Merger(str(run))
    here.merge()
    old = {p: p.read_bytes() for name in behind.split(", ") for p in run.rglob(FILES[name])}
    assert old
    files[0].curve("x", [2]).close()
    tbmux.merge(run)
    stream = streams.stream(run)
    published = stream.read_bytes()
    files[1].curve("x", [2], 2).write()  # to correct the mean, rank 0's point is read again
    caches.show(old)
    here.merge(live=True)
    assert (streams.streams(run), here.warnings()) == ([stream], [])
    assert stream.read_bytes().startswith(published)
    assert streams.shown(run)["x"] == curve([1, 2], 1)


def test_an_old_state_that_comes_back_after_the_touch_is_looked_at_again(run, caches, monkeypatch):
    file = RankFile(run, 0, world_size=1).curve("x", [1]).write()
    here = Merger(str(run))
    here.merge()
    old = {run / names.STATE_FILE: (run / names.STATE_FILE).read_bytes()}
    file.curve("x", [2]).write()
    tbmux.merge(run)
    file.curve("x", [3]).write()
    await_latest = local.await_latest
    monkeypatch.setattr(
        local, "await_latest", lambda path: (await_latest(path), caches.show(old))[0]
    )
    here.merge(live=True)
    assert (len(streams.streams(run)), streams.shown(run)["x"]) == (1, curve([1, 2, 3]))


def test_a_rank_file_that_seems_shorter_than_the_index_says_has_not_shrunk(run, caches):
    file = RankFile(run, 0, world_size=1).curve("x", [1]).write()
    old = streams.snapshot(run / "ranks")
    file.curve("x", [2]).write()
    tbmux.merge(run)
    caches.show(old)
    assert tbmux.merge(run)[0].warnings == ()
    assert len(streams.streams(run)) == 1


def test_a_finished_file_that_has_really_shrunk_is_noticed_when_it_is_read(
    run, caches, monkeypatch
):
    files = [RankFile(run, rank).curve("x", [1], 2 * rank).write() for rank in range(2)]
    size = files[0].written
    files[0].curve("x", [2]).close()
    merger = Merger(str(run), automatic=True)
    merger.merge()
    os.truncate(files[0].path, size)
    files[1].curve("x", [2], 2).write()
    unread = watchlist.Watchlist.unread

    def before_its_turn(self, *, thorough):
        self._unchecked = [f for f in self._known.values() if f.path == str(files[1].path)]
        return unread(self, thorough=thorough)

    monkeypatch.setattr(watchlist.Watchlist, "unread", before_its_turn)
    merger.merge()
    assert streams.shown(run)["workers/x/rank0"] == curve([1])
    assert streams.shown(run)["x"] == [(1, 2), (2, 4)]
    assert caches.slept < 3 * lag.LAG_SECONDS


def test_the_last_pass_waits_for_the_last_records_of_another_host(run, caches):
    file = RankFile(run, 0, world_size=1, started=time.time()).curve("x", [1]).write()
    merger, old = Merger(str(run), automatic=True), streams.snapshot(run / "ranks")
    merger.merge(live=True)
    file.curve("x", [2]).close()
    caches.show(old)
    merger.await_last_records()
    merger.merge()
    assert streams.shown(run)["x"] == curve([1, 2])
    assert caches.slept < lag.LAG_SECONDS


def stale(*_):
    raise OSError(errno.ESTALE, "Stale file handle")


@pytest.mark.parametrize("call", ["fstat", "pread", "fsync", "utime", "listdir", "unlink"])
def test_a_stale_handle_is_opened_again_by_name(run, caches, monkeypatch, call):
    file = RankFile(run, 0, world_size=1).curve("x", [1]).write()
    tbmux.merge(run)
    file.curve("x", [2]).write()
    real = getattr(os, call)
    monkeypatch.setattr(os, call, lambda *given: stale() if caches.slept < 1 else real(*given))
    assert tbmux.merge(run)[0].warnings == ()
    assert caches.slept >= 1
    assert (streams.shown(run)["x"], len(streams.streams(run))) == (curve([1, 2]), 1)


def test_a_handle_that_stays_stale_is_an_error(caches, monkeypatch):
    monkeypatch.setattr(os, "pread", stale)
    with pytest.raises(OSError, match="Stale"):
        local.read(__file__, 0, 1)
    assert caches.slept == pytest.approx(lag.LAG_SECONDS, abs=0.1)


@pytest.mark.parametrize("call", ["open", "mkdir"])
def test_a_name_that_another_host_has_just_taken_is_no_lack_of_permission(
    tmp_path, caches, monkeypatch, call
):
    real = getattr(os, call)

    def raced(path, *rest):
        if caches.slept:
            return real(path, *rest)
        real(path, *rest)
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, call, raced)
    local.make_inside(str(tmp_path), "ranks")
    assert local.create(f"{tmp_path}/ranks/lock", b"mine") == (call == "mkdir")
