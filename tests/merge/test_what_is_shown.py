import math
import re

import pytest
import torch
import torch.utils.tensorboard

import tbmux
from tbmux._reader.index import streaming
from tests.support import streams
from tests.support.processes import eventually
from tests.support.ranks import RankFile, curve


def log_on_ranks(run, *calls):
    for rank, call in enumerate(calls):
        with tbmux.SummaryWriter(run, rank=rank, world_size=len(calls), auto_merge=False) as writer:
            call(writer)
    return tbmux.merge(run)[0]


def logging(value, **options):
    return lambda writer: writer.add_scalar("x", value, 1, **options)


@pytest.mark.parametrize(("reduce", "expected"), [("mean", 3), ("sum", 9), ("min", 1), ("max", 6)])
def test_each_reduction(run, reduce, expected):
    log_on_ranks(run, *(logging(value, reduce=reduce) for value in (1.0, 6.0, 2.0)))
    shown = streams.shown(run)
    assert [shown[tag] for tag in ("x", "workers/x/min", "workers/x/max")] == [
        [(1, v)] for v in (expected, 1, 6)
    ]


@pytest.mark.parametrize(
    ("values", "weights", "expected"),
    [
        ((1, 5), (3, 1), 2),
        ((1, math.inf), (1, 0), 1),
        ((1, 5), (torch.tensor(1), 1), 3),
    ],
)
def test_a_mean_is_weighted(run, values, weights, expected):
    log_on_ranks(run, *(logging(v, weight=w) for v, w in zip(values, weights, strict=True)))
    assert streams.shown(run)["x"] == [(1, expected)]


@pytest.mark.parametrize("reduce", ["mean", "sum", "min", "max"])
def test_nan_on_any_rank_makes_the_reduction_nan(run, reduce):
    log_on_ranks(run, logging(1.0, reduce=reduce), logging(math.nan, reduce=reduce))
    assert all(
        math.isnan(streams.shown(run)[t][0][1]) for t in ("x", "workers/x/min", "workers/x/max")
    )


@pytest.mark.parametrize("placeholder", [-1.0, math.nan])
@pytest.mark.parametrize(("reduce", "expected"), [("mean", 3), ("sum", 6), ("min", 2), ("max", 4)])
def test_a_point_of_weight_zero_takes_no_part_in_any_reduction(run, reduce, expected, placeholder):
    nothing = logging(placeholder, weight=0)
    summary = log_on_ranks(run, nothing, logging(2.0, reduce=reduce), logging(4.0, reduce=reduce))
    shown = streams.shown(run)
    assert [shown[tag][0][1] for tag in ("x", "workers/x/min", "workers/x/max")] == [expected, 2, 4]
    assert (repr(shown["workers/x/rank0"]), summary.warnings) == (repr([(1, placeholder)]), ())


@pytest.mark.parametrize(("ranks", "expected"), [(1, [(1, -1)]), (2, None)])
def test_where_all_weights_are_zero_only_the_ranks_own_curves_have_the_step(run, ranks, expected):
    log_on_ranks(run, *[logging(-1.0, weight=0)] * ranks)
    assert streams.shown(run).get("x") == expected


def test_ranks_that_disagree_on_the_reduction_get_a_warning(run):
    summary = log_on_ranks(run, logging(1.0, reduce="sum"), logging(2.0))
    assert streams.shown(run)["x"] == [(1, 3)]
    assert "reduce=" in summary.warnings[0]


def test_each_tag_is_reduced_over_the_ranks_that_logged_it(run):
    RankFile(run, 0).curve("both", [1, 2]).curve("only", [1], 5).write()
    RankFile(run, 1).curve("both", [2, 3], 10).write()
    tbmux.merge(run)
    assert streams.shown(run)["both"] == [(1, 1), (2, 7), (3, 13)]
    assert streams.shown(run)["only"] == [(1, 6)]


def test_a_repeated_step_counts_its_later_point(run):
    RankFile(run, 0).curve("x", [1, 2]).curve("x", [2], 10).write()
    RankFile(run, 1).curve("x", [1, 2]).write()
    assert tbmux.merge(run)[0].replaced == 1
    assert streams.shown(run)["x"] == [(1, 1), (2, 7)]


@pytest.mark.parametrize("in_one_go", [True, False])
def test_a_users_tag_that_equals_a_generated_one_survives_beside_it(run, in_one_go):
    file = RankFile(run, 0).curve("x", [1]).media("audio", "m", 1, b"clip").write()
    in_one_go or tbmux.merge(run)
    file.curve("workers/x/min", [1], 50).media("image", "m", 1, b"plot").write()
    [summary] = tbmux.merge(run)
    shown = streams.shown(run)
    assert (shown["workers/x/min"], shown["workers/x/min (2)"]) == ([(1, 51)], [(1, 1)])
    assert (shown["m/rank0"], shown["m/rank0 (2)"]) == ([(1, b"clip")], [(1, b"plot")])
    assert ["would share the tag" in warning for warning in summary.warnings] == [True, True]


def test_options_are_saved_with_the_run(run):
    files = [
        RankFile(run, rank).curve("{x}", [1], rank).media("audio", "a", 1, b"!").write()
        for rank in range(3)
    ]
    tbmux.merge(run, tag_format="rank{rank:02d}/{tag}", ranks="0,2")
    files[0].curve("{x}", [2]).write()
    tbmux.merge(run)
    common = {"{x}", "workers/{x}/min", "workers/{x}/max", "rank00/a", "rank01/a", "rank02/a"}
    assert set(streams.shown(run)) == common | {"rank00/{x}", "rank02/{x}"}
    tbmux.merge(run, ranks="none")
    assert set(streams.shown(run)) == common
    assert streams.shown(run)["{x}"] == [(1, 2), (2, 2)]


@pytest.mark.parametrize("buffer", [streaming.BUFFER_POINTS, 512])
def test_the_stream_is_in_step_order(run, monkeypatch, buffer):
    for name, value in {
        "BUFFER_POINTS": buffer,
        "_MEDIA_ROUND_BYTES": 1,
        "_MIN_SLICE": 1000,
    }.items():
        monkeypatch.setattr(streaming, name, value)
    for rank in range(3):
        file = RankFile(run, rank)
        for step in range(400):
            file.scalars(dict.fromkeys("abc"[: rank + 1], 1.0), step)
            if step % 50 == rank:
                file.media("audio", "clip", step, bytes(500 * rank))
        file.write()
    sizes = []
    sort = streaming._Sorter.__call__
    monkeypatch.setattr(
        streaming._Sorter, "__call__", lambda s, p: sizes.append(p.size) or sort(s, p)
    )
    tbmux.merge(run)
    steps = [
        event.step for event in streams.events(streams.stream(run)) if event.HasField("summary")
    ]
    assert steps == sorted(steps)
    assert streams.shown(run)["c"] == [(step, 1) for step in range(400)]
    assert max(sizes) < 2 * buffer


def test_a_ranks_points_keep_their_own_wall_time(run):
    for rank in range(2):
        RankFile(run, rank).scalars({"x": 1.0}, 1, time=10.0 + rank).write()
    tbmux.merge(run)
    times = {
        v.tag: e.wall_time for e in streams.events(streams.stream(run)) for v in e.summary.value
    }
    assert [times[tag] for tag in ("workers/x/rank0", "workers/x/rank1", "x")] == [10, 11, 11]


def test_a_sub_run_cannot_leave_the_run_or_land_in_another(run):
    RankFile(run / "eval", 0, world_size=1).curve("own", [1]).write()
    with tbmux.SummaryWriter(run, auto_merge=False) as writer:
        for name in ("../../out", "eval", ".", str(run / "inner")):
            writer.add_hparams({"a": 1}, {f"m{len(name)}": 1}, run_name=name)
    for _ in range(2):
        tbmux.merge(run)
    written = {str(path.parent.relative_to(run)) for path in run.parent.rglob("*tfevents*")}
    assert written == {".", "%2e./%2e./out", "eval", "eval_", "inner"}
    assert streams.shown(run / "eval") == {"own": curve([1])}


def test_a_stock_writers_embeddings_are_left_alone(run, serve):
    with torch.utils.tensorboard.SummaryWriter(run) as stock:
        stock.add_embedding(torch.zeros(2, 2))
    before = streams.snapshot(run)
    with tbmux.SummaryWriter(run) as writer:
        writer.add_embedding(torch.ones(2, 2), ["a\tb", "c\nd"])
    assert before.items() <= streams.snapshot(run).items()
    [server] = serve(run, ["rust"])
    query = "run=tbmux-embeddings&name=default:00000"
    assert eventually(lambda: server.fetch("projector/metadata", query)) == b"a\\tb\nc\\nd\n"


def test_an_embedding_that_is_replaced_leaves_the_config(run):
    for launch, steps in enumerate([(1, 5, 9), (4,)]):
        with tbmux.SummaryWriter(run) as writer:
            for step in steps:
                writer.add_embedding(torch.full((2, 2), launch), global_step=step)
    config = (run / "projector_config.pbtxt").read_text()
    assert re.findall(r"default:(\d+)", config) == ["00001", "00004"]


def test_the_lowest_ranks_graph_counts_even_if_it_comes_late(run):
    for rank, module in [(1, torch.nn.Tanh()), (0, torch.nn.Sigmoid()), (2, torch.nn.ReLU())]:
        with tbmux.SummaryWriter(run, rank=rank) as writer:
            writer.add_graph(module, torch.zeros(1))
    [graph] = [event.graph_def for event in streams.events(streams.stream(run)) if event.graph_def]
    assert b"sigmoid" in graph


def test_hparams_that_differ_between_ranks_with_no_launch_id_are_named(run):
    def logging_arguments(rank, **options):
        arguments = {"lr": 0.1, "noise": math.nan, "local_rank": rank, "seed": str(7 + rank)}
        return lambda writer: writer.add_hparams(arguments, {"score": rank}, **options)

    [warning] = log_on_ranks(run / "a", *map(logging_arguments, range(3))).warnings
    assert re.search(r"3 sessions.* differ in 'local_rank', 'seed'\. .*run_name=", warning)
    named = (logging_arguments(rank, run_name="one") for rank in range(3))
    assert log_on_ranks(run / "b", *named).warnings == ()
    assert log_on_ranks(run / "c", *map(logging_arguments, [0, 0, 0])).warnings == ()
