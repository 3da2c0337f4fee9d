"""Timers: the seconds of a block, logged as the scalar `time/<name>`."""

from time import monotonic, time

from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import Key
from tbmux._writer.api.compiling import never_compiled
from tbmux._writer.core.entries import Deferred
from tbmux._writer.core.recorder import Recorder
from tbmux._writer.devices.stopwatch import Span, Stopwatch


@never_compiled
class Timer:
    """Times one block."""

    def __init__(self, recorder: Recorder, name: str, step: int, *, times_the_device: bool) -> None:
        self._recorder, self._name, self._step = recorder, name, step
        self._stopwatch = Stopwatch(times_the_device=times_the_device)

    def __enter__(self) -> None:
        self._recorder.heartbeat.open_timers[self] = self._name, monotonic()
        self._recorder.begin()  # so that a rank that hangs in its first block shows
        self._stopwatch.start()

    def __exit__(self, *_: object) -> None:
        del self._recorder.heartbeat.open_timers[self]
        record_time(self._recorder, self._name, self._step, self._stopwatch.stop())


def record_time(recorder: Recorder, name: str, step: int, seconds: float | Span) -> None:
    """Add seconds to a timer's total at a step."""
    key, when = Key(TIMER_PREFIX + name, timer=True), time()
    if isinstance(seconds, float):
        recorder.add_scalar(key, seconds, step, when)
    elif recorder.make_room(0):
        recorder.defer_timer(Deferred.scalar(key, seconds, step, when))
