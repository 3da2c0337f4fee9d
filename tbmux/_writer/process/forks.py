"""Keep a fork from copying a lock that one of tbmux's threads holds.

A fork copies every lock but only the thread that forks. If another thread is inside
`soundfile.write` at that moment, soundfile's lock stays taken in the child for good, and a
DataLoader worker that reads a WAV file hangs. Imports, `logging`, stderr and S3 clients have such
locks too, and we cannot know them all.

So our threads call other libraries only inside `held_off()`. A fork waits until they have left
those blocks, and they enter none until the fork is over. There is no lock here, since a signal
handler could interrupt its holder. Each side first announces itself and then looks for the other,
so at least one of them sees the other. If both do, the thread gives way.
"""

import _thread
import concurrent.futures.thread  # noqa: F401 - see the end of this file
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from threading import get_ident

from tbmux._warnings import warn_once

PATIENCE_SECONDS = 15.0

_POLL_SECONDS = 0.0005
_FORK_SECONDS = 5.0
_MAX_INTERRUPTIONS = 10
_STUCK = (
    "this process forks while a thread of tbmux is stuck, in storage or in an encoder. If the "
    "child hangs, start it with 'spawn', as in DataLoader(multiprocessing_context=...)."
)

_blocks: dict[int, float] = {}
"""For each thread inside `held_off`: the time at which forks stop waiting for it."""
_forks: dict[int, float] = {}
"""For each thread about to fork: the time at which that lapses, if an exception skips its hook."""
_raised: dict[int, BaseException] = {}
"""What a signal handler raised, as with `sys.exit()`, while a thread was waiting to fork."""


def is_held_off() -> bool:
    """Tell whether a fork would wait for the calling thread."""
    return get_ident() in _blocks


@contextlib.contextmanager
def held_off(seconds: float | None = None, *, give_way: bool = True) -> Iterator[None]:
    """Make forks wait for this block, until it has run for `seconds`. Blocks may nest.

    A thread that works for one inside a block must not `give_way` to a fork that is waiting: the
    three would wait for each other.
    """
    if is_held_off():
        yield
        return
    try:
        _blocks[get_ident()] = time.monotonic() + (seconds or PATIENCE_SECONDS)
        if give_way:
            let_through(seconds)
        yield
    finally:
        _blocks.pop(get_ident(), None)


def let_through(seconds: float | None = None) -> None:
    """At a point in a long block where no lock is held, let forks pass, and start a new clock."""
    me = get_ident()
    while True:
        now = time.monotonic()
        _blocks[me] = now + (seconds or PATIENCE_SECONDS)
        if all(now > lapse for thread, lapse in dict(_forks).items() if thread != me):
            return
        del _blocks[me]
        time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def waiting_for_threads() -> Iterator[None]:
    """Let our threads work while a signal handler that has interrupted a fork waits for them."""
    interrupted = _forks.pop(get_ident(), None) is not None
    try:
        yield
    finally:
        # The fork may hold `logging`'s lock by now, and a thread that warns may be waiting for
        # that. So reaching a deadline here does not show that anything is stuck.
        if interrupted:
            _wait_for_blocks()


def _wait_for_blocks() -> bool:
    """Announce a fork, and tell whether all threads have left their blocks in time."""
    me = get_ident()
    while True:
        now = time.monotonic()
        _forks[me] = now + _FORK_SECONDS
        deadlines = [deadline for thread, deadline in dict(_blocks).items() if thread != me]
        if all(now > deadline for deadline in deadlines):
            return not deadlines
        time.sleep(_POLL_SECONDS)


def _before_fork() -> None:
    """Wait, whatever a signal handler raises: Python would ignore the exception, and fork."""
    for _ in range(_MAX_INTERRUPTIONS):
        try:
            if not _wait_for_blocks():
                warn_once(_STUCK)
            return
        except KeyboardInterrupt:
            _thread.start_new_thread(_interrupt_after_fork, (get_ident(),))
        except BaseException as error:  # noqa: BLE001 - raised again after the fork
            _raised[get_ident()] = error


def _interrupt_after_fork(forker: int) -> None:
    time.sleep(0.05)
    while time.monotonic() < _forks.get(forker, 0.0):
        time.sleep(0.05)
    _thread.interrupt_main()


def _after_fork_in_parent() -> None:
    _forks.pop(get_ident(), None)
    if (error := _raised.pop(get_ident(), None)) is not None:

        def raise_it(*_: object) -> None:
            raise error

        # A hook cannot raise into the code that forks, but a trace function can, at that code's
        # next line. Python then turns tracing off again.
        sys._getframe(1).f_trace = raise_it  # noqa: SLF001
        sys.settrace(lambda *_: None)


def _after_fork_in_child() -> None:
    _blocks.clear()
    _forks.clear()
    _raised.clear()


# Hooks run before a fork from the last registered to the first. Those of `logging` and
# `concurrent.futures` take locks that our threads may need in order to finish a block, so both
# have been imported by now.
os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
