"""Look at the training thread about ten times a second, and sum up the last minute."""

import contextlib
import functools
import random
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple, Protocol

import psutil

from tbmux._format.health import FOR_OTHER_RANKS, SAMPLE_SECONDS, Error, Health, Machine, Place
from tbmux._writer.health import collectives, errors, gpus, loaders, stacks
from tbmux._writer.health.gpu_watch import GpuWatch
from tbmux._writer.health.stacks import Frame
from tbmux._writer.health.standstills import STANDSTILL_SECONDS, Standstills
from tbmux._writer.process import threads

_WINDOW, _MAX_PLACES = 600, 12
_STANDING_SECONDS = 1.0
_USUAL_ROUNDS = 4
"""A gap between collectives is usual if there are this many of at least half its length."""
_UNSEEN = Frame("?", 0, "an unknown function")


class User(Protocol):
    """One who wants samples."""

    def is_device_busy(self) -> bool:
        """Tell whether the GPU is known to have work, without asking it."""


class _Sample(NamedTuple):
    place: Place
    visit: int
    """Rises whenever the thread has moved on, even if it is back at the same place."""
    round: int
    is_device_busy: bool
    workers_at_work: float


class _Latest(NamedTuple):
    stack: list[Frame]
    place: Place
    since: float


class Sampler:
    """Samples one process. Its thread owns it, and others only call the public methods."""

    def __init__(self) -> None:
        self.users: set[User] = set()
        self.logging_thread: int | None = None
        """One that has just logged a scalar. Any thread may set it."""
        self._watched = threading.main_thread().ident or 0
        self._standstills = Standstills(time.monotonic())
        self._samples: deque[_Sample] = deque(maxlen=_WINDOW)
        self._latest: _Latest | None = None
        self._mark: Callable[..., None] | None = None
        self._visit = 0
        self.last_collective = 0.0
        """When the thread was last seen to enter a collective, on the monotonic clock."""
        self.has_logged = False
        """Whether the process has logged anything since the last sample."""
        self._dice = random.Random()  # a fixed period could fall into step with training
        self._process: psutil.Process | None = None
        self._cpu: tuple[float, float, float | None] = time.process_time(), time.monotonic(), None
        self._device: gpus.Device | None = None
        self._gpu = GpuWatch(lambda: bool(self.users))
        self.thread = threads.OnDemandThread("health", self._turn)

    def start(self, user: User) -> None:
        """Sample for as long as there is any user."""
        self.users.add(user)
        self.thread.wake()

    def stop(self, user: User) -> None:
        """Undo `start`. The thread ends at its next turn, unless a sweep's next trial has begun."""
        self.users.discard(user)

    def still(self) -> float:
        """Return for how many seconds the thread has not moved, nor issued a collective."""
        return time.monotonic() - latest.since if (latest := self._latest) else 0.0

    def is_in_a_standstill(self) -> bool:
        """Tell whether the rank has issued no collective for some time, by its counters now."""
        return self._standstills.is_under_way(time.monotonic())

    def health(self, idle: float) -> Health | None:
        """Sum up the last minute, given the seconds since anything was logged.

        Returns None before the first sample.
        """
        if (latest := self._latest) is None:
            return None
        samples = self._samples.copy()
        waits = Counter(s.visit for s in samples if s.place.wait in FOR_OTHER_RANKS)
        health: Health = {
            "stack": stacks.shortened(latest.stack),
            "place": latest.place,
            "samples": len(samples),
            "places": Counter(sample.place for sample in samples).most_common(_MAX_PLACES),
            "waits": sorted(Counter(waits.values()).items()),
            "machine": self._machine(idle),
        }
        if fetching := round(sum(sample.workers_at_work for sample in samples)):
            health["fetching"] = fetching
        if self._device:
            busy = Counter(sample.place for sample in samples if sample.is_device_busy)
            health["busy"] = [busy[place] for place, _ in health["places"]]
        if not self.is_in_a_standstill():
            groups = collectives.groups()
        elif (last := collectives.latest()) is None:
            groups = collectives.groups(())
        else:
            groups, health["collectives"] = collectives.groups(last), last
        if groups:
            health["groups"], health["paused"] = groups, _paused(samples)
        if survived := round(self._standstills.survived_at(latest.place)):
            health["survived"] = survived
        is_still = self.still() >= STANDSTILL_SECONDS and latest.stack != [_UNSEEN]
        if is_still and (error := _handled_in(self._watched)):
            health["handling"] = error
        return health

    def _machine(self, idle: float) -> Machine:
        used, now, (used_then, then, percent) = time.process_time(), time.monotonic(), self._cpu
        if now - then >= SAMPLE_SECONDS:
            percent = round(100 * (used - used_then) / (now - then), 1)
            self._cpu = used, now, percent
        memory = None
        with contextlib.suppress(psutil.Error, OSError):
            self._process = self._process or psutil.Process()
            memory = self._process.memory_info().rss
        device = self._own_device(idle)
        machine: Machine = {
            "cpu_percent": percent,
            "memory_bytes": memory,
            "gpu_memory_bytes": device.memory_bytes if device else None,
        }
        if device and gpus.is_nvidias(device) and (gpu := self._gpu.report(device.number)):
            machine["gpu"] = gpu
        return machine

    def _own_device(self, idle: float) -> gpus.Device | None:
        """Ask torch, unless the rank stands still.

        It may then hang inside the allocator, as `empty_cache` does behind a stuck collective. To
        ask would stop all our threads just when their word is needed.
        """
        known = self._device
        if known is None or min(idle, self.still()) < _STANDING_SECONDS:
            emptied = known._replace(memory_bytes=0) if known and known.memory_bytes else known
            self._device = gpus.device_in_use() or emptied
        return self._device

    def _turn(self) -> float | None:
        if not self.users:
            return None
        self._take(self._frames())
        return SAMPLE_SECONDS * self._dice.uniform(0.5, 1.5)

    def _frames(self) -> list[FrameType]:
        """Watch the main thread, unless it is idle while another logs, as under Ray Train."""
        main, logger, self.logging_thread = threading.main_thread(), self.logging_thread, None
        if logger is not None and logger != main.ident:
            is_idle = stacks.is_idle(stacks.described(stacks.main_frames()))
            self._watched = logger if is_idle else main.ident or 0
        elif logger is not None:
            self._watched = logger
        if frames := stacks.frames_of(self._watched):
            return frames
        self._watched = main.ident or 0
        return stacks.main_frames()

    def _take(self, frames: list[FrameType]) -> None:
        stack = stacks.described(frames) or [_UNSEEN]
        latest, now = self._latest, time.monotonic()
        place, workers = stacks.place_of(stack), loaders.look()
        is_another_call, has_logged, self.has_logged = False, self.has_logged, False
        if place.wait in ("collective", "exchange"):
            is_another_call = not self._has_seen(frames[-1])
        elif place.function == "the DataLoader" and (inside := workers.frames):
            stack = [*stack[: stacks.innermost_own(stack) + 1], *inside]
            place = Place(inside[-1].line, stacks.place_of(inside).function, "loader")
        elif not place.wait and frames:
            hidden = stacks.hidden_wait_in(frames[-1], has_a_device=self._device is not None)
            place = Place(place.line, hidden[1], hidden[0]) if hidden else place
        has_issued = self._standstills.has_moved(place, now)
        if is_another_call or latest is None or place != latest.place:
            self._visit, since = self._visit + 1, now
            if place.wait not in ("", "loader"):
                self.last_collective = now
        else:
            since = now if has_issued else latest.since
            if (has_logged or has_issued) and place.wait == "device":
                # A wait in C code has no frame to mark. Without this, a rank that is seen in one at
                # every sample would seem to wait once and for long, as it does for a checkpoint.
                self._visit += 1
        if has_issued:
            self.last_collective = now
        is_busy = bool(self._device) and any(user.is_device_busy() for user in self.users.copy())
        self._samples.append(
            _Sample(place, self._visit, self._standstills.round, is_busy, workers.at_work)
        )
        self._latest = _Latest(stack, place, since)

    def _has_seen(self, frame: FrameType) -> bool:
        """Tell whether this very call was running at the last sample, and mark it for the next.

        A rank that waits for 99% of each step looks the same at each sample as one that hangs.
        The mark is a trace function that does nothing, on a frame of torch's that has none.
        """
        if frame.f_trace is None:
            frame.f_trace = self._mark = lambda *_: None
            return False
        is_a_debuggers = getattr(frame.f_trace, "__module__", None) != __name__
        return frame.f_trace is self._mark or is_a_debuggers


def _paused(samples: Iterable[_Sample]) -> int:
    """Count the samples of start-up, checkpoints and validations, which are no steps."""
    lengths = sorted(Counter(sample.round for sample in samples).values(), reverse=True)
    usual = lengths[_USUAL_ROUNDS - 1] if len(lengths) >= _USUAL_ROUNDS else 0
    return sum(length for length in lengths if length > 2 * usual)


def _handled_in(thread: int) -> Error | None:
    """Return the exception that a thread is handling. A `finally` that hangs never prints it."""
    found: Any = sys._current_exceptions().get(thread)  # noqa: SLF001
    error = errors.cause_of(found[1] if isinstance(found, tuple) else found)  # before Python 3.12
    return None if error is None else {**errors.describe(error), "traceback": ""}


@functools.cache
def sampler_of(pid: int) -> Sampler:  # noqa: ARG001
    """Return the sampler of the calling process. With its id, a forked child gets a new one."""
    return Sampler()
