"""`accumulate=True`: all that a rank logs at a step counts."""

import importlib
import json
import math

import pytest

import tbmux
from tbmux._merge.merger import Merger
from tbmux.integrations._values import log_values
from tests.support import streams
from tests.support.processes import cli, eventually, execute, forking_torchrun, script
from tests.support.ranks import RankFile


def writers(run, count, **options):
    return [tbmux.SummaryWriter(run, rank=r, world_size=count, **options) for r in range(count)]


@pytest.mark.parametrize(
    ("reduce", "of_each_rank", "of_both"),
    [("mean", [3, 8], 4), ("sum", [6, 8], 14), ("min", [0, 8], 0), ("max", [6, 8], 8)],
)
def test_values_combine_within_a_rank_and_then_across_ranks(run, reduce, of_each_rank, of_both):
    logged = [[(0.0, 2), (math.nan, 0), (6.0, 2)], [(8.0, 1)]]
    for writer, points in zip(writers(run, 2), logged, strict=True):
        for value, weight in points:
            writer.add_scalar("x", value, 1, reduce=reduce, weight=weight, accumulate=True)
            writer.flush()
        writer.close()
    shown = streams.shown(run)
    assert [shown[f"workers/x/rank{r}"] for r in range(2)] == [[(1, v)] for v in of_each_rank]
    assert shown["x"] == [(1, of_both)]
    assert list(tbmux.read_scalars(run).value) == of_each_rank
    assert len(cli("export", run, "--all").stdout.splitlines()) == 1 + 4
    assert tbmux.merge(run)[0].replaced == 0


def test_a_plain_value_and_going_back_both_begin_a_step_again(run):
    with tbmux.SummaryWriter(run) as writer:
        for value, step, accumulate in [(2, 0, True), (9, 0, False), (1, 0, True), (5, 0, True)]:
            writer.add_scalar("plain", value, step, accumulate=accumulate)
        for value, step in [(100, 1), (100, 2), (1, 1), (3, 1)]:
            writer.add_scalar("back", value, step, accumulate=True)
    assert streams.shown(run) == {"plain": [(0, 5)], "back": [(1, 2)]}


def test_a_writer_that_is_opened_again_goes_on_with_the_step(run):
    for value in (1, 2, 6):
        with tbmux.SummaryWriter(run) as writer:
            writer.add_scalar("x", value, 7, accumulate=True)
    assert streams.shown(run) == {"x": [(7, 3)]}


def test_accumulating_goes_on_in_the_same_file(run):
    with tbmux.SummaryWriter(run) as writer:
        for accumulate in (False, True, False):
            writer.add_scalar("x", 1, 1, accumulate=accumulate)
            writer.flush()
    assert sorted((h.part, h.format) for h in streams.headers(run)) == [(0, 2)]


def test_a_live_reduction_waits_until_the_ranks_have_finished_the_step(run):
    files, merger = [RankFile(run, rank) for rank in range(2)], Merger(str(run))
    for step, value in [(1, 1), (1, 3), (2, 5)]:
        for file in files:
            file.scalars({"x": value}, step, accumulate=True).write()
        merger.merge(live=True)
    published = [v for e in streams.events(streams.stream(run)) for v in e.summary.value]
    assert [value.simple_value for value in published if value.tag == "x"] == [2]


def test_status_sees_a_nan_that_is_not_the_last_of_its_step(run):
    with tbmux.SummaryWriter(run) as writer:
        for value in (1, math.nan, 1):
            writer.add_scalar("x", value, 4, accumulate=True)
            writer.flush()
            tbmux.merge(run)
    [rank] = json.loads(cli("status", run, "--json").stdout)["ranks"]
    assert rank["first_nonfinite"] == {"tag": "x", "step": 4}


@pytest.mark.long  # test_reduced.py has such a job too
def test_micro_batches_under_torchrun_with_a_resume(run, serve):
    source = """
        import os, sys, tbmux

        first, offset, rank = int(sys.argv[2]), int(sys.argv[3]), int(os.environ["RANK"])
        with tbmux.SummaryWriter(sys.argv[1]) as writer:
            for step in range(first, 30):
                for micro in range(4):
                    writer.add_scalar("loss", offset + micro + rank, step, accumulate=True)
    """
    for first, offset in [(0, 0), (20, 100)]:
        result = execute(*forking_torchrun(2), script(source)[1], run, first, offset)
        assert "tbmux:" not in result.stderr
    expected = [(step, 2 + 100 * (step >= 20)) for step in range(30)]
    for server in serve(run):
        eventually(lambda: server.scalars("loss") == expected)


@pytest.mark.parametrize(
    ("module", "sub_run"), [("tbmux", "group_a"), ("tbmux.integrations.tensorboardx", "group/a")]
)
def test_add_scalars_takes_the_keywords_of_add_scalar(run, module, sub_run):
    for rank, (value, weight) in enumerate([(1, 3), (9, 1)]):
        with importlib.import_module(module).SummaryWriter(run, rank=rank, world_size=2) as writer:
            writer.add_scalars("group", {"a": value}, 0, weight=weight)
            for _ in range(2):
                writer.add_scalars("group", {"a": value}, 1, reduce="sum", accumulate=True)
    assert streams.shown(run / sub_run)["group"] == [(0, 3), (1, 20)]


def test_accelerates_keywords_suit_every_kind_of_value(run):
    with tbmux.SummaryWriter(run) as writer:
        for _ in range(2):
            values = {"x": 1, "group": {"a": 2}, "note": "text"}
            log_values(writer, values, 0, reduce="sum", accumulate=True)
    assert streams.shown(run) == {"x": [(0, 2)], "note/text_summary": [(0, b"text")]}
    assert streams.shown(run / "group_a") == {"group": [(0, 4)]}
