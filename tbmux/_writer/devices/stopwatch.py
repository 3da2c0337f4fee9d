"""Time a block on the host, and the work that it gives to a device."""

import functools
from collections import deque
from time import monotonic
from typing import Any

import torch

from tbmux._writer.devices import accelerator
from tbmux._writer.devices.accelerator import Accelerator
from tbmux._writer.process import threads


class _Clock:
    """A device, and the events that are free to be used there again."""

    def __init__(self, device: torch.device) -> None:
        self.accelerator, self.free = Accelerator(device), deque[torch.Event]()

    def mark(self, stream: torch.Stream) -> torch.Event:
        try:
            event = self.free.pop()
        except IndexError:
            event = self.accelerator.new_event()
        with self.accelerator.made_current():
            event.record(stream)
        return event


@functools.cache
def _clock_of(device: torch.device) -> _Clock | None:
    try:
        clock = _Clock(device)
        clock.free.append(clock.accelerator.new_event())
    except Exception as error:  # noqa: BLE001 - each kind of device has its own ways to refuse
        _warn(error)
        return None
    return clock


def _warn(error: Exception) -> None:
    threads.warn_once(
        f"timers count the host's time alone, because the device's cannot be measured: "
        f"{str(error).partition(chr(10))[0]}.",
        topic="device timer",
    )


class Span:
    """The longer of a block's two times, once the device has been asked for its. An `Arrival`."""

    def __init__(self, seconds: float, clock: _Clock, *events: torch.Event) -> None:
        self._seconds, self._clock, self._events = seconds, clock, events

    def has_arrived(self) -> bool:
        """Return False: only asking tells."""
        return False

    def may_ask(self) -> bool:
        """Tell whether `ask` would leave a capture alone."""
        return not self._clock.accelerator.is_capturing()

    def ask(self) -> bool:
        """Read the device's time, if it has reached the block's end."""
        begin, end = self._events
        with self._clock.accelerator.made_current():
            if not end.query():
                return False
            self._seconds = max(self._seconds, begin.elapsed_time(end) / 1000)
        return True

    def collect(self) -> float:
        """Return the seconds, and free the events."""
        self._clock.free.extend(self._events)
        return self._seconds


class Stopwatch:
    """Puts an event into the stream at each end of a block.

    The device reaches the first when it has finished all earlier work. So a block that is entered
    with a second of work in the queue, and adds 10 ms of its own, has taken 10 ms.
    """

    def __init__(self, *, times_the_device: bool = True) -> None:
        self.began, self._times_the_device = monotonic(), times_the_device
        self._on_device: tuple[_Clock, torch.Stream, torch.Event] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopwatch, ()

    def start(self) -> None:
        """Begin a block, in place of any that has not been stopped."""
        if unfinished := self._on_device:
            self._on_device = None
            unfinished[0].free.append(unfinished[2])
        device = self._times_the_device and accelerator.device_in_use()
        if device and (clock := _clock_of(device)) and not clock.accelerator.is_capturing():
            try:
                stream = clock.accelerator.stream()
                self._on_device = clock, stream, clock.mark(stream)
            except RuntimeError as error:  # if the device has failed, the block's own work says so
                _warn(error)
        self.began = monotonic()

    def stop(self) -> float | Span:
        """Return the block's seconds, or what will have them."""
        seconds, on_device, self._on_device = monotonic() - self.began, self._on_device, None
        if on_device and not accelerator.is_inherited():
            clock, stream, begin = on_device
            try:
                if not clock.accelerator.is_capturing():
                    return Span(seconds, clock, begin, clock.mark(stream))
            except RuntimeError as error:
                _warn(error)
        return seconds
