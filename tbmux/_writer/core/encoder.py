"""The encode thread: turns clips, images and the like into records, in the order of the calls."""

import time
from collections import deque
from collections.abc import Callable

from tbmux._format import events, frames
from tbmux._kinds.kind import Logged
from tbmux._writer.core.entries import Job, Record
from tbmux._writer.core.losses import Losses
from tbmux._writer.process import forks
from tbmux._writer.process.threads import Worker

_LINGER_SECONDS = 1.0
_FORK_PATIENCE_SECONDS = 60.0
_WAKE_BYTES = 2**21


class Encoder:
    """Any thread may submit. A job's `record` is set when it is done, or has failed."""

    def __init__(self, losses: Losses, on_progress: Callable[[], None]) -> None:
        """`on_progress` is called when enough is encoded to be worth storing, or all of it is."""
        self._losses, self._on_progress = losses, on_progress
        self._jobs: deque[Job] = deque()
        self._linger_until = 0.0
        self.worker = Worker("encode", self._turn)

    def submit(self, job: Job) -> None:
        """Have a job encoded."""
        self._jobs.append(job)
        self.worker.wake()

    def stop_lingering(self) -> None:
        """Have the thread end in its next turn, unless there is work."""
        self._linger_until = 0.0

    def _turn(self) -> float | None:
        fresh = 0
        while self._jobs:
            job = self._jobs.popleft()
            job.record = self._encode(job)
            self._linger_until = time.monotonic() + _LINGER_SECONDS
            fresh += job.size
            if fresh >= _WAKE_BYTES or not self._jobs:
                fresh = 0
                self._on_progress()
        return _LINGER_SECONDS if time.monotonic() < self._linger_until else None

    def _encode(self, job: Job) -> Record:
        media, job.media = job.media, None
        troubles: list[str] = []
        try:
            with forks.held_off(_FORK_PATIENCE_SECONDS):
                value = media.encode(job.tag, troubles.append) if media else ()
            data = events.value_record(job.wall_time, job.step, *value) if value else b""
        except Exception as error:  # noqa: BLE001 - one bad item must not end all logging
            data = b""
            self._losses.drop_unencodable(repr(job.tag), error)
        for text in troubles:
            self._losses.trouble(job.tag, text)
        if not (media and data and self._losses.admits(job.tag, len(data))):
            return Record(b"", 0)
        checksum = int.from_bytes(frames.tail(*value), "little")
        return Record(data, logged=Logged.at(job.step, {(media.kind, job.tag): checksum}))
