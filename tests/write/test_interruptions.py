"""Signal handlers, exceptions, finalisers and forks that come in the middle of a call."""

import gc
import io
import itertools
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile

import tbmux
from tbmux._kinds.media import Media
from tbmux._writer.core import limits
from tbmux._writer.core.encoder import Encoder
from tbmux._writer.core.entries import PendingMedia
from tbmux._writer.process import forks
from tests.support import streams
from tests.support.processes import eventually, python
from tests.support.quick import STRIDE, by_length

pytestmark = pytest.mark.usual_gc

CORE = tuple(str(Path(tbmux.__file__).parent / "_writer" / name) for name in ("core", "process"))
CALLS = {
    "scalar": lambda writer: writer.add_scalar("call", 1.0, 1),
    "clip": lambda writer: writer.add_audio("call", np.zeros(9), 1),
    "flush": lambda writer: writer.flush(),
    "close": lambda writer: writer.close(),
}


def at_line(number, action, call):
    """Run `action` before the nth line of the core that `call` runs. Tell whether it came."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == number:
            action()
        return trace if frame.f_code.co_filename.startswith(CORE) else None

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return next(lines) > number


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("action", ["interrupt", "flush", "close"])
@pytest.mark.parametrize(
    ("call", "first"), [*((call, False) for call in CALLS), ("scalar", True), ("clip", True)]
)
def test_at_every_line_of_a_call(tmp_path, call, first, action, caplog):
    for line in itertools.count(step=STRIDE):
        run = tmp_path / str(line)
        writer, expected = tbmux.SummaryWriter(run, auto_merge=False), []
        if not first:
            writer.add_scalar("before", 1.0, 1)
            writer.flush()
            writer.add_audio("queued", np.zeros(9), 1)
            expected += ["before", "queued"]

        def handler():
            writer.add_scalar("handler", 1.0, 1)
            expected.append("handler")
            CALLS[action](writer)
            assert set(expected) <= set(streams.logged_tags(run))

        def whole_call():
            CALLS[call](writer)
            expected.extend(["call"] * (call in ("scalar", "clip")))

        reached = at_line(line, interrupt if action == "interrupt" else handler, whole_call)
        writer.add_scalar("after", 1.0, 1)
        writer.close()
        tags = streams.logged_tags(run)
        if "call" in tags and "call" not in expected:  # a call that was cut short may count
            tags.remove("call")
        assert sorted(tags) == sorted([*expected, "after"]), line
        if not reached:
            break
    assert (line > 2, caplog.messages) == (True, [])


@pytest.mark.parametrize("thread", ["tbmux-store", "tbmux-encode"])
def test_a_finaliser_may_log_flush_and_close_in_one_of_our_threads(run, thread, caplog):
    writer, finalised_in = tbmux.SummaryWriter(run, auto_merge=False), []
    returned = threading.Event()

    class Evaluator:
        def __del__(self):
            writer.add_audio("last", np.zeros(9))
            writer.flush()
            writer.close()
            finalised_in.append(threading.current_thread().name)

    class Finalises:
        def __float__(self):
            returned.wait(60)  # a call that the close overtook would open the writer again
            Evaluator()  # in no cycle, or another thread's collection could get to it first
            return 1.0

    recorder = writer._outlet.open()
    if thread == "tbmux-store":
        recorder.add_scalar("x", Finalises(), 0, 0.0)
    else:
        recorder.add(PendingMedia.of("x", 0.0, 0, Media(0, lambda *_: float(Finalises()) and b"")))
    returned.set()
    eventually(lambda: finalised_in == [thread] and not recorder.is_active(), 10)
    assert ("last" in streams.logged_tags(run), caplog.messages) == (True, [])


def test_a_clip_that_a_close_overtakes_counts_as_logged_after_it(run, monkeypatch, caplog):
    writer, submit = tbmux.SummaryWriter(run, auto_merge=False), Encoder.submit
    writer.add_scalar("before", 1.0, 1)

    def submit_then_close(encoder, job):
        submit(encoder, job)
        eventually(lambda: job.record is not None)
        writer.close()

    monkeypatch.setattr(Encoder, "submit", submit_then_close)
    writer.add_audio("overtaken", np.zeros(9), 1)
    eventually(lambda: streams.logged_tags(run) == ["before", "overtaken"])
    writer.close()
    assert (len(streams.rank_files(run)), caplog.messages) == (2, [])


def test_dict_makes_a_whole_copy_even_if_a_collection_changes_the_original():
    shared, thresholds = {"always": 0}, gc.get_threshold()

    def change(phase, _):
        if phase == "start" and not shared.pop("at times", None):
            shared["at times"] = 1

    gc.callbacks.append(change)
    gc.set_threshold(7, 10**6, 10**6)
    try:
        copies = [dict(shared) for _ in range(5000)]
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(change)
    assert {(len(copy), len([*copy])) for copy in copies} == {(1, 1), (2, 2)}


def test_a_logging_handler_that_blocks_does_not_keep_data_from_the_file(run, caplog):
    handler = logging.NullHandler()
    handler.handle = lambda record: released.wait(60)
    released, writer = threading.Event(), tbmux.SummaryWriter(run, auto_merge=False)
    logging.getLogger("tbmux").addHandler(handler)
    try:
        writer.add_audio("too loud", np.full(9, 2.0))
        writer.close()
        assert streams.logged_tags(run) == ["too loud"]
    finally:
        released.set()
        logging.getLogger("tbmux").removeHandler(handler)
    eventually(lambda: "'too loud' has samples" in caplog.text)


def test_an_encoder_that_hangs_holds_neither_scalars_nor_close(run, monkeypatch, caplog):
    monkeypatch.setattr(limits, "ENCODE_SECONDS", 0.1)
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.5)
    released, writer = threading.Event(), tbmux.SummaryWriter(run, auto_merge=False, flush_secs=0)
    stuck = Media(0, lambda *_: released.wait(60) and b"")
    writer._outlet.open().add(PendingMedia.of("video", 0.0, 0, stuck))
    writer.add_scalar("x", 1.0, 1)
    eventually(lambda: streams.logged_tags(run) == ["x"])
    for tag in "yz":
        writer.add_scalar(tag, 1.0, 1)
        writer.flush()
    assert streams.logged_tags(run) == ["x", "y", "z"]
    writer.close()
    released.set()
    slow, unsaved = caplog.messages
    assert ("encoding 'video' has taken over" in slow, "1 more are not" in unsaved) == (True, True)


def test_a_flush_in_the_middle_of_soundfiles_open_does_not_wait_for_its_lock(run, monkeypatch):
    monkeypatch.setattr(limits, "ENCODE_SECONDS", 10)
    writer, stored = tbmux.SummaryWriter(run, audio_format="flac", auto_merge=False), []
    soundfile.write("a.wav", np.zeros(9), 8000)

    class Interrupted(io.BytesIO):
        def readinto(self, buffer):  # libsndfile calls this while it opens the file
            if not stored:
                writer.add_audio("clip", np.zeros(9))
                writer.flush()
                stored.append(streams.logged_tags(run))
            return super().readinto(buffer)

    soundfile.read(Interrupted(Path("a.wav").read_bytes()))
    assert stored == [["clip"]]


class LibraryLock:
    """Makes soundfile hold a lock for a while, as it really does for a moment."""

    def __init__(self, monkeypatch, meanwhile):
        self.lock, write = threading.Lock(), soundfile.SoundFile.write

        def slow_write(*arguments, **options):
            with self.lock:
                meanwhile()
                write(*arguments, **options)

        monkeypatch.setattr(soundfile.SoundFile, "write", slow_write)

    def is_free_in_a_child(self):
        if (pid := os.fork()) == 0:
            os._exit(self.lock.locked())
        return os.waitpid(pid, 0)[1] == 0


def test_no_fork_inherits_a_lock_that_an_encoder_holds(run, monkeypatch):
    library = LibraryLock(monkeypatch, lambda: time.sleep(0.02))
    with tbmux.SummaryWriter(run, audio_format="flac") as writer:
        for step in range(5):
            writer.add_audio("clip", np.zeros(9), 2 * step)
            writer.add_audio("clip", np.zeros(9), 2 * step + 1)
            assert library.is_free_in_a_child()
    assert streams.steps(run, "clip") == list(range(10))


def test_a_fork_gives_up_on_a_thread_that_is_stuck(caplog):
    entered, released = threading.Event(), threading.Event()

    def stuck():
        with forks.held_off(0.1):
            entered.set()
            released.wait(60)

    thread = threading.Thread(target=stuck)
    thread.start()
    entered.wait(60)
    if (pid := os.fork()) == 0:
        os._exit(0)
    assert (os.waitpid(pid, 0)[1], thread.is_alive()) == (0, True)
    released.set()
    assert "a thread of tbmux is stuck" in caplog.text


@pytest.mark.parametrize("action", ["make a writer", "flush"])
def test_a_finaliser_in_a_thread_for_which_a_fork_waits(run, action, monkeypatch, caplog):
    monkeypatch.setattr(forks, "PATIENCE_SECONDS", 5)
    writer, entered = tbmux.SummaryWriter(run, auto_merge=False), threading.Event()
    writer.add_scalar("before", 1.0, 1)

    def in_another_library():
        with forks.held_off():
            entered.set()
            eventually(lambda: bool(forks._forks))
            writer.add_scalar("finaliser", 1.0, 1)
            writer.flush() if action == "flush" else tbmux.SummaryWriter(run)
            entered.clear()

    thread = threading.Thread(target=in_another_library)
    thread.start()
    entered.wait(60)
    if (pid := os.fork()) == 0:
        os._exit(entered.is_set())
    assert os.waitpid(pid, 0)[1] == 0, "the fork has given up on the thread"
    thread.join()
    writer.close()
    assert (streams.logged_tags(run), caplog.messages) == (["before", "finaliser"], [])


@pytest.mark.parametrize("action", ["flush", "interrupt"])
def test_a_signal_that_comes_while_a_fork_waits(run, monkeypatch, action):
    writer, handled = tbmux.SummaryWriter(run, audio_format="flac", auto_merge=False), []

    def signal_the_fork():
        eventually(lambda: bool(forks._forks))
        os.kill(os.getpid(), signal.SIGUSR1)
        eventually(lambda: bool(handled))

    def handler(*_):
        handled.append("signal")
        interrupt() if action == "interrupt" else writer.flush()
        handled.append(streams.logged_tags(run))

    library = LibraryLock(monkeypatch, signal_the_fork)
    before = signal.signal(signal.SIGUSR1, handler)
    ctrl_c = signal.signal(signal.SIGINT, lambda *_: handled.append("ctrl-c"))
    try:
        writer.add_audio("clip", np.zeros(9))
        eventually(library.lock.locked)
        assert library.is_free_in_a_child()
        eventually(lambda: handled == ["signal", ["clip"] if action == "flush" else "ctrl-c"])
    finally:
        signal.signal(signal.SIGUSR1, before)
        signal.signal(signal.SIGINT, ctrl_c)


@pytest.mark.slow
def test_data_loader_workers_read_audio_while_clips_are_being_encoded(run):
    source = """
        import sys, numpy, soundfile, torch, tbmux

        class Speech(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return soundfile.read("a.wav")[0]

        soundfile.write("a.wav", numpy.zeros(1600), 16000)
        writer = tbmux.SummaryWriter(sys.argv[1], audio_format="flac")
        for epoch in range(int(sys.argv[2])):
            forked = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 30}
            list(torch.utils.data.DataLoader(Speech(), sampler=[0, 1], **forked))
            for number in range(16):
                writer.add_audio(f"val/{number}", torch.zeros(999), epoch)
    """
    epochs = by_length(usual=20, long=60)
    assert python(source, run, epochs).stderr == ""
    assert streams.steps(run, "val/15") == list(range(epochs))


@pytest.mark.slow
def test_a_finaliser_may_log_when_no_thread_can_run_any_more(run):
    source = """
        import atexit, sys, numpy
        atexit.register(lambda: last.writer.add_audio("hook", last.clip))  # runs after tbmux's
        import tbmux

        class Last:
            def __init__(self):
                self.writer, self.clip = tbmux.SummaryWriter(sys.argv[1]), numpy.zeros(9)
                self.writer.add_audio("first", self.clip)

            def __del__(self, is_finalizing=sys.is_finalizing):
                assert is_finalizing()
                self.writer.add_scalar("scalar", 1.0, 1)
                self.writer.add_audio("clip", self.clip)

        last = Last()
    """
    assert python(source, run).stderr == ""
    assert streams.logged_tags(run) == ["first", "hook", "scalar", "clip"]


@pytest.mark.slow
def test_a_hook_that_runs_after_ours_is_merged_if_it_closes(run):
    source = """
        import atexit, sys
        atexit.register(lambda: (writer.add_scalar("x", 2.0, 2), writer.close()))
        import tbmux

        writer = tbmux.SummaryWriter(sys.argv[1])
        writer.add_scalar("x", 1.0, 1)
    """
    assert python(source, run).stderr == ""
    assert streams.shown(run) == {"x": [(1, 1), (2, 2)]}


def test_an_exit_that_a_handler_asks_for_while_a_fork_waits_takes_effect():
    source = """
        import os, signal, sys, time
        from tbmux._writer.process import forks, threads

        def encode():
            with forks.held_off():
                entered.ring()
                while not forks._forks:
                    time.sleep(0.01)
                os.kill(os.getpid(), signal.SIGTERM)
                handled.wait(60)

        entered, handled = threads.Bell(), threads.Bell()
        signal.signal(signal.SIGTERM, lambda *_: (handled.ring(), sys.exit(7)))
        threads.start("encode", encode)
        entered.wait(60)
        if os.fork() == 0:
            os._exit(0)
        for step in range(3000):
            time.sleep(0.01)
    """
    assert python(source, status=7).stderr == ""
