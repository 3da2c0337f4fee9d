"""Bring an index up to date with the files, reading only what is new."""

import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator

from tbmux import _storage as storage
from tbmux._format import notes
from tbmux._format.notes import Header
from tbmux._store import headers, launches, resumes, select, slices
from tbmux._store.decode import Decoded, Decoder, Piece
from tbmux._store.discover import Input
from tbmux._store.index import Index, StaleError
from tbmux._store.points import NEVER
from tbmux._store.sources import File, Hole, Source

HEAL_SECONDS = 10.0
"""How long a patient scan waits for damage to heal. NFS can show NULs that it fills in later."""

_FINGERPRINT_BYTES = 16  # a record is never shorter, and ends in a checksum of its content

Progress = Callable[[int, int], None]


class Scanner:
    """Keeps one index current. Any method may raise StaleError; then start with a new index."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self.decoder = Decoder(index.catalog, index.sources)
        self._numbers = {(s.run, s.header.id): number for number, s in enumerate(index.sources)}
        self._known = {f.path: (s.header, f.part) for s in index.sources for f in s.files}
        self._order: launches.Order | None = None
        self._waiting: dict[tuple[str, int], float] = {}
        self._next_hole_check = 0.0
        self._patient = False
        self._problems: list[str] = []

    def refresh(
        self, inputs: list[Input], *, patient: bool = False, progress: Progress | None = None
    ) -> bool:
        """Read what is new, and tell whether there was anything."""
        self._patient, self._problems = patient, []
        queues = self._match(inputs)
        self._check_holes()
        cursors = [source.cursor for source in self.index.sources]
        self._read(queues, progress)
        moved = {n for n, source in enumerate(self.index.sources) if source.cursor != cursors[n]}
        if moved:
            self._apply_launches(moved)
        return bool(moved)

    def problems(self) -> list[str]:
        """Return what the user should know about the inputs, as of the last refresh."""
        found = self._problems + self.index.rivals
        for source in self.index.sources:
            for file in source.files:
                found += [
                    f"{file.path}: skipped {hole.end - hole.start:,} damaged bytes at offset "
                    f"{hole.start}: {hole.reason}. The records after them are kept. If you have a "
                    "good copy of the file, put it back and merge again."
                    for hole in file.holes
                ]
                if file.gone:
                    found.append(
                        f"{file.path} is gone. What was merged from it stays, but a rebuild "
                        "needs it back."
                    )
            if source.dropped:
                found.append(
                    f"rank {source.header.rank} dropped {source.dropped:,} items that it could "
                    "not store; the job's output says why."
                )
        return found

    def _has_waited(self, path: str, offset: int) -> bool:
        """Tell whether damage has had its time to heal. If it stays, the wait starts again."""
        if not self._patient:
            return True
        now = time.monotonic()
        if now - self._waiting.setdefault((path, offset), now) < HEAL_SECONDS:
            return False
        del self._waiting[path, offset]
        return True

    def _identify(self, found: Input) -> tuple[Header, int] | None:
        entry = found.entry
        if found.header:
            return found.header, 0
        if entry.path not in self._known:
            verdict = headers.read_header(entry)
            if verdict.may_heal and not self._has_waited(entry.path, -1):
                return None
            if verdict.header is None:
                self._problems.append(str(verdict.problem))
                return None
            self._known[entry.path] = verdict.header, verdict.header.part
        return self._known[entry.path]

    def _cannot_read(self, path: str, error: OSError) -> None:
        if isinstance(error, PermissionError):
            self._problems.append(f"{path} was skipped: permission denied. Make it readable.")

    def _match(self, inputs: list[Input]) -> dict[int, deque[File]]:
        """Pair the inputs with known files. Return those with unread bytes, for each source."""
        longest: dict[tuple[str, str, int], tuple[Header, Input]] = {}
        for found in inputs:
            try:
                identity = self._identify(found)
            except (PermissionError, FileNotFoundError) as error:
                self._cannot_read(found.entry.path, error)
                continue
            if identity:
                key = found.run, identity[0].id, identity[1]
                if key not in longest or found.entry.size > longest[key][1].entry.size:
                    longest[key] = identity[0], found

        for source in self.index.sources:
            for file in source.files:
                absent = (source.run, source.header.id, file.part) not in longest
                if absent and storage.stat(file.path):
                    raise StaleError(f"{file.path} is no longer the input that it was")
                file.gone = absent

        queues: dict[int, deque[File]] = {}
        for (run, source_id, part), (header, found) in sorted(longest.items()):
            if (run, source_id) not in self._numbers:
                self._numbers[run, source_id] = len(self.index.sources)
                self.index.sources.append(Source(header, run, foreign=found.header is not None))
                self._order = None
            number = self._numbers[run, source_id]
            file = self._file(self.index.sources[number], part, found.entry)
            if file.offset < file.size:
                queues.setdefault(number, deque()).append(file)
        return queues

    @staticmethod
    def _file(source: Source, part: int, entry: storage.Entry) -> File:
        file = source.file(part) if source.files and part <= source.files[-1].part else None
        if file is None:
            file = File(entry.path, part)
            source.files.append(file)
            source.files.sort(key=lambda file: file.part)
        if file.offset and (file.path, file.size, file.mtime) != entry[:3]:
            if entry.size < file.offset:
                raise StaleError(f"{entry.path} has shrunk")
            if _fingerprint(entry.path, file.offset) != file.fingerprint:
                raise StaleError(f"{entry.path} has been replaced")
        file.path, file.size, file.mtime = entry[:3]
        return file

    def _check_holes(self) -> None:
        if self._patient and time.monotonic() < self._next_hole_check:
            return
        self._next_hole_check = time.monotonic() + HEAL_SECONDS / 2
        for source in self.index.sources:
            for file in source.files:
                for hole in () if file.gone else file.holes:
                    if slices.checksum(file.path, hole.start, hole.end) != hole.checksum:
                        raise StaleError(f"damaged bytes in {file.path} have changed")

    def _read(self, queues: dict[int, deque[File]], progress: Progress | None) -> None:
        """Read all sources side by side, so that the marks on the way are of use."""

        def unread() -> dict[int, int]:
            return {
                n: sum(f.size - f.offset for f in files) for n, files in queues.items() if files
            }

        left = unread()
        total, logged = sum(left.values()), int(self.index.rows.count.sum())
        while left:
            remaining = sum(left.values())
            if progress:
                progress(total - remaining, total)
            points = int(self.index.rows.count.sum()) - logged
            budget = select.slice_size(len(left), total - remaining, points)
            pieces = (
                piece
                for number, size in left.items()
                for piece in self._next(
                    number, queues[number], max(budget * len(left) * size // remaining, budget // 4)
                )
            )
            for decoded in self.decoder.decode(pieces):
                self._absorb(decoded)
            if left := unread():
                self.index.mark()

    def _next(self, number: int, files: deque[File], budget: int) -> Iterator[Piece]:
        """Read about `budget` bytes of one source."""
        source = self.index.sources[number]
        while files and budget > 0:
            file = files[0]
            try:
                found = slices.read_slice(file.path, file.offset, file.size, budget)
            except (PermissionError, FileNotFoundError) as error:
                self._cannot_read(file.path, error)
                files.popleft()
                continue
            if isinstance(found, slices.Gap):
                if not self._step_over(file, found):
                    files.popleft()
                continue
            if notes.position(file.part, file.offset) < source.cursor:
                raise StaleError(f"{file.path} has grown after its successor was read")
            last = int(found.bounds[-1])
            file.offset = found.end
            file.fingerprint = zlib.crc32(found.data[last - _FINGERPRINT_BYTES : last])
            source.cursor = notes.position(file.part, file.offset)
            yield Piece(number, file.part, found)
            if file.offset < file.size:
                return
            files.popleft()
            budget -= len(found.data)

    def _step_over(self, file: File, gap: slices.Gap) -> bool:
        if not self._has_waited(file.path, gap.offset):
            return False
        end = slices.way_past(file.path, gap, file.size)
        if end is None:
            if gap.reason == slices.TORN:
                advice = slices.TORN_ADVICE
            elif gap.offset == 0:
                advice = "It does not look like an event file; move it away to silence this."
            else:
                advice = "If you have a good copy of the file, put it back and merge again."
            self._problems.append(
                f"{file.path}: skipped the last {file.size - gap.offset:,} bytes, from offset "
                f"{gap.offset}: {gap.reason}. {advice}"
            )
            return False
        file.holes.append(_hole(file, gap.offset, end, gap.reason))
        file.offset, file.fingerprint = end, _fingerprint(file.path, end)
        return True

    def _absorb(self, decoded: Decoded) -> None:
        index, points = self.index, decoded.points
        for number, at, wall_time, note in decoded.notes:
            source = index.sources[number]
            if "purge_step" in note:
                before = (points.row >> 32 == number) & (points.position < at)
                if before.any():
                    index.absorb(points.take(before))
                    points = points.take(~before)
                index.purge(number, at, note["purge_step"])
            if bool(source.end) != ("end" in note) or "launch" in note:
                self._order = None
            was_distributed = source.header.distributed
            source.take_note(at, wall_time, note)
            if source.header.distributed != was_distributed and number < index.settled_sources:
                raise StaleError("a process has learnt whether it is alone, so its tags change")
        index.absorb(points)
        for number, at, size, fault in decoded.invalid:
            part, offset = notes.locate(at)
            if file := index.sources[number].file(part):
                file.holes.append(_hole(file, offset, offset + size, fault))

    def _apply_launches(self, moved: set[int]) -> None:
        index = self.index
        order = self._order
        if order is None or any(index.sources[number].superseded for number in moved):
            order = self._order = launches.order_of(index.sources)
            index.rivals = [_rivalry(*(index.sources[n] for n in two)) for two in order.rivals]
            for source, superseded in zip(index.sources, order.superseded().tolist(), strict=True):
                source.superseded = superseded
        rows = index.rows
        purges = {n: s.purge_step for n, s in enumerate(index.sources) if s.purge_step is not None}
        steps = resumes.replaced_from(order, rows.source, rows.series, rows.min_step, purges)
        steps[~index.replaceable()] = NEVER
        index.lower_ceilings(steps)
        index.mark()


def _fingerprint(path: str, end: int) -> int:
    return slices.checksum(path, max(end - _FINGERPRINT_BYTES, 0), end)


def _hole(file: File, start: int, end: int, reason: str) -> Hole:
    return Hole(start, end, slices.checksum(file.path, start, end), reason)


def _rivalry(a: Source, b: Source) -> str:
    return (
        f"two processes logged as rank {a.header.rank} at the same time ({a.files[0].path} and "
        f"{b.files[0].path}). Their points are joined, and only one counts at each step. If they "
        "are different ranks, give each its own with rank= or TBMUX_RANK."
    )
