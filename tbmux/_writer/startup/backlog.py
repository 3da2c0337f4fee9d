"""Keep what a process prints until it is known to be a rank."""

import os
import sys
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

_MAX_WRITES = 10_000

Output = tuple[str, float, str | bytes]
"""One write: its stream, time and text."""


class Backlog:
    """Stands in for stdout and stderr.

    A logging handler made meanwhile keeps the stand-in for good. So the capture that follows
    becomes its `target`.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._outputs: deque[Output] = deque(maxlen=_MAX_WRITES)
        self.streams = {
            name: _Stream(name, stream, self._outputs)
            for name in ("stdout", "stderr")
            if (stream := getattr(sys, name))
        }
        for name, stream in self.streams.items():
            setattr(sys, name, stream)

    def stop(self) -> list[Output]:
        """Keep nothing more, and hand over what this process has printed."""
        for stream in self.streams.values():
            stream.outputs = None
        outputs = [*self._outputs] if os.getpid() == self._pid else []
        self._outputs.clear()
        return outputs


class _Stream:
    def __init__(self, name: str, target: Any, outputs: deque[Output]) -> None:
        self._name, self.target = name, target
        self.outputs: deque[Output] | None = outputs

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)

    def __enter__(self) -> "_Stream":
        return self

    def __exit__(self, *_: object) -> None:
        self.target.flush()

    @property
    def buffer(self) -> "_Buffer":
        return _Buffer(self)

    def keep(self, output: str | bytes) -> None:
        if (outputs := self.outputs) is not None:
            outputs.append((self._name, time.time(), output))

    def write(self, text: str) -> Any:
        written = self.target.write(text)
        self.keep(text)
        return written

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)


class _Buffer:
    """Follows its stream to each new target. Scripts wrap it, to print in another encoding."""

    def __init__(self, stream: _Stream) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream.target.buffer, name)

    def write(self, data: bytes) -> Any:
        written = self._stream.target.buffer.write(data)
        self._stream.keep(bytes(data))
        return written
