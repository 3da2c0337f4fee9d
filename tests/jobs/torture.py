"""Do everything to a writer at once: `torture.py RUN SEED SECONDS cpu|gpu`.

Threads, signal handlers, finalisers and forked children all log, flush and close, while the main
thread is interrupted at random lines and storage is slow, writes short and fails. Each process
leaves a file `calls-PID.json` with the calls that it began, and those that returned.

With `gpu`, half of the data is on the simulated GPU, which hangs again and again. In the end it
fails, and the calls that begin from then on with data on it are listed as doomed.

The seed fixes what each actor chooses. How they interleave is up to the scheduler.
"""

import errno
import faulthandler
import gc
import io
import itertools
import json
import logging
import os
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import soundfile
import torch

import tbmux
from tbmux._storage import local
from tbmux._writer.core import limits

RUN, SEED, SECONDS = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
PARENT, PACKAGE = os.getpid(), str(Path(tbmux.__file__).parent)
CLIP, IMAGE = np.zeros(20_000, np.float32), np.zeros((3, 64, 64))
OPTIONS = {"auto_merge": SEED % 4 == 1, "audio_format": ["wav", "flac"][SEED % 2]}

gpu = None
if sys.argv[4] == "gpu":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.support import devices

    gpu = devices.start(simulated=True, queue=10**7)
    ON_GPU = [torch.tensor(each, device=gpu.device) for each in (1.0, 2.0, CLIP, IMAGE)]
    devices.check(gpu)

writer, handler = tbmux.SummaryWriter(RUN, **OPTIONS), tbmux.LogHandler(RUN)
numbers, begun, returned, doomed = itertools.count(), [], [], []
interruptible = stopping = listed = is_failing = False
handlers_running, forking = 0, set()


def log(dice, through=None):
    """Make one call that no other call equals."""
    kinds = ["scalar", "clip", "image", "text", "line", "timer"]
    kind = dice.choices(kinds, [12, 3, 1, 2, 2, 1])[0]
    tag, step, target = f"{kind}-{os.getpid()}", next(numbers), through or writer
    is_on_gpu = gpu and os.getpid() == PARENT and dice.random() < 0.5
    value, weight, clip, image = ON_GPU if is_on_gpu else (1.0, 2.0, CLIP, IMAGE)
    begun.append((tag, step))
    if listed:  # asked after the append, so a call is either in the list or never made
        return
    try:
        call(
            kind, target, tag, step, value, dice.choice([{}, {"weight": weight}]), clip, image, dice
        )
    except RuntimeError as error:
        assert is_failing and is_on_gpu and "device-side assert" in str(error)  # noqa: PT017, PT018
        return
    touches_gpu = kind == "timer" or (is_on_gpu and kind not in ("text", "line"))
    (doomed if is_failing and touches_gpu else returned).append((tag, step))


def call(kind, target, tag, step, value, options, clip, image, dice):
    if kind == "scalar":
        target.add_scalar(tag, value, step, **options)
    elif kind == "clip":
        target.add_audio(tag, clip, step)
    elif kind == "image":
        target.add_image(tag, image, step)
    elif kind == "timer":
        with target.timer(tag, step):
            pass
    elif kind == "text":
        target.add_text(tag, "a" * dice.choice([1, 60_000]), step)
    else:
        line = {"msg": f"{tag} {step}", "levelno": logging.INFO, "name": "torture"}
        handler.handle(logging.makeLogRecord(line))


def act(dice):
    for _ in range(dice.choice([1, 1, 1, 5, 40])):
        log(dice)
    dice.choices([lambda: None, writer.flush, writer.close], [10, 2, 1])[0]()


def leave_calls(then):
    """List the calls, and let no more begin.

    A finaliser may still be running in one of tbmux's threads: `gc.collect()` does not wait for
    a collection that another thread has begun.
    """
    global listed  # noqa: PLW0603
    calls = {"returned": [*returned], "doomed": [*doomed]}
    then()
    listed = True
    calls["begun"] = [*begun]
    Path(f"calls-{os.getpid()}.json").write_text(json.dumps(calls))


def fork(dice):
    """The child uses the libraries that our threads use, and ends as if it were killed."""
    seed = dice.random()
    if threading.get_ident() in forking:  # Python's own hooks deadlock on a fork within a fork
        return
    forking.add(threading.get_ident())
    pid = os.fork()
    forking.remove(threading.get_ident())
    if pid:
        assert os.waitpid(pid, 0)[1] == 0
        return
    try:
        begun.clear()
        returned.clear()
        doomed.clear()
        dice, file = random.Random(seed), io.BytesIO()
        soundfile.write(file, CLIP[:9], 8000, format="flac")
        for _ in range(3):
            act(dice)
        gc.disable()
        leave_calls(lambda: (writer.flush(), handler.flush()))
        os._exit(0)
    except BaseException:  # noqa: BLE001 - the child must not return into its parent's code
        traceback.print_exc()
        os._exit(1)


class Garbage:
    """Logs, through a writer of its own or the shared one, in whichever thread collects it."""

    def __init__(self, dice):
        self.dice, self.cycle, self.pid = random.Random(dice.random()), self, os.getpid()
        self.writer = tbmux.SummaryWriter(RUN, **OPTIONS) if dice.random() < 0.1 else writer

    def __del__(self):
        if self.pid == os.getpid():
            log(self.dice, self.writer)
            self.dice.choice([lambda: None, self.writer.flush, self.writer.close])()


def in_a_thread(dice):
    while not stopping:
        act(dice)
        if dice.random() < 0.2:
            Garbage(dice)
        if dice.random() < 0.01:
            fork(dice)
        time.sleep(dice.choice([0, 0.001, 0.03]))


def on_alarm(_, frame, dice=random.Random(f"{SEED} alarm")):  # noqa: B008
    global handlers_running  # noqa: PLW0603
    if frame.f_code is report_unraisable.__code__:  # Python would print an interrupt of that hook
        return
    if interruptible and dice.random() < 0.5:
        raise KeyboardInterrupt
    if handlers_running < 2:
        try:
            handlers_running += 1
            fork(dice) if dice.random() < 0.03 and not interruptible else act(dice)
        finally:
            handlers_running -= 1


def interrupt_at(line):
    lines = itertools.count()

    def trace(frame, event, _):
        # Just before and after that stretch, the alarm may fork while this still traces.
        if event == "line" and interruptible and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    return trace


def in_the_main_thread(dice):
    global interruptible, handlers_running  # noqa: PLW0603
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        try:
            try:
                sys.settrace(interrupt_at(dice.randrange(150)) if dice.random() < 0.5 else None)
                interruptible = True
                act(dice)
            finally:
                interruptible = False
        except KeyboardInterrupt:
            interruptible, handlers_running = False, 0
        sys.settrace(None)
        if dice.random() < 0.01:
            fork(dice)
        time.sleep(dice.choice([0, 0, 0.002]))


def trouble_the_gpu(dice):
    global is_failing  # noqa: PLW0603
    end = time.monotonic() + SECONDS * 0.8
    while time.monotonic() < end:
        gpu.kernel(dice.choices([0.001, 0.02, 0.9], [20, 10, 1])[0])
        time.sleep(0.06)
    is_failing = True
    # A failure also costs the timers that have not been read yet. So read those that must be kept.
    writer._outlet.open().leave_devices()
    gpu.hang()
    gpu.fail()
    for _ in range(30):
        log(dice)
    gpu.resume()


def bad_write(file, data, write=local.Appender.write, dice=random.Random(f"{SEED} disk")):  # noqa: B008
    time.sleep(dice.choices([0, 0.002, 0.1], [80, 18, 2])[0])
    # A flush does not outwait a failure, and the children rely on theirs.
    if dice.random() < 0.01 and os.getpid() == PARENT:
        raise OSError(dice.choice([errno.ENOSPC, errno.ESTALE]), "on purpose")
    return write(file, data[: dice.choice([len(data), len(data), len(data) // 2 + 1])])


def report_unraisable(event):
    if event.exc_type is not KeyboardInterrupt:  # that one has come in a finaliser
        sys.__unraisablehook__(event)


def main():
    global stopping  # noqa: PLW0603
    faulthandler.register(signal.SIGUSR2)  # for the watchdog
    sys.unraisablehook, local.Appender.write = report_unraisable, bad_write
    limits.MEDIA_BYTES, limits.RESERVE_BYTES = 2**21, 2**18
    sys.setswitchinterval([0.005, 0.0001, 0.00001][SEED % 3])
    gc.freeze()
    gc.set_threshold(50, 2, 2)
    threads = [
        threading.Thread(target=in_a_thread, args=[random.Random(f"{SEED} {n}")]) for n in range(3)
    ]
    if gpu:
        threads.append(threading.Thread(target=trouble_the_gpu, args=[random.Random(SEED)]))
        # Its longest kernels are hangs. What is logged meanwhile has to fit, or it is dropped.
        limits.DEVICE_SECONDS, limits.MEDIA_BYTES = 0.6, 2**27
    for thread in threads:
        thread.start()
    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.037)
    try:
        in_the_main_thread(random.Random(SEED))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        stopping = True
    for thread in threads:
        thread.join()
    while gc.collect():
        pass
    leave_calls(lambda: None)  # the rest is left to tbmux's exit hook


main()
