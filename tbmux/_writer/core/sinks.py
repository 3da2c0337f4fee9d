"""Where a recorder's bytes go: a file that grows, or an object store. Any call here may hang."""

import abc
import contextlib
import errno
import os
import time
from collections import deque
from collections.abc import Iterator

from tbmux._format import events, frames, names
from tbmux._format.notes import Header
from tbmux._storage import local, remote
from tbmux._writer.core.losses import Losses
from tbmux._writer.core.sources import Headers
from tbmux._writer.health.signals import SignalFile
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import forks, switches

_LOOK_SECONDS = 1.0


class Sink(abc.ABC):
    """The files of one recorder. It belongs to the store thread, except where a method says."""

    is_remote: bool
    batch_bytes: int
    """Once this much is waiting, it is written at once."""
    batch_seconds: float
    """The longest that less than `batch_bytes` waits to be written."""

    def __init__(self, identity: Identity, losses: Losses) -> None:
        self.identity, self._run, self._losses = identity, identity.hints.run, losses
        self._headers = Headers(self._run)
        self.latest_file = ""
        """The path or URL of the last file that was begun. Any thread may read it."""
        self.moves: deque[str] = deque()
        """Where the run has been renamed to, for the keep thread to take."""

    def has_begun(self) -> bool:
        """Tell whether any header has been written."""
        return self._headers.latest is not None

    def has_lost_its_files(self) -> bool:
        """Tell whether the run has been deleted or renamed since the last file was begun."""
        return (
            bool(self.latest_file) and not self.is_remote and not os.path.exists(self.latest_file)
        )

    @abc.abstractmethod
    def is_open(self) -> bool:
        """Tell whether there is a file to which a heartbeat would belong."""

    @abc.abstractmethod
    def write(self, records: bytes | bytearray) -> None:
        """Store whole records. After an OSError, call again with the same ones."""

    @abc.abstractmethod
    def close(self) -> None:
        """End the current file. A later write begins another."""

    def sync(self) -> None:  # noqa: B027 - an upload that has returned is durable
        """Push what is written to the disk, and so to other hosts. The keep thread calls this."""

    @abc.abstractmethod
    def abandon(self) -> None:
        """Let go of a file that is deleted or stale, or that a forked child has inherited."""


class FileSink(Sink):
    """Appends to one open file. It calls only the kernel, so a fork need not wait for it."""

    is_remote, batch_bytes, batch_seconds = False, 2**21, 0.5

    def __init__(self, identity: Identity, losses: Losses) -> None:
        super().__init__(identity, losses)
        self._file: local.Appender | None = None
        self._signals: SignalFile | None = None
        self._unwritten_header = b""
        self._next_look = 0.0
        self._written = 0  # of the records in hand
        self._has_worked = self._unsynced = self._paused = False

    def is_open(self) -> bool:
        with contextlib.suppress(OSError):
            if self._file and self._file.is_deleted():
                self.abandon()
        return self._file is not None

    def write(self, records: bytes | bytearray) -> None:
        file = self._file or self._begin_file(records)
        if self._signals:
            self._signals.tend()
        try:
            while self._unwritten_header:
                done = file.write(self._unwritten_header)
                self._unwritten_header = self._unwritten_header[done:]
            while self._written < len(records):
                self._written += file.write(memoryview(records)[self._written :])
        except OSError as error:
            # A full disk lets the file go on later. After anything else, the handle may be stale.
            if self._has_worked and error.errno not in local.NO_ROOM:
                self.abandon()
                self._paused = False
            raise
        self._written, self._has_worked, self._unsynced = 0, True, True
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_SECONDS
            if self._has_moved(file):
                with contextlib.suppress(OSError):
                    file.write(events.note_record(time.time(), {"end": "closed"}))
                self._end_file()

    def _begin_file(self, records: bytes | bytearray) -> local.Appender:
        header = self._headers.next(self.identity, after_a_pause=self._paused)
        self._unwritten_header = self._headers.opening(header, self.identity)
        self._file = self._create(header)
        if switches.records_health() and not header.worker:
            self._signals = SignalFile(self._file.path)
        self.latest_file = self._file.path
        self._headers.latest = header
        self._has_worked = self._paused = False
        if self._written:  # the records that reached the last file whole are not written again
            self._written = int(frames.intact_records(bytes(records[: self._written]))[-1])
        return self._file

    def _create(self, header: Header) -> local.Appender:
        name = names.rank_file(header.rank, header.id, header.part)
        local.make_directories(self._run)
        try:
            local.make_inside(self._run, names.rank_directory(header.rank))
            return local.Appender(f"{self._run}/{name}")
        except PermissionError:
            # Another user made `ranks/` before the run was shared. Readers look here too.
            return local.Appender(f"{self._run}/{os.path.basename(name)}")

    def sync(self) -> None:
        file = self._file
        if file and self._unsynced:
            self._unsynced = False
            with self._reporting():
                file.sync()

    def close(self) -> None:
        if self._file:
            self._has_moved(self._file)
        self._end_file()

    def _has_moved(self, file: local.Appender) -> bool:
        """Notice that the run has been renamed, and say so.

        The writer then starts again under its own path, where the job's checkpoints and its
        workers' files go too.
        """
        try:
            with forks.held_off():
                found = file.moved_to()
            if found is None or file.is_deleted():
                return False
        except OSError:
            return False
        inner = file.path.removeprefix(self._run)
        run = found.removesuffix(inner) if found.endswith(inner) else None
        self._losses.moved(run)
        if run:
            self.moves.append(run)
        return True

    def _let_go(self) -> local.Appender | None:
        file, self._file, self._paused = self._file, None, True
        if signals := self._signals:
            self._signals = None
            signals.close()
        return file

    def _end_file(self) -> None:
        if file := self._let_go():
            with self._reporting():
                file.sync()
            with self._reporting():  # this is where NFS reports a quota
                file.close()

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """Warn of a failure that no retry can mend: the kernel has let go of the data."""
        try:
            yield
        except OSError as error:
            # Not every file system can sync, and the store thread may close the file meanwhile.
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EBADF):
                self._losses.not_durable(error)

    def abandon(self) -> None:
        if file := self._let_go():
            with contextlib.suppress(OSError):
                file.close()


class UploadSink(Sink):
    """Uploads each batch as a finished file, since object stores can neither append nor rename."""

    is_remote, batch_bytes, batch_seconds = True, 2**25, 10.0

    def __init__(self, identity: Identity, losses: Losses) -> None:
        super().__init__(identity, losses)
        self._pending: tuple[Header, bytes] | None = None
        self._open = False

    def is_open(self) -> bool:
        return self._open

    def write(self, records: bytes | bytearray) -> None:
        with forks.held_off():
            # An upload that seemed to fail may have worked, so a retry sends the same again.
            if self._pending is None:
                header = self._headers.next(self.identity, after_a_pause=not self._open)
                self._pending = header, self._headers.opening(header, self.identity)
            header, start = self._pending
            url = f"{self._run}/{names.uploaded_file(header.rank, header.id, header.part)}"
            remote.upload(url, start + records)
        self.latest_file = url
        self._headers.latest, self._pending, self._open = header, None, True

    def close(self) -> None:
        self._open = False

    abandon = close
