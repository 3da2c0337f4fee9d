"""Other writers' files, copies, and damaged input."""

import json
import math
import os
import shutil

import pytest
import torch.utils.tensorboard

import tbmux
from tbmux._format import events, frames, notes
from tbmux._merge.merger import Merger
from tbmux._reader.index import scan
from tests.support import streams
from tests.support.processes import cli
from tests.support.ranks import RankFile, curve, stock


@pytest.mark.parametrize(
    ("names", "ranks"),
    [
        (["gpu7", "gpu2"], [7, 2]),
        (["b", "a"], [0, 1]),
        (["a1", "b01"], [0, 1]),
        (["a3", "b"], [0, 1]),
    ],
)
def test_each_path_is_a_rank(tmp_path, run, names, ranks):
    paths = [stock(tmp_path / name, [1], 10 * at) for at, name in enumerate(names)]
    [summary] = tbmux.merge(*paths, out=run)
    assert summary.notes == tuple(f"rank {r}: {p}" for r, p in zip(ranks, paths, strict=True))
    assert [streams.shown(run)[f"workers/x/rank{rank}"] for rank in ranks] == [[(1, 1)], [(1, 11)]]


def test_a_path_stands_for_its_rank_directories_and_their_sub_runs(tmp_path, run):
    for name, rank in {"rank_3": 3, "rank10": 10, "rank-005": 5}.items():
        stock(tmp_path / "old" / name, [1], rank)
        stock(tmp_path / "old" / name / "val", [2], rank)
    assert tbmux.merge(tmp_path / "old", out=run)[0].ranks == (3, 5, 10)
    assert (streams.shown(run)["x"], streams.shown(run / "val")["x"]) == ([(1, 7)], [(2, 8)])


def test_files_in_one_directory_are_launches_unless_each_is_a_rank(tmp_path, run):
    for steps, offset in [(range(4), 0), ([], 0), (range(2, 5), 10)]:
        stock(tmp_path / "old", steps, offset)
    before = streams.snapshot(tmp_path / "old")
    tbmux.merge(tmp_path / "old", out=run)
    assert streams.shown(run) == {"x": curve([0, 1]) + curve([2, 3, 4], 10)}
    tbmux.merge(tmp_path / "old", out=run, each_file=True)
    assert streams.shown(run)["x"] == curve([0, 1]) + curve([2, 3], 5) + curve([4], 10)
    assert streams.snapshot(tmp_path / "old") == before


def test_a_stock_writers_purge_step_also_ends_the_tags_that_it_does_not_log_again(tmp_path, run):
    stock(tmp_path / "old", range(5))
    tbmux.merge(tmp_path / "old", out=run)
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "old", purge_step=2) as writer:
        writer.add_scalar("y", 7, 7)
    tbmux.merge(run)
    assert streams.shown(run) == {"x": curve([0, 1]), "y": curve([7])}


def stock_at(directory, times, first_step=0):
    with torch.utils.tensorboard.SummaryWriter(directory) as writer:
        for step, time in enumerate(times, first_step):
            writer.add_scalar("x", 1.0, step, walltime=1e9 + time)
    return directory


@pytest.mark.parametrize(
    ("name", "later", "warns"),
    [("gpu", 86_400, True), ("version_", 30, True), ("gpu", 30, False), ("version_", 5, False)],
)
def test_directories_written_one_after_the_other_may_be_no_ranks(tmp_path, run, name, later, warns):
    paths = [stock_at(tmp_path / f"{name}{n}", [n * later, n * later + 10]) for n in range(2)]
    warnings = tbmux.merge(*paths, out=run)[0].warnings
    assert ["--successive" in warning for warning in warnings] == [True] * warns


@pytest.mark.parametrize(
    ("times", "first_step", "warns"),
    [([20, 120], 5, True), ([2, 3], 0, True), ([200, 300], 0, False), ([200, 300], 1, False)],
)
def test_files_written_side_by_side_may_be_ranks(tmp_path, run, times, first_step, warns):
    stock_at(tmp_path / "old", [0, 1] if times[0] < 10 else [0, 100])
    stock_at(tmp_path / "old", times, first_step)
    warnings = tbmux.merge(tmp_path / "old", out=run)[0].warnings
    assert ["--each-file" in warning for warning in warnings] == [True] * warns
    if times[0] < 200:
        assert tbmux.merge(tmp_path / "old", out=run, each_file=True)[0].warnings == ()


def test_a_run_made_with_out_remembers_its_inputs(tmp_path, run):
    file = RankFile(tmp_path / "node", 0).curve("x", [1]).write()
    tbmux.merge(tmp_path / "node", out=run)
    file.curve("x", [2]).write()
    tbmux.merge(run)
    assert streams.shown(run)["x"] == curve([1, 2])
    assert list(tbmux.read_scalars(run).step) == [1, 2]


def test_an_editors_swap_file_is_skipped(tmp_path, run):
    other = next(stock(tmp_path / "other", [0], 50).iterdir())
    shutil.copy(other, stock(tmp_path / "old", [1]) / ".events.out.tfevents.1.swp")
    [summary] = tbmux.merge(tmp_path / "old", out=run)
    assert streams.shown(run) == {"x": curve([1])}
    assert ".swp was skipped" in summary.warnings[0]


def test_two_copies_of_a_rank_file_count_once(tmp_path, run):
    file = RankFile(tmp_path / "a", 0).scalars({"x": 1.0}, 1, reduce="sum").write()
    (tmp_path / "b").mkdir()
    shutil.copy(file.path, tmp_path / "b" / "renamed.tbmux")
    file.scalars({"x": 2.0}, 2, reduce="sum").write()
    [summary] = tbmux.merge(tmp_path / "b", tmp_path / "a", out=run)
    assert streams.shown(run)["x"] == curve([1, 2])
    assert (summary.points, summary.replaced, summary.warnings) == (2, 0, ())


def test_each_run_under_a_path_is_merged_in_place(tmp_path):
    for name in ("a", "a/eval", "deep/b"):
        RankFile(tmp_path / name, 0, world_size=1).curve(name, [1]).write()
    assert len(tbmux.merge(tmp_path)) == 3
    for name in ("a", "a/eval", "deep/b"):
        assert streams.shown(tmp_path / name) == {name: curve([1])}


def test_only_a_stock_file_that_grows_beside_ours_gets_a_warning(run):
    [old] = stock(run, [1]).iterdir()
    os.utime(old, (500, 500))
    RankFile(run, 0).curve("x", [2]).write()
    [summary] = tbmux.merge(run)
    assert (summary.warnings, str(old) in summary.notes[0]) == ((), True)
    old.touch()
    assert f"{old} is a stock writer's file that has grown" in tbmux.merge(run)[0].warnings[0]


def test_ranks_in_sibling_directories_get_the_command_that_joins_them(tmp_path):
    for rank, name in enumerate(["12-00-00", "12-00-01", "12-00-01"]):
        RankFile(tmp_path / name, rank, world_size=3).curve("x", [1]).write()
    RankFile(tmp_path / "unrelated", 1, launch="other", world_size=3).curve("x", [1]).write()
    [summary] = tbmux.merge(tmp_path / "12-00-00")
    assert summary.missing_ranks == (1, 2)
    command = summary.warnings[0].partition("Join them with: tbmux ")[2].split()
    assert "3 ranks" in cli(*command).stdout
    assert "unrelated" not in summary.warnings[0]


def three_points(run):
    file = RankFile(run, 0, world_size=1).curve("x", [1])
    start = len(file.data)
    end = len(file.curve("x", [2]).data)
    return file.curve("x", [3]), start, end


DAMAGE = {
    "flipped value": lambda record: record[:-5] + bytes([record[-5] ^ 1]) + record[-4:],
    "flipped length": lambda record: bytes([record[0] ^ 64]) + record[1:],
    "NULs": lambda record: bytes(len(record)),
    "no event": lambda record: frames.frame(b"\xff" * (len(record) - 16)),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_record_is_skipped_and_picked_up_if_it_heals(run, kind):
    file, start, end = three_points(run)
    damaged = file.data[:start] + DAMAGE[kind](file.data[start:end]) + file.data[end:]
    file.path.write_bytes(damaged)
    [warning] = tbmux.merge(run)[0].warnings
    assert warning.startswith(f"{file.path}: ")
    assert f"offset {start}" in warning
    assert streams.shown(run) == {"x": curve([1, 3])}
    assert file.path.read_bytes() == damaged
    file.path.write_bytes(file.data)
    assert tbmux.merge(run)[0].warnings == ()
    assert streams.shown(run) == {"x": curve([1, 2, 3])}


def test_a_follower_gives_nuls_time_to_be_filled_in(run, monkeypatch):
    file, start, end = three_points(run)
    holed = file.data[:start] + bytes(end - start) + file.data[end:]
    file.path.write_bytes(holed)
    follower = Merger(str(run))
    follower.merge(live=True)
    assert (streams.shown(run), follower.problems()) == ({"x": curve([1])}, [])
    file.path.write_bytes(file.data)
    follower.merge(live=True)
    assert (streams.shown(run), len(streams.streams(run))) == ({"x": curve([1, 2, 3])}, 1)

    file.path.write_bytes(file.data + bytes(40) + file.curve("x", [4]).data[start - end :])
    monkeypatch.setattr(scan, "HEAL_SECONDS", 0)
    follower.merge(live=True)
    assert streams.shown(run) == {"x": curve([1, 2, 3, 4])}
    assert "NUL" in follower.problems()[0]


@pytest.mark.parametrize(
    ("damaged", "tag"), [(slice(60, 61), "x"), (slice(0, -60), "workers/x/rank0")]
)
def test_a_damaged_header_loses_no_point(run, damaged, tag):
    file = RankFile(run, 0, world_size=1)
    header = bytearray(file.data)
    header[damaged] = bytes(len(header[damaged]))
    file.data = bytes(header)
    file.curve("x", [1]).write()
    assert "damaged bytes" in tbmux.merge(run)[0].warnings[0]
    assert streams.shown(run)[tag] == curve([1])


def test_files_that_cannot_be_merged_are_named_and_the_rest_is_kept(run):
    good = RankFile(run, 0).curve("x", [1]).write()
    (good.path.parent / "rank1-empty.tbmux").touch()
    (good.path.parent / "rank2-text.tbmux").write_text("not an event file\n" * 9)
    (good.path.parent / "rank3-stock.tbmux").write_bytes(events.summary_record(1.0, 1, b""))
    newer = RankFile(run, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(notes, "FORMAT_VERSION", notes.FORMAT_VERSION + 1)
        newer.data = newer.header.records(0.0)
    newer.curve("x", [1], 50).write()
    before = streams.snapshot(run / "ranks")
    warnings = sorted(tbmux.merge(run)[0].warnings)
    causes = ["is empty", "no readable header", "no tbmux header", "upgrade tbmux"]
    assert [cause in warning for cause, warning in zip(causes, warnings, strict=True)] == [True] * 4
    assert streams.shown(run)["x"] == curve([1])
    assert streams.snapshot(run / "ranks") == before


@pytest.mark.parametrize("name", ["events.out.tfevents.1.host", "ranks/0000/rank0.tbmux"])
def test_inputs_that_are_only_git_lfs_pointers_fail_and_are_named(tmp_path, run, name):
    pointer = tmp_path / "clone" / name
    pointer.parent.mkdir(parents=True)
    pointer.write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    with pytest.raises(tbmux.TbmuxError, match=r"Git LFS pointer.*git lfs pull"):
        tbmux.merge(tmp_path / "clone", out=run)
    assert not streams.streams(run)


def test_nobody_is_told_to_remove_a_file_whose_header_is_being_written(run):
    RankFile(run, 0).curve("x", [1]).write()
    starting = RankFile(run, 1)
    for size in (0, 5, 30, 40, 100):
        starting.write(size)
        [warning] = tbmux.merge(run)[0].warnings
        assert warning.endswith("normal if the job was killed or is still writing."), size


@pytest.mark.parametrize("fault", ["idle", "started"])
def test_a_number_that_cannot_be_is_skipped_with_a_warning(run, fault):
    file = RankFile(run, 0)
    if fault == "started":
        header = {"format": 1, "id": file.header.id, "rank": 0, "started": 10**400}
        file.data = events.version_record(1.0, 2) + events.note_record(1.0, {"header": header})
    file.curve("x", [1]).note(idle=math.nan if fault == "idle" else 0).write()
    [warning] = tbmux.merge(run)[0].warnings
    assert (str(file.path) in warning, fault in warning) == (True, True)
    assert streams.shown(run)["x"] == curve([1])
    assert json.loads(cli("status", run, "--json").stdout)["step"] == 1


def test_a_time_that_is_not_finite_never_reaches_the_stream(run):
    RankFile(run, 0).scalars({"x": 1.0}, 1, time=float("nan")).write()
    tbmux.merge(run)
    assert all(event.wall_time >= 0 for event in streams.events(streams.stream(run)))
    assert streams.shown(run)["x"] == [(1, 1)]


def test_a_run_that_only_some_ranks_log_to_is_not_taken_for_half_of_its_neighbour(tmp_path):
    for name, rank in [("train", 0), ("train", 1), ("val", 0)]:
        RankFile(tmp_path / name, rank).curve("x", [1]).close()
    [summary] = tbmux.merge(tmp_path / "val")
    assert (summary.missing_ranks, summary.warnings) == ((1,), ())
