"""`Run` and its queries."""

import threading

import pytest

import tbmux
from tbmux._reader.index import scan, streaming
from tbmux._reader.query.run import Run
from tbmux._storage import local
from tests.support import streams
from tests.support.ranks import RankFile


def tagged(reader, tag, ranks="all"):
    return reader.select(lambda series: series.tag == tag, ranks)


def listed(query, found):
    ranks = query.rank[found.segment].tolist()
    return list(zip(ranks, found.step.tolist(), found.value.tolist(), strict=True))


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
    before, reader = streams.snapshot(run), Run(run)
    assert [(series.tag, series.kind_name) for series in reader.series()] == [
        ("train/loss", "scalars"),
        ("lr", "scalars"),
        ("clip", "audio"),
        ("logs/text_summary", "tbmux_lines"),
    ]
    loss = tagged(reader, "train/loss", "0,2")
    expected = [(rank, step, 10 * rank + step) for step in (1, 2) for rank in (0, 2)]
    assert listed(loss, loss.points(1, 2)) == expected
    assert [point for batch in loss.batches(1, 2) for point in listed(loss, batch)] == expected
    assert loss.reduce(loss.points(4)).value.tolist() == [14]
    assert [grid.values.tolist() for grid in loss.grids(loss.tail(1))] == [[[3, 23], [4, 24]]]
    assert loss.head(1).step.tolist() == [0, 0, 1, 1]
    assert tagged(reader, "no such tag").points().size == 0
    clips = tagged(reader, "clip", "1")
    assert clips.item(0, int(clips.points().position[0])).files() == [b"clip of 1"]
    lines = reader.lines_after("2", None, {})
    assert [(rank, line.text) for rank, line in lines] == [(2, "hello from 2")]
    attempts = reader.attempts(reader.launch(), 600)
    assert [(attempt.state, attempt.step) for attempt in attempts] == [("running", 4)] * 3
    assert streams.snapshot(run) == before


def test_answers_are_as_of_the_latest_refresh(run, files):
    reader, bookmark = Run(run), {}
    assert (len(list(reader.lines_after("all", None, bookmark))), reader.refresh()) == (3, False)
    files[0].scalars({"lr": 0.25}, 3).line(7, "again").write()
    before = tagged(reader, "lr", "0")
    assert reader.refresh()
    after = tagged(reader, "lr", "0")
    assert listed(before, before.points(3)) == [(0, 3, 0.5), (0, 4, 0.5)]
    assert listed(after, after.points(3)) == [(0, 3, 0.25)]
    assert sum(batch.size for batch in after.as_logged()) == 6
    assert [line.text for _, line in reader.lines_after("all", None, bookmark)] == ["again"]


def test_the_tails_of_ranks_overlap_unless_one_is_far_behind(run):
    for rank, last in enumerate([900, 500, 505, 510, 20]):
        RankFile(run, rank, world_size=5).curve("x", range(last + 1)).write()
    query = tagged(Run(run), "x")
    tail = query.tail(10)
    steps = [tail.step[query.rank[tail.segment] == rank] for rank in range(5)]
    assert [(own[0], own[-1]) for own in steps] == [
        (495, 515),
        (490, 500),
        (495, 505),
        (495, 510),
        (10, 20),
    ]


@pytest.mark.parametrize("steps", [{"first": 19_900}, {"last": 100}])
def test_a_range_of_steps_does_not_cost_the_whole_run(run, steps, monkeypatch):
    for name in ("_ROUND_BYTES", "_MEDIA_ROUND_BYTES"):
        monkeypatch.setattr(streaming, name, 2**13)
    monkeypatch.setattr(scan, "_MIN_SLICE", 2**13)
    file = RankFile(run, 0).curve("x", range(20_001)).write()
    reader, read, sizes = Run(run), local.read, []
    monkeypatch.setattr(local, "read", lambda *call: sizes.append(len(data := read(*call))) or data)
    assert tagged(reader, "x").points(**steps).size == 101
    assert sum(sizes) < file.written / 20


def test_threads_get_whole_answers_while_another_refreshes(run):
    files = [RankFile(run, rank).curve("x", [0]).write() for rank in range(2)]
    reader, done, answers = Run(run), threading.Event(), []

    def ask():
        while not done.is_set():
            try:
                query = tagged(reader, "x")
                answers.append(listed(query, query.points()))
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
    whole = [(rank, step, step) for step in range(30) for rank in range(2)]
    assert len({len(answer) for answer in answers}) > 1
    assert all(answer == whole[: len(answer) // 2 * 2] for answer in answers)


def test_a_launch_can_be_asked_about_after_a_refresh_has_brought_another(run, files):
    reader = Run(run)
    first = reader.launch()
    RankFile(run, 0, launch="two", after=files[:1]).curve("lr", [9]).write()
    reader.refresh()
    assert reader.steps(first._replace(number=2)).step.tolist() == [9]
