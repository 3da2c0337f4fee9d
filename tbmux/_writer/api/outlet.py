"""The ways out of a `SummaryWriter`: a scalar, media to encode, a finished event, a fingerprint."""

import contextlib
import copy
import functools
import zlib
from collections.abc import Sequence
from time import monotonic, time
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tbmux._format import events, frames
from tbmux._format.health import Fingerprint
from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.kind import Logged
from tbmux._kinds.media import Media
from tbmux._kinds.registry import kind_named
from tbmux._kinds.scalars import Key
from tbmux._reader.model.series import kind_of
from tbmux._writer.api import arguments
from tbmux._writer.api.trackers import Trackers
from tbmux._writer.core.entries import Record
from tbmux._writer.core.handle import WriterHandle
from tbmux._writer.core.recorder import Recorder

Step = int | None
WallTime = float | None


class Outlet(WriterHandle):
    """Gives what is logged its step and time, and hands it to the recorder and any trackers."""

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

    def add_scalar(self, key: Key, value: float, step: Step, walltime: WallTime) -> None:
        """Log a number."""
        if walltime is not None or self.default_time is not None:
            key = key._replace(own_time=True)
        step, walltime = self._stamp(step, walltime)
        self.open().add_scalar(key, value, step, walltime)
        if self.trackers.are_listening():
            event = Event(wall_time=walltime, step=step)
            event.summary.value.add(tag=key.tag, simple_value=value)
            self.trackers.add_event(event, key.run)

    def add_media(self, tag: str, media: Media, step: Step, walltime: WallTime) -> None:
        """Have media encoded: in the background, unless a tracker needs it now."""
        tag, (step, walltime) = arguments.text(tag), self._stamp(step, walltime)
        if not self.trackers.are_listening() or kind_named(media.kind).in_side_files:
            self.open().add_media(tag, walltime, step, media)
            return
        pieces: Sequence[bytes] = ()
        with self.open().losses.encoding(repr(tag)):
            pieces = media.encode(tag, functools.partial(self.trouble, tag))
        encoded = Media(sum(map(len, pieces)), lambda *_: pieces, media.kind)
        self.open().add_media(tag, walltime, step, encoded)
        if pieces:
            event = Event(wall_time=walltime, step=step)
            event.summary.value.add().MergeFromString(b"".join(pieces))
            self.trackers.add_event(event)

    def add_event(self, event: Any, step: Step, walltime: WallTime, sub_run: str = "") -> None:
        """Log an `Event` message. Without a `step` it keeps its own."""
        event.step, event.wall_time = self._stamp(
            (event.step or None) if step is None else step, walltime
        )
        if self.trackers.are_listening():
            self.trackers.add_event(copy.deepcopy(event), sub_run)
        values = event.summary.value
        if sub_run:
            for value in values:
                value.tag = events.stored_tag(sub_run, value.tag)
        record = Record(
            frames.frame(
                event.SerializeToString(), events.extras({"run": sub_run} if sub_run else {})
            ),
            has_scalars=any(value.HasField("simple_value") for value in values),
            logged=_points_of(event),
        )
        self.open().add_record(values[0].tag if values else "graph", record)

    def add_fingerprint(self, fingerprint: Fingerprint, step: Step) -> None:
        """Log a fingerprint. One with no step is numbered, so that it meets the other ranks'."""
        recorder = self.open()
        if step is None and self.default_step is None:
            step = next(recorder.unnumbered[fingerprint["tag"]])
        recorder.add_note({"fingerprint": fingerprint}, self._stamp(step, None)[0])

    def _stamp(self, step: Step, walltime: WallTime) -> tuple[int, float]:
        return (
            arguments.step(self.default_step if step is None else step),
            arguments.wall_time(self.default_time if walltime is None else walltime),
        )

    def flush(self) -> None:
        """Flush the rank file and the trackers' files."""
        super().flush()
        self.trackers.flush()

    def close(self, reason: str = "closed") -> None:
        """Close the rank file and the trackers' files."""
        super().close(reason)
        self.trackers.close()

    def timer(self, name: str, step: int) -> contextlib.AbstractContextManager[None]:
        """Time a block."""
        return _Timer(self.open(), name, step)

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

    add_scalar = add_media = add_event = add_fingerprint = flush = close = _ignore
    declare = expect_repeats = trouble = _ignore

    def timer(self, *_: Any) -> contextlib.AbstractContextManager[None]:
        """Time nothing."""
        return contextlib.nullcontext()

    def rank_file(self) -> str:
        """Name no file."""
        return ""


class _Timer:
    """Times one block."""

    def __init__(self, recorder: Recorder, name: str, step: int) -> None:
        self._recorder, self._name, self._step = recorder, name, step

    def __enter__(self) -> None:
        self._recorder.heartbeat.open_timers[self] = self._name, monotonic()
        self._recorder.begin()  # so that a rank that hangs in its first block shows

    def __exit__(self, *_: object) -> None:
        name, began = self._recorder.heartbeat.open_timers.pop(self)
        record_time(self._recorder, name, self._step, monotonic() - began)


def record_time(recorder: Recorder, name: str, step: int, seconds: float) -> None:
    """Add seconds to a timer's total at a step."""
    recorder.add_scalar(Key(TIMER_PREFIX + name, timer=True), seconds, step, time())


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
