"""Runs that released versions wrote still open, whole.

Each fixture has two launches. It was merged after the first, and not since: that of format 1 with
`--ranks 0-1`.
"""

import json
import math
import shutil
import zlib

import pytest

import tbmux
from tbmux._merge.merger import Merger
from tbmux._storage.lock import Lock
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


@pytest.mark.parametrize("rebuild", [False, True])
def test_format_2(run, rebuild):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-2", run)
    [summary] = tbmux.merge(run, rebuild=rebuild)
    assert (summary.ranks, summary.warnings) == ((0, 1), ())

    shown = streams.shown(run)  # two micro-batches a step, of weights 1 and 2
    assert shown["workers/loss/rank0"] == [(0, 5), (1, 5), (2, 10), (3, 10)]
    assert shown["loss"] == [(0, 8), (1, 8), (2, 16), (3, 16)]
    assert shown["tokens"] == [(step, 42) for step in range(4)]
    assert shown["lr"] == [(0, 0.5), (2, 0.5)]


def test_the_first_releases_state_is_carried_over_even_if_a_rebuild_is_impossible(run):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", run)
    for path in run.glob("ranks/0000/rank2-*"):
        path.unlink()
    published, merger = streams.stream(run).read_bytes(), Merger(str(run))
    merger.merge(live=True)
    [stream] = streams.streams(run)
    assert stream.read_bytes().startswith(published)
    assert streams.shown(run)["loss"] == curve(range(3), 1) + curve([3, 4], 30.5)
    assert (run / "projector_config.pbtxt").read_text().count("tensor_name") == 3
    assert Merger(str(run)).merge(live=True) is False  # its own state loads too


@pytest.mark.parametrize("where", ["sources", "owner"])
def test_a_first_releases_state_with_another_field_does_no_harm(run, where):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", run)
    state = run / ".tbmux" / "state"
    start, body = state.read_bytes()[:30], zlib.decompress(state.read_bytes()[30:])
    opening = b'"sources": [{' if where == "sources" else b'"owner": {'
    state.write_bytes(start + zlib.compress(body.replace(opening, opening + b'"another": 1, ')))
    assert tbmux.merge(run)[0].warnings == ()
    assert streams.shown(run)["loss"] == curve(range(3), 1) + curve([3, 4], 30.5)


def test_a_merge_waits_for_one_of_the_first_release(run):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", run)
    (run / ".tbmux" / "staging").mkdir()
    (run / ".tbmux" / "staging" / "uncommitted-0").touch()
    theirs, told = Lock(str(run / ".tbmux" / "merge.lock")), []
    assert theirs.try_acquire()

    def progress(doing, *_):
        told.append(doing)
        if doing.startswith("Waiting"):
            theirs.release()

    Merger(str(run), progress=progress).merge()
    assert "Waiting for another merge" in told
    assert not list((run / ".tbmux" / "staging").iterdir())
    assert streams.shown(run)["loss"] == curve(range(3), 1) + curve([3, 4], 30.5)
