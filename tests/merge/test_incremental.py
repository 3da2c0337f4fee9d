"""Merging again: what it costs, when it waits, and when it starts a new generation."""

import shutil
import signal
import subprocess

import lz4.block
import msgspec
import pytest

import tbmux
from tbmux._format import packing
from tbmux._merge.merger import Merger
from tbmux._reader.index import scan, streaming
from tbmux._storage import local, processes
from tbmux._storage.journal import Journal
from tests.support import streams
from tests.support.processes import TBMUX, background, cli, eventually
from tests.support.ranks import RankFile, curve


def test_a_merge_reads_what_is_new_and_not_the_run(run, monkeypatch):
    monkeypatch.setattr(streaming, "_MEDIA_ROUND_BYTES", 2**13)
    monkeypatch.setattr(scan, "_MIN_SLICE", 2**12)
    files = [
        RankFile(run, rank).curve("epoch", [0]).curve("x", range(4000 + rank)).write()
        for rank in range(2)
    ]
    tbmux.merge(run)
    size, read, amounts = files[0].written, local.read, []
    monkeypatch.setattr(
        local, "read", lambda *call: amounts.append(len(data := read(*call))) or data
    )

    before = streams.snapshot(run)
    tbmux.merge(run)
    assert sum(amounts) < 200
    assert streams.snapshot(run) == before

    files[0].curve("x", [4000, 4001], 10).curve("epoch", [1]).write()
    tbmux.merge(run)
    assert sum(amounts) < size / 5
    assert streams.shown(run)["x"][-2:] == [(4000, 4005), (4001, 4011)]


def test_logging_one_step_again_and_again_does_not_grow_the_state(run):
    file = RankFile(run, 0)
    for epoch in range(300):
        file.curve("x", [0, 0, 1, 1, 2, 2], epoch)
    file.write()
    tbmux.merge(run)
    assert streams.shown(run)["x"] == curve(range(3), 299)
    assert (run / ".tbmux" / "state").stat().st_size < 2000


def replace_input(run, file):
    other = RankFile(run.parent / "other", 0).curve("x", range(4), 1).write()
    shutil.copy(other.path, file.path)


def edit_state(run, edit):
    journal = Journal(str(run))
    [entry] = journal.read()
    content = msgspec.msgpack.decode(lz4.block.decompress(entry.published))
    edit(content)
    journal.replace(entry._replace(published=packing.pack(content)))


def add_a_field(run, file):
    edit_state(run, lambda state: state.update(another=1))


def remove_a_column(run, file):
    edit_state(run, lambda state: state["outputs"].pop("role"))


CAUSES = {
    "state with another field": (add_a_field, curve(range(3))),
    "state that lacks a column": (remove_a_column, curve(range(3))),
    "rebuild": (lambda run, file: tbmux.merge(run, rebuild=True), curve(range(3))),
    "lost state": (lambda run, file: shutil.rmtree(run / ".tbmux"), curve(range(3))),
    "damaged state": (
        lambda run, file: (run / ".tbmux/state").write_bytes(
            (run / ".tbmux/state").read_bytes()[:-9]
        ),
        curve(range(3)),
    ),
    "shrunk input": (lambda run, file: file.path.write_bytes(file.data[:-1]), curve(range(2))),
    "replaced input": (replace_input, curve(range(4), 1)),
    "grown stream": (
        lambda run, file: local.append(str(streams.stream(run)), b"junk"),
        curve(range(3)),
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_a_new_generation_leaves_the_old_stream_empty_and_in_place(run, cause):
    file = RankFile(run, 0).curve("x", range(3)).write()
    tbmux.merge(run)
    old, (change, expected) = streams.stream(run), CAUSES[cause]
    change(run, file)
    tbmux.merge(run)
    assert [path.stat().st_size > 0 for path in streams.streams(run)] == [False, True]
    assert streams.streams(run)[0] == old
    assert streams.shown(run)["x"] == expected


def test_deleting_the_state_and_the_stream_loses_nothing(run):
    RankFile(run, 0).curve("x", range(3)).media("image", "i", 1, b"!").write()
    tbmux.merge(run)
    expected = streams.shown(run)
    shutil.rmtree(run / ".tbmux")
    streams.stream(run).unlink()
    tbmux.merge(run)
    assert streams.shown(run) == expected


def test_a_run_that_has_been_moved_goes_on_where_it_was(run, tmp_path):
    file = RankFile(run, 0).curve("x", [1]).write()
    tbmux.merge(run)
    file.curve("x", [2]).write()
    moved = run.rename(tmp_path / "moved")
    assert tbmux.merge(moved)[0].warnings == ()
    assert (streams.shown(moved)["x"], len(streams.streams(moved))) == (curve([1, 2]), 1)


@pytest.mark.parametrize("lose_state", [False, True])
@pytest.mark.parametrize("option", [["--rebuild"], ["--ranks", "none"]])
def test_a_rebuild_whose_inputs_have_gone_refuses(run, lose_state, option):
    files = [RankFile(run, rank).curve("x", [1], rank).write() for rank in range(2)]
    tbmux.merge(run)
    published = streams.stream(run).read_bytes()
    files[1].path.unlink()
    if lose_state:
        shutil.rmtree(run / ".tbmux")
    error = cli("merge", run, *option, status=1).stderr
    assert str(files[1].path) in error
    assert [path.read_bytes() for path in streams.streams(run)] == [published]
    if not lose_state:
        files[0].curve("x", [2]).write()
        assert "is gone" in tbmux.merge(run)[0].warnings[0]
        assert streams.shown(run)["x"] == [(1, 1.5), (2, 2)]


def test_follow_finds_what_appears_adopts_options_and_stops_on_ctrl_c(tmp_path):
    root = tmp_path / "runs"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with background(*TBMUX, "merge", root, "--follow", **pipes) as follower:
        assert "waiting" in follower.stderr.readline()
        first = RankFile(root / "a", 0, process=processes.token()).curve("x", [1]).write()
        eventually(lambda: streams.shown(root / "a")["x"] == curve([1]))
        RankFile(root / "a", 1).curve("x", [1], 2).scalars({"y": 1.0}, 1, run="sub").close()
        RankFile(root / "b", 0, world_size=1).curve("z", [1]).write()
        eventually(lambda: streams.shown(root / "a")["x"] == curve([1], 1))
        eventually(
            lambda: "y" in streams.shown(root / "a" / "sub") and "z" in streams.shown(root / "b")
        )

        cli("merge", root / "a", "--tag-format", "r{rank}/{tag}")
        first.curve("x", [2]).write()
        eventually(lambda: streams.shown(root / "a")["r0/x"] == curve([1, 2]))
        first.curve("x", [3]).write()
        follower.send_signal(signal.SIGINT)
        out, err = follower.communicate(timeout=60)
    assert (follower.returncode, "Traceback" in err, "tensorboard --logdir" in out) == (
        0,
        False,
        True,
    )
    assert streams.shown(root / "a")["x"] == [(1, 2), (2, 2), (3, 3)]
    assert len(streams.streams(root / "a")) == 2


def test_a_merger_that_looks_in_during_anothers_pass_starts_no_new_generation(run, monkeypatch):
    file = RankFile(run, 0).curve("x", [1]).write()
    tbmux.merge(run)
    file.curve("x", [2]).write()
    size, path = streams.stream(run).stat().st_size, streams.stream(run)
    tbmux.merge(run)
    whole, merger, acquire = path.read_bytes(), Merger(str(run)), Merger.locked
    path.write_bytes(whole[:size])  # committed, and installed only while this one waits
    monkeypatch.setattr(Merger, "locked", lambda self: path.write_bytes(whole) and acquire(self))
    merger.merge()
    assert [stream.read_bytes() for stream in streams.streams(run)] == [whole]
