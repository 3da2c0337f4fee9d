"""Everything that one process logs as one rank of one run. The writer's threads live here.

A call only queues its data. One thread encodes media, in the order of the calls. Another packs
the scalars and lines twice a second, and stores what is ready. Both end when the recorder closes,
and start again if it is used after that.
"""

import dataclasses
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from tbmux._format import events, frames
from tbmux._format.events import Note
from tbmux._format.notes import HEARTBEAT_SECONDS, Line
from tbmux._kinds.lines import LineEncoder
from tbmux._kinds.scalars import FIELDS, ScalarEncoder
from tbmux._process import threads
from tbmux._warnings import warn
from tbmux._write import identity
from tbmux._write.outbox import STALL_SECONDS, Outbox, Parcel
from tbmux._write.outlet import Outlet, UploadOutlet

FLUSH_SECONDS, UPLOAD_SECONDS = 0.5, 10.0
UPLOAD_PATIENCE_SECONDS = 60.0
"""How long `close` waits for an object store that makes no progress."""

_WRITE_BYTES, _UPLOAD_BYTES = 2**21, 2**25
_QUEUE_SCALARS, _QUEUE_LINES = 2**13, 2**12
_MAX_WARNINGS_OF_A_KIND = 5
_LONG_TIMER_SECONDS = 1.0


class Recorder:
    """Safe to use from any thread. Not to be used after a fork."""

    def __init__(self, outlet: Outlet, flush_secs: float, on_open: Callable[[], None]) -> None:
        """`on_open` runs in the background each time that the recorder opens."""
        self.outlet = outlet
        self.scalars: list[Any] = []
        self.limit = 0
        """Whoever extends `scalars` beyond this length must call `attend`. 0 while closed."""
        self.after_exit: str | None = None
        """Set once the process is exiting: there is no later, so each call stores its data."""
        self.open_timers: dict[object, tuple[str, float]] = {}
        self.timer_totals: dict[str, tuple[int, float]] = {}
        self.timing = threading.RLock()
        self._uploads = isinstance(outlet, UploadOutlet)
        self._interval = min(
            max(flush_secs, 0.05), UPLOAD_SECONDS if self._uploads else FLUSH_SECONDS
        )
        self._outbox = Outbox(outlet, _UPLOAD_BYTES if self._uploads else _WRITE_BYTES, self.warn)
        self._changed = self._outbox.changed
        self._on_open = on_open
        self._packing = threading.RLock()
        self._scalar_encoder, self._line_encoder = ScalarEncoder(), LineEncoder()
        self._lines: list[Line] = []
        self._jobs: deque[tuple[str, int, Callable[[], bytes]]] = deque()
        self._submitted = self._encoded = 0
        self._asked = self._answered = 0
        self._storing = self._encoding = self._opening = False
        self._ending: str | None = None
        self._said: set[tuple[str, str]] = set()
        self._kinds: Counter[str] = Counter()
        self._logged_at = self._beat_at = time.monotonic()
        self._reported_timers: list[str] = []

    @property
    def is_open(self) -> bool:
        """Whether anything has been logged since the last `close`."""
        return self.limit > 0

    def warn(self, kind: str, message: str, tag: str = "") -> None:
        """Warn once for each kind of trouble and tag, and only for the first few tags."""
        if (kind, tag) not in self._said and self._kinds[kind] < _MAX_WARNINGS_OF_A_KIND:
            self._said.add((kind, tag))
            self._kinds[kind] += 1
            warn(message)

    # What callers do.

    def attend(self) -> None:
        """Open the recorder if it is closed, and keep the queues short."""
        self._open()
        if self.after_exit or not self._storing:
            self.close(self.after_exit or "exited")
        elif len(self.scalars) > self.limit or len(self._lines) > _QUEUE_LINES:
            self._pack()

    def add_line(self, line: Line) -> None:
        """Queue a printed line. This never waits: tbmux's own warnings may be among them."""
        self._lines.append(line)
        if not self.is_open or len(self._lines) > _QUEUE_LINES:
            self.attend()

    def add_record(self, tag: str, record: bytes, *, after_scalars: bool = False) -> None:
        """Queue a record that is ready."""
        if after_scalars:
            self._pack()
        if self._fits_a_record(tag, len(record)) and self._outbox.reserve(
            len(record), 1, wait=len(record) > 2**16
        ):
            self._logged_at = time.monotonic()
            self._outbox.add(Parcel(record, 1), len(record))
        self.attend()

    def add_note(self, note: Note) -> None:
        """Queue a note, behind all that has been logged so far."""
        self._await_media()
        self.add_record("", events.note_record(time.time(), note), after_scalars=True)

    def add_job(self, tag: str, size: int, encode: Callable[[], bytes]) -> None:
        """Queue media. `encode` holds `size` bytes, and returns a record or no bytes."""
        if not self._outbox.reserve(size, 1, wait=True):
            return
        with self._changed:
            self._open()
            self._jobs.append((tag, size, encode))
            self._submitted += 1
            self._changed.notify_all()
            if not self._encoding:
                self._encoding = threads.start("encode", self._encode_loop)
        if not self._encoding:
            self._encode_next()
        self.attend()

    def flush(self) -> None:
        """Return once all that was logged is stored, or storage has failed or stalled."""
        if self.is_open:
            self._await_media()
            ticket = self._ask()
            # Storage that fails at once gets a new try, in case it is back.
            grace = 0.5 if self._outbox.failure and not self._uploads else 0.0
            if not self._outbox.wait(lambda: self._answered >= ticket, grace=grace):
                self.warn(
                    "storage",
                    f"storage under {self.outlet.run} has not answered for {STALL_SECONDS:g} s. "
                    "Training goes on, and flush() does not wait until it is back.",
                )

    def close(self, reason: str = "closed") -> bool:
        """Store the rest and say why it ends. Return False if storage did not take it all."""
        with self._changed:
            if not self.is_open and not self._outbox:
                return True
        self._await_media()
        with self._changed:
            if self.is_open:
                self.limit, self._ending = 0, reason
        ticket = self._ask()

        def settled() -> bool:
            failure = self._outbox.failure if self._outbox else None
            hopeless = isinstance(failure, ConnectionRefusedError) or (failure and self.after_exit)
            return self._answered >= ticket and (failure is None or bool(hopeless))

        stored = self._outbox.wait(
            settled,
            patience=UPLOAD_PATIENCE_SECONDS if self._uploads else None,
            grace=STALL_SECONDS if self._uploads else 1.0,
        ) and not (self._outbox.failure and self._outbox)
        queued = len(self.scalars) // FIELDS + len(self._lines)
        unsaved = 0 if stored else self._outbox.unsaved() + queued
        if unsaved or self._outbox.dropped:
            self.warn(
                "lost",
                f"rank {self.outlet.who.rank} dropped {self._outbox.dropped:,} items, and "
                f"{unsaved:,} more are not yet in {self.outlet.run}. Those are lost unless storage "
                "is back before this process ends.",
            )
        return stored

    def _open(self) -> None:
        with self._changed:
            if not self.is_open:
                self.limit, self._opening = _QUEUE_SCALARS * FIELDS, True
                self._outbox.add(Parcel(action=self._on_open))
                self._changed.notify_all()
            if not self._storing:
                self._storing = threads.start("store", self._store_loop)

    def _await_media(self) -> None:
        with self._changed:
            submitted = self._submitted
            self._changed.wait_for(lambda: self._encoded >= submitted, timeout=600)

    def _ask(self) -> int:
        with self._changed:
            self._asked += 1
            ticket = self._asked
            self._changed.notify_all()
            threadless = not self._storing
        if threadless:
            self._turn()
        return ticket

    def _fits_a_record(self, tag: str, size: int) -> bool:
        if size <= frames.MAX_PAYLOAD:
            return True
        self._outbox.dropped += 1
        limit = frames.MAX_PAYLOAD >> 20
        self.warn(
            "size",
            f"{tag!r} was dropped: its {size >> 20} MiB are over the limit of {limit} MiB for "
            "one record. Log less of it at a time.",
            tag,
        )
        return False

    # What the threads do.

    def _encode_loop(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or not self.is_open)
                if not self._jobs:
                    self._encoding = False
                    return
            self._encode_next()

    def _encode_next(self) -> None:
        tag, size, encode = self._jobs.popleft()
        try:
            record = encode()
        except Exception as error:  # noqa: BLE001 - one bad item must not end all logging
            record = b""
            self._outbox.dropped += 1
            self.warn("encode", f"{tag!r} could not be encoded and was dropped: {error!r}", tag)
        if not self._fits_a_record(tag, len(record)):
            record = b""
        with self._changed:
            self._outbox.add(Parcel(record, 1 if record else 0), size)
            self._encoded += 1
            self._logged_at = time.monotonic()
            if not self._jobs:
                self._changed.notify_all()

    def _store_loop(self) -> None:
        while True:
            self._turn()
            with self._changed:
                if not (self.is_open or self._outbox or self._jobs or self._is_urgent()):
                    self._storing = False
                    return
                pause = min(self._interval, 1.0) if self._outbox.failure else self._interval
                self._changed.wait_for(self._is_urgent, pause)

    def _is_urgent(self) -> bool:
        full = self._outbox.has_a_full_write() and not self._outbox.failure
        return full or self._opening or self._asked > self._answered or self._ending is not None

    def _turn(self) -> None:
        with self._changed:
            ticket, ending = self._asked, self._ending
            self._opening, self._ending = False, None
        try:
            self._gather(ending)
            self._outbox.store()
        except Exception as error:  # noqa: BLE001 - callers wait for this thread, so it must live
            self._outbox.fail(error)
        with self._changed:
            self._answered = ticket
            self._changed.notify_all()

    def _gather(self, ending: str | None) -> None:
        if self.outlet.who.is_a_guess and not self._outbox.failure:
            self._reconsider_rank()
        self._pack()
        if ending:
            self._outbox.add(Parcel(self._state({"end": ending}), action=self.outlet.close))
        elif self.is_open and not self._outbox.failure:
            self._beat()

    def _pack(self) -> None:
        """Move the queued scalars and lines into the outbox."""
        with self._packing:
            for queue, fields, encode in (
                (self.scalars, FIELDS, self._scalar_encoder.encode),
                (self._lines, 1, self._line_encoder.encode),
            ):
                if taken := queue[:]:
                    del queue[: len(taken)]
                    records, items = encode(taken), len(taken) // fields
                    self._logged_at = time.monotonic()
                    if self._outbox.reserve(len(records), items, wait=False):
                        self._outbox.add(Parcel(records, items), len(records))

    def _state(self, note: Note) -> bytes:
        if self._outbox.dropped:
            note["dropped"] = self._outbox.dropped
        return events.note_record(time.time(), note)

    def _beat(self) -> None:
        """Show that the process is alive, for how long it has been quiet, and where it sits."""
        now = time.monotonic()
        timers = [
            name
            for name, start in [*self.open_timers.values()]
            if now - start >= _LONG_TIMER_SECONDS
        ]
        if now - self._beat_at >= HEARTBEAT_SECONDS or timers != self._reported_timers:
            self._beat_at, self._reported_timers = now, timers
            note: Note = {"idle": round(now - self._logged_at, 2)}
            self._outbox.add(
                Parcel(self._state(note | ({"open_timers": timers} if timers else {})))
            )

    def _reconsider_rank(self) -> None:
        """Adopt the rank of a process group that has started since the first write."""
        known, who = identity.from_process_group(), self.outlet.who
        if known is None or who.worker:
            return
        if known.rank != who.rank:
            self._outbox.add(Parcel(self._state({"end": "closed"}), action=self.outlet.close))
            self._outbox.store()
        elif known.distributed and known != who:
            self._outbox.add(
                Parcel(events.note_record(time.time(), {"world_size": known.world_size}))
            )
        self.outlet.who = (
            known if known.distributed else dataclasses.replace(who, source=known.source)
        )
