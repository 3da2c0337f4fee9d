import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch.utils.tensorboard

import tbmux
from tests.support.processes import cli, eventually


def session(run, hparams, metrics, name="s", rank=0):
    with tbmux.SummaryWriter(run, rank=rank, world_size=2, auto_merge=False) as writer:
        writer.add_hparams(hparams, metrics, run_name=name)


def rows(table):
    return [row.dropna().to_dict() for _, row in table.iterrows()]


def test_a_sweep_in_every_format_and_in_tensorboard(serve):
    for rank in range(2):
        session("sweep/a", {"lr": 0.1, "batch": 32, "amp": True}, {"acc": rank / 2}, rank=rank)
    session("sweep/a", {"lr": 1, "batch": 8, "amp": False}, {"acc": 1}, "t")
    session("sweep/b", {"lr": -1.5, "=opt": "=adam", "batch": "auto"}, {"loss": 2})
    expected = [
        {"run": "a", "session": "s", "amp": True, "batch": "32", "lr": 0.1, "acc": 0.25},
        {"run": "a", "session": "t", "amp": False, "batch": "8", "lr": 1, "acc": 1},
        {"run": "b", "session": "s", "=opt": "=adam", "batch": "auto", "lr": -1.5, "loss": 2},
    ]
    table = tbmux.read_hparams("sweep")
    assert list(table.columns) == ["run", "session", "=opt", "amp", "batch", "lr", "acc", "loss"]
    assert rows(table) == expected
    assert "3 sessions" in cli("export", "sweep", "a.parquet", "--hparams").stdout
    assert rows(pd.read_parquet("a.parquet")) == expected
    cli("export", "sweep", "a.jsonl", "--hparams")
    lines = map(json.loads, Path("a.jsonl").read_text().splitlines())
    assert [{k: v for k, v in line.items() if v is not None} for line in lines] == expected
    assert cli("export", "sweep/b", "--hparams").stdout.splitlines() == [
        "run,session,'=opt,batch,lr,loss",
        ".,s,'=adam,auto,-1.5,2.0",
    ]

    tbmux.merge("sweep")
    for server in serve(Path("sweep/a").absolute()):
        eventually(lambda: len(server.sessions()) == 2)
        eventually(
            lambda: (
                [s["metricValues"][:1] and s["metricValues"][0]["value"] for s in server.sessions()]
                == [0.25, 1]
            )
        )


def test_only_names_that_clash_get_a_prefix(run):
    session(run, {"loss": "l1", "run": 7, "layers": 2}, {"loss": 1, "hparam/loss": 2, "session": 3})
    assert rows(tbmux.read_hparams(run)) == [
        {"run": ".", "session": "s", "layers": 2, "hparam/hparam/loss": "l1", "hparam/run": 7}
        | {"metric/loss": 1, "hparam/loss": 2, "metric/session": 3}
    ]
    assert tbmux.read_hparams(run).layers.dtype == "int64"


def test_a_metric_that_is_logged_all_through_a_job_as_lightning_does(run):
    for rank in range(2):
        with tbmux.SummaryWriter(run, rank=rank, world_size=2) as writer:
            for summary in torch.utils.tensorboard.summary.hparams({"lr": 1}, {"acc": 0, "no": 0}):
                writer.file_writer.add_summary(summary)
            for step in range(5):
                writer.add_scalar("acc", step + 4 * rank, step, weight=(3 - 2 * rank) * (step < 4))
                writer.add_scalar("not a metric", 0, step)
    table = tbmux.read_hparams(run)
    assert list(table.columns) == ["run", "session", "lr", "acc", "no"]
    assert rows(table) == [{"run": ".", "session": ".", "lr": 1, "acc": 4}]
    text = cli("export", run, "--hparams", "--rank", "1", "--tag", "a*").stdout
    assert text.splitlines() == ["run,session,lr,acc", ".,.,1,7.0"]


def test_no_sessions_and_wrong_usage(run):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("x", 1)
    assert tbmux.read_hparams(run).shape == (0, 2)
    assert "no sessions" in cli("export", run, "a.parquet", "--hparams").stderr
    assert "one at a time" in cli("export", run, "--hparams", "--reduced", status=2).stderr
    with pytest.raises(tbmux.TbmuxError, match="does not exist"):
        tbmux.read_hparams("nowhere")


def test_archives_keep_their_rows_and_a_run_without_a_session_is_named(caplog):
    for name in "ab":
        session(f"sweep/{name}", {"lr": 1}, {"acc": 2})
    tbmux.merge("sweep")
    shutil.rmtree("sweep/b/ranks")
    assert tbmux.read_hparams("sweep")[["run", "acc"]].to_numpy().tolist() == [["a", 2], ["b", 2]]
    with tbmux.SummaryWriter("sweep/c") as writer:
        writer.add_scalar("x", 1)
    tbmux.read_hparams("sweep")
    assert "no row: c." in caplog.text
