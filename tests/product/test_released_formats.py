"""Runs that released versions wrote still open, whole.

The fixture has two launches. It was merged with `--ranks 0-1` after the first, and not since.
"""

import json
import math
import shutil

import pytest

import tbmux
from tests.support import streams
from tests.support.processes import ROOT, cli
from tests.support.ranks import curve


@pytest.mark.parametrize("rebuild", [False, True])
def test_format_1(run, rebuild):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", run)
    [summary] = tbmux.merge(run, rebuild=rebuild)
    assert (summary.ranks, summary.clips, summary.images, summary.warnings) == ((0, 1, 2), 5, 5, ())

    shown = streams.shown(run)
    assert shown["loss"] == curve(range(3), 1) + curve([3, 4], 30.5)
    assert shown["workers/loss/rank1"] == curve(range(3), 1) + curve([3, 4], 31)
    assert "workers/loss/rank2" not in shown
    assert [value for _, value in shown["tokens"]] == [6, 6, 6, 3, 3]
    assert shown["accuracy"][-1] == (4, 0.75)
    assert shown["note/text_summary/rank1"] == [(0, b"first"), (3, b"second")]
    assert streams.steps(run, "weights/rank0") == streams.steps(run, "time/data") == [0, 3]
    assert (streams.shown(run / "split_a")["split"], streams.shown(run / "session")["score"]) == (
        [(1, 1)],
        [(0, 1)],
    )
    assert (run / "projector_config.pbtxt").read_text().count("tensor_name") == 3

    assert list(tbmux.read_scalars(run).query("tag == 'pi'").value) == [math.pi] * 3
    assert cli("logs", run).stdout.count(" launch\n") == 5
    report = json.loads(cli("status", run, "--json", "--check").stdout)
    assert (report["world_size"], report["step"], report["total_steps"]) == (2, 4, 10)
