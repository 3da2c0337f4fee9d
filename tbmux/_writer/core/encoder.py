"""The encode thread: turns clips, images and the like into records, in the order of the calls."""

import time
from collections import deque
from collections.abc import Callable

from tbmux._format import events, frames
from tbmux._kinds.kind import Logged
from tbmux._writer.core.entries import PendingMedia, Record
from tbmux._writer.core.losses import Losses
from tbmux._writer.process import forks
from tbmux._writer.process.threads import OnDemandThread

_LINGER_SECONDS = 1.0
_FORK_PATIENCE_SECONDS = 60.0
_WAKE_BYTES = 2**21


class Encoder:
    """Any thread may submit. The `record` is set when the encoding is done, or has failed."""

    def __init__(self, losses: Losses, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when enough is encoded to be worth storing, or all of it is."""
        self._losses, self._on_progress = losses, on_progress
        self._queue: deque[PendingMedia] = deque()
        self._linger_until = 0.0
        self.thread = OnDemandThread("encode", self._turn)

    def submit(self, pending: PendingMedia) -> None:
        """Have media encoded."""
        self._queue.append(pending)
        self.thread.wake()

    def stop_lingering(self) -> None:
        """Have the thread end in its next turn, unless there is work."""
        self._linger_until = 0.0

    def _turn(self) -> float | None:
        fresh = 0
        while self._queue:
            pending = self._queue.popleft()
            pending.record = self._encode(pending)
            self._linger_until = time.monotonic() + _LINGER_SECONDS
            fresh += pending.size
            if fresh >= _WAKE_BYTES or not self._queue:
                fresh = 0
                self._on_progress()
        return _LINGER_SECONDS if time.monotonic() < self._linger_until else None

    def _encode(self, pending: PendingMedia) -> Record:
        media, pending.media = pending.media, None
        troubles: list[str] = []
        data = b""
        with self._losses.encoding(repr(pending.tag)):
            with forks.held_off(_FORK_PATIENCE_SECONDS):
                value = media.encode(pending.tag, troubles.append) if media else ()
            data = events.value_record(pending.wall_time, pending.step, *value) if value else b""
        for text in troubles:
            self._losses.trouble(pending.tag, text)
        if not (media and data and self._losses.admits(pending.tag, len(data))):
            return Record(b"", 0)
        checksum = int.from_bytes(frames.tail(*value), "little")
        return Record(data, logged=Logged.at(pending.step, {(media.kind, pending.tag): checksum}))
