"""Keep runs merged while their jobs are writing."""

import time
from collections.abc import Callable
from typing import TypeVar

from tbmux._backoff import Backoff
from tbmux._errors import TbmuxError
from tbmux._merge.merger import Merger
from tbmux._merge.rebuilds import NoRoomError
from tbmux._storage import local
from tbmux._warnings import Warnings

BUSY_SECONDS, IDLE_SECONDS = 0.4, 1.5
"""The pause between passes grows from the first to the second while nothing is new."""

_CPU_SHARE, _CHORE_SHARE = 0.15, 0.005
_MAX_LAG_SECONDS = 3.0
_REVIEW_SECONDS = 10.0
_STOP_POLL_SECONDS = 0.1
_MAX_RETRY_SECONDS = 120.0

T = TypeVar("T")


class _Chore:
    """Something whose cost grows with the run, and so is done only as often as it is cheap."""

    def __init__(self, least_seconds: float) -> None:
        self._least_seconds, self._due = least_seconds, 0.0

    def run(self, action: Callable[[], T]) -> T | None:
        if (began := time.monotonic()) < self._due:
            return None
        result = action()
        self._due = began + max(self._least_seconds, (time.monotonic() - began) / _CHORE_SHARE)
        return result


class Follower:
    """Runs live passes, and gives each warning once."""

    def __init__(
        self, find: Callable[[], list[Merger]], alert: Callable[[str], None] = lambda _: None
    ) -> None:
        """`alert` also gets whatever keeps a stream from being right until the user acts."""
        self._alert, self._retries = alert, dict[Merger, Backoff]()
        self._find, self._mergers = find, list[Merger]()
        self._search, self._review = _Chore(0.0), _Chore(_REVIEW_SECONDS)
        self.warnings = Warnings()

    def _pass(self) -> bool:
        busy = False
        found = self._attempt(lambda: self._search.run(self._find))
        self._mergers = found or self._mergers
        for merger in self._mergers:
            busy |= self._merge(merger)
            for problem in merger.problems():
                self.warnings.once(problem)
        self._attempt(lambda: self._review.run(self._warn_of_everything))
        return busy

    def _merge(self, merger: Merger) -> bool:
        """Make a pass. One that has filled the disk, or was refused, is not repeated at once."""
        retries = self._retries.setdefault(merger, Backoff(2 * BUSY_SECONDS, _MAX_RETRY_SECONDS))
        if not retries.may_try():
            return False
        try:
            busy = merger.merge(live=True)
        except (OSError, TbmuxError) as error:
            self._complain(error)
            if isinstance(error, TbmuxError) or error.errno in local.NO_ROOM:
                retries.failed()
                self._alert(str(error))
            return False
        retries.succeeded()
        for problem in merger.undone():
            self._alert(problem)
        return busy

    def _complain(self, error: Exception) -> None:
        text = f"{str(error).rstrip('.')}. Trying again."
        self.warnings.once(text, topic="room" if isinstance(error, NoRoomError) else text)

    def _warn_of_everything(self) -> None:
        for merger in self._mergers:
            for warning in merger.warnings():
                self.warnings.once(warning)

    def _attempt(self, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except (OSError, TbmuxError) as error:
            self._complain(error)
            return None

    def run(self, stop: Callable[[], bool] = lambda: False) -> None:
        """Merge until `stop` says so."""
        pause = BUSY_SECONDS
        while True:
            before, began = time.process_time(), time.monotonic()
            pause = BUSY_SECONDS if self._pass() else min(pause * 1.5, IDLE_SECONDS)
            rest = (time.process_time() - before) * (1 / _CPU_SHARE - 1)
            # The longer a pass, the more has piled up meanwhile. Resting would only add to that.
            most = _MAX_LAG_SECONDS - 2 * (time.monotonic() - began)
            wake = time.monotonic() + max(min(max(pause, rest), most), _STOP_POLL_SECONDS)
            while time.monotonic() < wake:
                if stop():
                    return
                time.sleep(_STOP_POLL_SECONDS)
