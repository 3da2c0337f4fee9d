"""Stock runs and archives are in the tab, which says of them only what their files tell."""

import math
import shutil

import numpy as np
from torch.utils.tensorboard import SummaryWriter

import tbmux
from tests.support.nights import EVENING, Night
from tests.support.processes import eventually
from tests.support.ranks import RankFile, stock

NOTHING_FOUND = {"findings": [], "moreFindings": 0, "bottlenecks": [], "problems": []}
ONE_SCALAR = {"scalars": 1, "audio": 0, "images": 0, "other": 0}


def own(run):
    return RankFile(run, 0, world_size=1).curve("x", range(3)).close()


def test_they_are_listed_after_tbmuxs_runs_and_have_no_state(tmp_path, tab):
    own(tmp_path / "today"), own(tmp_path / "archive"), stock(tmp_path / "a", range(3))
    tbmux.merge(tmp_path / "archive")
    shutil.rmtree(tmp_path / "archive" / "ranks")
    tbmux.merge(tmp_path / "a", out=tmp_path / "with_out")
    assert tab.get("api/runs").json["runs"] == ["today", "with_out", "archive", "a"]
    for name, origin in {"a": "stock", "with_out": "stock", "archive": "archive"}.items():
        expected = {"origin": origin, "launch": None, "tags": ONE_SCALAR, **NOTHING_FOUND}
        assert tab.ask("overview", run=name) == expected
        assert tab.ask("curve", run=name, tag="x")["value"] == [0, 1, 2]


def test_a_nan_is_found_and_half_a_record_is_no_problem(run, tab):
    [file] = stock(run, range(3), math.nan).iterdir()
    file.write_bytes(file.read_bytes()[:-5])
    answer = tab.ask("overview")
    assert ([found["tag"] for found in answer["findings"]], answer["problems"]) == (["x"], [])


def test_a_stock_run_that_tbmux_goes_on_with_says_what_is_left_out(run, tab):
    stock(run, range(9))
    assert tab.ask("overview")["origin"] == "stock"
    own(run)

    def problem():
        problems = tab.ask("overview")["problems"]
        assert len(problems) == 1
        return problems[0]

    assert "also holds another writer's event files" in eventually(problem)
    assert tab.ask("overview")["states"] == {"finished": 1}


def test_a_stock_launch_before_tbmuxs_has_its_own_times_and_no_outcome(tmp_path, run, tab):
    with SummaryWriter(tmp_path / "job") as writer:
        for step in range(11):
            writer.add_scalar("loss", 1, step, walltime=EVENING - 300 + 10 * step)
    Night(tmp_path / "job").launch(range(11, 20))
    tbmux.merge(tmp_path / "job", out=run)
    answer = tab.ask("history")
    assert [(each["started"], each["outcome"]) for each in answer["launches"]] == [
        (EVENING - 300, "unknown"),
        (EVENING, "finished"),
    ]
    assert answer["seconds"]["down"] == 200
    assert "states" not in tab.ask("overview", launch=1)


def test_clips_of_a_stock_run_and_of_an_archive_are_found(tmp_path, tab):
    with SummaryWriter(tmp_path / "old") as writer:
        writer.add_audio("voice", np.zeros(80), 3, 8000)
    tbmux.merge(shutil.copytree(tmp_path / "old", tmp_path / "copy"), out=tmp_path / "archive")
    shutil.rmtree(tmp_path / "copy")
    for name, origin in {"old": "stock", "archive": "archive"}.items():
        answer = tab.ask("overview", run=name)
        assert (answer["origin"], answer["tags"]["audio"]) == (origin, 1)
