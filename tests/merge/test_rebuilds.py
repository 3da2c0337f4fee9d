"""A new generation is written as rarely as can be, and never at the job's expense."""

import collections
import shutil

import pytest

import tbmux
from tbmux._format import names
from tbmux._merge import rebuilds
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.processes import cli, eventually, python
from tests.support.ranks import RankFile, curve

TAGS = [f"plot{number}" for number in range(20)]
Usage = collections.namedtuple("Usage", "free")


def validated(file, step, kind="image", tags=TAGS):
    for tag in tags:
        file.media(kind, tag, step, file.header.launch.encode())
    return file.write()


def resumed(run, kind="image", steps=(50, 100)):
    """Merge a launch of two ranks, and return the files of the next."""
    old = [RankFile(run, rank).curve("x", [0]) for rank in range(2)]
    for step in steps:
        for file in old:
            validated(file, step, kind)
    tbmux.merge(run)
    return [RankFile(run, rank, launch="two", after=[old[rank]]).write() for rank in range(2)]


def as_from_scratch(run):
    shutil.copytree(run / "ranks", run.parent / "scratch" / "ranks")
    tbmux.merge(run.parent / "scratch")
    return streams.shown(run) == streams.shown(run.parent / "scratch")


@pytest.mark.parametrize("purge_step", [None, 60])
def test_ranks_that_log_their_images_again_a_pass_apart_cause_no_rebuild(run, purge_step):
    files, merger = resumed(run), Merger(str(run))
    if purge_step:
        files[0].note(purge_step=purge_step)
    for tag in TAGS:
        for file in files:
            validated(file, 100, tags=[tag])
            merger.merge(live=True)
    merger.merge()
    assert (len(streams.streams(run)), as_from_scratch(run)) == (1, True)


@pytest.mark.parametrize("ending", ["time passes", "the job ends"])
@pytest.mark.parametrize("kind", ["image", "audio"])
def test_media_that_moves_to_another_rank_causes_one_rebuild(run, kind, ending, monkeypatch):
    files, merger = resumed(run, kind, steps=[100]), Merger(str(run))
    for number, tag in enumerate(TAGS):
        validated(files[number % 2], 100, kind, [tag])
        merger.merge(live=True)
    assert len(streams.streams(run)) == 1
    monkeypatch.setattr(rebuilds, "SETTLE_SECONDS", 0 if ending == "time passes" else 100)
    for _ in range(2):
        merger.merge(live=ending == "time passes")
    assert (len(streams.streams(run)), as_from_scratch(run)) == (2, True)


@pytest.mark.parametrize("weight", [1.0, 0.0])
def test_tags_that_come_back_one_by_one_cause_one_rebuild(run, weight, monkeypatch):
    old = [RankFile(run, r).scalars(dict.fromkeys(TAGS, 1.0), 10).close() for r in range(2)]
    tbmux.merge(run)
    files = [
        RankFile(run, r, launch="two", after=[old[r]]).note(purge_step=5).write() for r in range(2)
    ]
    merger = Merger(str(run), automatic=True)
    merger.merge()
    for tag in TAGS:
        for file in files:
            file.scalars({tag: 2.0}, 10, weight=weight).write()
            merger.merge(live=True)
    assert len(streams.streams(run)) == 2
    for step in range(11, 14):
        files[0].scalars({TAGS[0]: 2.0}, step, weight=weight).write()
        merger.merge()
    assert (len(streams.streams(run)), as_from_scratch(run)) == (3, True)


def test_a_new_image_shows_while_a_stale_one_waits_for_the_rebuild(run):
    files = resumed(run)
    validated(files[0].note(purge_step=60), 120)
    Merger(str(run)).merge(live=True)
    assert streams.steps(run, "plot0/rank0") == [50, 100, 120]
    tbmux.merge(run)
    assert streams.steps(run, "plot0/rank0") == [50, 120]


def test_without_room_there_is_no_try_and_scalars_stay_current(run, monkeypatch):
    files, merger, asked = resumed(run), Merger(str(run)), []
    files[0].note(purge_step=60).write()
    files[1].curve("x", [1]).close()
    size = streams.stream(run).stat().st_size
    with monkeypatch.context() as patch:
        patch.setattr(rebuilds, "SETTLE_SECONDS", 0)
        patch.setattr(shutil, "disk_usage", lambda _: asked.append(1) or Usage(size // 2))
        for step in range(1, 5):
            files[0].curve("x", [step]).write()
            merger.merge(live=True)
        assert (streams.shown(run)["x"], len(asked)) == (curve(range(5)), 1)
        assert "Make room" in merger.problems()[0]
        with pytest.raises(tbmux.TbmuxError, match="MB of free space"):
            tbmux.merge(run)
        assert not [*(run / names.SCRATCH).glob(f"{names.STAGED}*")]
        patch.setattr(shutil, "disk_usage", lambda _: Usage(size * 3 // 2))
        with pytest.raises(tbmux.TbmuxError, match="leave room for the job"):
            Merger(str(run), automatic=True).merge()
        tbmux.merge(run)
    assert streams.steps(run, "plot0/rank1") == [50]


@pytest.mark.slow
def test_the_job_is_told_while_it_runs_that_there_is_no_room(small_disk):
    run = small_disk / "run"
    RankFile(run, 0, world_size=1).media("audio", "a", 0, bytes(700_000)).curve("x", [0]).close()
    tbmux.merge(run)
    (run / ".tbmux" / "state").unlink()
    source = """
        import logging, sys, time, tbmux

        said = []
        logging.getLogger("tbmux").addFilter(said.append)
        writer = tbmux.SummaryWriter(sys.argv[1])
        writer.add_scalar("x", 1.0, 1)
        while not said:
            time.sleep(0.1)
        print(said[0].getMessage())
    """
    assert "Make room" in python(source, run).stdout
    eventually(lambda: not (run / names.HELPER_LOCK).exists())


def test_a_late_point_is_not_averaged_without_what_a_deleted_file_gave(run):
    files = [RankFile(run, rank, world_size=3) for rank in range(3)]
    files[0].scalars({"x": 0.0}, 1).write()
    files[1].scalars({"x": 90.0}, 1).write()
    tbmux.merge(run)
    content = files[1].path.read_bytes()
    files[1].path.unlink()
    files[2].scalars({"x": 0.0}, 1).scalars({"x": 5.0}, 2).write()
    for _ in range(2):
        assert str(files[1].path) in cli("merge", run, status=1).stderr.partition("Error:")[2]
    shown = streams.shown(run)
    assert (shown["x"], shown["workers/x/max"]) == ([(1, 45), (2, 5)], [(1, 90), (2, 5)])
    files[1].path.write_bytes(content)
    assert tbmux.merge(run)[0].warnings == ()
    assert streams.shown(run)["x"] == [(1, 30), (2, 5)]


def values_of(run, tag):
    values = (v for event in streams.events(streams.stream(run)) for v in event.summary.value)
    return [value.simple_value for value in values if value.tag == tag]


def with_a_late_rank(run):
    files = [RankFile(run, 0).curve("x", range(3)).write(), RankFile(run, 1).write()]
    for step in range(3):
        tbmux.merge(run)
        files[1].curve("x", [step], 2).write()
    return files


def test_the_jobs_end_writes_a_stream_with_late_corrections_clean_once(run):
    files, merger = with_a_late_rank(run), Merger(str(run), automatic=True)
    files[0].close()
    merger.merge()
    assert (len(values_of(run, "x")), len(streams.streams(run))) == (9, 1)
    files[1].close()
    for _ in range(2):
        merger.merge()
        assert (values_of(run, "x"), len(streams.streams(run))) == ([1, 2, 3], 2)
    assert tbmux.merge(run)[0].notes == ()


def test_for_a_large_stream_the_merge_names_the_flag_instead(run, monkeypatch):
    monkeypatch.setattr(rebuilds, "CLEAN_BYTES", 100)
    for file in with_a_late_rank(run):
        file.close()
    assert "--rebuild" in tbmux.merge(run)[0].notes[0]
    assert len(streams.streams(run)) == 1


def test_a_resume_whose_ranks_come_a_pass_apart_is_not_written_clean(run):
    old = [RankFile(run, rank).curve("x", range(5)).close() for rank in range(2)]
    tbmux.merge(run)
    for rank, first in enumerate([3, 5]):
        RankFile(run, rank, launch="two", after=[old[rank]]).curve("x", range(first, 9)).close()
        tbmux.merge(run)
    assert (streams.shown(run)["x"], len(streams.streams(run))) == (curve(range(9)), 1)


def test_writers_that_are_reopened_each_epoch_are_not_written_clean(run):
    writers = [tbmux.SummaryWriter(run, rank=rank, world_size=2) for rank in range(2)]
    for epoch in range(3):
        for writer in writers:
            writer.add_scalar("x", float(epoch), epoch)
            writer.flush() if epoch == 0 else writer.close()
        for writer in writers:
            writer.close()
    assert (streams.shown(run)["x"], len(streams.streams(run))) == (curve(range(3)), 1)
