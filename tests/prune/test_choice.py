"""What `tbmux prune` drops, what it leaves, and what it says."""

import os
import pty
import random
import shutil
import subprocess
import time
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import summary_pb2

import tbmux
from tbmux._format import events
from tbmux._merge.pruning.choice import spaced
from tbmux._storage import presence, processes
from tests.support import streams
from tests.support.model import comparable, launches, model
from tests.support.processes import TBMUX, background, cli
from tests.support.quick import by_length
from tests.support.ranks import RankFile, stock


def content(step, rank=0):
    return f"{rank} {step} ".encode() * 100


def with_clips(file, steps, tag="a"):
    for step in steps:
        file.scalars({"loss": float(step)}, step)
        file.media("audio", tag, step, content(step, file.header.rank))
    return file


def stored(run, tag="a"):
    """Return the steps that a tag has in the rank files."""
    return sorted(step for step, _ in streams.logged_values(run).get(tag, ()))


@given(st.sets(st.integers(0, 60), min_size=1), st.sets(st.integers(0, 60)), st.integers(2, 20))
def test_the_first_and_the_last_are_among_so_many_distinct_steps(whole, gone, count):
    picked = spaced(np.array(sorted(whole | gone)), np.array(sorted(whole)), count).tolist()
    assert picked == sorted({*picked, min(whole), max(whole)} & whole)
    assert len(picked) == min(count, len(whole))


def test_only_media_goes_from_the_rank_files_and_the_stream(run):
    writers = [tbmux.SummaryWriter(run, rank=r, world_size=2, auto_merge=False) for r in range(2)]
    for step in range(0, 1001, 100):
        for writer in writers:
            writer.add_scalar("loss", step, step)
            writer.add_image("picture", torch.rand(3, 32, 32), step)
            writer.add_video("film", torch.rand(1, 2, 3, 8, 8), step)
            writer.add_text("words", "text", step)
            writer.add_histogram("weights", torch.arange(5.0), step)
        writers[step // 100 % 2].add_audio("shuffled", torch.rand(8000) - 0.5, step, 8000)
    for writer in writers:
        writer.close()
    tbmux.merge(run)
    before, size = streams.shown(run), sum(path.stat().st_size for path in streams.rank_files(run))
    reports = [cli(command, run, "--json").stdout for command in ("status", "history")]

    said = cli("prune", run, "--keep", 3, "--yes").stdout
    freed = size - sum(path.stat().st_size for path in streams.rank_files(run))
    assert "deletes 8 clips and 32 images, and keeps 15 others." in said
    assert f"frees {freed / 1e3:.1f} kB" in said
    for tag in ("picture", "film"):
        assert stored(run, tag) == [0, 0, 500, 500, 1000, 1000]
    assert stored(run, "shuffled") == [0, 500, 1000]
    is_media = ("picture", "film", "shuffled")
    assert streams.shown(run) == {
        tag: [point for point in points if point[0] % 500 == 0 or not tag.startswith(is_media)]
        for tag, points in before.items()
    }
    assert [cli(command, run, "--json").stdout for command in ("status", "history")] == reports
    [summary] = tbmux.merge(run)
    assert (summary.clips, summary.images, summary.replaced, summary.warnings) == (3, 12, 0, ())
    assert "Wrote 15 clips and images" in cli("export", run, "--media", "media", "--all").stdout

    files = streams.snapshot(run)
    assert "nothing to prune" in cli("prune", run, "--keep", 3).stdout
    assert streams.snapshot(run) == files


def test_tags_are_chosen_by_glob_and_each_has_steps_of_its_own(run):
    file = RankFile(run, 0, world_size=1)
    with_clips(
        with_clips(with_clips(file, range(9), "val/a"), range(9, 20), "val/[b]"), range(9), "c"
    )
    file.close()
    cli("prune", run, "--keep", 3, "--tag", "val/a*", "--tag", "val/[b]", "--yes")
    assert [stored(run, tag) for tag in ("val/a", "val/[b]", "c")] == [
        [0, 4, 8],
        [9, 14, 19],
        [*range(9)],
    ]
    assert not streams.streams(run)
    assert "no clip or image that matches" in cli("prune", run, "--keep", 2, "--tag", "loss").stdout


def test_pruning_week_after_week_keeps_the_steps_evenly_spaced(run):
    earlier = []
    for week in range(2):
        file = RankFile(run, 0, launch=f"{week}", after=earlier)
        earlier.append(with_clips(file, range(100 * week + (week > 0), 100 * week + 101)).close())
        cli("prune", run, "--keep", 5, "--yes")
    assert stored(run) == [0, 50, 100, 150, 200]


def test_replaced_clips_go_even_at_the_steps_that_stay(run):
    first = with_clips(RankFile(run, 0), range(10)).close()
    second = RankFile(run, 0, launch="two", after=[first]).media("audio", "a", 0, b"again")
    with_clips(second, range(5, 8)).media("audio", "a", 7, b"last").close()
    tbmux.merge(run)
    assert "7 were replaced by later ones" in cli("prune", run, "--keep", 2, status=1).stdout
    for _ in range(2):
        cli("prune", run, "--keep", 2, "--yes")
        assert stored(run) == [0, 7]
        assert streams.shown(run)["a/rank0"] == [(0, b"again"), (7, b"last")]


def test_what_is_logged_anew_at_a_pruned_step_counts_like_any_other(run):
    ranks = [with_clips(RankFile(run, rank), range(9)).close() for rank in range(2)]
    cli("prune", run, "--keep", 4, "--yes")
    alone = RankFile(run, 0, world_size=1, launch="two", after=ranks[:1])
    alone.media("audio", "a", 4, b"new").close()
    assert "nothing to prune" in cli("prune", run, "--keep", 5).stdout
    cli("prune", run, "--keep", 3, "--yes")
    assert stored(run) == [0, 0, 4, 8, 8]


def test_no_other_run_is_changed_through_a_link(tmp_path, run):
    files = [with_clips(RankFile(run, rank), range(5)).close() for rank in range(2)]
    tbmux.merge(run)
    before = streams.snapshot(run)
    shutil.copytree(run / "ranks", tmp_path / "soft" / "ranks", copy_function=os.symlink)
    assert "merged or linked" in cli("prune", "soft", "--keep", 2, "--yes").stdout
    hard = shutil.copytree(run, tmp_path / "hard", copy_function=os.link)
    assert "frees 0 bytes" in cli("prune", hard, "--keep", 2, "--yes").stdout
    assert streams.steps(hard, "a/rank0") == [0, 4]
    assert streams.snapshot(run) == before

    files[0].path.chmod(0o444)
    (tmp_path / "fork").mkdir()
    (tmp_path / "fork" / "ranks").symlink_to(run / "ranks")
    RankFile(tmp_path / "fork" / "eval", 0).close()
    said = cli("prune", "fork", "--keep", 2, status=1).stdout
    assert f"changes files in {files[0].path.parent}" in said
    assert "Another 3 stay in files that are write-protected" in said
    assert "not pruned with it: fork/eval" in said


def test_a_file_that_may_grow_stays_whole(run, monkeypatch):
    monkeypatch.setattr(presence, "SILENT_SECONDS", 0)
    ways = {
        "running": {"process": processes.token()},
        "silent": {},
        "long silent": {},
        "closed": {},
    }
    files = [RankFile(run, rank, world_size=4, **way) for rank, way in enumerate(ways.values())]
    for file in files:
        with_clips(file, range(5)).write()
    files[3].close()
    os.utime(files[2].path, (time.time() - 3600,) * 2)
    files[2].path.chmod(0o640)
    attributes = files[2].path.stat()
    assert (
        "Another 6 stay in files that may still grow"
        in cli("prune", run, "--keep", 2, "--yes").stdout
    )
    assert [file.path.read_bytes() == file.data for file in files] == [True, True, False, False]
    now = files[2].path.stat()
    assert (now.st_mtime, now.st_mode) == (attributes.st_mtime, attributes.st_mode)
    for file in files[:2]:
        file.close()
    cli("prune", run, "--keep", 2, "--yes")
    assert stored(run) == [0] * 4 + [4] * 4


def test_a_process_that_logged_beside_another_is_still_not_replaced_by_it(run):
    one = with_clips(RankFile(run, 0, world_size=1), range(20)).write()
    other = RankFile(run, 0, world_size=1, launch="two", after=[one], started=1001.0)
    other.curve("loss", range(2, 5), 100).close()
    one.curve("loss", range(20, 23)).close()
    tbmux.merge(run)
    before = streams.shown(run)["loss"]
    assert len(before) == 23
    for keep in (5, 2):
        cli("prune", run, "--keep", keep, "--yes")
        assert streams.shown(run)["loss"] == before


def test_damage_a_torn_end_and_a_summary_of_several_values_are_copied(run, monkeypatch):
    file = with_clips(RankFile(run, 0, process="gone"), range(3))
    both = [summary_pb2.Summary.Value(tag="a", audio={"encoded_audio_string": b"both"})]
    both.append(summary_pb2.Summary.Value(tag="loss", simple_value=3))
    file.data += events.values_record(2000.0, 3, [[value.SerializeToString()] for value in both])
    file.data += b"damaged" * 9
    with_clips(file, range(4, 7)).write(-5)
    os.utime(file.path, (1, 1))
    tbmux.merge(run)
    cli("prune", run, "--keep", 2, "--yes")
    shown = streams.shown(run)
    assert [step for step, _ in shown["a/rank0"]] == [0, 3, 5]
    assert len(shown["loss"]) == 7
    assert b"damaged" * 9 in file.path.read_bytes()
    assert file.path.read_bytes().endswith(file.data[-200:-5])


@pytest.mark.parametrize("seed", range(by_length(quick=8, usual=20, long=100)))
def test_any_history_of_launches_merges_and_prunings_loses_only_media(run, seed):
    dice, everyone, kept = random.Random(seed), [], None
    plain_tags = seed % 3 == 0
    for launch in launches(dice, run):
        everyone += launch
        for process in launch:
            process.file.close()
        if dice.random() < 0.7:
            tbmux.merge(run, plain_tags=plain_tags)
        if dice.random() < 0.7:
            cli("prune", run, "--keep", kept := dice.randint(2, 4), "--yes")
            for file in (process.file for process in everyone):  # as the next launch will see it
                file.written = max(file.written, file.path.stat().st_size)
        else:
            kept = None
    tbmux.merge(run, plain_tags=plain_tags)
    shown, (whole, _) = comparable(streams.shown(run)), model(everyone, plain_tags=plain_tags)
    steps = defaultdict(set)
    for tag, points in whole.items():
        if tag.startswith(("clip", "plot")):
            steps[tag[:4]] |= {step for step, _ in shown.get(tag, ())}
            assert plain_tags or {*shown.get(tag, ())} <= {*points}
        else:
            assert shown[tag] == points
    assert plain_tags or shown.keys() <= whole.keys()
    assert all(len(own) <= (kept or 999) for own in steps.values())
    scratch = shutil.copytree(run / "ranks", run.with_name("scratch") / "ranks").parent
    tbmux.merge(scratch, plain_tags=plain_tags)
    assert comparable(streams.shown(scratch)) == shown


@pytest.mark.parametrize(("answer", "left"), [(None, 5), ("", 5), ("n", 5), ("y", 2)])
def test_it_asks_and_without_a_terminal_deletes_nothing(run, answer, left):
    with_clips(RankFile(run, 0), range(5)).close()
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    stdin = subprocess.PIPE if answer is None else terminal
    with background(*TBMUX, "prune", run, "--keep", 2, stdin=stdin, **pipes) as command:
        said, _ = command.communicate("y\n" if answer is None else None)
    os.close(keyboard), os.close(terminal)
    assert "deletes 3 clips, and keeps 2" in said
    assert ("Add --yes" if answer is None else "for good?") in said
    assert (len(stored(run)), command.returncode) == (left, left == 5)


def test_what_cannot_be_pruned_is_refused_and_unchanged(tmp_path, run):
    for name in ("run", "archive", "partial"):
        for rank in range(2):
            with_clips(RankFile(tmp_path / name, rank), range(5)).close()
        tbmux.merge(tmp_path / name)
    shutil.rmtree(tmp_path / "archive" / "ranks")
    streams.rank_files(tmp_path / "partial")[0].unlink()
    stock(tmp_path / "stock", range(3))
    tbmux.merge(run, out=tmp_path / "copy")
    before = streams.snapshot(tmp_path)
    for path, keep, words in [
        ("run", 1, "2 or more"),
        (".", 2, "Name one of them"),
        ("archive", 2, "no rank files"),
        ("stock", 2, "no rank files"),
        ("partial", 2, "are gone"),
        ("nowhere", 2, "does not exist"),
        ("", 2, "is empty"),
        ("s3://bucket/run", 2, "object store"),
    ]:
        result = cli("prune", path, "--keep", keep, "--yes", status=None)
        assert (result.returncode > 0, words in result.stderr) == (True, True), result.stderr
    assert (
        "Another 6 stay in files that were merged"
        in cli("prune", "copy", "--keep", 2, "--yes").stdout
    )
    assert streams.snapshot(tmp_path) == before
