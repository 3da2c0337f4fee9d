"""A pass stages a reference to a large clip, and not the clip."""

import os
import random

import pytest

import tbmux
from tbmux._format import frames
from tbmux._merge import publish
from tbmux._storage import local
from tests.merge.test_crashes import Killed
from tests.support import streams
from tests.support.model import Watcher
from tests.support.ranks import RankFile

CLIPS = [random.Random(step).randbytes(50_000) for step in range(3)]


@pytest.fixture
def file(run):
    """The file of a rank whose first clip is merged, and whose other two are not."""
    RankFile(run, 1).curve("x", [0], 1).write()
    file = RankFile(run, 0).media("audio", "a", 0, CLIPS[0]).write()
    tbmux.merge(run)
    return file.media("audio", "a", 1, CLIPS[1]).media("audio", "a", 2, CLIPS[2]).write()


def kill_a_pass(run, *, after_writing=False):
    """Stop a merge once it has committed, at its write to the stream."""
    write_at = local.write_at

    def die(path, *rest):
        if after_writing or "tfevents" not in path:
            write_at(path, *rest)
        if "tfevents" in path:
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local, "write_at", die)
        with pytest.raises(Killed):
            tbmux.merge(run)
    assert publish.staged_files(str(run))


def clips(run):
    return [clip for _, clip in streams.shown(run)["a/rank0"]]


def test_the_clips_are_not_staged(run, file):
    [stream] = streams.streams(run)
    kill_a_pass(run)
    assert sum(map(os.path.getsize, publish.staged_files(str(run)))) < 1000
    moved = run.rename(run.with_name("moved"))
    tbmux.merge(moved)
    assert clips(moved) == CLIPS
    assert streams.streams(moved) == [moved / stream.name]


@pytest.mark.parametrize("change", ["other bytes", "shorter"])
def test_a_rank_file_that_changes_before_the_recovery_causes_a_rebuild(run, file, change):
    watcher, [stream] = Watcher(run), streams.streams(run)
    kill_a_pass(run)
    expected = [CLIPS[0]]
    file.data = file.data[: file.data.index(CLIPS[0]) + len(CLIPS[0]) + frames.TAIL]
    if change == "other bytes":
        expected += [CLIPS[2], CLIPS[1]]
        file.media("audio", "a", 1, expected[1]).media("audio", "a", 2, expected[2])
    file.path.write_bytes(file.data)
    tbmux.merge(run)
    watcher.reload()
    assert clips(run) == expected
    assert stream.stat().st_size == 0


def test_a_rank_file_that_is_deleted_before_the_recovery_leaves_the_stream_as_it_was(run, file):
    kill_a_pass(run)
    file.path.rename(away := run.with_name("away"))
    with pytest.raises(tbmux.TbmuxError, match=file.path.name):
        tbmux.merge(run)
    assert clips(run) == CLIPS[:1]
    away.rename(file.path)
    tbmux.merge(run)
    assert clips(run) == CLIPS


def test_a_rank_file_is_not_needed_for_what_has_reached_the_stream(run, file):
    kill_a_pass(run, after_writing=True)
    file.path.unlink()
    tbmux.merge(run)
    assert clips(run) == CLIPS


def test_a_damaged_staged_file_causes_a_rebuild(run, file):
    kill_a_pass(run)
    [staged] = publish.staged_files(str(run))
    local.write_at(staged, 40, bytes(40))
    tbmux.merge(run)
    assert clips(run) == CLIPS
