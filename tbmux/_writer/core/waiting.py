"""The one place where a caller waits for a recorder's threads, and where that gets its deadline."""

import os
import time
from collections.abc import Callable

from tbmux._writer.core import limits
from tbmux._writer.core.storer import Storer
from tbmux._writer.process import forks, threads

_POLL_SECONDS = 0.002
_BELL_SECONDS = 0.05
_WATCH_SECONDS = 2.0


class Waiter:
    """Lets callers wait while the threads make progress, and no longer."""

    def __init__(self, storer: Storer, thread: threads.OnDemandThread) -> None:
        self._storer, self._thread = storer, thread
        self._pid = os.getpid()
        self._given_up_on: float | None = None  # `progress_at`, as of the last wait that gave up

    def wake(self) -> None:
        """Have the store thread take a turn."""
        # A signal handler or a finaliser may fork in the middle of a call. The rest of that call
        # then runs in the child too, where what is queued must not be stored a second time.
        if os.getpid() == self._pid:
            self._thread.wake()

    def may_wait(self) -> bool:
        """Tell whether the threads can work while this caller sleeps."""
        return threads.may_wait() and os.getpid() == self._pid

    def is_stalled(self, patience: float | None = None) -> bool:
        """Tell whether storage, or the encoder, has been stuck for too long."""
        storing = time.monotonic() - self._storer.outbox.progress_at
        encoder_is_stuck = self._storer.sequencer.overdue() is not None
        return storing >= (patience or limits.STALL_SECONDS) or encoder_is_stuck

    def has_given_up(self) -> bool:
        """Tell whether a wait has reached its deadline, and nothing has moved since."""
        return self._given_up_on == self._storer.outbox.progress_at

    def wait(
        self,
        done: Callable[[], bool],
        bell: threads.Bell | None = None,
        *,
        patience: float | None = None,
        at_least_until: float = 0.0,
        is_hopeless: Callable[[], bool] = bool,
    ) -> bool:
        """Sleep until `done`. Return False once there has been no progress for `patience`."""
        # A process that was suspended looks stalled too, until its threads have had time to run.
        watched_until = time.monotonic() + min(_WATCH_SECONDS, limits.STALL_SECONDS)
        pause, bell = _BELL_SECONDS if bell else _POLL_SECONDS, bell or threads.Bell()
        with forks.waiting_for_threads():
            while not done():
                if not self.may_wait() or is_hopeless():
                    return False
                now, progress_at = time.monotonic(), self._storer.outbox.progress_at
                sure = now >= at_least_until and (now >= watched_until or self.has_given_up())
                if sure and self.is_stalled(patience):
                    self._given_up_on = progress_at
                    return False
                if not bell.wait(pause) and not self._thread.is_running():
                    self.wake()
        return True
