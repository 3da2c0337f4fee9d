"""Torch's low-level `FileWriter`, which its inherited methods and other libraries write through."""

import zlib
from typing import Any

from torch.utils.tensorboard import FileWriter

from tbmux._format import frames
from tbmux._kinds.kind import Logged
from tbmux._kinds.registry import kind_named
from tbmux._record.entries import Record
from tbmux._record.handle import WriterHandle
from tbmux._store import kind_of
from tbmux._write import arguments


def _points_of(event: Any) -> Logged | None:
    points = {}
    for value in event.summary.value:
        kind = kind_of(value, None)
        if kind is not None and kind_named(kind).replaceable:
            is_number = value.HasField("simple_value")
            points[kind, value.tag] = (
                value.simple_value if is_number else zlib.crc32(value.SerializeToString())
            )
    return Logged.at(event.step, points) if points else None


class RankFileWriter(FileWriter):
    """Sends ready-made events to the rank file."""

    def __init__(self, handle: WriterHandle, log_dir: str) -> None:
        self._handle, self._log_dir = handle, log_dir

    def get_logdir(self) -> str:
        """Return the run's directory."""
        return self._log_dir

    def add_event(self, event: Any, step: int | None = None, walltime: float | None = None) -> None:
        """Add an Event message."""
        event.wall_time = arguments.wall_time(walltime)
        if step is not None:
            event.step = arguments.step(step)
        values = event.summary.value
        record = Record(
            frames.frame(event.SerializeToString()),
            has_scalars=any(value.HasField("simple_value") for value in values),
            logged=_points_of(event),
        )
        self._handle.open().add_record(values[0].tag if values else "graph", record)

    def flush(self) -> None:
        """Make the rank file current."""
        self._handle.flush()

    def close(self) -> None:
        """Close the writer to which this belongs."""
        self._handle.close()

    def reopen(self) -> None:
        """Do nothing: the next event reopens the writer."""
