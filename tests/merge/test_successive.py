"""`--successive`: each PATH is a later launch of one job."""

import shutil
from pathlib import Path

import pytest
import torch.utils.tensorboard

import tbmux
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve, stock


def of_one_process(path, steps, offset):
    with tbmux.SummaryWriter(path) as writer:
        for step in steps:
            writer.add_scalar("x", step + offset, step)


def of_ranks(path, steps, offset):
    """Ranks with no launch id, whose clocks say the opposite of the truth."""
    for rank in range(4 - offset // 100):
        RankFile(path, rank, launch=None, started=1000 - offset).curve("x", steps, offset).close()


def of_stock_ranks(path, steps, offset):
    for rank in range(2):
        stock(f"{path}/rank_{rank}", steps, offset)


WRITERS = [stock, of_one_process, of_ranks, of_stock_ranks]


@pytest.mark.parametrize("first", WRITERS)
@pytest.mark.parametrize("later", WRITERS)
def test_each_path_replaces_the_overlap_with_those_before_it(run, first, later):
    first("version_0", range(10), 0)
    later("version_1", range(6, 20), 100)
    later("version_2", range(8, 12), 200)
    cli("merge", "version_0", "version_1", "version_2", "--out", run, "--successive")
    shown = streams.shown(run)
    assert shown["x"] == curve(range(6)) + curve([6, 7], 100) + curve(range(8, 12), 200)
    assert all(set(points) <= set(shown["x"]) for points in shown.values())
    assert (set(shown) == {"x"}) == ({first, later} <= {stock, of_one_process})
    table = tbmux.read_scalars(run)
    assert set(zip(table.step, table.value, strict=True)) == set(shown["x"])


def test_the_last_launch_is_followed_and_a_job_may_go_on_in_the_merged_run(run):
    stock("a", range(5))
    file = RankFile("b", 0, world_size=1).curve("x", [2, 3], 100).write()
    [summary] = tbmux.merge("a", "b", out=run, successive=True)
    assert summary.replaced == 3
    file.curve("x", [4, 5], 100).close()
    tbmux.merge(run)
    of_one_process(run, [5], 200)
    assert streams.shown(run)["x"] == curve(range(2)) + curve([2, 3, 4], 100) + curve([5], 200)
    assert len(streams.streams(run)) == 1


def test_a_purge_step_reaches_back_and_files_of_one_name_stay_apart(run):
    with torch.utils.tensorboard.SummaryWriter("a") as writer:
        for step in range(5):
            writer.add_scalar("only before", step, step)
    with torch.utils.tensorboard.SummaryWriter("b", purge_step=2) as writer:
        writer.add_scalar("x", 2, 2)
    [a], [b] = (list(Path(name).iterdir()) for name in "ab")
    shutil.move(b, b.with_name(a.name))
    [summary] = tbmux.merge("a", "b", out=run, successive=True)
    assert (streams.shown(run), summary.warnings) == (
        {"only before": curve([0, 1]), "x": [(2, 2)]},
        (),
    )


def test_an_order_that_the_clocks_contradict_is_kept_with_a_warning(run):
    stock("version_2", range(5))
    stock("version_10", range(5, 9))
    result = cli("merge", "version_10", "version_2", "--out", run, "--successive")
    assert "version_2 was written before" in result.stderr
    assert streams.steps(run, "x") == [*range(5)]
    assert not cli("merge", "version_2", "version_10", "--out", run, "--successive").stderr
    assert streams.steps(run, "x") == [*range(9)]


def test_wrong_usage():
    assert "needs --out" in cli("merge", "a", "b", "--successive", status=2).stderr
    assert "the last" in cli("merge", "a", "b", "--out", "a", "--successive", status=2).stderr


@pytest.mark.parametrize("in_place", [False, True])
def test_lightnings_placeholder_does_not_take_back_the_launch_before(run, in_place):
    paths = [run] * 2 if in_place else ["a", "b"]
    old = RankFile(paths[0], 0, world_size=1).scalars({"hp_metric": -1}, 0)
    old.curve("hp_metric", [2, 5, 8]).close()
    new = RankFile(paths[1], 0, world_size=1, launch="two", after=[old] * in_place)
    for steps, expected in [([], [2, 5, 8]), ([7, 9], [2, 5, 7, 9])]:
        (new.curve("hp_metric", steps) if steps else new.scalars({"hp_metric": -1}, 0)).write()
        tbmux.merge(*paths, **{} if in_place else {"out": run, "successive": True})
        assert streams.shown(run)["hp_metric"] == [(0, -1), *curve(expected)]


def test_the_last_launchs_hyperparameters_go_with_its_metrics(run):
    for path, lr in ("a", 1), ("b", 2):
        with torch.utils.tensorboard.SummaryWriter(f"logs/{path}") as writer:
            writer.add_hparams({"lr": lr}, {"score": 10 * lr}, run_name=".")
    tbmux.merge("logs/a", "logs/b", out=run, successive=True)
    assert tbmux.read_hparams(run)[["lr", "score"]].to_numpy().tolist() == [[2, 20]]
    assert "joins nothing" in cli("merge", "logs", "--out", "other", "--successive").stderr
