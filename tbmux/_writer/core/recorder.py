"""What a call does: the callers' side of everything that one process logs as one rank of a run.

The rules that this file lives by are at the top of `__init__.py`.
"""

import itertools
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tbmux import _storage as storage
from tbmux._format import events
from tbmux._format.health import Error
from tbmux._format.notes import LineFields, Note
from tbmux._kinds.scalars import FIELDS, Key
from tbmux._writer.core import limits, sinks
from tbmux._writer.core.encoder import Encoder
from tbmux._writer.core.entries import (
    ENTRY_BYTES,
    Arrival,
    Close,
    Declaration,
    Deferred,
    Flush,
    InboxEntry,
    Item,
    Lines,
    PendingMedia,
    Record,
)
from tbmux._writer.core.in_flight import InFlight
from tbmux._writer.core.losses import Losses
from tbmux._writer.core.reorder import ReorderBuffer, Slots
from tbmux._writer.core.storer import Storer
from tbmux._writer.core.waiting import Waiter
from tbmux._writer.core.writers import Writers
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import threads

_TURN_SECONDS = 0.5
_RETRY_SECONDS = 1.0
_THREAD_END_SECONDS = 2.0
_BURST_SLOTS = FIELDS * 2**15
_BURST_SECONDS = 0.05
_ARRIVAL_SECONDS = 0.005


class Recorder:
    """Safe to call from anywhere, at any moment, in the process that made it."""

    def __init__(self, identity: Identity, flush_secs: float, on_open: Callable[[], None]) -> None:
        """The store thread calls `on_open` each time that logging begins, or begins again."""
        self.identity = identity
        self.losses = Losses(identity.hints.run)
        sink_class = sinks.UploadSink if storage.is_url(identity.hints.run) else sinks.FileSink
        self.sink: sinks.Sink = sink_class(identity, self.losses)
        self.writers = Writers()
        self.auto_merge = False
        self.after_exit: str | None = None
        """Why the process ends, once it is exiting. From then on, each call stores its own data."""
        self.has_failed = False
        """Whether an exception has closed a writer, or is ending the process."""
        self.error: Error | None = None
        self.hparams_sessions = itertools.count(1)
        self.unnumbered: dict[str, Iterator[int]] = defaultdict(itertools.count)
        """Counts each tag's fingerprints that have come without a step."""

        interval = min(max(flush_secs, 0.05), self.sink.batch_seconds)
        self._held = held = ReorderBuffer(self._finish)
        self._storer = Storer(self.sink, self.losses, interval, on_open, self._on_taken, held)
        self._pause = min(interval, _TURN_SECONDS)
        self._may_batch = self.sink.is_remote or not multiprocessing.current_process().daemon
        """A pool's or DataLoader's worker is killed even at a normal end, so it writes at once."""
        self._thread = threads.OnDemandThread("store", self._turn)
        self._turn_taken = threads.Bell()
        self._encoder = Encoder(self.losses, self._on_encoded)
        self._waiter = Waiter(self._storer, self._thread)
        self._in_flight = InFlight(held.in_flight)

        self.heartbeat = self._storer.heartbeat
        self.heartbeat.is_device_busy = lambda: self._in_flight.is_device_busy(self._slots)
        self.may_repeat = self._storer.hiding.excused
        """The tags whose hidden points are nothing to warn of."""
        self._slots = self._storer.inbox.slots
        self._room = 0
        """While the inbox has fewer slots than this, a scalar is added without a memory check."""
        self._needs_no_waking = False
        """Set by the store thread while it takes turns on its own clock and the rank is certain."""

    def is_open(self) -> bool:
        """Tell whether anything has been logged since the last close."""
        return bool(self._slots) or self._storer.is_open

    def is_active(self) -> bool:
        """Tell whether it is open, or has anything left that is not stored."""
        return self._storer.is_active()

    # Logging.

    def add_scalar(
        self, key: str | Key, value: float | Arrival, step: int, wall_time: float
    ) -> None:
        """Queue a scalar.

        Once `expect_arrival` has returned True, the value may be an `Arrival`. That does what
        `defer` does, without the objects that would slow the call and make the collector run.
        """
        slots = self._slots
        if len(slots) < self._room or self._make_room_for_scalars():
            slots += (key, value, step, wall_time)
            if not self._needs_no_waking:
                self.ensure_stored()

    def add(self, item: Item) -> None:
        """Queue a scalar, media for the encode thread, or an event that is already encoded."""
        if isinstance(item, tuple):
            self.add_scalar(*item)
        elif self._is_readable(item) and self.make_room(item.size):
            if isinstance(item, PendingMedia):
                # In this order, an exception in between leaves no entry that nobody encodes.
                self._encoder.submit(item)
            self._add(item, item.size)

    def expect_arrival(self) -> bool:
        """Tell whether a scalar fits at once. If not, it takes `make_room` to find out."""
        self._held.is_needed = True
        if len(self._slots) < self._room:
            return True
        return self._storer.size() < limits.MEDIA_BYTES and self._make_room_for_scalars()

    def defer(self, entry: Deferred, size: int = 0) -> None:
        """Queue a call whose data is still on a device. It holds `size` bytes on the host.

        Make room before the copy starts: from then on, the entry must not be turned away.
        """
        self._held.is_needed = True
        self._add(entry, size + ENTRY_BYTES)

    def hurry(self) -> None:
        """Have the store thread collect what has arrived, which frees its pinned memory."""
        self._waiter.wake()

    def defer_timer(self, entry: Deferred) -> None:
        """Queue a value that arrives once a later call has asked the device for it."""
        self._in_flight.add_timer(entry)
        self._needs_no_waking = False
        self.defer(entry)

    def begin(self) -> None:
        """Have a rank file begin, even if nothing has been logged."""
        if not self.is_open():
            self.add_note({"idle": 0})

    def add_lines(self, size: int, cut: Callable[[], Iterable[LineFields]]) -> bool:
        """Queue `size` bytes of printed output, and tell whether there was room.

        The store thread calls `cut` for its lines.
        """
        if has_room := self.make_room(min(size, limits.SMALL_BYTES)):
            self._add(Lines(cut), size + ENTRY_BYTES)
        return has_room

    def declare(self, note: Note) -> None:
        """Queue a note behind all that has been logged so far, unless it has been written."""
        if "purge_step" in note:
            self.wait_for_devices()
        self._add(Declaration(note), ENTRY_BYTES)

    def fail(self, error: Error | None) -> None:
        """Have the file end as that of a crash. Of several errors, the first is the cause."""
        self.has_failed, self.error = True, self.error or error

    def recover(self) -> None:
        """Undo `fail`, because a writer logs again."""
        if self.has_failed:
            self.has_failed, self.error = False, None
            self.add_note({"error": None})

    def add_note(self, note: Note) -> None:
        """Queue a note."""
        self.add(Record(events.note_record(time.time(), note)))

    def ensure_stored(self) -> None:
        """Make sure that what has just been queued gets stored."""
        self.revise_identity()
        if self._in_flight.timers:
            self._in_flight.read_timers()
        if self.after_exit:
            self.close(self.after_exit)
        elif not self._storer.is_open or not self._thread.is_running() or self._is_urgent():
            self._waiter.wake()

    def revise_identity(self) -> Identity:
        """Follow a process group that has started since the first write."""
        if not self.identity.final and (better := self.identity.revised()).final:
            self.identity = better
        return self.identity

    def _add(self, entry: InboxEntry, size: int) -> None:
        self._storer.inbox.add(entry, size)
        if not self._needs_no_waking or self._is_urgent():
            self.ensure_stored()

    def _is_readable(self, item: PendingMedia | Record) -> bool:
        """Media is measured once it is encoded."""
        if isinstance(item, PendingMedia):
            return True
        return self.losses.admits(next(iter(item.tags), "graph"), len(item.data))

    def _is_urgent(self) -> bool:
        return not self._may_batch or self._storer.inbox.size() >= self.sink.batch_bytes

    # Waiting.

    def wait_for_devices(self, *, is_closing: bool = False) -> bool:
        """Wait until all that was logged has arrived. Return False if a device has stalled."""
        if late := self._late_after(limits.DEVICE_SECONDS, is_closing=is_closing):
            self.losses.slow_device()
        return not late

    def leave_devices(self) -> None:
        """At the exit, wait one last time, and then let go of what has not arrived."""
        patience = limits.DEVICE_SECONDS if self.has_failed else limits.EXIT_SECONDS
        for entry in self._late_after(patience, is_closing=True):
            entry.give_up("the process ended before its device had delivered it")

    def _late_after(self, patience: float, *, is_closing: bool) -> list[Deferred]:
        if not (self._held.is_needed and self._waiter.may_wait()) or threads.is_ours():
            return []
        if self._slots:
            self.flush()  # which stores the other tags first, and leaves what is late in the buffer
        return self._in_flight.wait(patience, is_final=is_closing)

    def flush(self) -> bool:
        """Wait until all that has arrived is stored, or storage has failed or stalled.

        Returns True if a file is open, and now has it all.
        """
        if not self.is_active():
            return False
        flush, outbox = Flush(), self._storer.outbox
        # Behind storage that hangs, each step's flush would stay in memory.
        if self._waiter.has_given_up() and not outbox.failure:
            return False
        # A disk that fails at once gets a new try, in case it is back.
        grace = _TURN_SECONDS if outbox.failure and not self.sink.is_remote else 0.0
        self._send(flush)
        tried = self._waiter.wait(
            lambda: flush.tried, flush.bell, at_least_until=flush.asked_at + grace
        )
        if not tried and self._waiter.may_wait():
            self.losses.no_answer()
        return flush.stored

    def close(self, reason: str) -> bool:
        """Store the rest and end the file. Return False if storage has not taken it all."""
        if self.after_exit:
            self.leave_devices()
        else:
            self.wait_for_devices(is_closing=True)
        stored = self.finish_closing(self.begin_closing(reason))
        if self.after_exit and self._waiter.may_wait():
            self.let_threads_end()
        return stored

    def begin_closing(self, reason: str) -> Close:
        """Do the first half of `close`, so that many recorders can close side by side."""
        close = Close(reason="crashed" if self.has_failed else reason, error=self.error)
        if self.is_active():
            self._send(close)
        else:
            close.stored = True
        return close

    def finish_closing(self, close: Close) -> bool:
        """Do the second half of `close`."""

        def settled() -> bool:
            failure = self._storer.outbox.failure if close.tried else None
            refused = isinstance(failure, ConnectionRefusedError)
            return close.stored or refused or bool(failure and self.after_exit)

        # Storage that has been failing for long still gets some last tries.
        if self.sink.is_remote:
            patience, grace = limits.UPLOAD_STALL_SECONDS, limits.STALL_SECONDS
        else:
            patience, grace = limits.STALL_SECONDS, _RETRY_SECONDS
        self._waiter.wait(
            settled, close.bell, patience=patience, at_least_until=close.asked_at + grace
        )
        if self._waiter.may_wait():
            unsaved = 0 if close.stored else self._storer.unsaved()
            if not close.stored and not unsaved:
                self.losses.no_answer()
            self.losses.sum_up(self.identity.rank.number, unsaved)
        return close.stored

    def let_threads_end(self) -> None:
        """Wait a moment for the threads, so that Python's exit does not freeze them in a turn."""
        deadline = time.monotonic() + _THREAD_END_SECONDS
        self._encoder.stop_lingering()
        self._encoder.thread.let_end(deadline, self.is_active)
        self._thread.let_end(deadline, self.is_active)
        if sampler := self.heartbeat.sampler:
            sampler.thread.let_end(deadline, lambda: bool(sampler.users))

    def _send(self, flush: Flush) -> None:
        self.revise_identity()
        self._storer.inbox.add(flush, ENTRY_BYTES)
        self._waiter.wake()

    def _make_room_for_scalars(self) -> bool:
        """Check the memory bound, and set `_room` so that the next many scalars need no check."""
        self.heartbeat.has_a_caller()
        if len(self._slots) >= _BURST_SLOTS and self._room and self._waiter.may_wait():
            # Beside a loop that only logs, the store thread would wait 5 ms for the GIL after
            # each of numpy's calls. Stand back for as long as it needs to pack.
            self._turn_taken.wait(0)
            self._waiter.wake()
            self._turn_taken.wait(_BURST_SECONDS)
        if self._storer.size() < limits.MEDIA_BYTES:
            self._room = len(self._slots) + _BURST_SLOTS
            return True
        self._room = 0
        return self.make_room(0)

    def make_room(self, size: int) -> bool:
        """Wait until the queue can take `size` more bytes. If it cannot, count them as dropped."""
        bound = limits.MEDIA_BYTES + (limits.RESERVE_BYTES if size <= limits.SMALL_BYTES else 0)

        def fits_beside(waiting: int) -> bool:  # an item larger than the bound goes in alone
            return waiting + size <= bound or waiting < min(self.sink.batch_bytes, bound // 2)

        def fits() -> bool:
            return fits_beside(self._storer.size())

        def is_up_to_a_stalled_device() -> bool:
            return not (fits_beside(self._storer.inbox.held_size()) or self.wait_for_devices())

        if fits():
            return True
        self._waiter.wake()
        if self._waiter.may_wait():
            admitted = self._waiter.wait(fits, is_hopeless=is_up_to_a_stalled_device)
        else:  # a finaliser in one of our threads cannot wait, and is let past the bound instead
            admitted = not self._waiter.is_stalled()
        if not admitted:
            self.losses.drop_for_room()
        return admitted

    # What our own threads call.

    def _on_encoded(self) -> None:
        if self._storer.is_awaited() or not self._may_batch:
            self._waiter.wake()

    def _finish(self, entry: Deferred) -> Slots:
        """Return the slots that take the place of a settled entry. A failure costs it alone."""
        if entry.loss:
            self.losses.never_arrived(next(iter(entry.tags), "graph"), entry.loss)
            return ()
        try:
            item = entry.finish(entry.arrival.collect())
        except Exception as error:  # noqa: BLE001 - such as a weight that turns out negative
            self.losses.never_arrived(next(iter(entry.tags), "graph"), str(error))
            return ()
        if isinstance(item, tuple):
            return item
        if isinstance(item, PendingMedia):
            self._encoder.submit(item)
        return (item, item.size, None, None) if item and self._is_readable(item) else ()

    def _on_taken(self) -> None:
        # `_room` counts the slots that were in the inbox when it was set. Those have now moved on,
        # but still take memory. If the next write hung, callers could add as many again unchecked.
        self._room = min(self._room, _BURST_SLOTS)

    def _turn(self) -> float | None:
        """Take the store thread's turn, and return the seconds until the next."""
        if self.writers.have_been_collected():
            self._storer.inbox.add(Close(), ENTRY_BYTES)
        self._storer.turn(self.revise_identity())
        self._room = 0  # so the next scalar checks the memory, and shows which thread logs
        # This comes before the look at the inbox, and a caller looks at this after its addition.
        # So either the thread sees that addition, or the caller sees that it has to wake it.
        self._needs_no_waking = (
            self._storer.is_open
            and self._may_batch
            and self._thread.has_thread
            and not self.after_exit
            and not self._in_flight.timers
            and (self.identity.final or self.identity.rank.world_size is not None)
        )
        self._turn_taken.ring()
        if self._held and not self._may_batch:
            return _ARRIVAL_SECONDS
        return self._pause if self._storer.is_active() else None
