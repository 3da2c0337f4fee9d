"""A job's life on real network file systems, each host with its own client and caches."""

import json
import signal
import time
from pathlib import Path

import pytest

from tbmux._format import names
from tests.support.cluster import Cluster, TensorBoard, obstacle
from tests.support.processes import JOBS, TBMUX, eventually, forking_torchrun, free_port
from tests.support.quick import LONG, by_length, only_long

RANKS, CHECKPOINT = range(4), 40
PAUSE_SECONDS = by_length(usual=4, long=30)  # the long one outlasts a lock and a heartbeat
PATIENCE = by_length(usual=90, long=240)  # after a pause, MooseFS may lock a file for 120 s


@pytest.fixture(params=["GlusterFS", only_long("MooseFS"), only_long("sshfs")])
def cluster(request):
    if reason := obstacle(request.param):
        pytest.skip(reason)
    with Cluster(request.param) as started:
        yield started


def launch(nodes, run, first):
    options = ["--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    job = [JOBS / "steered_job.py", run, first]
    return [
        node.start(*forking_torchrun(2, *options, f"--node-rank={number}"), *job)
        for number, node in enumerate(nodes)
    ]


def logged(first):
    """The step up to which all ranks have logged, in the launch that began at `first`."""
    return first + min(Path(f"steps-{first}-{rank}").stat().st_size for rank in RANKS)


def assert_shows(board, end, *, resumed, and_no_more=False):
    offsets = {f"workers/x/rank{rank}": rank for rank in RANKS}
    offsets |= {"x": 1.5, "workers/x/min": 0, "workers/x/max": 3}
    curve = [(s, s + CHECKPOINT * (resumed and s >= CHECKPOINT)) for s in range(end)]
    expected = {tag: [(s, value + offset) for s, value in curve] for tag, offset in offsets.items()}

    def check():
        shown = board.all_scalars().items()
        assert {tag: points if and_no_more else points[:end] for tag, points in shown} == expected

    eventually(check, PATIENCE, pause=0.5)


def assert_states(host, run, state, ranks=RANKS):
    def check():
        output = host.run(*TBMUX, "status", run, "--json")
        assert "Warning" not in output
        report = json.loads(output)
        assert [report["ranks"][rank]["state"] for rank in ranks] == [state] * len(ranks)
        return report

    return eventually(check, PATIENCE, pause=1)


def faults(report):
    return [f for f in report["findings"] if f["kind"] != "slow"]  # on a busy machine, one may be


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_two_nodes_through_a_kill_a_resume_and_a_pause_of_the_server(cluster):
    *nodes, viewer = cluster.boot("node0", "node1", "viewer")
    run = cluster.shared / "run"

    def generations():
        return cluster.on_a_new_host("ls", run).count("tfevents")

    first, board = launch(nodes, run, 0), TensorBoard(viewer, run)
    assert_shows(board, 5, resumed=False)
    # One of these is on another host than the automatic merge.
    mergers = [node.start(*TBMUX, "merge", run, "--follow") for node in nodes]
    assert_shows(board, logged(0) + 80, resumed=False)
    assert generations() == 1

    for node in first:
        node.send(signal.SIGKILL)
    assert_states(nodes[0], run, "dead", ranks=[0, 1])
    if LONG:  # from elsewhere, it takes 25 s of silence
        assert_states(viewer, run, "dead")

    second = launch(nodes, run, CHECKPOINT)
    assert_shows(board, CHECKPOINT + 10, resumed=True)
    after_the_resume = generations()
    assert after_the_resume <= 2  # a launch's end may clear away corrections

    with cluster.paused():
        before = logged(CHECKPOINT)
        time.sleep(PAUSE_SECONDS)
        eventually(lambda: logged(CHECKPOINT) >= before + 20, 20)  # training does not wait
    assert_shows(board, logged(CHECKPOINT) + 20, resumed=True)
    assert faults(assert_states(viewer, run, "running")) == []
    assert generations() == after_the_resume

    Path("stop").touch()
    for node in second:
        node.finish()
    end = logged(CHECKPOINT)
    assert_shows(board, end, resumed=True, and_no_more=True)
    report = assert_states(viewer, run, "finished")
    assert (report["step"], faults(report)) == (end - 1, [])

    for merger in mergers:
        merger.send(signal.SIGINT)
    outputs = [merger.finish() for merger in mergers] + [viewer.run(*TBMUX, "merge", run)]
    assert not [output for output in outputs if "Warning" in output]
    assert not [node.output for node in first + second if "tbmux:" in node.output]
    assert cluster.on_a_new_host("cat", run / names.HELPER_LOG) == ""
    assert generations() <= after_the_resume + 1
    assert_shows(board, end, resumed=True, and_no_more=True)
