"""Merge inside the job's own process, while a caller waits for it. The keep thread does this."""

import time
from typing import TYPE_CHECKING

from tbmux._errors import TbmuxError
from tbmux._writer.process import forks

if TYPE_CHECKING:
    from tbmux._merge.merger import Merger


class OwnMerge:
    """Keeps the run in memory from one pass to the next. A pass raises once it is overdue."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._merger: Merger | None = None
        self._deadline = 0.0

    def catch_up(self, deadline: float) -> None:
        """Publish all that has been written so far."""
        with forks.held_off():
            self._merger_until(deadline).merge(live=True)

    def finish(self, deadline: float) -> list[str]:
        """Make the job's last pass, and return the warnings."""
        with forks.held_off():
            from tbmux._merge import shortcut

            try:
                if shortcut.publish(self._run):
                    return []
                merger = self._merger_until(deadline)
            except shortcut.RacedError:
                self.forget()
                merger = self._merger_until(deadline, rebuild=True)
            merger.merge()
            return merger.warnings()

    def _merger_until(self, deadline: float, *, rebuild: bool = False) -> "Merger":
        from tbmux._merge.merger import Merger  # a process that never merges does without it

        self._deadline = deadline
        self._merger = self._merger or Merger(
            self._run, rebuild=rebuild, automatic=True, paced=False, progress=self._between_steps
        )
        return self._merger

    def forget(self) -> None:
        """Free the memory."""
        self._merger = None

    def _between_steps(self, *_: object) -> None:
        forks.let_through()
        if time.monotonic() > self._deadline:
            raise TbmuxError("it takes too long")
