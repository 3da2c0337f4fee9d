"""What a pass asks of storage, and what it makes of answers that are out of date."""

import os
import time
from collections import Counter

import pytest

import tbmux
from tbmux._merge.merger import Merger
from tbmux._storage import local, tree
from tests.support import streams
from tests.support.ranks import RankFile, curve


@pytest.fixture
def opened(monkeypatch):
    """How often each rank file has been opened or asked about."""
    counts = Counter()
    for name, function in {"open": os.open, "stat": os.stat}.items():

        def call(path, *arguments, real=function, **options):
            counts.update(
                [str(path)] if str(path).endswith(".tbmux") and "rank" in str(path) else []
            )
            return real(path, *arguments, **options)

        monkeypatch.setattr(os, name, call)
    return counts


def history(run, shape, count):
    """Leave finished files, and return one that is still being written."""
    files = []
    for number in range(count):
        launch, worker = ("last", True) if shape == "workers" else (f"launch{number}", False)
        file = RankFile(run, 0, launch=launch, worker=worker, after=files[-16:])
        files.append(file.curve("old", [number]).write() if shape == "killed" else file.close())
    return RankFile(run, 0, launch="last", after=files[-16:]).curve("x", [0]).write()


@pytest.mark.parametrize("shape", ["closed", "killed", "workers"])
def test_a_live_pass_does_not_look_at_all_finished_files(run, shape, opened):
    live, merger = history(run, shape, 100), Merger(str(run))
    merger.merge(live=True)
    live.curve("x", [1]).write()
    opened.clear()
    merger.merge(live=True)
    assert len(opened) <= 20
    assert streams.steps(run, "workers/x/rank0") == [0, 1]


def test_a_follower_notices_in_time_that_a_finished_file_has_grown(run):
    first = RankFile(run, 1).curve("y", [0]).close()
    history(run, "closed", 100)
    merger = Merger(str(run))
    merger.merge(live=True)
    first.curve("y", [1]).write()
    for _ in range(14):
        merger.merge(live=True)
    assert streams.steps(run, "workers/y/rank1") == [0, 1]


def test_a_large_directory_is_listed_when_it_changes_and_now_and_then(tmp_path, monkeypatch):
    for number in range(1000):
        (tmp_path / str(number)).touch()
    followed = tree.Tree(str(tmp_path), lambda _: True)
    followed.refresh(thorough=False)
    now, version = time.monotonic(), local.version(str(tmp_path))
    monkeypatch.setattr(local, "version", lambda _: version)  # as on a mount that keeps no times
    (tmp_path / "0").unlink()
    monkeypatch.setattr(time, "monotonic", lambda: now - 0.5)
    assert followed.refresh(thorough=False) == []
    monkeypatch.setattr(time, "monotonic", lambda: now + 2)
    assert followed.refresh(thorough=False)[0].removed == {str(tmp_path / "0")}


@pytest.mark.parametrize("closed", [False, True])
def test_a_size_from_a_cache_neither_cuts_the_run_short_nor_counts_as_shrinking(
    run, closed, monkeypatch
):
    file = RankFile(run, 0).curve("x", range(5)).write()
    tbmux.merge(run)
    cached, stat = os.stat(file.path), os.stat
    file.curve("x", range(5, 10))
    file.close() if closed else file.write()
    monkeypatch.setattr(os, "stat", lambda p, **k: cached if p == str(file.path) else stat(p, **k))
    for _ in range(2):
        tbmux.merge(run)
        assert (streams.shown(run)["x"], len(streams.streams(run))) == (curve(range(10)), 1)


def test_a_listing_from_a_cache_does_not_make_a_file_gone(run, monkeypatch):
    files = [RankFile(run, rank).curve("x", [1], rank).write() for rank in range(2)]
    tbmux.merge(run)
    listing = local.listing

    def old_listing(directory):
        found = listing(directory)
        found.files.pop(str(files[1].path), None)
        return found

    monkeypatch.setattr(local, "listing", old_listing)
    files[1].curve("x", [2]).write()
    assert tbmux.merge(run)[0].warnings == ()
    assert (streams.shown(run)["x"], len(streams.streams(run))) == ([(1, 1.5), (2, 2)], 1)
