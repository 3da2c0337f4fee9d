"""Bring an index up to date with the files, reading only what is new."""

import time
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from tbmux._format import notes
from tbmux._format.arrays import Array
from tbmux._reader.files import slices
from tbmux._reader.files.decode import Decoded, Piece
from tbmux._reader.files.inventory import Inventory
from tbmux._reader.files.sources import File, Hole
from tbmux._reader.index import streaming
from tbmux._reader.index.index import Index, OutdatedError
from tbmux._reader.index.problems import problems_of
from tbmux._reader.index.segments import Segments
from tbmux._reader.index.watchlist import CHECKED_BYTES, Watchlist, checksum_before
from tbmux._warnings import about_files

HEAL_SECONDS = 10.0
"""How long a patient scan waits for damage to heal. NFS can show NULs that it fills in later."""

_MIN_SLICE = 2**15  # a scan keeps nothing of what it reads, so many sources need no small slices

Progress = Callable[[int, int], None]


class Scanner:
    """Keeps one index current. If a refresh raises OutdatedError, start again with a new index."""

    def __init__(self, index: Index, inventory: Inventory) -> None:
        self.index, self.inventory = index, inventory
        self.watchlist = Watchlist(index, inventory, self._has_waited)
        self._waiting: dict[tuple[str, int], float] = {}
        self._patient, self._steps = False, streaming.StepReader()
        self._ahead: dict[File, bytes] = {}
        self._problems: tuple[object, list[str]] = None, []

    def refresh(
        self, *, patient: bool = False, thorough: bool = True, progress: Progress | None = None
    ) -> bool:
        """Read what is new, and tell whether there was anything."""
        self._patient = patient
        self._ahead = self.watchlist.unread(thorough=thorough)
        queues: dict[int, deque[File]] = defaultdict(deque)
        for file in self._ahead:
            queues[file.source].append(file)
        sources = self.index.sources
        cursors = {number: sources[number].cursor for number in queues}
        self._read(queues, progress)
        moved = [number for number, cursor in cursors.items() if sources[number].cursor != cursor]
        self.index.end_refresh(moved, self.read_steps)
        self.watchlist.drop_finished()
        return bool(moved)

    def read_steps(self, segments: Segments) -> list[Array]:
        """Return each segment's `step` and `wall_time`, in the order in which it logged them."""
        return self._steps.read(segments, self.index.sources, self.index.decoder())

    def problems(self, *, while_writing: bool) -> list[str]:
        """Return what the user should know about the inputs, as of the last refresh."""
        if self._problems[0] != (key := (self.index.troubles, while_writing)):
            self._problems = key, list(problems_of(self.index, while_writing=while_writing))
        left_out = self.inventory.problems + self.watchlist.problems
        left_out += [] if while_writing else self.watchlist.cut_off
        return about_files(left_out) + self._problems[1]

    def _has_waited(self, path: str, offset: int) -> bool:
        """Tell whether damage has had its time to heal. If it stays, the wait starts again."""
        if not self._patient:
            return True
        now = time.monotonic()
        if now - self._waiting.setdefault((path, offset), now) < HEAL_SECONDS:
            return False
        del self._waiting[path, offset]
        return True

    def _read(self, queues: dict[int, deque[File]], progress: Progress | None) -> None:
        """Read all sources side by side, so that the seek points on the way are of use."""
        left = {n: sum(file.size - file.offset for file in files) for n, files in queues.items()}
        total, points = sum(left.values()), 0
        while left:
            remaining = sum(left.values())
            if progress:
                progress(total - remaining, total)
            budget = max(streaming.slice_size(len(left), total - remaining, points), _MIN_SLICE)
            shares = {
                n: max(budget * len(left) * size // remaining, budget // 4)
                for n, size in left.items()
            }
            pieces = (p for n, share in shares.items() for p in self._next(queues[n], share, left))
            for decoded in self.index.decoder().decode(pieces):
                self._absorb(decoded)
                points += decoded.points.size
            self.index.end_round()
            left = {number: max(size, 1) for number, size in left.items() if queues[number]}

    def _next(self, files: deque[File], budget: int, left: dict[int, int]) -> Iterator[Piece]:
        """Read about `budget` bytes of one source, and take them off what is `left`."""
        while files and budget > 0:
            file = files[0]
            source, ahead = self.index.sources[file.source], self._ahead.pop(file, b"")
            try:
                found = slices.read_slice(file.path, file.offset, file.size, budget, ahead)
            except (PermissionError, FileNotFoundError) as error:
                self.watchlist.cannot_read(file.path, error)
                files.popleft()
                continue
            if isinstance(found, slices.Gap):
                if not self._step_over(file, found):
                    files.popleft()
                continue
            if notes.position(file.part, file.offset) < source.cursor:
                raise OutdatedError(f"{file.path} has grown after its successor was read")
            self.index.file_changed(file, trouble=bool(file.tail_fault))
            size = found.end - file.offset
            file.offset, file.tail_fault = found.end, None
            file.end_checksum = zlib.crc32(found.data[size - CHECKED_BYTES : size])
            source.cursor = notes.position(file.part, file.offset)
            left[file.source] -= size
            yield Piece(file.source, file.part, found)
            if file.offset < file.size:
                return
            files.popleft()
            budget -= size

    def _step_over(self, file: File, gap: slices.Gap) -> bool:
        """Go on after damage, and tell whether there is anything after it."""
        if not self._has_waited(file.path, gap.offset):
            return False
        end = slices.way_past(file.path, gap, file.size)
        if end is not None:
            self._add_hole(file, gap.offset, end, gap.reason)
            file.offset, file.end_checksum = end, checksum_before(file.path, end)
        elif file.tail_fault != gap.reason:
            file.tail_fault = gap.reason
            self.index.file_changed(file, trouble=True)
        return end is not None

    def _add_hole(self, file: File, start: int, end: int, reason: str) -> None:
        file.holes += (Hole(start, end, slices.checksum(file.path, start, end), reason),)
        self.index.file_changed(file, trouble=True)

    def _absorb(self, decoded: Decoded) -> None:
        index, points, source = self.index, decoded.points, decoded.source
        for purge in decoded.purges:
            before = (source == purge.source) & (points.position < purge.position)
            if before.any():
                index.absorb(points.take(before), source[before])
                points, source = points.take(~before), source[~before]
            index.purge(purge)
        for note in decoded.notes:
            index.take_note(*note)
        index.absorb(points, source)
        for number, at, size, fault in decoded.invalid:
            part, offset = notes.locate(at)
            if file := index.sources[number].file(part):
                self._add_hole(file, offset, offset + size, fault)
