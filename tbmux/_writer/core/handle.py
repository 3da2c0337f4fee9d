"""Tie a writer or a logger to its recorder, through pickling and forks."""

import contextlib
import multiprocessing
import os
import time
from typing import Any

from tbmux import _storage as storage
from tbmux._errors import UsageError
from tbmux._format.notes import Note
from tbmux._storage import local, remote
from tbmux._writer.core import automerge, lifetime, limits
from tbmux._writer.core.recorder import Recorder
from tbmux._writer.job import family, ranks
from tbmux._writer.job.identity import Hints, identify
from tbmux._writer.process import switches
from tbmux._writer.process.threads import within


class Handle:
    """A way to a recorder that can be pickled, and that finds out its rank at the first write."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        rank: int | None = None,
        world_size: int | None = None,
        flush_secs: float = 120,
    ) -> None:
        self.path = storage.locate(log_dir)
        not_before = time.time() if lifetime.has_other_work(self.path) else 0.0
        self._hints, self._flush_secs = Hints(self.path, rank, world_size, not_before), flush_secs
        if storage.is_url(self.path):
            remote.connect(self.path)
        self.forget_recorder()
        lifetime.register(self, self.path)
        # This signs up for the launch now, even if this rank never writes.
        self._is_a_worker = identify(self._hints).worker

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if "recorder" not in name}
        return {**state, "_hints": self._hints.for_pickle()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.forget_recorder()
        lifetime.register(self, self.path)

    def forget_recorder(self) -> None:
        """Start with no recorder, as in each new process."""
        self._last_recorder: Recorder | None = None

    def find_recorder(self) -> Recorder:
        """Return the recorder of this handle's own rank."""
        if self._last_recorder is None:
            self._last_recorder = lifetime.recorder_for(identify(self._hints), self._flush_secs)
        return self._last_recorder

    def open(self) -> Recorder:
        """Return the recorder to log to."""
        raise NotImplementedError

    def begin_for_an_error(self) -> None:
        """Have a rank file begin if a rank is failing before its first write, as in its first step.

        Otherwise its launch would be in no history. A lone script may be the parent of the ranks.
        """
        if self._last_recorder or self._hints.made_in != os.getpid():
            return
        with contextlib.suppress(UsageError):
            if switches.records_health() and self._hints.detect_rank().distributed:
                self.open().begin()

    def flush(self) -> None:
        """Make the rank file current."""
        if recorder := self._last_recorder:
            recorder.flush()


class WriterHandle(Handle):
    """A `SummaryWriter`'s handle. A recorder stays open until the last of its writers closes."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        *,
        rank: int | None,
        world_size: int | None,
        flush_secs: float,
        auto_merge: bool,
        notes: tuple[Note, ...],
        must_write: bool,
    ) -> None:
        """The `notes` are written once by each process that logs through this handle.

        With `must_write`, also by one that only closes it.
        """
        self._auto_merge, self._notes, self._must_write = auto_merge, notes, must_write
        super().__init__(log_dir, rank, world_size, flush_secs)
        if not storage.is_url(self.path):
            try:  # programs rely on the directory being there, for their checkpoints
                within(limits.STALL_SECONDS, lambda: local.make_directories(self.path))
            except OSError as error:
                self.find_recorder().losses.cannot_write(error)
        # A spawned child imports the script again, before it knows that it is only a worker.
        is_being_spawned = getattr(multiprocessing.current_process(), "_inheriting", False)
        # And without a world size, as before the group of `mp.spawn`, the rank is only a guess.
        size = ranks.detect(None, None, self._hints.parent()).world_size or 0
        if size > 1 and not (self._is_a_worker or is_being_spawned):
            self.watch()

    def watch(self) -> None:
        """Record health from now on. A rank can fail or hang long before it first logs."""
        if switches.records_health():
            self.open().begin()

    def forget_recorder(self) -> None:
        """Start with no recorder, as in each new process."""
        super().forget_recorder()
        self.recorder: Recorder | None = None
        """Set from the first write until `close`, as a short cut past `open`."""

    def find_recorder(self) -> Recorder:
        """Return the recorder, and give it this writer's choice about the automatic merge."""
        recorder = super().find_recorder()
        recorder.auto_merge = self._auto_merge and automerge.is_allowed()
        return recorder

    def open(self) -> Recorder:
        """Return the recorder to log to."""
        if recorder := self.recorder:
            return recorder
        recorder = self.find_recorder()
        recorder.writers.add(self)
        recorder.recover()
        for note in self._notes:
            recorder.declare(note)
        self.recorder = recorder
        return recorder

    def flush(self) -> None:
        """Make the rank file current, and in a job of one process the merged stream too."""
        if (recorder := self._last_recorder) is None:
            return
        recorder.wait_for_devices()
        if recorder.flush() and recorder.auto_merge:
            identity = recorder.identity
            if not (identity.rank.distributed or identity.worker):
                lifetime.keeper_of(self.path).catch_up()

    def declare(self, note: Note) -> None:
        """Add a note that each process writes once, and write it now if this one is logging."""
        self._notes += (note,)
        if recorder := self.recorder:
            recorder.declare(note)

    def close(self, reason: str = "closed") -> None:
        """Stop using the recorder, and close it unless another writer is using it."""
        if lifetime.error_in_flight() is not None:
            self.begin_for_an_error()
        if self._last_recorder is None and self._must_write:
            self.open()
        keeper, recorder, self.recorder = lifetime.keeper_of(self.path), self._last_recorder, None
        if recorder is None:
            # A rank that has logged nothing has nothing to wait for. A script that is no rank may
            # have spawned some, which have written through copies of this and been killed.
            is_a_rank = self._hints.detect_rank().distributed or family.is_child()
            if self._auto_merge and automerge.is_allowed() and not is_a_rank:
                keeper.needs_merge = True
                keeper.finish(stored=True, failed=False)
            return
        recorder.writers.discard(self)
        if recorder.writers:
            recorder.wait_for_devices()
            recorder.flush()
            return
        if (error := lifetime.error_in_flight()) is not None and recorder.is_open():
            recorder.fail(lifetime.described(error))
        keeper.finish(stored=recorder.close(reason), failed=error is not None)


class LoggerHandle(Handle):
    """The handle of a logger or a console. It logs as the same rank as the run's writer."""

    def open(self) -> Recorder:
        """Return the recorder to log to."""
        for recorder in lifetime.keeper_of(self.path).recorders():
            if recorder.writers:
                self._last_recorder = recorder
                return recorder
        if self._last_recorder is None:  # a writer that has not written yet may know the rank
            writers = [
                user
                for user in lifetime.users()
                if isinstance(user, WriterHandle) and user.path == self.path
            ]
            if len(writers) == 1:
                self._last_recorder = writers[0].find_recorder()
        return self.find_recorder()
