"""Start, wake and wait for threads, from any code at any moment.

`threading`'s `Event` and `Condition` take a lock in Python code. A signal handler or a finaliser
that runs meanwhile can deadlock on it, and an exception can leave it taken. Here every change of
state is one call into C, and no lock is ever waited for without a deadline.
"""

import _thread
import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from tbmux import _warnings
from tbmux._writer.process import forks

T = TypeVar("T")

_START_SECONDS = _WARN_SECONDS = _RETRY_SECONDS = 1.0

_this_thread = threading.local()


class Bell:
    """Wakes one sleeper. A ring that comes before the sleep is remembered."""

    def __init__(self) -> None:
        self._silence = threading.Lock()
        self._silence.acquire()

    def ring(self) -> None:
        """End the current sleep, or else the next."""
        if self._silence.locked():
            with contextlib.suppress(RuntimeError):  # someone else has just rung
                self._silence.release()

    def wait(self, seconds: float) -> bool:
        """Sleep until a ring or for `seconds`, and tell whether there was a ring."""
        return self._silence.acquire(timeout=seconds)


def start(name: str, work: Callable[[], object]) -> bool:
    """Start a daemon thread. Return False if none can start, as while Python exits."""

    def run() -> None:
        _this_thread.is_ours = True
        work()

    def launch() -> None:
        # Thread.start() takes locks and waits with no deadline, so a bare thread calls it.
        try:
            threading.Thread(target=run, name=f"tbmux-{name}", daemon=True).start()
        except RuntimeError:
            run()

    if sys.is_finalizing():
        return False
    try:
        _thread.start_new_thread(launch, ())
    except RuntimeError:
        return False
    return True


def within(seconds: float, work: Callable[[], T]) -> T:
    """Run something that may hang, on a lost mount or a dead socket, without hanging with it.

    Returns what `work` returns, or raises what it raises, or raises TimeoutError and leaves it
    running.
    """
    results: list[T] = []
    errors: list[Exception] = []
    done, give_way = Bell(), not forks.is_held_off()

    def run() -> None:
        try:
            with forks.held_off(seconds, give_way=give_way):
                results.append(work())
        except Exception as error:  # noqa: BLE001 - raised again below
            errors.append(error)
        done.ring()

    if not start("deadline", run):
        return work()
    with forks.waiting_for_threads():
        done.wait(seconds)
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError(f"no answer within {seconds:g} s")


def is_ours() -> bool:
    """Tell whether tbmux has started the calling thread."""
    return getattr(_this_thread, "is_ours", False)


def may_wait() -> bool:
    """Tell whether the caller may wait for an `OnDemandThread`.

    It may not if it runs inside one, or inside `held_off`: the thread may be waiting for a fork.
    """
    return not (getattr(_this_thread, "must_not_wait", False) or forks.is_held_off())


def warn(message: str) -> None:
    """Warn. A logging handler may block, as anyone can hold its lock, but not our threads."""

    def say() -> None:
        _this_thread.must_not_wait = True  # a handler that saves the line must not wait for room
        _warnings.warn(message)

    if not is_ours():
        _warnings.warn(message)
    else:
        with contextlib.suppress(TimeoutError):
            within(_WARN_SECONDS, say)


warn_once = _warnings.Warnings(warn).once


class OnDemandThread:
    """A thread that exists while there is work, and takes one turn at a time.

    `turn` returns the seconds until it wants its next turn, or None to end the thread. No two
    turns ever overlap, so what only turns touch needs no lock.
    """

    def __init__(self, name: str, turn: Callable[[], float | None]) -> None:
        self._name, self._turn = name, turn
        self._bell = Bell()
        self._owner = threading.Lock()  # only ever tried, never waited for
        self.has_thread = False
        """False where no thread can start. Then `wake` takes the turn itself."""

    def is_running(self) -> bool:
        """Tell whether a thread is taking turns, or sleeping between two."""
        return self._owner.locked()

    def wake(self) -> None:
        """Have a turn begin after this moment."""
        self._bell.ring()
        if not self.is_running():
            # Of threads that are started together, all but one find that they are not the owner.
            started = Bell()
            if start(self._name, functools.partial(self._serve, started, has_thread=True)):
                started.wait(_START_SECONDS)
            else:
                self._serve(started, has_thread=False)

    def let_end(self, deadline: float, has_work: Callable[[], bool]) -> None:
        """Hurry the thread to its end, and wait for that, unless it has work."""
        while self.is_running() and not has_work() and time.monotonic() < deadline:
            self.wake()
            time.sleep(0.0005)

    def _serve(self, started: Bell, *, has_thread: bool) -> None:
        before = getattr(_this_thread, "must_not_wait", False)
        try:
            _this_thread.must_not_wait = True
            while self._owner.acquire(blocking=False):
                try:
                    self.has_thread = has_thread
                    started.ring()
                    self._take_turns()
                finally:
                    self._owner.release()
                if not self._bell.wait(0):  # whoever rang just now took this thread for running
                    break
        finally:
            _this_thread.must_not_wait = before
            started.ring()

    def _take_turns(self) -> None:
        self._bell.wait(0)
        while (pause := self._safe_turn()) is not None and self.has_thread:
            self._bell.wait(pause)

    def _safe_turn(self) -> float | None:
        try:
            return self._turn()
        except Exception as error:  # noqa: BLE001 - callers count on this thread, so it must live
            warn_once(
                f"the {self._name} thread failed, and tries again: {error!r}", topic=self._name
            )
            return _RETRY_SECONDS
