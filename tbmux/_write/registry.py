"""This process's recorders, and what becomes of them at a fork and at the exit.

All that log to one run as one rank share one recorder, and so one file.
"""

import atexit
import contextlib
import functools
import importlib
import multiprocessing.util
import os
import shlex
import sys
import threading
import time
import weakref
from collections.abc import Callable

from tbmux import _storage as storage
from tbmux._format.events import Note
from tbmux._process import threads
from tbmux._warnings import warn
from tbmux._write import automerge, identity
from tbmux._write.automerge import AutoMerge
from tbmux._write.identity import Identity
from tbmux._write.outlet import FileOutlet, UploadOutlet
from tbmux._write.recorder import Recorder

_TICK_SECONDS = 0.25
_SYNC_SECONDS = 2.0

ExitAction = Callable[[BaseException | None], None]
"""Takes the exception that ends the process, if that has not been printed yet."""


class Rank:
    """A recorder, and what its users have in common."""

    def __init__(
        self, run: "Run", who: Identity, launch_id: str | None, family: str, flush_secs: float
    ) -> None:
        self.launch = launch_id
        kind = UploadOutlet if storage.is_url(run.path) else FileOutlet
        self.recorder = Recorder(
            kind(run.path, who, launch_id, family), flush_secs, lambda: run.opened(self)
        )
        self.writers: weakref.WeakSet[object] = weakref.WeakSet()
        self.declared: list[Note] = []
        self.auto_merge = automerge.is_wanted(True)
        self.sessions = 0
        """How many sets of hparams have been logged without a name."""


class Run:
    """This process's ranks in one run."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.ranks: list[Rank] = []
        self.merge = None if storage.is_url(path) else AutoMerge(path)
        self.told = False

    def opened(self, rank: Rank) -> None:
        """Start the automatic merge for a rank that has begun to write."""
        who = rank.recorder.outlet.who
        if rank.auto_merge and self.merge:
            self.merge.begin()
        elif rank.auto_merge and not self.told and who.rank == 0 and not who.worker:
            self.told = True
            warn(
                "a run in an object store is not merged automatically. To see it, run: "
                f"tbmux merge {shlex.quote(self.path)} --out DIR --follow"
            )
        _process.keep()

    def open_ranks(self) -> list[Rank]:
        """Return the ranks that have logged since they last closed."""
        return [rank for rank in self.ranks if rank.recorder.is_open]

    def finish(self, *, stored: bool = True, failed: bool = False) -> None:
        """Take this process out of the automatic merge, if it has no open rank left."""
        if self.merge and not any(rank.auto_merge for rank in self.open_ranks()):
            self.merge.finish(merge=stored, failed=failed)


class _Process:
    """All that a fork must not share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runs: dict[str, Run] = {}
        self.exit_reason: str | None = None
        self._keeping = self._hooked = False

    def hook_exit(self) -> None:
        """Close the recorders when a child of multiprocessing ends. It does not run atexit."""
        if multiprocessing.parent_process() and not self._hooked:
            self._hooked = True
            multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
            if multiprocessing.util.is_exiting():
                self.exit_reason = "exited"

    def run(self, path: str) -> Run:
        with self.lock:
            self.hook_exit()
            if path not in self.runs:
                self.runs[path] = Run(path)
            return self.runs[path]

    def keep(self) -> None:
        with self.lock:
            self._keeping = self._keeping or threads.start("keep", self._keep_loop)

    def _keep_loop(self) -> None:
        """Do the slow chores that no caller should ever wait for."""
        next_sync = time.monotonic() + _SYNC_SECONDS
        while True:
            time.sleep(_TICK_SECONDS)
            with self.lock:
                runs = [(run, ranks) for run in self.runs.values() if (ranks := run.open_ranks())]
                if not runs:
                    self._keeping = False
                    return
            for run, ranks in runs:
                outlets = [rank.recorder.outlet for rank in ranks if rank.auto_merge]
                if run.merge and any(outlet.has_a_file() for outlet in outlets):
                    run.merge.tend(outlets[0].who.world_size or 1)
            if time.monotonic() >= next_sync:
                for recorder in [rank.recorder for _, ranks in runs for rank in ranks]:
                    try:
                        recorder.outlet.sync()
                    except OSError as error:
                        recorder.warn(
                            "storage",
                            f"some of {recorder.outlet.run} may not be on the disk: {error}.",
                        )
                next_sync = time.monotonic() + _SYNC_SECONDS


def run_at(path: str) -> Run:
    """Return this process's part in a run."""
    return _process.run(path)


def find_rank(
    path: str, who: Identity, launch_id: str | None, family: str, flush_secs: float
) -> Rank:
    """Return the rank that this process has in a run under an identity, making it if need be."""
    run = _process.run(path)
    with _process.lock:
        for rank in run.ranks:
            known = rank.recorder.outlet.who
            same = known == who or (
                known.rank == who.rank and known.is_a_guess and who.source == identity.PROCESS_GROUP
            )
            if same and (rank.launch == launch_id or rank.launch is None):
                return rank
        run.ranks.append(Rank(run, who, launch_id, family, flush_secs))
        run.ranks[-1].recorder.after_exit = _process.exit_reason
        return run.ranks[-1]


def prepare_for_exit(path: str) -> None:
    """Make sure that what is logged to a run is stored when this process ends."""
    _process.hook_exit()
    if storage.is_url(path):
        _hook_before_threads_end()


def before_exit(action: ExitAction) -> None:
    """Have something done just before the recorders close at this process's exit."""
    _exit_actions.append(action)


def error_in_flight() -> BaseException | None:
    """Return the exception that is being handled, unless it is an orderly exit."""
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):  # which is what mp.spawn turns a child's exception into
        return None if error.code in (None, 0) else error.__context__ or error
    return error


def _wind_up() -> str:
    """Run the exit actions, and return why the process ends."""
    # A child of multiprocessing is still handling its exception. A script has printed it.
    unprinted = error_in_flight()
    for action in _exit_actions:
        action(unprinted)
    crashed = unprinted is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
    return "crashed" if crashed else "exited"


@functools.cache
def _hook_before_threads_end() -> None:
    """Upload the rest while that still works: drivers need executors, which end before atexit."""

    def upload() -> None:
        reason = _wind_up()
        for run in list(_process.runs.values()):
            for rank in run.ranks if storage.is_url(run.path) else ():
                rank.recorder.close(reason)

    importlib.import_module("concurrent.futures.thread")  # its hook has to run after ours
    with contextlib.suppress(RuntimeError):  # the exit has already begun
        threading._register_atexit(upload)  # type: ignore[attr-defined]  # noqa: SLF001


def _at_exit() -> None:
    reason = _wind_up()
    _process.exit_reason = reason
    for run in list(_process.runs.values()):
        merging = any(rank.auto_merge for rank in run.open_ranks())
        # Uploads have had their last chance, unless something was logged since.
        ranks = run.open_ranks() if storage.is_url(run.path) else run.ranks
        stored = [rank.recorder.close(reason) for rank in ranks]
        for rank in run.ranks:
            rank.recorder.after_exit = reason
        if merging:
            run.finish(stored=all(stored), failed=reason == "crashed")


def _after_fork() -> None:
    global _process  # noqa: PLW0603
    for run in _process.runs.values():
        for rank in run.ranks:
            rank.recorder.outlet.disown()
    _process = _Process()


_process = _Process()
_exit_actions: list[ExitAction] = []
atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
multiprocessing.util.register_after_fork(_Process, lambda _: _process.hook_exit())
