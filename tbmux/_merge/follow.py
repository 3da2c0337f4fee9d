"""Keep runs merged while their jobs are writing."""

import time
from collections.abc import Callable
from typing import TypeVar

from tbmux._errors import TbmuxError
from tbmux._merge.merger import Merger
from tbmux._warnings import Warnings

BUSY_SECONDS, IDLE_SECONDS = 0.4, 1.5
"""The pause between passes grows from the first to the second while nothing is new."""

_CPU_SHARE = 0.15
_MAX_LAG_SECONDS = 3.0
_REPORT_SECONDS = 10.0
_STOP_POLL_SECONDS = 0.1

T = TypeVar("T")


class Follower:
    """Runs live passes, and gives each warning once."""

    def __init__(self, mergers: Callable[[], list[Merger]]) -> None:
        self._mergers = mergers
        self.warnings = Warnings()
        self._next_report = 0.0

    def _pass(self) -> bool:
        busy, report = False, time.monotonic() >= self._next_report
        for merger in self._attempt(self._mergers) or []:
            busy |= bool(self._attempt(lambda: merger.merge(live=True)))  # noqa: B023
            # Missing ranks and the like take some looking, so they are not reported every time.
            summary = self._attempt(merger.summary) if report else None
            for problem in summary.warnings if summary else merger.problems():
                self.warnings.once(problem)
        if report:
            self._next_report = time.monotonic() + _REPORT_SECONDS
        return busy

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
