"""The files of one rank in one process. Only a recorder's thread calls these, and they may hang."""

import contextlib
import dataclasses
import errno
import socket
import time

from tbmux import _storage as storage
from tbmux._format import frames, names, notes
from tbmux._format.notes import Header
from tbmux._read.headers import read_header
from tbmux._storage import Entry, local, processes, remote
from tbmux._write.identity import Identity

_MAX_SEEN = 16


class Outlet:
    """Names each new file, and writes its header."""

    def __init__(self, run: str, who: Identity, launch: str | None, family: str) -> None:
        self.run, self.who = run, who
        self._launch, self._family = launch, family
        self._header: Header | None = None
        self._others: set[str] = set()

    def _files_of_rank(self) -> dict[str, tuple[names.RankFileName, Entry]]:
        """Find the last file of each source that this rank has had."""
        directory = f"{self.run}/{names.rank_directory(self.who.rank)}"
        if storage.is_url(directory):
            entries = list(storage.walk(directory))
        else:
            entries = [Entry(f"{directory}/{name}", 0, 0.0) for name in local.names(directory)]
        parsed = [(name, e) for e in entries if (name := names.parse_rank_file(e.name))]
        return {name.id: (name, e) for name, e in sorted(parsed) if name.rank == self.who.rank}

    def _begin_source(self, files: dict[str, tuple[names.RankFileName, Entry]]) -> Header:
        """Record what was there before. That orders launches without comparing clocks."""
        latest = sorted(files.values(), key=lambda file: file[0].sequence)[-_MAX_SEEN:]
        seen = {}
        for name, listed in latest:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                entry = listed if listed.size else local.fresh_stat(listed.path)
                header = read_header(entry).header
                alive = header is not None and processes.is_alive(header.process)
                seen[name.id] = [notes.position(name.part, entry.size), int(bool(alive))]
        sequence = latest[-1][0].sequence + 1 if latest else 0
        self._others = set(files)
        return Header(
            id=names.new_source_id(sequence),
            rank=self.who.rank,
            rank_source=self.who.source,
            launch=self._launch,
            family=self._family,
            worker=self.who.worker,
            host=socket.gethostname(),
            process=processes.token(),
            started=time.time(),
            sequence=sequence,
            seen=seen,
            world_size=self.who.world_size,
            distributed=self.who.distributed,
        )

    def _next_header(self, *, after_a_pause: bool) -> Header:
        """Continue the source in a further part, unless others have come during a pause."""
        header = self._header
        if header is None or header.rank != self.who.rank:
            return self._begin_source(self._files_of_rank())
        if after_a_pause and set(files := self._files_of_rank()) != {*self._others, header.id}:
            return self._begin_source(files)
        return dataclasses.replace(header, part=header.part + 1)

    def _path(self, header: Header) -> str:
        return f"{self.run}/{names.rank_file(header.rank, header.id, header.part)}"

    def is_open(self) -> bool:
        """Tell whether there is a source to which a heartbeat would belong."""
        raise NotImplementedError

    def has_a_file(self) -> bool:
        """Tell whether a local file is open. Any thread may call this."""
        return False

    def disown(self) -> None:
        """In a forked child, close the copy of the parent's descriptor."""

    def write(self, records: bytes) -> None:
        """Store whole records. After an OSError, call again with the same ones."""
        raise NotImplementedError

    def sync(self) -> None:
        """Show other hosts what has been written. Another thread may call this."""

    def close(self) -> None:
        """Let go of the current file. A later write begins another."""
        raise NotImplementedError


class FileOutlet(Outlet):
    """Appends to one open file."""

    def __init__(self, run: str, who: Identity, launch: str | None, family: str) -> None:
        super().__init__(run, who, launch, family)
        self._file: local.Appender | None = None
        self._unwritten_header = b""
        self._written = 0
        self._proven = self._unsynced = self._paused = False

    def is_open(self) -> bool:
        with contextlib.suppress(OSError):
            if self._file and self._file.is_deleted():
                self.close()
        return self._file is not None

    def has_a_file(self) -> bool:
        return self._file is not None

    def disown(self) -> None:
        with contextlib.suppress(OSError):
            self.close()

    def write(self, records: bytes) -> None:
        if self._file is None:
            header = self._next_header(after_a_pause=self._paused)
            self._file = local.Appender(self._path(header))
            self._header, self._unwritten_header = header, header.records(time.time())
            self._proven = self._paused = False
            self._written = _whole_records(records, self._written)
        try:
            while self._unwritten_header:
                self._unwritten_header = self._unwritten_header[
                    self._file.write(self._unwritten_header) :
                ]
            while self._written < len(records):
                self._written += self._file.write(memoryview(records)[self._written :])
        except OSError as error:
            # A full disk lets the file go on later. After anything else, the handle may be stale.
            if self._proven and error.errno not in local.NO_ROOM:
                with contextlib.suppress(OSError):
                    self.close()
                self._paused = False
            raise
        self._written, self._proven, self._unsynced = 0, True, True

    def sync(self) -> None:
        file = self._file
        if file and self._unsynced:
            self._unsynced = False
            try:
                file.sync()
            except OSError as error:
                if file is self._file and error.errno not in (errno.EINVAL, errno.ENOTSUP):
                    raise

    def close(self) -> None:
        file, self._file, self._paused = self._file, None, True
        if file:
            file.close()


def _whole_records(records: bytes, written: int) -> int:
    """Return how much of `records` need not be written again in a new file."""
    return int(frames.intact_records(records[:written])[-1]) if written else 0


class UploadOutlet(Outlet):
    """Uploads each batch as a finished file, since object stores can neither append nor rename."""

    def __init__(self, run: str, who: Identity, launch: str | None, family: str) -> None:
        super().__init__(run, who, launch, family)
        self._pending: tuple[Header, bytes] | None = None
        self._open = False

    def is_open(self) -> bool:
        return self._open

    def write(self, records: bytes) -> None:
        # An upload that seemed to fail may have worked, so a retry sends the same name and bytes.
        if self._pending is None:
            header = self._next_header(after_a_pause=not self._open)
            self._pending = header, header.records(time.time())
        header, start = self._pending
        remote.upload(self._path(header), start + records)
        self._header, self._pending, self._open = header, None, True

    def close(self) -> None:
        self._open = False
