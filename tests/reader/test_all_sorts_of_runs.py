"""A folder's stock runs and archives are listed and read beside tbmux's own."""

import shutil

import pytest
import torch.utils.tensorboard

import tbmux
from tbmux._reader.files.discover import list_runs
from tbmux._reader.query.run import Run
from tests.support.ranks import RankFile, stock


def own(run):
    return RankFile(run, 0, world_size=1).curve("x", range(3)).close()


def archive(run):
    own(run)
    tbmux.merge(run)
    shutil.rmtree(run / "ranks")


def opened(folder, name):
    return Run.open(list_runs(str(folder))[name])


def values(run):
    return run.select(lambda series: series.tag == "x").points().value.tolist()


def test_each_sort_has_tensorboards_name_and_is_read_without_a_write(tmp_path):
    stock(tmp_path, [1]), stock(tmp_path / "a" / "train", [2]), stock(tmp_path / "z" / "eval", [3])
    archive(tmp_path / "m"), own(tmp_path / "z"), stock(tmp_path / "z", [4])
    tbmux.merge(tmp_path / "a" / "train", out=tmp_path / "out")

    def files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before = files()
    runs = {name: Run.open(listed) for name, listed in list_runs(str(tmp_path)).items()}
    assert [(name, run.origin, values(run)) for name, run in runs.items()] == [
        ("out", "stock", [2]),
        ("z", "ranks", [0, 1, 2]),
        ("m", "archive", [0, 1, 2]),
        (".", "stock", [1]),
        ("a/train", "stock", [2]),
        ("z/eval", "stock", [3]),
    ]
    assert files() == before


def test_a_stock_writers_sub_runs_are_runs_as_in_tensorboard(tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "old") as writer:
        writer.add_scalars("x", {"top1": 5}, 0)
        writer.add_hparams({"lr": 1}, {"x": 6}, run_name="trial")
    found = {name: values(opened(tmp_path, name)) for name in list_runs(str(tmp_path))}
    assert found == {"old": [], "old/trial": [6], "old/x_top1": [5]}


def test_a_stock_run_is_followed_as_it_grows_and_restarts(tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "old") as writer:
        writer.add_scalar("x", 0, 0), writer.flush()
        run = opened(tmp_path, "old")
        writer.add_scalar("x", 1, 1), writer.add_scalar("x", 2, 2), writer.flush()
        assert (run.refresh(), values(run)) == (True, [0, 1, 2])
    stock(tmp_path / "old", [2, 3], 10)
    assert (run.refresh(), values(run), run.refresh()) == (True, [0, 1, 12, 13], False)


def test_a_run_whose_inputs_have_gone_is_read_as_an_archive(tmp_path):
    tbmux.merge(stock(tmp_path / "old", [1, 2]), out=tmp_path / "out")
    shutil.rmtree(tmp_path / "old")
    run = opened(tmp_path, "out")
    assert (run.origin, values(run)) == ("archive", [1, 2])


def test_a_stock_run_of_empty_files_says_so(tmp_path):
    (tmp_path / "events.out.tfevents.1.host").touch()
    with pytest.raises(tbmux.TbmuxError, match=r"(?s)is empty.*no readable event file"):
        opened(tmp_path, ".")
