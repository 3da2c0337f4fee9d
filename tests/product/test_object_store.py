"""A run in S3: moto on loopback, behind a proxy that can fail.

Each command gets a process of its own, since fsspec reads its settings once and keeps its clients.
"""

import contextlib
import http.client
import http.server
import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from tests.support import streams
from tests.support.processes import (
    TBMUX,
    background,
    cli_process,
    eventually,
    free_port,
    python,
    script,
)
from tests.support.ranks import curve

URL = "s3://bucket/run"
REFUSALS = {"throttled": (503, "SlowDown"), "refused": (403, "InvalidAccessKeyId")}


class Proxy(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        mood = self.server.moods.pop() if self.server.moods else self.server.mood
        self.server.requests.append(self.path)
        self.close_connection = True
        if mood == "down":
            return
        if mood in REFUSALS:
            status, code = REFUSALS[mood]
            content = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            headers = [("Content-Length", str(len(content)))]
        else:
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", self.server.moto)
            ) as moto:
                moto.request(
                    self.command,
                    self.path,
                    body,
                    {k: v for k, v in self.headers.items() if k != "Expect"},
                )
                answer = moto.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
            if mood == "answer lost":
                return
        self.send_response_only(status)
        for header in [*headers, ("Connection", "close")]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content if self.command != "HEAD" else b"")

    do_GET = do_PUT = do_HEAD = do_POST = forward  # noqa: N815


@pytest.fixture
def s3(monkeypatch):
    proxy = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    proxy.moto, proxy.mood, proxy.moods = free_port(), "up", []
    proxy.requests = []
    endpoint = f"http://127.0.0.1:{proxy.server_port}"
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "FSSPEC_S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "MOTO_S3_DEFAULT_MAX_KEYS": "3",  # so that every listing has several pages
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)

    def create_bucket():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.moto)) as moto:
            moto.request("PUT", "/bucket")
            assert moto.getresponse().status == 200

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        proxy,
        background(
            sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", proxy.moto, **quiet
        ),
    ):
        eventually(create_bucket)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


RANK = """
    import os, sys, time, torch, tbmux

    writer, log = tbmux.SummaryWriter(sys.argv[1], flush_secs=1), tbmux.get_logger(sys.argv[1])
    step = 0
    while step < 3 or not os.path.exists("stop"):
        writer.add_scalar("x", step, step)
        writer.add_audio("clip", torch.zeros(99), step)
        step += 1
        time.sleep(0.1)
    log.info("logged %d", step)
    writer.close()
"""


def test_two_ranks_come_whole_through_an_outage_and_throttling(s3, run, serve):
    rank, pipes = script(RANK), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        background(*rank, URL, env={"RANK": 0, "WORLD_SIZE": 2}, **pipes) as first,
        background(*rank, URL, env={"RANK": 1, "WORLD_SIZE": 2}, **pipes) as second,
        background(*TBMUX, "merge", URL, "--out", run, "--follow") as follower,
    ):
        eventually(lambda: {"clip/rank0", "clip/rank1"} <= set(streams.shown(run)), 120)
        s3.moods = ["throttled", "answer lost"] * 6
        eventually(lambda: not s3.moods)
        s3.mood = "down"
        time.sleep(8)
        Path("stop").touch()  # so that close() is called during the outage
        time.sleep(2)
        s3.mood = "up"
        outputs = [process.communicate(timeout=120) for process in (first, second)]
        counts = [int(out.split()[-1]) for out, _ in outputs]
        eventually(lambda: [len(streams.shown(run)[f"clip/rank{r}"]) for r in range(2)] == counts)
        follower.terminate()
        assert (first.returncode, second.returncode, follower.wait(60)) == (0, 0, 0)
    assert "".join(err for _, err in outputs).count(f"tbmux merge {URL} --out DIR --follow") == 1

    [server] = serve(run, ["rust"])
    for number, count in enumerate(counts):
        eventually(lambda: server.scalars(f"workers/x/rank{number}") == curve(range(count)))
    assert "replaced" not in cli_process("merge", URL, "--out", run).stdout
    assert len(cli_process("export", URL).stdout.splitlines()) == 1 + sum(counts)
    assert cli_process("logs", URL).stdout.count("INFO logged") == 2
    report = json.loads(cli_process("status", URL, "--json").stdout)
    assert [rank["state"] for rank in report["ranks"]] == ["finished"] * 2
    assert "--out DIR" in cli_process("merge", URL, status=1).stderr


def test_a_resume_replaces_the_overlap(s3, run):
    source = """
        import sys, tbmux
        with tbmux.SummaryWriter(sys.argv[1]) as writer:
            for step in map(int, sys.argv[2:]):
                writer.add_scalar("x", step, step)
                writer.flush()
    """
    python(source, URL, 0, 2, 4, 6, 8)
    python(source, URL, 3, 5)
    cli_process("merge", URL, "--out", run)
    assert streams.shown(run) == {"x": curve([0, 2, 3, 5])}


def test_a_merge_asks_for_what_is_new_and_not_for_every_upload(s3, run):
    source = """
        import sys, tbmux
        with tbmux.SummaryWriter(sys.argv[1]) as writer:
            for step in range(206):
                writer.add_scalar("x", step, step)
                writer.flush()
                if step in (2, 3, 202, 203):
                    print(flush=True)
                    input()
    """
    counts, pipes = [], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with background(*script(source), URL, **pipes) as job:
        while job.stdout.readline():
            s3.requests.clear()
            cli_process("merge", URL, "--out", run)
            counts.append(len(s3.requests))
            print(file=job.stdin, flush=True)
    assert counts[3] < 2 * counts[1] < 60  # at three names to a page, listing all takes 68
    cli_process("merge", URL, "--out", run)
    assert streams.shown(run) == {"x": curve(range(206))}


def test_an_exit_without_close_uploads_the_rest(s3):
    source = f"import tbmux\ntbmux.capture_console({URL!r})\nprint('unfinished', end='')\n1 / 0"
    python(source, status=1)
    saved = cli_process("logs", URL).stdout
    assert ("ZeroDivisionError" in saved, "unfinished" in saved) == (True, True)


def test_refused_credentials_and_an_empty_prefix_are_named(s3, run):
    assert "looked for" in cli_process("merge", URL, "--out", run, status=1).stderr
    s3.mood = "refused"
    for command in (["merge", URL, "--out", run], ["status", URL]):
        assert "Check the credentials" in cli_process(*command, status=1).stderr
    source = f"import tbmux\ntbmux.get_logger({URL!r}).info('training goes on')"
    assert python(source).stderr.count("Check the credentials") == 1


def test_a_missing_driver_is_named(s3):
    source = "import sys, tbmux; sys.modules['s3fs'] = None; tbmux.get_logger(sys.argv[1])"
    assert "pip install s3fs" in python(source, URL, status=1).stderr
    assert "knows no storage" in cli_process("status", "nope://run", status=1).stderr
