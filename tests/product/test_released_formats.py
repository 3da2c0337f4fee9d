"""Runs that released versions wrote still open, whole.

Each fixture has two launches. It was merged after the first, and not since: that of format 1 with
`--ranks 0-1`.

`format-2-faults` has most of the notes that a rank file can have. It is a torchrun job of three
ranks with plain tags. In the first launch the weights of rank 2 drift and rank 1 raises. In the
second all ranks have the same batches, rank 0 drops an item, and rank 2 raises.

`format-2-archive` is a lone process whose rank files were deleted before it resumed.

`format-2-history` is a lone process that records its command. It was killed, and then resumed.

`format-2-gpu` is a lone process on a stand-in for a GPU, which in the second launch has no ECC.

`format-2-hang` is one launch of a 2 x 2 mesh, never merged. Rank 3 hangs in a `finally`.

`format-2-signals` was never merged, and its stacks have had their directories renamed. Rank 0 gets
SIGTERM in both launches. Rank 1 gets SIGKILL in the first, and has a segfault in the second.

`format-2-pruned` has two ranks that log the steps 0 to 5, and then 4 to 8. Three steps were kept.

`format-2-loaders` has two ranks with equally slow DataLoaders, of which rank 0's is behind.
"""

import json
import math
import shutil

import pytest

import tbmux
from tbmux._format.notes import Note, extras_of
from tests.support import streams
from tests.support.processes import ROOT, cli
from tests.support.ranks import curve

FAULTS = ROOT / "tests" / "fixtures" / "format-2-faults"


def status(run):
    return json.loads(cli("status", run, "--json", "--check", status=1).stdout)


def findings(report):
    return [(f["kind"], f["ranks"], f["tag"], f["step"]) for f in report["findings"]]


def test_format_1(run):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", run)
    [summary] = tbmux.merge(run)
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


def test_format_2(run):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-2", run)
    [summary] = tbmux.merge(run)
    assert (summary.ranks, summary.warnings) == ((0, 1), ())

    shown = streams.shown(run)  # two micro-batches a step, of weights 1 and 2
    assert shown["workers/loss/rank0"] == [(0, 5), (1, 5), (2, 10), (3, 10)]
    assert shown["loss"] == [(0, 8), (1, 8), (2, 16), (3, 16)]
    assert shown["tokens"] == [(step, 42) for step in range(4)]
    assert shown["lr"] == [(0, 0.5), (2, 0.5)]


def test_the_fixtures_have_every_note():
    files = [path for run in FAULTS.parent.iterdir() for path in streams.rank_files(run)]
    keys = {key for path in files for data in streams.records(path) for key in extras_of(data).note}
    assert keys == Note.__annotations__.keys() - {"inputs", "cut"}  # which only a stream has


def test_format_2_with_faults_merges(run):
    shutil.copytree(FAULTS, run)
    [summary] = tbmux.merge(run)
    assert (summary.ranks, summary.clips, summary.images) == ((0, 1, 2), 3, 3)
    [warning] = summary.warnings
    assert warning.startswith("rank 0 dropped 1 item")

    shown = streams.shown(run)  # only the first launch asks for plain tags
    assert shown["loss"] == [(step, 3.5 if step < 3 else 13.5) for step in range(6)]
    assert shown["workers/loss/max"] == [(step, value + 1) for step, value in shown["loss"]]
    assert shown["tokens"] == [(step, 21) for step in range(6)]
    assert shown["lr"] == [(step, 0.5) for step in range(6)]
    assert not {"workers/loss/rank0", "workers/lr/max", "weights", "batch"} & shown.keys()
    assert shown["note/text_summary"] == [(0, b"first"), (3, b"second")]
    assert streams.steps(run, "image") == streams.steps(run, "clip/rank2") == [1]
    assert streams.steps(run, "time/save") == [1, 4]
    assert streams.shown(run / "split_a")["split"] == [(1, 1)]
    assert streams.shown(run / "session")["score"] == [(0, 1)]
    assert (run / "projector_config.pbtxt").read_text().count("tensor_name") == 3


def test_format_2_with_faults_has_its_status(run):
    shutil.copytree(FAULTS, run)
    report = status(run)
    assert (report["world_size"], report["step"], report["total_steps"]) == (3, 5, 10)
    assert findings(report) == [("crashed", [2], None, 5), ("same_data", [0, 1, 2], "batch", 3)]
    assert [rank["state"] for rank in report["ranks"]] == ["finished", "finished", "dead"]
    dead = report["ranks"][2]
    assert dead["error"]["traceback"].endswith("OSError: the disk is full\n")
    assert dead["stack"] == ["train.py:59 in <module>"]
    assert all(rank["machine"]["memory_bytes"] for rank in report["ranks"])
    assert [rank["machine"]["gpu"] for rank in report["ranks"]] == [None] * 3


@pytest.mark.parametrize(("launch", "ecc_errors"), [(1, 1), (2, None)])
def test_format_2_with_a_gpu(run, launch, ecc_errors):
    shutil.copytree(FAULTS.with_name("format-2-gpu"), run)
    [rank] = json.loads(cli("status", run, "--json", "--launch", launch).stdout)["ranks"]
    assert rank["machine"]["gpu_memory_bytes"] == 3 * 10**9
    assert rank["machine"]["gpu"] == {
        "name": "Card 1",
        "uuid": "GPU-01010101-0101-0101-0101-010101010101",
        "utilization_percent": 90,
        "temperature_celsius": 61,
        "clock_mhz": 1401,
        "throttled": ["thermal"],
        "ecc_errors": ecc_errors,
    }
    tbmux.merge(run)
    assert streams.shown(run) == {"loss": curve(range(6))}


@pytest.mark.parametrize("has_state", [True, False])
def test_format_2_with_faults_has_the_status_of_its_first_launch(run, has_state):
    shutil.copytree(FAULTS, run, ignore=shutil.ignore_patterns("rank?-0001*"))
    if not has_state:
        shutil.rmtree(run / ".tbmux")
    report = status(run)
    assert findings(report) == [("crashed", [1], None, 3), ("diverged", [2], "weights", 2)]
    crashed, diverged = (finding["message"] for finding in report["findings"])
    assert crashed.endswith("ValueError: sample 7 is corrupt (train.py:60)")
    assert diverged.startswith("'decoder' of 'weights'")
    assert [rank["error"] is not None for rank in report["ranks"]] == [False, True, False]
    assert all(rank["machine"]["memory_bytes"] for rank in report["ranks"])


def test_format_2_with_faults_exports(run, tmp_path):
    shutil.copytree(FAULTS, run)
    scalars = tbmux.read_scalars(run)
    assert list(scalars.query("tag == 'pi'").value) == [math.pi] * 3
    assert sorted(scalars.query("tag == 'loss' and step == 3").value) == [12.5, 13.5, 14.5]
    assert cli("export", run, "--reduced", "--tag", "loss").stdout.endswith(
        "13.5,12.5,0,14.5,2,3\n"
    )
    assert cli("export", run, "--hparams").stdout == "run,session,lr,score\n.,session,0.5,1.0\n"
    cli("export", run, "--media", "media")
    assert len([*tmp_path.glob("media/*/rank?-step1.*")]) == 6
    assert cli("logs", run).stdout.count(" launch\n") == 6


@pytest.mark.parametrize(
    ("fixture", "deleted"),
    [
        ("format-1", "rank2-*"),
        ("format-1", "*"),
        ("format-2", "rank1-0000*"),
        ("format-2-faults", "rank2-0000*"),
        ("format-2-faults", "*"),
    ],
)
def test_an_old_state_is_not_rebuilt_if_that_would_lose_points(run, fixture, deleted):
    shutil.copytree(FAULTS.with_name(fixture), run)
    for path in run.glob(f"ranks/0000/{deleted}"):
        path.unlink()
    before = streams.snapshot(run)
    result = cli("merge", run, status=1)
    assert "are gone" in result.stderr or deleted == "*"
    assert streams.snapshot(run) == before


@pytest.mark.parametrize("fixture", ["format-1", "format-2", "format-2-faults"])
def test_an_old_archive_stays_as_it_is_when_its_job_resumes(run, fixture):
    shutil.copytree(FAULTS.with_name(fixture), run, ignore=shutil.ignore_patterns("ranks"))
    archive, shown = streams.stream(run), streams.shown(run)
    content = archive.read_bytes()
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("loss", 1.0, 100)
    assert archive.read_bytes() == content
    assert streams.shown(run) == shown | {"loss": [*shown["loss"], (100, 1)]}


@pytest.mark.parametrize("left_out", [".tbmux", "*tfevents*"])
def test_format_2_with_an_archive(run, left_out):
    ignore = shutil.ignore_patterns(left_out)
    shutil.copytree(FAULTS.with_name("format-2-archive"), run, ignore=ignore)
    assert tbmux.merge(run)[0].warnings == ()
    assert streams.shown(run) == {"loss": curve(range(6), 0.5)}
    assert streams.shown(run / "split_a") == {"split": curve(range(6))}


@pytest.mark.parametrize(
    ("fixture", "launches", "command"),
    [
        ("format-1", [(3, 0, "finished"), (2, 3, "finished")], None),
        ("format-2", [(2, 0, "finished"), (2, 2, "finished")], None),
        ("format-2-faults", [(3, 0, "crashed"), (3, 3, "crashed")], None),
        (
            "format-2-history",
            [(1, 0, "killed"), (1, 5, "finished")],
            ["train.py", "--api-key", "***"],
        ),
    ],
)
def test_each_has_a_history(run, fixture, launches, command):
    shutil.copytree(FAULTS.with_name(fixture), run)
    found = json.loads(cli("history", run, "--json").stdout)["launches"]
    assert [(own["world_size"], own["first_step"], own["outcome"]) for own in found] == launches
    assert [own["command"] for own in found] == [command] * 2
    assert "2 launches." in cli("history", run).stdout


def test_format_2_with_a_hang_has_its_groups_and_collectives(run):
    shutil.copytree(FAULTS.with_name("format-2-hang"), run, copy_function=shutil.copy)
    [finding] = json.loads(cli("status", run, "--json").stdout)["findings"]
    assert (finding["kind"], finding["ranks"]) == ("stuck", [3])
    assert "for all_reduce 6 of the group mesh_tp" in finding["message"]
    assert "still handling ValueError: shard 7 is unreadable" in finding["message"]
    tbmux.merge(run)
    assert streams.steps(run, "loss") == [*range(5)]


def test_format_2_with_signal_files(run):
    shutil.copytree(FAULTS.with_name("format-2-signals"), run)
    assert tbmux.merge(run)[0].warnings == ()
    launches = json.loads(cli("history", run, "--json").stdout)["launches"]
    [killed], [faulted] = (launch["findings"] for launch in launches)
    assert (killed["ranks"], "was killed" in killed["message"]) == ([1], True)
    assert "SIGSEGV: Segmentation fault (train.py:8)" in faulted["message"]


def test_format_2_after_pruning(run):
    shutil.copytree(FAULTS.with_name("format-2-pruned"), run)
    [summary] = tbmux.merge(run)
    assert (summary.clips, summary.images, summary.replaced, summary.warnings) == (6, 6, 4, ())
    assert streams.steps(run, "clip/rank1") == streams.steps(run, "picture/rank0") == [0, 4, 8]
    assert streams.shown(run)["loss"] == curve(range(9))


def test_format_2_with_busy_loaders(run):
    shutil.copytree(FAULTS.with_name("format-2-loaders"), run)
    report = json.loads(cli("status", run, "--json").stdout)
    assert (report["findings"], [found["kind"] for found in report["bottlenecks"]]) == (
        [],
        ["input"],
    )
