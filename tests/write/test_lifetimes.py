"""Threads, forks, pickles, exits and kills."""

import pickle
import shutil
import signal
import threading
from pathlib import Path

import pytest
import torch

import tbmux
from tbmux._merge.merger import Merger
from tests.support import streams
from tests.support.processes import background, eventually, python, script
from tests.support.quick import only_long
from tests.support.ranks import curve

OFF = {"TBMUX_AUTO_MERGE": "0"}


def merged(run):
    tbmux.merge(run)
    return streams.shown(run)


def test_threads_share_a_writer_and_one_file(run):
    writer = tbmux.SummaryWriter(run, auto_merge=False)

    def log(name):
        for step in range(6000):
            writer.add_scalar(name, float(step), step)
            if step % 1000 == 0:
                writer.add_audio(f"{name}/clip", torch.zeros(9), step)
                writer.flush()

    threads = [threading.Thread(target=log, args=[name]) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    writer.close()
    shown = merged(run)
    assert [(shown[name], len(shown[f"{name}/clip"])) for name in "abcd"] == [
        (curve(range(6000)), 6)
    ] * 4
    assert len(streams.rank_files(run)) == 1


def test_closing_while_another_thread_logs_loses_nothing(run):
    writer = tbmux.SummaryWriter(run, auto_merge=False)

    def log():
        for step in range(20000):
            writer.add_scalar("x", float(step), step)
            if step % 100 == 0:
                writer.add_histogram("h", torch.ones(1), step)

    thread = threading.Thread(target=log)
    thread.start()
    while thread.is_alive():
        writer.close()
    writer.close()
    shown = merged(run)
    assert (shown["x"], len(shown["h"])) == (curve(range(20000)), 200)


def test_reopening_or_a_second_writer_is_no_new_launch(run, monkeypatch):
    monkeypatch.setenv("TBMUX_LAUNCH", "job")
    options = {"world_size": 2, "purge_step": 0, "auto_merge": False}
    writers = [tbmux.SummaryWriter(run, rank=rank, **options) for rank in range(2)]
    for writer in writers:
        for step in range(4):
            writer.add_scalar("x", step, step)
            writer.add_scalar("y", step, step)
        writer.close()
    writers[0].add_scalar("x", 13, 3)
    with tbmux.SummaryWriter(run, rank=0, **options) as second:
        second.add_scalar("x", 12, 2)
    pickle.loads(pickle.dumps(second)).add_scalar("z", 1, 1)
    writers[0].close()
    shown = merged(run)
    assert shown["workers/x/rank0"] == [(0, 0), (1, 1), (2, 12)]
    assert shown["workers/x/rank1"] == shown["workers/y/rank0"] == curve(range(4))
    assert shown["z"] == [(1, 1)]


def test_a_new_purge_step_takes_back_the_processs_own_points(run):
    for purge_step, steps in [(None, range(5)), (2, [3])]:
        with tbmux.SummaryWriter(run, purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("x", step, step)
                writer.add_image(f"after {purge_step}", torch.zeros(1, 1, 1), step)
    assert streams.shown(run)["x"] == curve([0, 1, 3])
    assert streams.steps(run, "after None") == [0, 1]


def test_a_run_that_is_deleted_under_the_writer_starts_again(run):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_scalar("old", 1)
        writer.flush()
        shutil.rmtree(run)
        writer.add_scalar("new", 2)
    assert streams.shown(run) == {"new": [(0, 2)]}


def test_a_relative_directory_stays_where_it_was(tmp_path, monkeypatch):
    writer = tbmux.SummaryWriter("here")
    monkeypatch.chdir(tmp_path / "here")
    writer.add_scalar("x", 1)
    writer.close()
    assert streams.shown(tmp_path / "here") == {"x": [(0, 1)]}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", only_long("forkserver")])
def test_a_child_saves_all_its_calls_and_none_of_its_parents(run, method):
    result = python(
        """
        import multiprocessing, sys, torch, tbmux

        def child(writer):
            for step in range(11):
                writer.add_scalar("child", float(step), step)
                writer.add_audio("clip", torch.zeros(99), step)

        if __name__ == "__main__":
            writer = tbmux.SummaryWriter(sys.argv[1])
            for step in range(3):
                writer.add_scalar("parent", float(step), step)
            process = multiprocessing.get_context(sys.argv[2]).Process(target=child, args=[writer])
            process.start()
            process.join()
            writer.add_scalar("parent", 3.0, 3)
        """,
        run,
        method,
    )
    shown = streams.shown(run)
    assert (shown["parent"], shown["child"], len(shown["clip"])) == (
        curve(range(4)),
        curve(range(11)),
        11,
    )
    assert (len(streams.rank_files(run)), tbmux.merge(run)[0].replaced, result.stderr) == (2, 0, "")


@pytest.mark.slow
def test_a_persistent_worker_does_not_keep_points_back_since_it_will_be_killed(run):
    source = """
        import sys, time, torch, tbmux
        from tbmux._writer.core import recorder, sinks

        recorder._TURN_SECONDS = sinks.FileSink.batch_seconds = 3600  # no write comes by itself
        writer = tbmux.SummaryWriter(sys.argv[1], flush_secs=3600)

        class Data(torch.utils.data.Dataset):
            def __getitem__(self, index):
                time.sleep(0.02)
                writer.add_scalar("seen", float(index), index)
                writer.add_audio("clip", torch.zeros(9), index)
                return index

        loader = torch.utils.data.DataLoader(
            Data(), sampler=range(8), num_workers=2, persistent_workers=True,
            multiprocessing_context="fork",
        )
        list(loader)
        time.sleep(3600)
    """
    with background(*script(source), run):
        eventually(lambda: sorted(streams.logged_tags(run)) == ["clip"] * 8 + ["seen"] * 8)


@pytest.mark.slow
def test_data_loader_workers_join_their_rank(run):
    python(
        """
        import sys, torch, tbmux

        writer = tbmux.SummaryWriter(sys.argv[1])

        class Data(torch.utils.data.Dataset):
            def __getitem__(self, index):
                writer.add_scalar("seen", float(index), index)
                return index

        for epoch in ([4, 5, 6, 7], [0, 1, 2, 3]):
            forked = {"num_workers": 2, "multiprocessing_context": "fork"}
            list(torch.utils.data.DataLoader(Data(), sampler=epoch, **forked))
        """,
        run,
        env={"RANK": 1, "WORLD_SIZE": 2},
    )
    assert streams.shown(run)["workers/seen/rank1"] == curve(range(8))
    assert tbmux.merge(run)[0].warnings == ()


@pytest.mark.slow
@pytest.mark.usual_gc
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("raise KeyError", 1), ("sys.exit(3)", 3)])
def test_an_exit_without_close_loses_nothing(run, ending, status):
    python(
        f"""
        import atexit, sys
        atexit.register(lambda: writer.add_scalar("last word", 1))  # runs after tbmux's own hook
        import torch, tbmux

        writer = tbmux.SummaryWriter(sys.argv[1])
        for step in range(3):
            writer.add_audio("clip", torch.rand(500_000), step)
        {ending}
        """,
        run,
        status=status,
    )
    assert streams.steps(run, "clip") == [0, 1, 2]
    assert merged(run)["last word"] == [(0, 1)]


@pytest.mark.slow
def test_after_flush_a_kill_loses_nothing(run):
    source = """
        import os, sys, torch, tbmux

        writer = tbmux.SummaryWriter(sys.argv[1])
        for step in range(20):
            writer.add_image("image", torch.rand(3, 300, 300), step)
            writer.add_scalar("x", float(step), step)
        writer.flush()
        os.kill(os.getpid(), 9)
    """
    python(source, run, status=-signal.SIGKILL, env=OFF)
    assert (merged(run)["x"], streams.steps(run, "image")) == (curve(range(20)), list(range(20)))


@pytest.mark.slow
def test_data_reaches_the_file_unasked_and_a_signal_handler_may_close(run):
    source = """
        import os, signal, sys, tbmux

        def on_signal(*_):
            writer.add_scalar("handled", 1)
            writer.close()
            os._exit(7)

        signal.signal(signal.SIGTERM, on_signal)
        writer = tbmux.SummaryWriter(sys.argv[1])
        writer.add_scalar("x", 1.0, 1)
        while not os.path.exists("busy"):
            pass
        while True:
            writer.add_text("text", "")
            writer.flush()
    """
    with background(*script(source), run, env=OFF) as job:
        eventually(
            lambda: (
                bool(streams.rank_files(run))
                and Merger(str(run)).merge()
                and "x" in streams.shown(run)
            )
        )
        Path("busy").touch()
        eventually(lambda: "text/text_summary" in merged(run))
        job.terminate()
        assert job.wait(60) == 7
    assert merged(run)["handled"] == [(0, 1)]
