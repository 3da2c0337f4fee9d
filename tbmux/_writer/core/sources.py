"""Name a rank's files and make their headers. docs/format.md says what a source and a part are."""

import contextlib
import socket
import time

import msgspec

from tbmux import _storage as storage
from tbmux._format import events, names, notes
from tbmux._format.notes import Header
from tbmux._reader.files.headers import read_header
from tbmux._storage import Entry, local, processes
from tbmux._writer.health import program
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import switches

_MAX_SEEN = 16

_Files = dict[str, tuple[names.RankFileName, str]]


class Headers:
    """Makes the header of each file that one recorder begins."""

    def __init__(self, run: str) -> None:
        self._run = run
        self.latest: Header | None = None
        """The sink sets this once it has begun the file."""
        self._others: set[str] = set()

    def next(self, identity: Identity, *, after_a_pause: bool) -> Header:
        """Continue the source in a further part, unless others have come during a pause."""
        header, rank = self.latest, identity.rank.number
        if header is None or header.rank != rank:
            return self._begin_source(identity, self._files_of(rank))
        if after_a_pause and set(files := self._files_of(rank)) != {*self._others, header.id}:
            return self._begin_source(identity, files)
        return msgspec.structs.replace(header, part=header.part + 1)

    def opening(self, header: Header, identity: Identity) -> bytes:
        """Return the first records of the next file. A rank's source also says what it runs."""
        records = header.records(time.time())
        if header.part or header.worker or not switches.records_health():
            return records
        with contextlib.suppress(Exception):  # the points matter more
            started = header.started
            if self.latest is None:
                started = min(started, max(program.process_started(), identity.hints.not_before))
            records += events.note_record(time.time(), {"program": program.describe(started)})
        return records

    def _files_of(self, rank: int) -> _Files:
        """Find the last file of each source that a rank has had."""
        directory = f"{self._run}/{names.rank_directory(rank)}"
        if storage.is_url(directory):
            paths = list(storage.listing(directory).files)
        else:
            places = directory, self._run  # see FileSink._create
            start = f"rank{rank}-"
            paths = [
                f"{p}/{name}" for p in places for name in local.names(p) if name.startswith(start)
            ]
        parsed = [(names.parse_rank_file(path.rpartition("/")[2]), path) for path in paths]
        own = sorted((name, path) for name, path in parsed if name and name.rank == rank)
        return {name.id: (name, path) for name, path in own}

    def _begin_source(self, identity: Identity, files: _Files) -> Header:
        """Record what was there before. That orders launches without comparing clocks."""
        latest = sorted(files.values(), key=lambda file: file[0].sequence)[-_MAX_SEEN:]
        seen = {}
        for _, path in latest:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                entry = _last_upload(path) if storage.is_url(path) else local.fresh_stat(path)
                if header := read_header(entry).header:
                    alive = int(bool(processes.is_alive(header.process)))
                    seen[header.id] = notes.position(header.part, entry.size), alive
                elif name := names.parse_rank_file(entry.name):
                    seen[name.id] = notes.position(name.part, entry.size), 0
        sequence = latest[-1][0].sequence + 1 if latest else 0
        self._others = set(files)
        return Header(
            id=names.new_source_id(sequence),
            rank=identity.rank.number,
            rank_source=identity.rank.source,
            launch=identity.launch,
            family=identity.family,
            worker=identity.worker,
            host=socket.gethostname(),
            process=processes.token(),
            started=time.time(),
            sequence=sequence,
            seen=seen,
            world_size=identity.rank.world_size,
            distributed=identity.rank.distributed,
        )


def _last_upload(path: str) -> Entry:
    """Find a source's last part, given the last of those that are directly in `ranks/NNNN`."""
    hundreds = storage.listing(path.removesuffix(names.RANK_SUFFIX)).directories
    parts = storage.listing(max(hundreds, key=names.natural_key) if hundreds else path).files
    last = parts[max(parts, key=names.natural_key)] if parts else None
    if last is None:
        raise FileNotFoundError(path)
    return last
