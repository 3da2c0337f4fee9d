"""A process's part in a run's automatic merge: keep one helper running, and finish if last."""

import contextlib
import os
import random
import shlex
import sys
import time
from collections.abc import Callable

from tbmux._backoff import Backoff
from tbmux._errors import UndoneError
from tbmux._format import names
from tbmux._storage import local, receipt
from tbmux._storage.lock import Lock
from tbmux._storage.presence import Marker, Watcher
from tbmux._warnings import Warnings
from tbmux._writer.core.helper import HELPER
from tbmux._writer.core.own_merge import OwnMerge
from tbmux._writer.job import family
from tbmux._writer.job.remembered import Rank
from tbmux._writer.process import detached, switches, threads

START_SECONDS = 2.0
"""A writer that closes sooner than this starts no process."""
FINISH_SECONDS = 60.0
"""The longest that the last `close()` waits for the merge."""

_CHECK_SECONDS = 4.0
_RANKS_PER_CHECK = 64
_HELPER_EXIT_SECONDS = 10.0
_MAX_RETRY_SECONDS = 600.0

_dice = random.SystemRandom()  # the global generator belongs to the user's training


def is_allowed() -> bool:
    """Tell whether the environment leaves the automatic merge on."""
    return not switches.is_off("TBMUX_AUTO_MERGE")


class AutoMerge:
    """Belongs to the run's keep thread, except for `warn_unfinished`."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._own = OwnMerge(run)
        self._marker: Marker | None = None
        self._helper_lock = Lock(f"{run}/{names.HELPER_LOCK}")
        self._is_served = False  # by this process's helper
        self._next_check = self._next_touch = 0.0
        self._retries = Backoff(_CHECK_SECONDS, _MAX_RETRY_SECONDS)
        self._warn = Warnings(threads.warn).once

    def tend(self, rank: Rank) -> None:
        """Show that this process has an open writer, and keep the helper running."""
        now = time.monotonic()
        if self._marker is None:
            self._marker = Marker(self._run)
            self._next_check = now + START_SECONDS
            # A lone process has nobody to show that to but the helper.
            self._next_touch = now if rank.distributed else self._next_check
        if now >= self._next_touch:
            with contextlib.suppress(OSError):  # the check below, or the store thread, reports it
                self._marker.refresh()
                self._next_touch = now + _CHECK_SECONDS
        running = self.is_served()
        if now >= self._next_check and self._retries.may_try() and self._has_rank_files():
            # In a large job each rank looks more rarely.
            stretch = _dice.uniform(1, max(1, (rank.world_size or 1) / _RANKS_PER_CHECK))
            self._next_check = now + _CHECK_SECONDS * stretch
            if running:
                self._retries.succeeded()
            self._ensure_helper()

    def is_served(self) -> bool:
        """Tell whether this process's helper is still at work on the run."""
        progress = HELPER.progress(self._run) if self._is_served else "done"
        if progress == "failed":
            self._fail(f"its process failed; see {self._run}/{names.HELPER_LOG}")
        self._is_served = progress == "busy"
        return self._is_served

    def moved_to(self, run: str) -> "AutoMerge":
        """Return the merge of the directory that this run, with its marker, was renamed to."""
        moved = AutoMerge(run)
        moved._marker = self._marker and Marker(run, self._marker.name)
        self._next_touch = 0.0
        return moved

    def catch_up(self, deadline: float) -> None:
        """Bring the stream up to date now. If that fails, the helper will say why."""
        with contextlib.suppress(Exception):
            if self._has_rank_files():
                self._own.catch_up(deadline)

    def hand_over(self) -> None:
        """Show that this process has no open writer, and leave the last pass to the helper."""
        self._leave()
        self._own.forget()
        if self._has_rank_files():
            self._ensure_helper()

    def finish(self, deadline: float, *, merge: bool, failed: bool) -> None:
        """Show that this process has no open writer, and merge if no other has one.

        A rank that has `failed` cannot count on the others: its launcher is about to kill them.
        """
        try:
            # A helper on another host may see an old listing, so its receipt does not count.
            marker = self._marker.name if self._marker and self._helper_lock.is_taken_here() else ""
            self._leave()
            if merge and self._has_rank_files():
                self._merge_if_last(marker, deadline, failed=failed)
        except Exception as error:  # noqa: BLE001 - nothing about the merge may end training
            if merge:
                self.warn_unfinished(error)
        self._own.forget()

    def warn_unfinished(self, cause: object) -> None:
        """Tell the user to merge by hand."""
        if isinstance(cause, UndoneError):
            self._warn(f"the automatic merge says: {cause}", topic="alert")
        elif self._retries.failures < 2:
            self._warn(
                f"the automatic merge did not finish ({str(cause).rstrip('.')}). Nothing is lost. "
                f"Run: {self._command(cause)}",
                topic="unfinished",
            )

    def _command(self, cause: object) -> str:
        elsewhere = " --out DIR" if isinstance(cause, PermissionError) else ""
        return f"tbmux merge {shlex.quote(self._run)}{elsewhere}"

    def _has_rank_files(self) -> bool:
        return os.path.isdir(f"{self._run}/{names.RANKS}")

    def _leave(self) -> None:
        marker, self._marker = self._marker, None
        if marker:
            with contextlib.suppress(OSError):
                marker.remove()

    def _fail(self, cause: object) -> None:
        """Try again, ever more rarely. Warn at the second failure: `.tbmux` may just be deleted."""
        self._retries.failed()
        if self._retries.failures >= 2:
            self._warn(
                f"the automatic merge cannot run ({cause}). Training goes on and nothing is lost. "
                f"To see the run, use: {self._command(cause)} --follow",
                topic="cannot run",
            )

    def _ensure_helper(self) -> None:
        lock = self._helper_lock
        try:
            if self.is_served() or lock.is_taken():
                return
            if detached.would_be_noticed():  # which also means that a merge here slows nothing down
                self.catch_up(time.monotonic() + FINISH_SECONDS)
                return
            local.make_inside(self._run, names.SCRATCH)
            if lock.try_acquire():
                HELPER.serve(self._run, lock)
                self._is_served = True
                self._helper_lock = Lock(lock.path)  # the key is the helper's now
        except OSError as error:
            lock.release()
            if error.errno not in local.NO_ROOM:  # the store thread reports a full disk
                self._fail(error)

    def _merge_if_last(self, marker: str, deadline: float, *, failed: bool) -> None:
        writers = Watcher(self._run)
        # The script that spawned the ranks may have a writer open until long after they end.
        if writers.anyone_open(besides=family.name() if family.spawn_index() is not None else None):
            if not failed:
                return
            self._ensure_helper()
        # A helper on this machine sees at once that the job is over, and has the run in memory.
        # Merging beside its last pass would read everything new a second time.
        self._wait_for_helper(writers, deadline, self._helper_lock.is_taken_here)
        problems = receipt.warnings_for(self._run, marker)
        for problem in self._own.finish(deadline) if problems is None else problems:
            self._warn(problem)
        patience = min(deadline, time.monotonic() + _HELPER_EXIT_SECONDS)
        self._wait_for_helper(
            writers, patience, lambda: self.is_served() or self._helper_lock.is_taken()
        )
        # An upload to the Hub may be listing the run, and would fail on a directory that has gone.
        if "huggingface_hub" not in sys.modules:
            self._clear_scratch()

    def _clear_scratch(self) -> None:
        """Remove the directories for files that come and go, unless someone is using them."""
        with contextlib.suppress(OSError):
            local.remove(f"{self._run}/{names.HELPER_RECEIPT}")
            with contextlib.suppress(FileNotFoundError):
                os.rmdir(f"{self._run}/{names.OPEN_WRITERS}")
            directory = names.SCRATCH
            while directory:
                os.rmdir(f"{self._run}/{directory}")
                directory = os.path.dirname(directory)

    @staticmethod
    def _wait_for_helper(writers: Watcher, deadline: float, is_running: Callable[[], bool]) -> None:
        while time.monotonic() < deadline and is_running() and not writers.anyone_open():
            time.sleep(0.01)
