"""The store thread: moves what is in a recorder's inbox to its sink, one turn at a time."""

import time
from collections.abc import Callable

from tbmux._format import events
from tbmux._format.notes import Note
from tbmux._writer.core import limits
from tbmux._writer.core.entries import Close, Declaration, Flush, InboxEntry, Record
from tbmux._writer.core.heartbeat import Heartbeat
from tbmux._writer.core.hiding import Hiding
from tbmux._writer.core.inbox import Inbox
from tbmux._writer.core.losses import Losses
from tbmux._writer.core.outbox import Outbox
from tbmux._writer.core.reorder import ReorderBuffer
from tbmux._writer.core.sequencer import Sequencer
from tbmux._writer.core.sinks import Sink
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import forks


class Storer:
    """All that the store thread owns. Other threads only read from it, and add to `inbox`."""

    def __init__(
        self,
        sink: Sink,
        losses: Losses,
        interval: float,
        on_open: Callable[[], None],
        on_taken: Callable[[], None],
        held: ReorderBuffer,
    ) -> None:
        """`interval` is the longest that data waits to be written.

        `on_taken` is called each time that the inbox has been emptied, before any write.
        """
        self.inbox = Inbox(losses, held)
        self.sequencer, self.outbox = Sequencer(), Outbox(sink)
        self.heartbeat, self.hiding = Heartbeat(), Hiding(losses.hidden)
        self.is_open = False
        """Whether anything has been logged since the last close."""
        self._sink, self._losses, self._interval, self._on_open = sink, losses, interval, on_open
        self._on_taken = on_taken
        self._flushes: list[Flush] = []
        self._declared: list[Note] = []
        self._identity = sink.identity
        self._holds_anything = False
        self._write_at = 0.0

    def size(self) -> int:
        """Return the bytes that wait in memory."""
        return self.inbox.size() + self.inbox.held_size() + self.sequencer.size + self.outbox.size

    def unsaved(self) -> int:
        """Count the items that wait in memory."""
        return self.inbox.items() + self.sequencer.items() + self.outbox.items()

    def is_active(self) -> bool:
        """Tell whether there is a file to close, or anything to store."""
        # In this order: the flag is set before an entry leaves the inbox.
        return bool(self.inbox.slots) or self._holds_anything

    def is_awaited(self) -> bool:
        """Tell whether media that is now encoded should be stored before its time."""
        return self.sequencer.holds_a_barrier() or self.size() >= self._sink.batch_bytes

    def turn(self, identity: Identity) -> None:
        """Take what is new, write what is due, and answer those who wait. This never raises."""
        if self.outbox.failure is None:
            self.outbox.made_progress()
        try:
            if identity is not self._identity and self.is_active():
                self._become(identity)
            self._gather()
            if self._is_due():
                self._write_at = time.monotonic() + self._interval
                self.outbox.store()
        except Exception as error:  # noqa: BLE001 - callers wait for this thread, so it must live
            self.outbox.failure = error
            self._losses.cannot_write(error)
        self._holds_anything = bool(self.is_open or self.sequencer or self.outbox)
        self._answer()

    def _gather(self) -> None:
        chunks = self.inbox.take()
        while True:
            with forks.held_off():
                chunk = next(chunks, None)
            if chunk is None:
                break
            self._holds_anything = True
            self.sequencer.extend(chunk)
            if not self.outbox.failure:
                self.outbox.made_progress()
        self._on_taken()
        if (tag := self.sequencer.overdue()) is not None:
            self._losses.slow_encoder(tag)
        for entry in self.sequencer.ready():
            self._queue(entry)
        if self.sequencer or self.inbox.held:
            self._open()  # the first item may take long to arrive, or to encode
        if self.is_open and not self.outbox.failure and (note := self.heartbeat.note()):
            self._queue_state(note)

    def _queue(self, entry: InboxEntry) -> None:
        if isinstance(entry, Record):
            self._open()
            self.heartbeat.has_logged()
            self.outbox.add(entry)
            if (logged := entry.logged) is not None:
                entry.logged = None
                self.hiding.see(logged)
        elif isinstance(entry, Declaration) and entry.note not in self._declared:
            if "purge_step" in entry.note:
                self.hiding.purge(entry.note["purge_step"])
            else:  # a setting, whose earlier value may be asked for again
                self._declared = [n for n in self._declared if n.keys() != entry.note.keys()]
            self._declared.append(entry.note)
            self._queue_note(entry.note)
        elif isinstance(entry, Flush):
            if isinstance(entry, Close) and entry.ends_file and self.is_open:
                self.is_open = False
                error: Note = {"error": entry.error} if entry.error else {}
                self._end_file({"end": entry.reason, **error, **self.heartbeat.end()})
            self._flushes.append(entry)

    def _open(self) -> None:
        if not self.is_open:
            self.is_open, self._write_at = True, 0.0
            if self._sink.has_lost_its_files():
                self.hiding.forget()
            self.heartbeat.begin(is_a_rank=not self._identity.worker)
            self._on_open()

    def _queue_note(self, note: Note) -> None:
        self._queue(Record(events.note_record(time.time(), note)))

    def _queue_state(self, note: Note) -> None:
        dropped: Note = {"dropped": self._losses.dropped} if self._losses.dropped else {}
        self.outbox.add(Record(events.note_record(time.time(), note | dropped), items=0))

    def _end_file(self, note: Note) -> None:
        self._queue_state(note)
        self.outbox.then(self._sink.close)

    def _become(self, identity: Identity) -> None:
        """Go on under the identity that a process group has brought."""
        old, self._identity = self._identity, identity
        if not (self._sink.has_begun() or self.outbox):
            self._sink.identity = identity
            return
        if note := _correction(old, identity):
            self._queue_note(note)
        self.outbox.then(lambda: setattr(self._sink, "identity", identity))
        if identity.rank.number != old.rank.number:  # a file belongs to one rank
            self._end_file({"end": "closed"})
            for note in self._declared:
                self._queue_note(note)

    def _is_due(self) -> bool:
        """Each upload makes a file, so an object store gets fewer and larger writes."""
        if not self._sink.is_remote or self._flushes or self.outbox.failure:
            return True
        crowded = self.size() >= limits.MEDIA_BYTES // 2
        full = crowded or self.outbox.size >= self._sink.batch_bytes
        return full or time.monotonic() >= self._write_at

    def _answer(self) -> None:
        """Wake the callers. A flush returns after one try to store; a close waits for a success."""
        for flush in self._flushes:
            flush.tried, flush.stored = True, not self.outbox and self.sequencer.overdue() is None
            flush.bell.ring()
        self._flushes = [f for f in self._flushes if isinstance(f, Close) and not f.stored]


def _correction(old: Identity, new: Identity) -> Note:
    """Return the note that puts right what a header that is already written says."""
    note: Note = {}
    if old.rank.number == new.rank.number and old.rank != new.rank and new.rank.world_size:
        note["world_size"] = new.rank.world_size
    if new.launch and new.launch != old.launch:
        note["launch"] = new.launch
    return note
