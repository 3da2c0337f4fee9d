"""The ways out of a `SummaryWriter`: a scalar, media to encode, a finished event, a fingerprint."""

import contextlib
import copy
import functools
import threading
import zlib
from collections.abc import Callable, Sequence
from time import time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tbmux._format import events, frames
from tbmux._format.health import Fingerprint
from tbmux._kinds.kind import Logged
from tbmux._kinds.media import Media
from tbmux._kinds.registry import kind_named
from tbmux._kinds.scalars import Key
from tbmux._reader.model.series import kind_of
from tbmux._writer.api import arguments
from tbmux._writer.api.timers import Timer
from tbmux._writer.api.trackers import Trackers
from tbmux._writer.core.entries import Deferred, Item, PendingMedia, Record
from tbmux._writer.core.handle import WriterHandle
from tbmux._writer.devices import transfers
from tbmux._writer.devices.pinned import PinnedMemoryFullError
from tbmux._writer.devices.transfers import Transfer

_HURRY_BYTES = 2**18

Step = int | None
WallTime = float | None


class Outlet(WriterHandle):
    """Gives what is logged its step and time, and hands it to the recorder and any trackers.

    Each way out describes its item by a function of the step. That runs in the call, unless a
    `Transfer` has data to bring from a device: then the store thread runs it, once that is here.
    """

    default_step: Step = None
    default_time: WallTime = None
    """These stand in for a step and a time that a call leaves out."""

    def __init__(self, log_dir: str, trackers: Trackers, **settings: Any) -> None:
        """The `settings` are those of a `WriterHandle`."""
        self.trackers = trackers
        super().__init__(log_dir, **settings)

    def forget_recorder(self) -> None:
        """Start with no recorder and none of the trackers' files, as in each new process."""
        super().forget_recorder()
        self.trackers.forget()
        self._made_in = threading.get_ident()

    def add_scalar(
        self,
        key: Key,
        value: Any,
        step: Step,
        walltime: WallTime,
        *,
        weight: Any = 1.0,
        is_exact: bool = False,
        on_read: Callable[[int, float], None] | None = None,
    ) -> None:
        """Log a number. `on_read` gets its step and value, once they are known."""
        is_plain = type(weight) in (float, int) and type(step) is int
        has_time = walltime is not None or self.default_time is not None
        if is_plain and not (has_time or is_exact or on_read or self.trackers.are_listening()):
            at = arguments.step(step)
            weighted = key if weight == 1 else key._replace(weight=arguments.weight(weight))
            if type(value) is float:
                self.open().add_scalar(weighted, value, at, time())
                return
            is_on_a_device = type(value) in arguments.PLAIN_TENSORS and not value.is_cpu
            recorder = self.recorder if is_on_a_device else None
            if recorder and recorder.expect_arrival() and (cell := transfers.number(value)):
                recorder.add_scalar(weighted, cell, at, time())
                return
        transfer = Transfer()
        number = arguments.scalar_to_come(value, transfer)
        arguments.weight(share := arguments.scalar_to_come(weight, transfer))

        def read(step: int) -> tuple[Key, float]:
            if on_read:
                on_read(step, float(number))
            exact = float(number) if is_exact else None
            return key._replace(weight=arguments.weight(share), exact=exact), float(number)

        self.add_computed(key.tag, read, step, walltime, transfer)

    def add_computed(
        self,
        tag: str,
        read: Callable[[int], tuple[Key, float] | None],
        step: Step,
        walltime: WallTime,
        transfer: Transfer,
    ) -> None:
        """Log the number, if any, that a function returns. That takes the step."""
        own_time = walltime is not None or self.default_time is not None
        when, is_heard = self._time(walltime), self.trackers.are_listening()

        def make(step: int) -> Item | None:
            if (scalar := read(step)) is None:
                return None
            key, value = scalar
            if is_heard:
                event = Event(wall_time=when, step=step)
                event.summary.value.add(tag=key.tag, simple_value=value)
                self.trackers.add_event(event, key.run)
            return key._replace(own_time=True) if own_time else key, value, step, when

        self._send((tag,), make, step, transfer, is_heard=is_heard)

    def add_media(
        self, tag: str, media: Media, step: Step, walltime: WallTime, transfer: Transfer
    ) -> None:
        """Have media encoded: in the background, unless a tracker needs it now."""
        tag, when = arguments.text(tag), self._time(walltime)
        is_heard = self.trackers.are_listening() and not kind_named(media.kind).in_side_files

        def make(step: int) -> Item:
            if not is_heard:
                return PendingMedia.of(tag, when, step, media)
            pieces: Sequence[bytes] = ()
            with self.open().losses.encoding(repr(tag)):
                pieces = media.encode(tag, functools.partial(self.trouble, tag))
            if pieces:
                event = Event(wall_time=when, step=step)
                event.summary.value.add().MergeFromString(b"".join(pieces))
                self.trackers.add_event(event)
            encoded = Media(sum(map(len, pieces)), lambda *_: pieces, media.kind)
            return PendingMedia.of(tag, when, step, encoded)

        self._send((tag,), make, step, transfer, media.size, is_heard=is_heard)

    def add_event(self, event: Any, step: Step, walltime: WallTime, sub_run: str = "") -> None:
        """Log an `Event` message. Without a `step` it keeps its own."""
        step = (event.step or None) if step is None else step
        self._add_event(lambda: event, step, walltime, Transfer(), sub_run)

    def add_summary(
        self, summarise: Callable[[], Any], step: Step, walltime: WallTime, transfer: Transfer
    ) -> None:
        """Log the `Summary` message that a function returns."""
        self._add_event(lambda: Event(summary=summarise()), step, walltime, transfer)

    def _add_event(
        self,
        build: Callable[[], Any],
        step: Step,
        walltime: WallTime,
        transfer: Transfer,
        sub_run: str = "",
    ) -> None:
        # Data that is still on a device makes this a trial on zeros, so that a mistake raises here.
        trial, is_a_trial = build(), bool(transfer)
        tags = [value.tag for value in trial.summary.value]
        when, is_heard = self._time(walltime), self.trackers.are_listening()

        def make(step: int) -> Item:
            event = build() if is_a_trial else trial
            event.step, event.wall_time = step, when
            if is_heard:
                self.trackers.add_event(copy.deepcopy(event), sub_run)
            values = event.summary.value
            if sub_run:
                for value in values:
                    value.tag = events.stored_tag(sub_run, value.tag)
            extras = events.extras({"run": sub_run} if sub_run else {})
            return Record(
                frames.frame(event.SerializeToString(), extras),
                has_scalars=any(value.HasField("simple_value") for value in values),
                logged=_points_of(event),
                tags=tags,
            )

        self._send(tags, make, step, transfer, trial.ByteSize(), is_heard=is_heard)

    def add_fingerprint(
        self, tag: str, digest: Callable[[], Fingerprint], step: Step, transfer: Transfer
    ) -> None:
        """Log a fingerprint. One with no step is numbered, so that it meets the other ranks'."""
        if step is None and self.default_step is None:
            step = next(self.open().unnumbered[tag])
        tags, when = (f"{tag} (fingerprint)",), arguments.wall_time(None)

        def make(step: int) -> Item:
            return Record(events.note_record(when, {"fingerprint": digest()}, step), tags=tags)

        self._send(tags, make, step, transfer)

    def _time(self, walltime: WallTime) -> float:
        return arguments.wall_time(self.default_time if walltime is None else walltime)

    def _send(
        self,
        tags: Sequence[str],
        make: Callable[[int], Item | None],
        step: Step,
        transfer: Transfer,
        size: int = 0,
        *,
        is_heard: bool = False,
    ) -> None:
        """Queue an item of about `size` bytes. If a tracker hears it, that has to be now."""
        later = arguments.step_to_come(self.default_step if step is None else step, transfer)
        recorder = self.open()
        if transfer and not is_heard:
            if not recorder.make_room(size):
                return
            try:
                entry = Deferred(tags, transfer.start(), lambda _: make(arguments.step(later)))
            except PinnedMemoryFullError:
                if not recorder.wait_for_devices():  # unlike a blocking copy, this has a deadline
                    recorder.losses.drop_for_room()
                    return
            else:
                recorder.defer(entry, max(size - transfer.size, 0))
                if transfer.size >= _HURRY_BYTES:
                    recorder.hurry()
                return
        transfer.complete_now()
        if item := make(arguments.step(later)):
            recorder.add(item)

    def flush(self) -> None:
        """Flush the rank file and the trackers' files."""
        super().flush()
        self.trackers.flush()

    def close(self, reason: str = "closed") -> None:
        """Close the rank file and the trackers' files."""
        super().close(reason)
        self.trackers.close()

    def timer(self, name: str, step: int) -> contextlib.AbstractContextManager[None]:
        """Time a block. Another thread, such as a prefetcher, would count training's kernels."""
        is_training = threading.get_ident() in (self._made_in, threading.main_thread().ident)
        return Timer(self.open(), name, step, times_the_device=is_training)

    def rank_file(self) -> str:
        """Return the path of this rank's latest file, after beginning one if there is none."""
        if not self.find_recorder().sink.latest_file:
            recorder = self.open()
            recorder.begin()
            recorder.flush()
        return self.find_recorder().sink.latest_file

    def expect_repeats(self, tag: str) -> None:
        """Do not warn of a tag's hidden points, because a framework repeats it by its design."""
        self.open().may_repeat.add(tag)

    def trouble(self, tag: str, text: str) -> None:
        """Warn of what is wrong with some data."""
        self.open().losses.trouble(tag, text)


class Nowhere(Outlet):
    """Drops everything, and touches no storage."""

    def __init__(self) -> None:
        self.recorder, self.trackers = None, Trackers("")
        self.trackers.mute()

    def __reduce__(self) -> tuple[Any, ...]:
        return Nowhere, ()

    def _ignore(self, *_: Any, **__: Any) -> None:
        pass

    _send = add_scalar = add_event = add_fingerprint = flush = close = _ignore
    declare = watch = expect_repeats = trouble = _ignore

    def timer(self, *_: Any) -> contextlib.AbstractContextManager[None]:
        """Time nothing."""
        return contextlib.nullcontext()

    def rank_file(self) -> str:
        """Name no file."""
        return ""


def _points_of(event: Any) -> Logged | None:
    """Describe those of an event's values that a later one can hide."""
    points = {}
    for value in event.summary.value:
        kind = kind_of(value, None)
        if kind is not None and kind_named(kind).replaceable:
            is_number = value.HasField("simple_value")
            points[kind, value.tag] = (
                value.simple_value if is_number else zlib.crc32(value.SerializeToString())
            )
    return Logged.at(event.step, points) if points else None
