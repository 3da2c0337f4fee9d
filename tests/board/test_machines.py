"""The Machines view shows real notes, leaves gaps empty, and reads little."""

import random

import pytest

from tbmux import _storage as storage
from tbmux._board import machines
from tbmux._format import events, names
from tbmux._reader.query.run import Run
from tests.support.gpu_jobs import HOT, STARTED, gpu_job, machine, note
from tests.support.ranks import RankFile


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(machines, "_PATIENCE_SECONDS", 1000)


def cells(answer, figure):
    """Return the rank, the second and the value of each cell, by its row and column."""
    [own] = (own for own in answer["maps"] if own["figure"] == figure)
    ranks = [answer["writers"][writer]["rank"] for writer in own["writer"]]
    places = zip(own["row"], own["column"], strict=True)
    return dict(zip(places, zip(ranks, own["second"], own["value"], strict=True), strict=True))


def test_each_cell_is_a_note_from_its_own_time_and_a_silence_stays_empty(run, tab):
    gpu_job(run, 3, 1000, is_silent=lambda rank, second: rank == 2 and 200 <= second < 600)
    answer = tab.ask("machines")
    assert [own["figure"] for own in answer["maps"]] == [*machines.FIGURES]
    found, edges = cells(answer, "temperature_celsius"), answer["edges"]
    assert edges == [*range(0, 1000, 20), 991]
    for (row, column), (rank, second, value) in found.items():
        assert (rank, value) == (row, machine(rank, second)["gpu"]["temperature_celsius"])
        assert edges[column] <= second <= edges[column + 1]
    empty = {(row, column) for row in range(3) for column in range(50)} - found.keys()
    assert empty == {(2, column) for column in range(10, 30)}

    zoomed = tab.ask("machines", ranks="1-2", since=300, until=400)
    assert {rank for rank, _, _ in cells(zoomed, "clock_mhz").values()} == {1}
    assert (zoomed["rows"]["ranks"], zoomed["edges"][0]) == (["1", "2"], 300)


def test_only_the_figures_that_a_run_has_get_a_map(tmp_path, run, tab):
    gpu_job(run, 2, 60, has_gpu=False)
    RankFile(tmp_path / "old", 0).curve("x", [0]).close()
    assert [own["figure"] for own in tab.ask("machines")["maps"]] == [*machines.FIGURES[:2]]
    assert tab.ask("machines", ranks="7")["maps"] == tab.ask("machines", since=99)["maps"] == []
    assert tab.ask("machines", run="old")["maps"] == []


def test_a_row_of_several_ranks_shows_the_odd_one_however_often_reading_pauses(
    run, tab, new_tab, monkeypatch
):
    gpu_job(run, 130, 400, is_silent=lambda rank, second: second < 350)
    whole = tab.ask("machines")
    assert cells(whole, "clock_mhz")[0, 18] == (HOT, 361, 1100)

    at_once = tab.ask("machines", ranks="0-1")
    monkeypatch.setattr(machines, "_PATIENCE_SECONDS", 0)
    hurried, shares = new_tab(), [0]
    while shares[-1] < 1:
        shares.append((answer := hurried.ask("machines", ranks="0-1"))["shareRead"])
    assert sorted({*shares}) == [0, 0.5, 1]
    assert answer == at_once


def test_a_growing_run_looks_as_it_does_when_it_is_opened_afresh(run, tab, new_tab):
    files = gpu_job(run, 2, 100)
    for second in (106, 121, 700, 6000):
        tab.ask("machines")
        note(files[0], second, machine(0, second))
        shown = [cells(own.ask("machines"), "cpu_percent") for own in (tab, new_tab())]
        assert shown[0].keys() == shown[1].keys()
        assert second in [at for _, at, _ in shown[0].values()]


def test_little_of_a_long_run_is_read(run, tab, monkeypatch):
    [file] = gpu_job(run, 1, 2 * 86400)
    tab.ask("version")
    sizes, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda *what: sizes.append(what[2]) or read(*what))
    answer = tab.ask("machines")
    assert len(cells(answer, "cpu_percent")) == len(answer["edges"]) - 1 > 64
    assert sum(sizes) < file.path.stat().st_size / 4


@pytest.mark.parametrize("seed", range(5))
def test_every_span_with_a_note_has_a_sample_whatever_lies_between(run, seed):
    dice, file, times, second = random.Random(seed), RankFile(run, 0, world_size=1), [], 0
    for _ in range(150):
        second += dice.choice([15] * 20 + [400])
        times.append(STARTED + second)
        note(file, second, machine(0, second))
        lookalike = b'\xc2\x3e{"health":{'
        file.media("audio", "clip", 0, lookalike + dice.randbytes(dice.choice([0, 7000, 90_000])))
        if dice.random() < 0.1:  # a further part, as after a close
            file.write().header.part += 1
            file.path = run / names.rank_file(0, file.header.id, file.header.part)
            file.data, file.written = file.header.records(STARTED), 0
    file.data += events.note_record(times[-1], {"idle": 0})
    file.write()
    opened, width = Run(run), dice.choice([20, 80, 320])
    spans = [(STARTED + at, STARTED + at + width) for at in range(0, second + 500, width)]
    samples = opened.health_logs(opened.launch())[0].samples(spans)
    for (start, end), sample in zip(spans, samples, strict=True):
        assert (sample and sample.time) in ([t for t in times if start <= t < end] or [None])
