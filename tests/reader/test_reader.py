"""`RunReader`, as the reports and the merge use it."""

import threading

import pytest

import tbmux
from tbmux._reader.index import scan, streaming
from tbmux._reader.query.queries import Query
from tbmux._reader.query.reader import RunReader
from tbmux._storage import local
from tests.support import streams
from tests.support.ranks import RankFile


def points(found):
    tags = [found.tags[number] for number in found.tag]
    return list(
        zip(tags, found.rank.tolist(), found.step.tolist(), found.value.tolist(), strict=True)
    )


@pytest.fixture
def files(run):
    files = [RankFile(run, rank, world_size=3) for rank in range(3)]
    for rank, file in enumerate(files):
        for step in range(5):
            file.scalars({"train/loss": 10.0 * rank + step, "lr": 0.5}, step)
        file.media("audio", "clip", 4, b"clip of %d" % rank).line(7, f"hello from {rank}").write()
    return files


@pytest.mark.parametrize("merged", [False, True])
def test_each_kind_of_question_changes_nothing(run, files, merged):
    merged and tbmux.merge(run)
    before, reader = streams.snapshot(run), RunReader.open(run)
    assert [(series.tag, series.kind_name) for series in reader.series()] == [
        ("train/loss", "scalars"),
        ("lr", "scalars"),
        ("clip", "audio"),
        ("logs/text_summary", "tbmux_lines"),
    ]
    query = Query(tags=("train/*",), ranks="0,2", first_step=1, last_step=2)
    expected = [("train/loss", rank, step, 10 * rank + step) for step in (1, 2) for rank in (0, 2)]
    assert points(reader.scalars(query)) == expected
    assert [point for batch in reader.scalar_batches(query) for point in points(batch)] == expected
    assert points(reader.scalars(Query(tags=("no such tag",)))) == []
    clips = [
        (clip.rank, clip.step, reader.blobs(clip.key)) for clip in reader.media(Query(ranks="1"))
    ]
    assert clips == [(1, 4, [b"clip of 1"])]
    assert [(rank, line.text) for rank, line in reader.lines("2")] == [(2, "hello from 2")]
    assert [(state.state, state.step) for state in reader.rank_states(600)] == [("running", 4)] * 3
    assert streams.snapshot(run) == before


def test_answers_are_as_of_the_latest_refresh(run, files):
    reader, bookmark, query = RunReader.open(run), {}, Query(tags=("lr",), ranks="0", first_step=3)
    assert (len(list(reader.lines("all", bookmark))), reader.refresh()) == (3, False)
    files[0].scalars({"lr": 0.25}, 3).line(7, "again").write()
    begun_before = reader.scalar_batches(query)
    assert reader.refresh()
    assert points(next(begun_before)) == [("lr", 0, 3, 0.5), ("lr", 0, 4, 0.5)]
    assert points(reader.scalars(query)) == [("lr", 0, 3, 0.25)]
    assert len(reader.scalars(Query(("lr",), "0", first_step=3, replaced=True)).step) == 3
    assert [line.text for _, line in reader.lines("all", bookmark)] == ["again"]


def test_a_key_outlives_the_reader_that_gave_it(run, files):
    key = list(RunReader.open(run).media())[2].key
    files[0].path.unlink()
    assert RunReader.open(run).blobs(key) == [b"clip of 2"]


@pytest.mark.parametrize("steps", [{"first_step": 19_900}, {"last_step": 100}])
def test_a_range_of_steps_does_not_cost_the_whole_run(run, steps, monkeypatch):
    for name in ("_ROUND_BYTES", "_MEDIA_ROUND_BYTES"):
        monkeypatch.setattr(streaming, name, 2**13)
    monkeypatch.setattr(scan, "_MIN_SLICE", 2**13)
    file = RankFile(run, 0).curve("x", range(20_001)).write()
    reader, read, sizes = RunReader.open(run), local.read, []
    monkeypatch.setattr(local, "read", lambda *call: sizes.append(len(data := read(*call))) or data)
    assert len(reader.scalars(Query(**steps)).step) == 101
    assert sum(sizes) < file.written / 20


def test_threads_get_whole_answers_while_another_refreshes(run):
    files = [RankFile(run, rank).curve("x", [0]).write() for rank in range(2)]
    reader, done, answers = RunReader.open(run), threading.Event(), []

    def ask():
        while not done.is_set():
            try:
                answers.append(points(reader.scalars(Query(tags=("x",)))))
            except Exception as error:  # noqa: BLE001 - the test fails on it below
                answers.append(error)

    threads = [threading.Thread(target=ask) for _ in range(3)]
    for thread in threads:
        thread.start()
    for step in range(1, 30):
        for file in files:
            file.curve("x", [step]).curve(f"new{step}", [0]).write()
        reader.refresh()
    done.set()
    for thread in threads:
        thread.join()
    whole = [("x", rank, step, step) for step in range(30) for rank in range(2)]
    assert len({len(answer) for answer in answers}) > 1
    assert all(answer == whole[: len(answer) // 2 * 2] for answer in answers)
