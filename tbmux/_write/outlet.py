"""The three ways out of a `SummaryWriter`: a scalar, media to encode, and a finished event."""

import contextlib
import zlib
from typing import Any

from tbmux._format import events, frames
from tbmux._kinds.kind import Logged
from tbmux._kinds.media import Media
from tbmux._kinds.registry import kind_named
from tbmux._kinds.scalars import Key
from tbmux._record.entries import Record
from tbmux._record.handle import WriterHandle
from tbmux._store import kind_of
from tbmux._write import arguments
from tbmux._write.timer import Timer

Step = int | None
WallTime = float | None


class Outlet(WriterHandle):
    """Gives what is logged its step and time, and hands it to the recorder."""

    def add_scalar(self, key: Key, value: float, step: Step, walltime: WallTime) -> None:
        """Log a number."""
        key = key if walltime is None else key._replace(own_time=True)
        step, walltime = arguments.step(step), arguments.wall_time(walltime)
        self.open().add_scalar(key, value, step, walltime)

    def add_media(self, tag: str, media: Media, step: Step, walltime: WallTime) -> None:
        """Have media encoded in the background."""
        tag, step, walltime = (
            arguments.text(tag),
            arguments.step(step),
            arguments.wall_time(walltime),
        )
        self.open().add_media(tag, walltime, step, media)

    def add_event(self, event: Any, step: Step, walltime: WallTime, sub_run: str = "") -> None:
        """Log an `Event` message. Without a `step` it keeps its own."""
        event.step = arguments.step(event.step if step is None else step)
        event.wall_time = arguments.wall_time(walltime)
        values = event.summary.value
        for value in values if sub_run else ():
            value.tag = events.stored_tag(sub_run, value.tag)
        record = Record(
            frames.frame(
                event.SerializeToString(), events.extras({"run": sub_run} if sub_run else {})
            ),
            has_scalars=any(value.HasField("simple_value") for value in values),
            logged=_points_of(event),
        )
        self.open().add_record(values[0].tag if values else "graph", record)

    def timer(self, name: str, step: int) -> contextlib.AbstractContextManager[None]:
        """Time a block."""
        return Timer(self.open(), name, step)

    def rank_file(self) -> str:
        """Return the path of this rank's latest file, after beginning one if there is none."""
        if not self.find_recorder().sink.latest_file:
            recorder = self.open()
            recorder.begin()
            recorder.flush()
        return self.find_recorder().sink.latest_file

    def trouble(self, tag: str, text: str) -> None:
        """Warn of what is wrong with some data."""
        self.open().losses.trouble(tag, text)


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
