"""Records in their final order, on their way into a sink that may fail or hang."""

import time
from collections import deque
from collections.abc import Callable

from tbmux._writer.core.entries import Record
from tbmux._writer.core.sinks import Sink

Action = Callable[[], None]


class Outbox:
    """Belongs to the store thread. Other threads may read its fields and counts."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._queue: deque[Record | Action] = deque()
        self._unfinished: Record | None = None
        self.size = 0
        self.failure: Exception | None = None
        """What the latest try raised."""
        self.progress_at = time.monotonic()
        """When storage last took something, or had nothing to take."""

    def __bool__(self) -> bool:
        return bool(self._queue or self._unfinished)

    def items(self) -> int:
        """Count what the user has logged and is still here."""
        waiting = [self._unfinished, *self._queue.copy()]
        return sum(each.items for each in waiting if isinstance(each, Record))

    def add(self, record: Record) -> None:
        """Queue a record."""
        self._queue.append(record)
        self.size += len(record.data)

    def then(self, action: Action) -> None:
        """Queue something to do once all before it is stored."""
        self._queue.append(action)

    def store(self) -> None:
        """Store everything. After an exception, the next call goes on from where this one was."""
        while self:
            if self._unfinished is None:
                if not isinstance(action := self._queue[0], Record):
                    self._queue.popleft()
                    action()
                    continue
                self._unfinished = self._next_batch()
            batch = self._unfinished
            # A heartbeat alone does not bring back a run that has been deleted.
            if batch.data and (self._sink.is_open() or batch.items):
                self._sink.write(batch.data)
            self._unfinished, self.size = None, self.size - len(batch.data)
            self.made_progress()
        self.made_progress()

    def made_progress(self) -> None:
        """Clear any failure, and restart the deadline of callers that wait for storage."""
        self.failure, self.progress_at = None, time.monotonic()

    def _next_batch(self) -> Record:
        """Join the next records into one write."""
        records: list[Record] = []
        size = 0
        while self._queue and size < self._sink.batch_bytes:
            if not isinstance(record := self._queue[0], Record):
                break
            self._queue.popleft()
            records.append(record)
            size += len(record.data)
        return Record(b"".join(r.data for r in records), sum(r.items for r in records))
