"""Time blocks of code."""

from time import monotonic, time

from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import Key
from tbmux._writer.core.recorder import Recorder


class Timer:
    """Times one block."""

    def __init__(self, recorder: Recorder, name: str, step: int) -> None:
        self._recorder, self._name, self._step = recorder, name, step

    def __enter__(self) -> None:
        self._recorder.heartbeat.open_timers[self] = self._name, monotonic()
        self._recorder.begin()  # so that a rank that hangs in its first block shows

    def __exit__(self, *_: object) -> None:
        name, began = self._recorder.heartbeat.open_timers.pop(self)
        record(self._recorder, name, self._step, monotonic() - began)


def record(recorder: Recorder, name: str, step: int, seconds: float) -> None:
    """Add seconds to a timer's total at a step."""
    recorder.add_scalar(Key(TIMER_PREFIX + name, timer=True), seconds, step, time())
