"""Keep runs merged while their jobs are writing."""

import functools
import time
from collections.abc import Callable
from typing import TypeVar

from tbmux._errors import TbmuxError
from tbmux._merge.merger import Merger
from tbmux._warnings import Warnings

BUSY_SECONDS, IDLE_SECONDS = 0.4, 1.5
"""The pause between passes grows from the first to the second while nothing is new."""

_CPU_SHARE, _CHORE_SHARE = 0.15, 0.005
_MAX_LAG_SECONDS = 3.0
_REVIEW_SECONDS = 10.0
_STOP_POLL_SECONDS = 0.1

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

    def __init__(self, find: Callable[[], list[Merger]]) -> None:
        self._find, self._mergers = find, list[Merger]()
        self._search, self._review = _Chore(0.0), _Chore(_REVIEW_SECONDS)
        self.warnings = Warnings()

    def _pass(self) -> bool:
        busy = False
        found = self._attempt(lambda: self._search.run(self._find))
        self._mergers = found or self._mergers
        for merger in self._mergers:
            busy |= bool(self._attempt(functools.partial(merger.merge, live=True)))
            for problem in merger.problems():
                self.warnings.once(problem)
        self._attempt(lambda: self._review.run(self._warn_of_everything))
        return busy

    def _warn_of_everything(self) -> None:
        for merger in self._mergers:
            for warning in merger.warnings():
                self.warnings.once(warning)

    def _attempt(self, action: Callable[[], T]) -> T | None:
        try:
            return action()
        except (OSError, TbmuxError) as error:
            self.warnings.once(f"{str(error).rstrip('.')}. Trying again.")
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
