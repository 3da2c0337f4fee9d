"""Torch's low-level writers, which its inherited methods and other libraries write through."""

from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import FileWriter

from tbmux._writer.api.outlet import Outlet, Step, WallTime


class RankEventWriter:
    """Stands where torch has TensorBoard's `EventFileWriter`."""

    def __init__(self, outlet: Outlet, log_dir: str) -> None:
        self._outlet, self._log_dir = outlet, log_dir

    @property
    def _file_name(self) -> str:
        """Composer reads this to upload the event file. A rank file is one."""
        return self._outlet.rank_file()

    def get_logdir(self) -> str:
        """Return the run's directory."""
        return self._log_dir

    def add_event(self, event: Any) -> None:
        """Add an Event message that has its step and time."""
        self._outlet.add_event(event, event.step, event.wall_time or None)

    def flush(self) -> None:
        """Flush the writer to which this belongs."""
        self._outlet.flush()

    def close(self) -> None:
        """Close the writer to which this belongs."""
        self._outlet.close()

    def reopen(self) -> None:
        """Do nothing: the next event reopens the writer."""


class RankFileWriter(FileWriter):
    """Sends ready-made events to the rank file."""

    def __init__(self, outlet: Outlet, log_dir: str) -> None:
        self._outlet, self.event_writer = outlet, RankEventWriter(outlet, log_dir)

    def add_event(self, event: Any, step: Step = None, walltime: WallTime = None) -> None:
        """Add an Event message."""
        self._outlet.add_event(event, step, walltime)

    def add_summary(
        self, summary: Any, global_step: Step = None, walltime: WallTime = None
    ) -> None:
        """Add a Summary message. A wrapper of torch's method gets it from the outlet."""
        self.add_event(Event(summary=summary), global_step, walltime)
