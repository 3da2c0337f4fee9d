"""Time blocks of code."""

from time import monotonic, time
from types import TracebackType

from tbmux._format.names import TIMER_PREFIX
from tbmux._kinds.scalars import Key
from tbmux._write.recorder import Recorder


class Timer:
    """Times one block. The recorder keeps each name's total for its latest step."""

    def __init__(self, recorder: Recorder, name: str, step: int) -> None:
        self._recorder, self._name, self._step = recorder, name, step

    def __enter__(self) -> None:
        self._recorder.open_timers[self] = self._name, monotonic()
        if not self._recorder.is_open:  # so that a rank that hangs in its first block shows
            self._recorder.add_note({"idle": 0})

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        record(
            self._recorder,
            self._name,
            self._step,
            monotonic() - self._recorder.open_timers.pop(self)[1],
        )


def record(recorder: Recorder, name: str, step: int, seconds: float) -> None:
    """Add seconds to a name's total at a step, and log that total in place of the one before."""
    with recorder.timing:
        latest, total = recorder.timer_totals.get(name, (step, 0.0))
        total = total + seconds if latest == step else seconds
        recorder.timer_totals[name] = step, total
        recorder.scalars.extend((Key(TIMER_PREFIX + name, timer=True), total, step, time()))
    if len(recorder.scalars) > recorder.limit:
        recorder.attend()
