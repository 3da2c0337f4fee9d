"""See into a DataLoader's workers: how busy they are, and at which line.

A process that may start workers makes a *board*: a deleted file in memory. Each worker finds its
parent's board among that process's open files, and posts there where it is. This takes Linux.
"""

import contextlib
import functools
import json
import multiprocessing
import multiprocessing.util
import os
import random
import sys
import time
from typing import NamedTuple

from tbmux._writer.health import stacks
from tbmux._writer.health.stacks import Frame
from tbmux._writer.process import switches, threads

_PATH = "/dev/shm/tbmux-workers-{pid}"  # not a memfd, which many of conda's Pythons lack
_SLOTS, _SLOT_BYTES, _MAX_FRAMES = 251, 2**10, 4
_POST_SECONDS, _START_SECONDS = 0.2, 600.0


class Workers(NamedTuple):
    """What a process's workers are doing at one moment."""

    at_work: float = 0.0
    """The share of them that are fetching a batch. The others have filled their queues."""
    frames: tuple[Frame, ...] = ()
    """The innermost calls of the one that has been at its line for the longest."""


@functools.cache
def _board(pid: int) -> int | None:
    path = _PATH.format(pid=pid)
    with contextlib.suppress(OSError):
        board = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        return board
    return None


def prepare() -> None:
    """Make this process's board, for the workers that it starts from now on."""
    if switches.records_health():
        _board(os.getpid())


def look() -> Workers:
    """Read this process's board."""
    if (board := _board(os.getpid())) is None:
        return Workers()
    content, posts = os.pread(board, _SLOTS * _SLOT_BYTES, 0), []
    for at in range(0, len(content), _SLOT_BYTES):
        if content[at] == ord("["):
            # It may be half written, or left behind by a worker that has been killed.
            with contextlib.suppress(ValueError, OSError):
                since, pid, share, frames = json.loads(content[at : at + _SLOT_BYTES])
                os.kill(pid, 0)
                posts.append((since, share, frames))
    if not posts:
        return Workers()
    at_work = min(sum(share for _, share, _ in posts), 1.0)
    return Workers(at_work, tuple(Frame(*frame) for frame in min(posts)[2]))


def _is_worker() -> bool:
    target = getattr(multiprocessing.current_process(), "_target", None)
    return getattr(target, "__module__", "") == "torch.utils.data._utils.worker"


def _parents_board() -> int | None:
    if (parent := multiprocessing.parent_process()) is None:
        return None
    directory, board = f"/proc/{parent.pid}/fd", f"{_PATH.format(pid=parent.pid)} (deleted)"
    for name in os.listdir(directory):
        with contextlib.suppress(OSError):
            if os.readlink(f"{directory}/{name}").endswith(board):
                return os.open(f"{directory}/{name}", os.O_WRONLY)
    return None


def _fetching() -> list[Frame]:
    """Return the worker's own calls, or none while it is idle."""
    stack = stacks.described(stacks.main_frames())
    start = max(
        (at for at, frame in enumerate(stack) if frame.function == "_worker_loop"), default=0
    )
    stack = stack[start:]
    if len(stack) < 2 or stack[1].function != "fetch":
        return []
    return stack[: stacks.innermost_own(stack) + 1][-_MAX_FRAMES:]


def _slot_content(frames: list[Frame]) -> bytes:
    """Encode as many of the innermost calls as fit. An idle worker's slot is blank."""
    while frames:
        workers = sys.modules["torch.utils.data"].get_worker_info().num_workers
        post = json.dumps([time.monotonic(), os.getpid(), 1 / workers, frames])
        if len(post) <= _SLOT_BYTES:
            return post.ljust(_SLOT_BYTES).encode()
        frames = frames[1:]
    return b" " * _SLOT_BYTES


def _post() -> None:
    deadline = time.monotonic() + _START_SECONDS
    while multiprocessing.parent_process() is None and time.monotonic() < deadline:
        time.sleep(_POST_SECONDS)  # a spawned process does not know yet what it will be
    with contextlib.suppress(Exception):
        board, posted = _parents_board() if _is_worker() else None, None
        dice = random.Random()  # a fixed period could fall into step with the batches
        while board is not None:
            if (frames := _fetching()) != posted:
                posted = frames
                os.pwrite(board, _slot_content(frames), os.getpid() % _SLOTS * _SLOT_BYTES)
            time.sleep(_POST_SECONDS * dice.uniform(0.5, 1.5))


def _start_posting(_: object = None) -> None:
    is_being_spawned = getattr(multiprocessing.current_process(), "_inheriting", False)
    if switches.records_health() and (is_being_spawned or _is_worker()):
        threads.start("health", _post)


multiprocessing.util.register_after_fork(prepare, _start_posting)
_start_posting()
