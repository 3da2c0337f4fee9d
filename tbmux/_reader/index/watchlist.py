"""Pair the files on the disk with those of the index, and find the ones that have more to read.

Only *watched* files are opened each time: those that a writer may still add to. The rest are
finished. A refresh checks a few of them in turn, for damage or a writer that was wrongly taken for
dead, and a thorough refresh checks them all.
"""

import os
import time
import zlib
from collections.abc import Callable

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.notes import Header
from tbmux._reader.files import headers, slices
from tbmux._reader.files.inventory import FORBIDDEN, Input, Inventory
from tbmux._reader.files.sources import File, Source
from tbmux._reader.index.index import Index, OutdatedError
from tbmux._storage import Entry, lag, local

CHECKED_BYTES = 16  # a record is never shorter, and ends in a checksum of its content

_PEEK_BYTES = 2**12
_CHECKS_OF_FINISHED_FILES = 16
_HOLE_CHECK_SECONDS = 5.0
_QUIET_SECONDS, _QUIET_UPLOAD_SECONDS = 60.0, 900.0


class Watchlist:
    """Follows the files of one index. Any method may raise OutdatedError."""

    def __init__(
        self, index: Index, inventory: Inventory, has_waited: Callable[[str, int], bool]
    ) -> None:
        """`has_waited` tells whether damage, at a path and an offset, has had its time to heal."""
        self._index, self._inventory, self._has_waited = index, inventory, has_waited
        sources = index.sources
        self._numbers = {(s.sub_run, s.header.id): number for number, s in enumerate(sources)}
        files = [file for source in sources for file in source.files if not file.gone]
        self._known = {f.path: f for f in files if not (f.part and self._is_uploaded_part(f))}
        self._newest = max((file.mtime for file in files), default=0.0)
        self.watched = {file for file in files if not self._is_finished(file)}
        self._unmatched: dict[str, Header | None] = {}
        """Inputs that are no file of the index: new ones, unreadable ones and shorter copies."""
        self._changes_seen = -1
        self._unchecked: list[File] = []
        self._next_hole_check = 0.0
        self.problems: list[tuple[str, str]] = []
        """The path of each file that is left out, and why."""
        self.cut_off: list[tuple[str, str]] = []
        """Likewise for those that end inside their header, which may be on its way."""

    def unread(self, *, thorough: bool) -> dict[File, bytes]:
        """Return the files that have more to read, each with the first of it if that is at hand."""
        self.problems, self.cut_off = [], []
        self._inventory.refresh(thorough=thorough)
        self._match_inputs()
        if thorough:
            finished = list(self._known.values())
        else:
            self._unchecked = self._unchecked or list(self._known.values())
            finished = self._unchecked[-_CHECKS_OF_FINISHED_FILES:]
            del self._unchecked[-_CHECKS_OF_FINISHED_FILES:]
        self.watched.update([f for f in finished if f not in self.watched and self._has_changed(f)])
        if thorough or time.monotonic() >= self._next_hole_check:
            self._next_hole_check = time.monotonic() + _HOLE_CHECK_SECONDS
            _check_holes([*self.watched])
        _check_holes(finished)

        unread = {}
        for file in sorted(self.watched, key=lambda file: (file.source, file.part)):
            try:
                ahead = self._look_at(file)
            except (PermissionError, FileNotFoundError) as error:
                self.cannot_read(file.path, error)
            else:
                if file.offset < file.size:
                    unread[file] = ahead
        return unread

    def drop_finished(self) -> None:
        """Stop watching the files to which nobody will add."""
        self.watched -= {file for file in self.watched if file.gone or self._is_finished(file)}

    def cannot_read(self, path: str, error: OSError) -> None:
        """Report a file that cannot be opened. The next listing shows one that has gone."""
        if isinstance(error, PermissionError):
            self.problems.append((path, FORBIDDEN))

    def _is_finished(self, file: File) -> bool:
        source = self._index.sources[file.source]
        if not file.size or (file.offset < file.size and not file.tail_fault):
            return False
        if source.end or file is not source.files[-1]:
            return True
        if not (source.superseded or source.header.worker):
            return False
        # It was killed, or so it seems. A writer that lives has a heartbeat every few seconds.
        if self._index.order.places.attempts_after[file.source] > 2:
            return True
        quiet = _QUIET_UPLOAD_SECONDS if storage.is_url(file.path) else _QUIET_SECONDS
        return self._newest - file.mtime > quiet

    def _is_uploaded_part(self, file: File) -> bool:
        """Tell whether a file comes from `Inventory.new_parts`, and so is listed only once."""
        if b"://" not in file.location:
            return False
        return f"-{self._index.sources[file.source].header.id}/" in file.path

    # Which file is which.

    def _match_inputs(self) -> None:
        inventory, inputs, missing = self._inventory, self._inventory.inputs, []
        if inventory.changes != self._changes_seen:
            for path, found in inventory.foreign.items():
                if (file := self._known.get(path)) and found.header:
                    if self._numbers.get((found.sub_run, found.header.id)) != file.source:
                        raise OutdatedError(f"{path} is no longer the input that it was")
                    if found.entry:
                        self.watched.add(file)
            self._unmatched = {
                p: self._unmatched.get(p) for p in inputs.keys() - self._known.keys()
            }
            missing = [self._known[path] for path in self._known.keys() - inputs.keys()]
        for path in sorted(self._unmatched):
            self._match(path, inputs[path])
        for path, found in inventory.new_parts(self._next_part()):
            self._match(path, found)
        for file in missing:
            if file.path not in inputs:  # or else it has been found elsewhere
                self._lose(file)
        self._changes_seen = inventory.changes

    def _lose(self, file: File) -> None:
        if storage.stat(file.path) is None:
            del self._known[file.path]
            file.gone = True
            self._index.file_changed(file, trouble=True)
        elif not self._inventory.covers(file.path):  # or else NFS has given us an old listing
            raise OutdatedError(f"{file.path} is no longer the input that it was")

    def _next_part(self) -> Callable[[str, str], int | None]:
        """Return the function that `Inventory.new_parts` takes, for one refresh."""
        sources = self._index.sources
        latest: dict[tuple[str, int], int] = {}  # the highest sequence number of each rank

        def next_part(run: str, source_id: str) -> int | None:
            if (run, source_id) not in self._numbers:
                return 0
            if not latest:
                for other in sources:
                    rank = other.sub_run, other.header.rank
                    latest[rank] = max(latest.get(rank, 0), other.header.sequence)
            source = sources[self._numbers[run, source_id]]
            # A writer that has closed goes on with its source only if no other has begun since.
            may_reopen = source.header.sequence >= latest.get((run, source.header.rank), 0)
            last = source.files[-1]
            return last.part + 1 if may_reopen or last in self.watched else None

        return next_part

    def _match(self, path: str, found: Input) -> None:
        try:
            header = found.header or self._unmatched.get(path) or self._identify(path, found)
            if header is None:
                return
            source = self._source(header, found)
            file = source.file(header.part)
            if file and self._is_shorter_copy(path, found, file):
                if path in self._unmatched:
                    self._unmatched[path] = header
                return
        except (PermissionError, FileNotFoundError) as error:
            self.cannot_read(path, error)
            return
        if file is None:
            file = File(b"", self._numbers[found.sub_run, header.id], header.part)
            source.files.insert(source.index_of(file.part), file)
        elif self._known.pop(file.path, None) and file.path in self._inventory.inputs:
            self._unmatched[file.path] = header
        self._index.file_changed(file, trouble=bool(file.location))
        file.location, file.mtime, file.gone = os.fsencode(path), 0.0, False
        self._unmatched.pop(path, None)
        self.watched.add(file)
        if found.entry and self._is_uploaded_part(file):
            self._take_size(file, found.entry, None)
        else:
            self._known[path] = file

    def _identify(self, path: str, found: Input) -> Header | None:
        name = names.parse_rank_file(path.rpartition("/")[2])
        if name and name.part and (found.sub_run, name.id) in self._numbers:
            # A later part of a known source, which therefore need not be opened.
            source = self._index.sources[self._numbers[found.sub_run, name.id]]
            return Header(name.id, source.header.rank, name.part)
        verdict = headers.read_header(found.entry or local.fresh_stat(path))
        if verdict.may_heal and not self._has_waited(path, -1):
            return None
        if verdict.problem:
            (self.cut_off if verdict.is_cut_off else self.problems).append((path, verdict.problem))
        return verdict.header

    def _source(self, header: Header, found: Input) -> Source:
        sources = self._index.sources
        number = self._numbers.setdefault((found.sub_run, header.id), len(sources))
        if number == len(sources):
            foreign = found.header is not None
            sources.append(
                Source.begun_by(header, found.sub_run, found.path_number, foreign=foreign)
            )
        return sources[number]

    def _is_shorter_copy(self, path: str, found: Input, file: File) -> bool:
        other = self._inventory.inputs.get(file.path)
        if other is None or file.gone:
            return False
        ours = found.entry or local.fresh_stat(path)
        theirs = other.entry or local.fresh_stat(file.path)
        return ours.size <= theirs.size

    # What has happened to a file.

    @staticmethod
    def _has_changed(file: File) -> bool:
        path = file.path
        entry = None if storage.is_url(path) else local.stat(path)
        changed = entry and (entry.size, entry.mtime) != (file.size, file.mtime)
        return bool(entry and (changed or file.tail_fault))

    def _look_at(self, file: File) -> bytes:
        """Learn a file's size, and return the first of its new bytes.

        On NFS, `stat` may answer from a cache that is a minute old. Only opening a file is sure.
        Elsewhere even that may show less than another host's merger has read into the index.
        """
        path = file.path
        if storage.is_url(path):
            if (found := self._inventory.inputs.get(path)) and found.entry:
                self._take_size(file, found.entry, None)
            return b""
        behind = min(file.offset, CHECKED_BYTES)
        entry, data = lag.look_until(
            lambda: local.peek(path, file.offset - behind, _PEEK_BYTES),
            lambda found: len(found[1]) >= behind,
        )
        self._take_size(file, entry, zlib.crc32(data[:behind]))
        return data[behind:]

    def _take_size(self, file: File, entry: Entry, end_checksum: int | None) -> None:
        if (file.size, file.mtime) == (entry.size, entry.mtime):
            return
        if entry.size < file.offset:
            raise OutdatedError(f"{entry.path} has shrunk")
        if (
            file.offset
            and (end_checksum or checksum_before(entry.path, file.offset)) != file.end_checksum
        ):
            raise OutdatedError(f"{entry.path} has been replaced")
        file.size, file.mtime = entry.size, entry.mtime
        self._newest = max(self._newest, entry.mtime)
        self._index.file_changed(file, trouble=bool(file.tail_fault))


def checksum_before(path: str, end: int) -> int:
    """Return the checksum of the last bytes before `end`, for `File.end_checksum`."""
    return slices.checksum(path, max(end - CHECKED_BYTES, 0), end)


def _check_holes(files: list[File]) -> None:
    for file in files:
        if file.gone:
            continue
        for hole in file.holes:
            if slices.checksum(file.path, hole.start, hole.end) != hole.checksum:
                raise OutdatedError(f"damaged bytes in {file.path} have changed")
