"""A job of over 256 ranks begins with curves for eight of them."""

import json
import shutil

import pytest

import tbmux
from tbmux._format import names
from tbmux._writer.core import automerge
from tests.support import streams
from tests.support.processes import cli, eventually
from tests.support.ranks import RankFile


def job(run, world_size, ranks=(0, 7, 8, 255)):
    for rank in ranks:
        file = RankFile(run, rank, world_size=world_size, launch=f"of {world_size}")
        file.scalars({"x": float(rank)}, 1).media("audio", "clip", 1, b"%d" % rank).close()


def own_curves(run):
    return {int(tag[14:]) for tag in streams.shown(run) if tag.startswith("workers/x/rank")}


def test_it_says_so_once_and_all_else_covers_every_rank(run):
    job(run, 257)
    assert [cli("merge", run).stderr.count("ranks 0-7") for _ in range(2)] == [1, 0]
    assert json.loads((run / names.OPTIONS).read_text())["ranks"] == "0-7"
    shown = streams.shown(run)
    assert (own_curves(run), shown["x"], shown["clip/rank255"]) == (
        {0, 7},
        [(1, 67.5)],
        [(1, b"255")],
    )
    assert list(tbmux.read_scalars(run)["rank"]) == [0, 7, 8, 255]
    for _ in range(2):
        assert cli("merge", run, "--ranks", "default").stderr == cli("merge", run).stderr == ""
        assert own_curves(run) == {0, 7, 8, 255}


@pytest.mark.parametrize(
    ("world_size", "options", "expected"),
    [
        (256, {}, {0, 7, 8, 255}),
        (257, {"ranks": "all"}, {0, 7, 8, 255}),
        (257, {"ranks": "8"}, {8}),
        (257, {"plain_tags": True}, set()),
    ],
)
def test_a_smaller_job_or_a_choice_is_left_alone(run, caplog, world_size, options, expected):
    job(run, world_size)
    tbmux.merge(run, **options)
    assert (own_curves(run), caplog.messages) == (expected, [])


@pytest.mark.parametrize("has_state", [True, False])
def test_an_existing_run_stays_as_it_is(run, has_state):
    job(run, 16, [0, 8])
    tbmux.merge(run)
    job(run, 1024, [255])
    if not has_state:
        shutil.rmtree(run / names.STATE)
    tbmux.merge(run)
    assert own_curves(run) == {0, 8, 255}


def test_what_the_launching_script_has_printed_does_not_make_it_an_existing_run(run):
    RankFile(run, 0, world_size=1).line(1, "starting").write()
    tbmux.merge(run)
    job(run, 257)
    tbmux.merge(run)
    assert own_curves(run) == {0, 7}


@pytest.mark.parametrize("has_helper", [False, True])
def test_the_job_hears_of_it(run, monkeypatch, caplog, has_helper):
    monkeypatch.setattr(automerge, "START_SECONDS", 0 if has_helper else 600)
    with tbmux.SummaryWriter(run, rank=9, world_size=300) as writer:
        writer.add_scalar("x", 1.0, 1)
        if has_helper:
            eventually(lambda: bool(caplog.messages))
    assert ["ranks 0-7" in message for message in caplog.messages] == [True]
    assert streams.shown(run).keys() == {"x", "workers/x/min", "workers/x/max"}
