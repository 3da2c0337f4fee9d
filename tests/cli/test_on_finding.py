"""`--on-finding` runs a command once for each finding, and the recipes for it work."""

import http.server
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from tbmux._cli import on_finding
from tbmux._diagnose.findings import Finding
from tbmux._format import events
from tests.support.processes import ROOT, TBMUX, background, cli, cli_process, eventually
from tests.support.ranks import RankFile
from tests.support.simulated_jobs import simulate

SAVE = "cat >> told"


def told():
    return [json.loads(line) for line in Path("told").read_text().splitlines()]


def look(*findings, launch=1, step=5):
    return {"run": SimpleNamespace(findings=findings, launch=launch, step=step)}


def crash(run, message="no", **header):
    error = {"type": "RuntimeError", "message": message, "traceback": "", "line": "train.py:88"}
    file = RankFile(run, 0, world_size=1, **header).curve("loss", [1])
    return file.note(end="crashed", error=error).write()


def test_a_finding_is_told_once_however_it_changes():
    notifier = on_finding.Notifier(SAVE)
    for each in [
        look(Finding("stuck", [], "new: a hang")),
        look(Finding("stuck", [1], "for 69 s")),
        look(),
        look(Finding("stuck", [1, 2], "for 71 s")),
        look(Finding("slow", [1], "new: slow"), step=6),
        look(Finding("slow", [1], "by a timer", "time/data"), Finding("slow", [2], "new: rank")),
        look(Finding("stuck", [1], "new: the next hang"), step=9),
        look(Finding("outlier", [1], "new: spiked", "loss", 3)),
        look(Finding("outlier", [1], "new: spiked again", "loss", 8)),
        look(Finding("outlier", [1], "new: far", "norm", 3)),
        look(Finding("outlier", [1], "still far", "norm", 4)),
        look(Finding("stuck", [1], "new: launch"), launch=2),
    ]:
        notifier.notice(each)
        notifier.finish()
    assert [finding["message"][:4] for finding in told()] == ["new:"] * 8


@pytest.mark.parametrize(("trouble", "words"), [("exit 3", "status 3"), ("sleep 99", "stopped")])
def test_a_command_that_fails_or_hangs_is_tried_again(monkeypatch, caplog, trouble, words):
    monkeypatch.setattr(on_finding, "_PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(on_finding, "_RETRY_SECONDS", (0.0,))
    notifier = on_finding.Notifier(f"if mkdir first 2>&-; then {trouble}; fi; {SAVE}")
    notifier.notice(look(Finding("stuck", [0], "x" * 10**6), Finding("slow", [1], "y")))
    eventually(lambda: notifier.advance() or (Path("told").read_text().count("\n") == 2))
    assert words in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--on-finding", "true"], "--watch"), (["--watch", "--on-finding="], "empty")],
)
def test_wrong_usage_is_explained(options, words):
    assert words in cli("status", "run", *options, status=2).stderr


def test_check_ends_the_watch_only_after_the_command_and_says_what_is_undelivered(run):
    crash(run, message := "'; touch oops; $(touch oops)")
    command = f"sleep 0.3; {SAVE}; echo printed; exit 1"
    done = cli_process(
        "status", "run", "--watch", "--check", "--json", "--on-finding", command, status=1
    )
    [finding] = json.loads(done.stdout)["findings"]
    assert told() == [{**finding, "run": str(run), "launch": 1}]
    assert message in finding["message"]
    assert not Path("oops").exists()
    assert "printed" in done.stderr
    assert "has not delivered" in done.stderr


@pytest.mark.slow
def test_a_folder_is_watched_as_it_gains_runs_and_launches(tmp_path):
    first = crash(tmp_path / "runs" / "a")
    watch = "status", "runs", "--watch", "--on-finding", SAVE
    with background(*TBMUX, *watch, stdout=subprocess.DEVNULL):
        eventually(lambda: len(told()) == 1)
        crash(tmp_path / "runs" / "b")
        eventually(lambda: len(told()) == 2)
        crash(tmp_path / "runs" / "a", launch="two", after=[first])
        eventually(lambda: len(told()) == 3)
    assert [(Path(f["run"]).name, f["launch"]) for f in told()] == [("a", 1), ("b", 1), ("a", 2)]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Save the manual's scripts, and return a function that gives the command for one."""
    manual = (ROOT / "docs" / "usage.md").read_text()
    for source, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", manual, re.DOTALL):
        Path(name).write_text(source)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}", prepend=os.pathsep)
    return lambda name: re.search(f"--on-finding '(python {name})'", manual)[1]


def test_the_recipe_for_a_chat_message(run, recipe):
    posts = []

    class Chat(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    crash(run, "out of memory")
    with http.server.HTTPServer(("127.0.0.1", 0), Chat) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        env = {"WEBHOOK_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        options = "--watch", "--check", "--on-finding", recipe("chat.py")
        cli_process("status", run, *options, env=env, status=1)
    [post] = posts
    assert re.match(f"{re.escape(str(run))}: .*out of memory", post["text"])


@pytest.mark.slow
def test_the_recipe_requeues_only_a_hang_that_lasts(run, recipe):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" >> asked\n')
    Path("scontrol").chmod(0o755)
    simulate(run, 0, "stuck", ranks=2)
    now = json.loads(cli("status", run, "--json").stdout)

    def tell(launch):
        finding = json.dumps({**now["findings"][0], "run": str(run), "launch": launch}).encode()
        env = os.environ | {"SLURM_JOB_ID": "42"}
        done = subprocess.run(recipe("requeue.py"), shell=True, input=finding, env=env, check=False)
        return done.returncode, Path("asked").exists()

    assert tell(now["launch"]) == (1, False)
    for path in run.rglob("*.tbmux"):
        with path.open("ab") as file:
            file.write(events.note_record(3600.0, {"idle": 700, "still": 700}))
    assert tell(now["launch"] - 1) == (0, False)
    assert tell(now["launch"]) == (0, True)
    assert Path("asked").read_text() == "requeue 42\n"
