"""`tbmux history`, and what status and logs say of earlier launches."""

import json
import math
import os
import time

import pytest

import tbmux
from tbmux._diagnose import history as histories
from tbmux._reader.index import scan, streaming
from tests.support.nights import ECC, EVENING, Night, bad_night
from tests.support.processes import cli, saved
from tests.support.ranks import RankFile, stock
from tests.support.simulated_jobs import BACKWARD, LOADING, health


def history(run):
    report = json.loads(cli("history", run, "--json").stdout)
    total, *parts = report["seconds"].values()
    assert (min(parts) >= 0, total) == (True, pytest.approx(sum(parts)))
    return report


def column(run, field):
    return [launch[field] for launch in history(run)["launches"]]


def status(run, *options):
    return json.loads(cli("status", run, "--json", *options).stdout)


def prose(*command):
    lines = cli(*command).stdout.splitlines()
    assert max(map(len, lines[1:])) <= 80  # the first is the path
    return " ".join(" ".join(lines[1:]).split())


@pytest.mark.parametrize("merged", [False, True])
def test_a_bad_night(run, merged):
    bad_night(run)
    merged and tbmux.merge(run)
    report = history(run)
    assert report["launches"][0] == {
        "launch": 1,
        "started": EVENING,
        "ended": EVENING + 3060,
        "world_size": 4,
        "first_step": 0,
        "last_step": 300,
        "outcome": "crashed",
        "findings": status(run, "--launch", 1)["findings"],
        "command": ["train.py"],
        "commit": "a" * 40,
        "versions": {},
    }
    assert column(run, "outcome") == [
        "crashed",
        "killed",
        "crashed",
        "crashed",
        "killed",
        "finished",
    ]
    assert column(run, "first_step") == [0, 201, 601, 801, None, 1001]
    seconds = {"training": 29960, "repeated": 3000, "starting": 360, "paused": 0, "down": 150}
    assert report["seconds"] == {"total": 33470, **seconds}
    assert report["goodput"] == pytest.approx(29960 / 33470, abs=1e-4)
    assert report["hosts"] == [{"host": "gpu-b", "failures": 2}, {"host": "gpu-a", "failures": 1}]

    text = prose("history", run)
    assert text.startswith(
        "6 launches. Rank 3 on gpu-b failed twice with the same error. 90% of 9 h went to steps "
        f"that count. CRASHED Rank 3 on gpu-b failed first: RuntimeError: {ECC} (train.py:88)"
    )
    assert text.endswith("Launch 4 changed commit aaaaaaaaaaaa to bbbbbbbbbbbb.")


def test_status_and_logs_show_any_launch_and_status_names_the_last_failure(run):
    bad_night(run)
    assert (status(run)["launch"], status(run)["findings"]) == (6, [])
    assert "5 earlier launches failed; `tbmux history` has more. Launch 5 was" in prose(
        "status", run
    )
    third = status(run, "--launch", 3)
    assert (third["launch"], third["step"], third["ranks"][3]["error"]["message"]) == (3, 900, ECC)
    assert saved(run, "--launch", 4, "--rank", 1) == ["[rank 1] INFO launch 4"]
    for command in ("status", "logs"):
        assert "Choose one from 1 to 6" in cli(command, run, "--launch", 7, status=2).stderr


def test_200_launches_fit_a_screen_or_two(run):
    night = Night(run)
    for number in range(200):
        fate = [ECC, "kill", f"shard {number} is unreadable", "x" * number][number % 4]
        night.launch(
            range(10**9 + number, 10**9 + number + 2), fate, culprit=number // 4 % 2, ranks=2
        )
    assert len(cli("history", run).stdout.splitlines()) < 60
    assert prose("history", run).startswith(
        "200 launches. 50 launches failed with the same error. "
    )


@pytest.mark.parametrize(
    ("culprits", "sentences"),
    [
        ([2, 3, 0], "3 launches failed with the same error, 2 of them on gpu-b."),
        ([2, 3, 0, 1, 2], "5 launches failed with the same error."),
    ],
)
def test_a_host_is_blamed_only_if_it_stands_out(run, culprits, sentences):
    night = Night(run)
    for culprit in culprits:
        night.launch(range(3), ECC, culprit=culprit)
    assert prose("history", run).split(". ")[1] + "." == sentences


def test_users_text_cannot_steer_the_terminal_or_widen_the_table(run):
    [*_, file] = Night(run).launch(
        range(3), "\x1b[2Jbad\x07", command=["a b", "\x1b[1m" + "c" * 300]
    )
    RankFile(run, 3, launch="next", after=[file], host="\x1b[2J" + "h" * 200).write()
    assert not {"\x1b", "\x07"} & {*prose("history", run)}


def test_an_earlier_launch_keeps_the_findings_in_steps_that_were_taken_back(run, monkeypatch):
    for name in ("_ROUND_BYTES", "_MEDIA_ROUND_BYTES", "_MIN_SLICE"):  # so that there is seeking
        monkeypatch.setattr(streaming, name, 2**9)
    monkeypatch.setattr(scan, "_MIN_SLICE", 2**9)
    monkeypatch.setattr(histories, "SEARCHED_LAUNCHES", 0)
    night = Night(run)
    for rank, file in enumerate(night.launch(range(200), "kill")):
        file.curve("loss", range(200, 210), math.nan if rank == 2 else 0).write()
    night.launch(range(101, 120))
    [first, second] = column(run, "findings")
    assert [(f["kind"], f["step"]) for f in first[1:]] == [("nonfinite", 200)]
    assert (first, second) == (status(run, "--launch", 1)["findings"], [])


def test_a_launch_that_only_evaluates_has_not_trained(run):
    night = Night(run)
    night.launch(range(11))
    night.launch(range(21), tag="val/loss", ranks=1)
    seconds = history(run)["seconds"]
    assert (seconds["training"], seconds["repeated"], seconds["paused"]) == (100, 0, 200)


def test_a_placeholder_at_step_0_is_not_where_a_launch_resumed(run):
    night = Night(run)
    night.launch(range(100), "kill")
    night.launch([0, *range(81, 90)])
    assert column(run, "first_step") == [0, 81]


def test_steps_that_a_process_takes_back_itself_are_repeated(run):
    Night(run).launch([*range(50), *range(30, 60)])
    assert history(run)["seconds"]["repeated"] == 200


def test_a_launch_that_goes_on_has_no_end(run):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("loss", 1, 0)
        writer.flush()
        assert (column(run, "outcome"), column(run, "ended")) == (["running"], [None])
    assert column(run, "outcome") == ["finished"]


def test_ranks_that_are_started_by_hand_are_one_launch_until_all_start_again(run):
    def start(rank, at, after=()):
        file = RankFile(run, rank, launch=None, after=after, started=at, host="n")
        return file.note(at + 50, end="closed").write()

    first = [start(0, 1000.0), start(1, 1100.0)]
    again = start(1, 1200.0, first[1:])
    assert column(run, "world_size") == [2]
    start(0, 1300.0, first[:1]), start(1, 1301.0, [again])
    assert len(column(run, "launch")) == 2


def test_a_script_that_evaluates_beside_training_is_no_launch(run):
    trainer = RankFile(run, 0, world_size=1).curve("loss", [1, 2]).write()
    seen = [trainer]
    for number in range(3):
        side = RankFile(run, 0, launch=f"eval{number}", after=seen, world_size=1, started=2000.0)
        seen.append(side.curve("val", [number]).note(2001.0, end="closed").write())
        trainer.curve("loss", [3 + number]).note(idle=0).write()
    assert (column(run, "outcome"), status(run)["step"]) == (["running"], 5)


def test_the_order_of_launches_does_not_go_by_two_hosts_clocks(run):
    first = RankFile(run, 0, world_size=1, started=9000.0).curve("loss", [1, 2]).write()
    RankFile(run, 0, launch="two", after=[first], world_size=1).curve("loss", [3, 4]).close()
    assert column(run, "last_step") == [2, 4]


def test_other_writers_files_are_launches_too(tmp_path, run):
    paths = [stock(tmp_path / name, steps) for name, steps in [("a", range(5)), ("b", range(3, 9))]]
    tbmux.merge(*paths, out=run, successive=True)
    assert (column(run, "first_step"), column(run, "command")) == ([0, 3], [None, None])
    assert history(run)["seconds"]["total"] < 60


def test_a_restart_that_has_made_no_step_shows_none(run):
    night = Night(run)
    night.launch(range(50), "kill")
    for file in night.launch([], "kill"):
        file.note(time.time(), idle=0, total_steps=100).write()
    report = status(run)
    assert [rank["state"] for rank in report["ranks"]] == ["running"] * 4
    assert {report["step"], report["eta_seconds"], report["ranks"][0]["steps_per_second"]} == {None}


@pytest.mark.parametrize("trouble", [None, "dead", "one is dead", "hangs", "hangs unseen"])
def test_only_a_job_that_moves_has_a_rate_and_an_estimate(run, trouble):
    for rank in range(2):
        file = RankFile(run, rank).note(total_steps=100).curve("loss", range(10))
        if trouble == "hangs":  # while a thread goes on logging
            file.note(idle=0, still=40, health=health(BACKWARD if rank else LOADING, samples=600))
        elif trouble == "hangs unseen":
            file.note(idle=45)
        file.write()
        if trouble == "dead" or (trouble, rank) == ("one is dead", 0):
            os.utime(file.path, (time.time() - 100,) * 2)
    report = status(run)
    expected = (None, None) if trouble else (1, 91)
    assert (report["ranks"][0]["steps_per_second"], report["eta_seconds"]) == expected
    assert ("to go" in cli("status", run).stdout) == (not trouble)


def test_a_process_that_is_older_than_the_launch_before_does_not_count_its_time_again(run):
    night = Night(run)
    night.launch(range(10))
    night.launch(range(10, 20), started=EVENING - 1)
    assert column(run, "started") == [EVENING, column(run, "ended")[0]]


def test_failures_that_have_nothing_in_common_are_all_counted(run):
    night = Night(run)
    night.launch(range(3), ECC)
    night.launch(range(3), "no data", culprit=0)
    assert prose("history", run).startswith("2 launches. 2 of them failed, each in its own way.")
