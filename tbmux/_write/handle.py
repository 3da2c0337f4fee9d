"""Tie writers and loggers to this process's recorders, through pickling, forks and the exit.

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
from typing import Any

from tbmux import _storage as storage
from tbmux._errors import warn
from tbmux._format.events import Note
from tbmux._storage import remote
from tbmux._write import automerge, identity, launch
from tbmux._write.automerge import AutoMerge
from tbmux._write.deadline import start_thread
from tbmux._write.identity import Identity, Parent
from tbmux._write.outlet import FileOutlet, UploadOutlet
from tbmux._write.recorder import Recorder

_TICK_SECONDS = 0.25
_SYNC_SECONDS = 2.0

ExitAction = Callable[[BaseException | None], None]
"""Takes the exception that ends the process, if that has not been printed yet."""


class Rank:
    """A recorder, and what its users have in common."""

    def __init__(
        self, run: "_Run", who: Identity, launch_id: str | None, family: str, flush_secs: float
    ) -> None:
        self.launch = launch_id
        kind = UploadOutlet if storage.is_url(run.path) else FileOutlet
        self.recorder = Recorder(
            kind(run.path, who, launch_id, family), flush_secs, lambda: run.opened(self)
        )
        self.writers: weakref.WeakSet[Handle] = weakref.WeakSet()
        self.declared: list[Note] = []
        self.auto_merge = automerge.is_wanted(True)
        self.sessions = 0
        """How many sets of hparams have been logged without a name."""


class _Run:
    """This process's ranks in one run."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.ranks: list[Rank] = []
        self.merge = None if storage.is_url(path) else AutoMerge(path)
        self.told = False

    def opened(self, rank: Rank) -> None:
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
        return [rank for rank in self.ranks if rank.recorder.is_open]

    def finish(self, *, stored: bool = True, failed: bool = False) -> None:
        if self.merge and not any(rank.auto_merge for rank in self.open_ranks()):
            self.merge.finish(merge=stored, failed=failed)


class _Process:
    """All that a fork must not share."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.runs: dict[str, _Run] = {}
        self.exit_reason: str | None = None
        self._keeping = self._hooked = False

    def hook_exit(self) -> None:
        """Close the recorders when a child of multiprocessing ends. It does not run atexit."""
        if multiprocessing.parent_process() and not self._hooked:
            self._hooked = True
            multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
            if multiprocessing.util.is_exiting():
                self.exit_reason = "exited"

    def run(self, path: str) -> _Run:
        with self.lock:
            self.hook_exit()
            if path not in self.runs:
                self.runs[path] = _Run(path)
            return self.runs[path]

    def keep(self) -> None:
        with self.lock:
            self._keeping = self._keeping or start_thread("keep", self._keep_loop) is not None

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


class Handle:
    """One user's way to its recorder. It can be pickled, and finds its rank at the first write."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        auto_merge: bool | None = None,
        flush_secs: float = 120,
        notes: tuple[Note, ...] = (),
    ) -> None:
        """A logger leaves `auto_merge` None: it goes along with any writer of the run."""
        identity.requested(rank, world_size)
        self.path = storage.locate(log_dir)
        if storage.is_url(self.path):
            remote.connect(self.path)
            _hook_before_threads_end()
        self._asked = rank, world_size
        self._auto_merge, self._flush_secs, self._notes = auto_merge, flush_secs, notes
        self._parent: Parent | None = None
        self._reset()
        _process.hook_exit()
        launch.from_launcher()  # sign this attempt now, even if this rank never writes

    def _reset(self) -> None:
        self.recorder: Recorder | None = None
        self._rank: Rank | None = None
        _handles.add(self)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in vars(self).items() if name not in ("recorder", "_rank")
        }
        return {**state, "_parent": identity.as_parent(*self._asked, self._parent)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if storage.is_url(self.path):
            _hook_before_threads_end()
        self._reset()

    def after_fork(self) -> None:
        """Leave the parent's recorder, with all that it has queued, to the parent."""
        if self._asked[0] is not None and (parent := identity.forked_from()):
            self._parent = Parent(parent.pid, parent.family, identity.detect(*self._asked))
        self._reset()

    @property
    def rank(self) -> Rank:
        """The rank as which this handle logs."""
        if self._auto_merge is None:
            ranks = _process.run(self.path).ranks
            self._rank = next((rank for rank in ranks if rank.writers), self._rank)
            if self._rank is None and (writer := self._idle_writer()):
                self._rank = writer.rank
                self._rank.auto_merge = automerge.is_wanted(bool(writer._auto_merge))  # noqa: SLF001
        if self._rank is None:
            who = identity.detect(*self._asked, self._parent)
            family = identity.family(self._parent if identity.is_child() else None)
            self._rank = self._find(who, launch.launch_id(who, family), family)
        return self._rank

    def _idle_writer(self) -> "Handle | None":
        """Find a writer of this run that has not written yet."""
        writers = [h for h in list(_handles) if h.path == self.path and h._auto_merge is not None]  # noqa: SLF001
        return writers[0] if len(writers) == 1 else None

    def _find(self, who: Identity, launch_id: str | None, family: str) -> Rank:
        run = _process.run(self.path)
        with _process.lock:
            for rank in run.ranks:
                known = rank.recorder.outlet.who
                same = known == who or (
                    known.rank == who.rank
                    and known.is_a_guess
                    and who.source == identity.PROCESS_GROUP
                )
                if same and (rank.launch == launch_id or rank.launch is None):
                    return rank
            run.ranks.append(Rank(run, who, launch_id, family, self._flush_secs))
            run.ranks[-1].recorder.after_exit = _process.exit_reason
            return run.ranks[-1]

    def bind(self) -> Recorder:
        """Return the recorder. Writers keep it in `recorder` until they close."""
        rank = self.rank
        if self._auto_merge is not None:
            rank.auto_merge = automerge.is_wanted(self._auto_merge)
            rank.writers.add(self)
            for note in self._notes:
                if note not in rank.declared:
                    rank.declared.append(note)
                    rank.recorder.add_note(note)
            self.recorder = rank.recorder
        return rank.recorder

    def declare(self, note: Note) -> None:
        """Have a note written, once in each process that writes."""
        self._notes += (note,)
        if self.recorder:
            self.bind()

    def flush(self) -> None:
        """Make the rank file current."""
        if self._rank:
            self._rank.recorder.flush()

    def close(self, reason: str = "closed") -> None:
        """Stop using the recorder, and close it unless another writer is using it."""
        if self._rank is None and any("purge_step" in note for note in self._notes):
            self.bind()
        rank, self.recorder = self._rank, None
        if rank is None:
            # The children of mp.spawn may have written through copies, and been killed.
            if self._auto_merge and automerge.is_wanted(True):
                _process.run(self.path).finish()
            return
        rank.writers.discard(self)
        if rank.writers:
            rank.recorder.flush()
        elif rank.recorder.is_open:
            failed = _error_in_flight() is not None
            stored = rank.recorder.close(reason)
            if rank.auto_merge:
                _process.run(self.path).finish(stored=stored, failed=failed)


def before_exit(action: ExitAction) -> None:
    """Have something done just before the recorders close at this process's exit."""
    _exit_actions.append(action)


def _error_in_flight() -> BaseException | None:
    error = sys.exc_info()[1]
    if isinstance(error, SystemExit):  # which is what mp.spawn turns a child's exception into
        return None if error.code in (None, 0) else error.__context__ or error
    return error


def _wind_up() -> str:
    """Run the exit actions, and return why the process ends."""
    # A child of multiprocessing is still handling its exception. A script has printed it.
    unprinted = _error_in_flight()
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
    for handle in list(_handles):
        handle.after_fork()


_process = _Process()
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()
_exit_actions: list[ExitAction] = []
atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
multiprocessing.util.register_after_fork(_handles, lambda _: _process.hook_exit())
