"""Queue what is printed, with one entry of the inbox for many writes that follow each other.

An entry costs several times as much as a `print`. So a write joins the latest batch of its stream,
until the store thread takes that, it is full, or a line from elsewhere has to come in between.
"""

import os
from collections import deque

from tbmux._format.notes import Line, LineFields
from tbmux._writer.capture.lines import LineCutter
from tbmux._writer.core.handle import LoggerHandle

_MAX_ROOM = 2**15
_WRITE_BYTES = 160  # a tuple, a float and an empty string

_Write = tuple[float, str | bytes]


class _Batch:
    """Writes to one stream. Callers only append to it, and the store thread only pops."""

    def __init__(self, stream: "Stream", write: _Write, size: int) -> None:
        self.stream, self.writes, self.size = stream, deque([write]), size
        self.max_size = 0
        """Is set once it is in the inbox, so that nothing joins it before."""
        self.is_taken = False

    def cut(self) -> list[LineFields]:
        self.is_taken = True  # first, so that a caller whose write comes too late finds out
        writes = [self.writes.popleft() for _ in range(len(self.writes))]
        level, name = self.stream.level, self.stream.name
        return [(when, level, name, text) for when, text in self.stream.cutter.cut(writes)]


_latest: dict[str, _Batch] = {}
"""For each run, the batch behind which no other line has been queued."""

os.register_at_fork(after_in_child=_latest.clear)


class Stream:
    """What one process prints to stdout, or to stderr."""

    def __init__(self, handle: LoggerHandle, name: str, level: int) -> None:
        self._handle, self.name, self.level = handle, name, level
        self.cutter = LineCutter()

    def add(self, when: float, output: str | bytes) -> None:
        """Queue a write."""
        path, size, room = self._handle.path, len(output) + _WRITE_BYTES, 0
        if (batch := _latest.get(path)) and batch.stream is self:
            if not batch.is_taken and batch.size + size <= batch.max_size:
                batch.size += size
                batch.writes.append((when, output))
                if batch.is_taken:  # since the look above, so it may have missed this write
                    self._handle.open().add_lines(size, batch.cut)
                return
            room = min(2 * batch.size, _MAX_ROOM)  # which counts as memory, used or not
        _latest[path] = batch = _Batch(self, (when, output), size)
        is_queued = self._handle.open().add_lines(size + room, batch.cut)
        if is_queued and _latest.get(path) is batch:
            batch.max_size = size + room
        else:
            # It was dropped. Or another thread has begun one too, and their order is unknown.
            _latest.pop(path, None)


def add_line(handle: LoggerHandle, line: Line) -> None:
    """Queue a whole line, behind all that has been printed."""
    handle.open().add_lines(len(line.text), lambda: [line])
    _latest.pop(handle.path, None)
