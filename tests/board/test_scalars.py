"""The heat map and the curves show real points, and never lose the odd one."""

import itertools
import math

import numpy as np
import pytest

import tbmux
from tbmux._board import scalars
from tbmux._board.distance import distances
from tbmux._kinds.scalars import ScalarEncoder
from tbmux._reader.index.selection import Selection
from tests.support.healthy_curves import HEALTHY, healthy
from tests.support.quick import by_length, only_long
from tests.support.ranks import RankFile


def write(run, values, stride=1, host=lambda rank: f"n{rank // 8}"):
    """`values` has a row for each step, and a column for each rank."""
    for rank, own in enumerate(np.transpose(values).tolist()):
        file = RankFile(run, rank, world_size=len(values[0]), host=host(rank))
        queue = [x for n, value in enumerate(own) for x in ("x", value, n * stride, 2000.0 + n)]
        file.data += ScalarEncoder().encode(queue).data
        file.close()


def noise(steps, ranks):
    return np.random.default_rng(0).normal(1, 0.1, (steps, ranks)).astype(np.float32)


def cells(answer):
    """Return the rank, step and value of each cell."""
    found = answer["cells"]
    ranks = [answer["writers"][writer]["rank"] for writer in found["writer"]]
    return list(zip(ranks, found["step"], found["value"], strict=True))


def named(tab, **zoom):
    """Return the ranks and the step of each finding that the map of `x` rings."""
    return [(f["ranks"], f["step"]) for f in tab.ask("findings", tag="x", **zoom)["findings"]]


@pytest.mark.parametrize(
    ("ranks", "spike"),
    [*itertools.product([2, 3, 8], [50.0, -50.0]), (1024, 50.0), only_long(1024, -50.0)],
)
def test_a_spike_of_one_step_on_one_rank_keeps_its_cell_and_is_named(run, tab, ranks, spike):
    values = noise(600, ranks)
    values[401, ranks - 1] = spike
    write(run, values)
    answer = tab.ask("heatmap", tag="x")
    assert named(tab) == [([ranks - 1], 401)]
    at = cells(answer).index((ranks - 1, 401, spike))
    assert answer["cells"]["distance"][at] * np.sign(spike) > 100
    assert all(values[step, rank] == value for rank, step, value in cells(answer))
    assert len(cells(answer)) == 150 * min(ranks, 128)
    assert spike in answer["curve"]["high" if spike > 0 else "low"]


def test_a_single_process_keeps_its_spike_and_is_far_from_nobody(run, tab):
    values = noise(5000, 1)
    values[777] = 9.0
    write(run, values)
    answer = tab.ask("heatmap", tag="x")
    assert (0, 777, 9.0) in cells(answer)
    assert named(tab) == []


def test_a_rank_that_leaves_the_exact_agreement_of_the_others_is_far(run, tab):
    values = np.repeat(noise(100, 1), 3, axis=1)
    values[60:, 1] *= 1.001
    write(run, values)
    answer = tab.ask("heatmap", tag="x")
    distance = zip(cells(answer), answer["cells"]["distance"], strict=True)
    assert {cell[:2] for cell, far in distance if far} == {(1, step) for step in range(60, 100)}
    assert named(tab) == [([1], 60)]


def test_the_distance_counts_usual_distances_from_the_median():
    value = np.array([-1.0] * 31 + [0.0] + [1.0] * 30 + [20.0, math.nan])
    found = distances(np.zeros(64, int), np.arange(64), value)
    assert found[[0, 31, 62]] == pytest.approx([-1, 0, 20], rel=0.02)
    assert math.isnan(found[63])


def test_the_first_nan_or_inf_wins_its_cell_and_keeps_its_name(run, tab):
    values = noise(600, 4)
    values[[8, 9, 10], 2], values[300, 0] = [1e30, math.nan, math.inf], -math.inf
    write(run, values)
    found = cells(tab.ask("heatmap", tag="x"))
    assert [cell for cell in found if isinstance(cell[2], str)] == [
        (2, 9, "NaN"),
        (0, 300, "-Infinity"),
    ]


def test_a_zoom_gives_every_point_and_still_compares_with_all_ranks(run, tab):
    values = noise(300, 200)
    values[:, 150:152] += 10
    write(run, values, stride=10)
    answer = tab.ask("heatmap", tag="x", firstStep=995, lastStep=1200, top=150, bottom=151)
    expected = [(rank, 10 * n, values[n, rank]) for n in range(100, 121) for rank in (150, 151)]
    assert cells(answer) == expected
    assert min(answer["cells"]["distance"]) > 100
    assert answer["columns"] == list(range(1000, 1201, 10))
    assert tab.ask("heatmap", tag="x", firstStep=5000)["columns"] == []
    assert tab.ask("heatmap", tag="x", firstStep=50, lastStep=20)["columns"] == []


@pytest.mark.parametrize(
    ("ranks", "hosts", "first_rows"),
    [(6, 3, ["0", "3", "1"]), (200, 50, ["0,50,100,150", "1,51,101,151", "2,52,102,152"])],
)
def test_rows_can_be_grouped_by_host(run, tab, ranks, hosts, first_rows):
    write(run, noise(3, ranks), host=lambda rank: f"n{rank % hosts}")
    rows = tab.ask("heatmap", tag="x", group="host")["rows"]
    assert rows["ranks"][:3] == first_rows
    assert list(dict.fromkeys(rows["hosts"])) == [f"n{number}" for number in range(hosts)]


@pytest.mark.parametrize("reduce", ["mean", "sum", "max"])
def test_the_curve_is_the_one_that_tensorboard_shows(run, tab, reduce):
    for rank, weight in enumerate([1.0, 3.0, 0.0]):
        file = RankFile(run, rank, world_size=3)
        for step in range(20):
            file.scalars({"x": step * (rank + 0.1)}, step, reduce=reduce, weight=weight)
        file.close()
    answer, table = tab.ask("heatmap", tag="x"), tbmux.read_scalars(run, reduced=True)
    names = {"step": "step", "value": "value", "low": "min", "high": "max"}
    assert answer["curve"].pop("reductions") == [reduce]
    assert answer["curve"] == {ours: table[theirs].tolist() for ours, theirs in names.items()}
    assert {rank for rank, _, _ in cells(answer)} == {0, 1}


def test_a_ranks_curve_keeps_its_highest_and_lowest_points(run, tab):
    values = noise(5000, 2)
    write(run, values)
    curve = tab.ask("curve", tag="x", rank=1)
    assert len(curve["step"]) <= 512
    assert curve["value"] == values[curve["step"], 1].tolist()
    assert {values[:, 1].argmin(), values[:, 1].argmax()} <= set(curve["step"])
    assert tab.ask("curve", tag="x", rank=7) == {"step": [], "value": []}


@pytest.mark.parametrize("seed", range(by_length(usual=2, long=5)))
def test_a_refresh_equals_a_fresh_look_through_late_ranks_rewinds_and_resumes(run, new_tab, seed):
    dice, watching, files, done = np.random.default_rng(seed), new_tab(), {}, [0, 0, 0]
    for turn in range(25):
        rank, event = (
            int(dice.integers(3)),
            dice.choice(["on", "back", "resume"], p=[0.8, 0.1, 0.1]),
        )
        if event == "resume" and files:
            done, before = [int(dice.integers(min(done) + 1))] * 3, list(files.values())
            files = {
                r: RankFile(run, r, world_size=3, launch=f"{turn}", after=before) for r in files
            }
        elif event == "back":
            done[rank] = int(dice.integers(done[rank] + 1))
        for own in {rank, *(files if event == "resume" else ())}:
            launch = next((file.header.launch for file in files.values()), "first")
            files[own] = files.get(own) or RankFile(run, own, world_size=3, launch=launch)
            steps = range(done[own], done[own] + int(dice.integers(1, 60)))
            files[own].curve("x", steps, offset=turn + own / 4).write()
            done[own] = steps.stop

        def seen(tab):
            answer = tab.ask("heatmap", tag="x")
            # Which point of a cell is furthest depends a little on the steps read with it.
            found = cells(answer) if answer["stepsInAColumn"] == 1 else answer["cells"]["row"]
            return found, answer["curve"], tab.ask("curve", tag="x", rank=rank)

        assert seen(watching) == seen(new_tab())


def test_a_refresh_reads_only_the_last_columns(run, tab, monkeypatch):
    files = [RankFile(run, rank).curve("x", range(600)).write() for rank in range(2)]
    tab.ask("heatmap", tag="x")
    asked, batches = [], Selection.batches
    monkeypatch.setattr(Selection, "batches", lambda *a, **_: asked.append(a[1]) or batches(*a))
    tab.ask("heatmap", tag="x")
    for file in files:
        file.curve("x", range(600, 610)).write()
    assert tab.ask("heatmap", tag="x")["curve"]["step"][-1] == 609
    assert asked == [472 - 127]  # a block's 127 steps are judged anew, beside the 127 before


def test_a_cell_names_the_host_of_its_own_launch(run, tab):
    first = [RankFile(run, rank).curve("x", range(10)).close() for rank in range(2)]
    for rank in range(2):
        RankFile(run, rank, launch="two", after=first).curve("x", range(5, 12)).close()
    answer = tab.ask("heatmap", tag="x")
    hosts = [answer["writers"][writer]["host"] for writer in answer["cells"]["writer"]]
    assert hosts == ["host-one"] * 10 + ["host-two"] * 14


@pytest.mark.parametrize(
    "zoom", [{}, {"firstStep": 203, "lastStep": 2500, "top": 9, "bottom": 139}]
)
def test_a_map_that_is_filled_from_the_fine_one_equals_one_that_is_read(
    run, new_tab, monkeypatch, zoom
):
    values = noise(3000, 260)  # so that each step is a block of its own
    values[[301, 300, 777], [10, 11, 50]] = math.nan, math.inf, 50
    write(run, values)
    monkeypatch.setattr(scalars, "_FINE_COLUMNS", 1024)  # of four steps each
    tab = new_tab()
    tab.ask("heatmap", tag="x", group="host")
    with monkeypatch.context() as patch:
        patch.setattr(Selection, "batches", None)
        filled = tab.ask("heatmap", tag="x", **zoom)
    assert (50, 777, 50) in cells(filled)
    assert (11, 300, "Infinity") in cells(filled)

    monkeypatch.setattr(scalars, "_FINE_COLUMNS", 1)
    whole_columns = zoom and {**zoom, "firstStep": 200, "lastStep": 2503}
    assert filled == new_tab().ask("heatmap", tag="x", **whole_columns)


def test_a_zoom_beyond_the_fine_map_reads_its_steps(run, tab, monkeypatch):
    values = noise(3000, 3)
    write(run, values)
    monkeypatch.setattr(scalars, "_FINE_COLUMNS", 256)
    tab.ask("heatmap", tag="x")
    expected = [(rank, n, values[n, rank]) for n in range(1001, 1100) for rank in range(3)]
    assert cells(tab.ask("heatmap", tag="x", firstStep=1001, lastStep=1099)) == expected


def test_new_steps_and_deep_zooms_are_judged_beside_the_steps_around(run, tab, monkeypatch):
    values = 4 + noise(401, 4)
    values[400, 1:3] = 50
    files = [RankFile(run, rank, world_size=4) for rank in range(4)]
    monkeypatch.setattr(scalars, "_FINE_COLUMNS", 256)
    for steps in (range(400), [400]):
        for rank, file in enumerate(files):
            queue = [x for n in steps for x in ("x", float(values[n, rank]), n, 2000.0 + n)]
            file.data += ScalarEncoder().encode(queue).data
            file.write()
        answer = tab.ask("heatmap", tag="x")
    for shown in (answer, tab.ask("heatmap", tag="x", firstStep=400, lastStep=400)):
        assert max(shown["cells"]["distance"]) > 200


def test_a_rank_whose_last_step_alone_has_survived_a_kill_is_not_far(run, tab):
    for rank in range(3):
        RankFile(run, rank, world_size=3).curve("x", range(500 + (rank == 2)), offset=0).write()
    assert named(tab) == []


@pytest.mark.parametrize("ranks", [2, 3, 4, 5])
def test_noise_names_no_rank_in_a_long_run(run, tab, ranks):
    write(run, noise(50_000, ranks))
    assert named(tab) == []


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_healthy_ranks_are_not_named_and_a_spike_among_them_is(tmp_path, new_tab, name, ranks):
    for seed in range(by_length(usual=2, long=50)):
        write(tmp_path / str(seed) / "run", *healthy(name, ranks, seed))
        answer = new_tab(tmp_path / str(seed)).ask("findings", tag="x")
        assert (answer["findings"], answer["tags"]) == ([], [])
    values, stride = healthy(name, ranks, 0)
    values[30, 1] = 100 * values[30].max()
    write(tmp_path / "spike" / "run", values, stride)
    assert named(new_tab(tmp_path / "spike")) == [([1], 30 * stride)]


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("ranks", [2, 3, 4, 8, 256])
def test_healthy_ranks_get_a_faint_tint_at_most(name, ranks):
    for seed in range(20 if ranks < 256 else 1):
        values = healthy(name, ranks, seed)[0].astype(float)
        step, rank = np.indices(values.shape).reshape(2, -1)
        far = np.abs(distances(step, rank, values.ravel()))
        assert far.max() < 12  # colour begins at 7, and is strongest at 100
        assert (far > 7).mean() < 0.02


def test_spikes_are_named_however_old_and_in_whichever_launch(run, tab):
    values = noise(4000, 4)
    values[[500, 2000], [1, 2]] = 40, -40  # neither leads the other, so status reads neither
    write(run, values)
    assert sorted(named(tab)) == [([1], 500), ([2], 2000)]
    for rank in range(4):
        RankFile(run, rank, world_size=4, launch="two", started=9e3).curve(
            "x", [4000], -3999
        ).close()
    assert named(tab, firstStep=400, lastStep=600) == [([1], 500)]


def test_a_rank_is_odd_in_each_of_its_tags_and_no_others(run, tab):
    values = noise(100, 4)
    for rank in range(4):
        file = RankFile(run, rank, world_size=4)
        for step, value in enumerate(values[:, rank].tolist()):
            odd = value * (5 if rank == 2 and step >= 40 else 1)
            file.scalars({"x": value, "drifts": odd, "too": odd}, step)
        file.close()
    answer = tab.ask("findings", tag="x")
    assert answer["tags"] == [{"tag": "drifts", "ranks": "2"}, {"tag": "too", "ranks": "2"}]
    assert (answer["findings"], answer["isCurrent"]) == ([], True)
