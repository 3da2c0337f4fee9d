"""Show each line of stdout and stderr at once, and save them by rank."""

import contextlib
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterable
from typing import Any

from tbmux import _storage as storage
from tbmux._format.notes import Line
from tbmux._warnings import warn
from tbmux._writer.capture import batches, logger
from tbmux._writer.capture.native import Redirection
from tbmux._writer.core.handle import LoggerHandle
from tbmux._writer.core.lifetime import before_exit

_STREAMS = {"stdout": (1, logging.INFO), "stderr": (2, logging.WARNING)}
_OUTPUT = str, bytes, bytearray, memoryview
_MAX_PIECE, _MAX_PIECES = 2**10, 2**7


class _Saver:
    """Saves one stream of output as lines."""

    def __init__(self, handle: LoggerHandle, name: str) -> None:
        self._handle, self._name = handle, name
        self.start_afresh()

    def start_afresh(self) -> None:
        """A line that is unfinished at a fork is the parent's to save."""
        self._stream = batches.Stream(self._handle, self._name, _STREAMS[self._name][1])
        self._has_fed = False
        self.pieces: list[str] = []
        """The start of a line. `print` writes each argument, and each space, on its own."""

    def feed(self, output: str | bytes, when: float | None = None) -> None:
        fresh: list[str] = []  # making it may run a finaliser, so not in the middle of the swap
        pieces, self.pieces = self.pieces, fresh
        self._has_fed, when = True, when or time.time()
        if isinstance(output, str):
            output = "".join(pieces) + output
        elif pieces:
            self._stream.add(when, "".join(pieces))
        self._stream.add(when, output)

    def finish(self) -> None:
        """Save the line that has not ended."""
        if self._has_fed or self.pieces:
            self.feed(b"\n")


class _Copier:
    """Shows and saves what is written. It flushes each line, as a terminal does."""

    def __init__(self, stream: Any, saver: _Saver, path: str) -> None:
        self.original = self.target = stream
        self.saver: _Saver | None = saver
        self.path = path

    def write(self, output: Any) -> Any:
        saver, target = self.saver, self.target
        if logger.paths and _is_saved_by_a_handler(self.path):
            saver = None
        elif (  # the start of a line, which can wait for its end
            saver is not None
            and type(output) is str
            and 0 < len(output) < _MAX_PIECE  # print(…, end="") ends with an empty one
            and output.isprintable()
            and len(saver.pieces) < _MAX_PIECES
            and target is self.original  # `native` has its own, which ignores `python -u`
        ):
            saver.pieces.append(output)
            return target.write(output)
        try:
            written = target.write(output)
            target.flush()
        finally:
            if saver and isinstance(output, _OUTPUT):
                saver.feed(output if isinstance(output, str) else bytes(output))
        return written


class _Tee:
    """Stands in for a text stream, or for its `buffer`."""

    def __init__(self, copier: _Copier) -> None:
        # A class with `__getattr__` is slow to find even its own attributes, so another one writes.
        self._copier, self.write = copier, copier.write

    def __getattr__(self, name: str) -> Any:
        return getattr(self._copier.target, name)

    def __enter__(self) -> "_Tee":
        return self

    def __exit__(self, *_: object) -> None:
        self._copier.target.flush()

    @property
    def uncaptured(self) -> Any:
        """The stream to use for what is saved by other means."""
        return getattr(self._copier.target, "uncaptured", self._copier.target)

    @property
    def buffer(self) -> Any:
        buffer, saver = self._copier.target.buffer, self._copier.saver
        return _Tee(_Copier(buffer, saver, self._copier.path)) if saver else buffer

    def fileno(self) -> int:
        return int(self._copier.original.fileno())

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


def _is_saved_by_a_handler(path: str) -> bool:
    """Tell whether the caller of `write` is printing a record that a LogHandler saves too."""
    caller = sys._getframe(1).f_back  # noqa: SLF001
    if caller is None or caller.f_code is not logging.StreamHandler.emit.__code__:
        return False
    return logger.is_saved(caller.f_locals["record"], path)


class _Capture:
    """The capture of one process's console into one run."""

    def __init__(self, path: str) -> None:
        self._handle = LoggerHandle(path)
        self.copiers: dict[str, _Copier] = {}
        self._tees: dict[str, _Tee] = {}
        self._redirections: list[Redirection] = []
        self.users = 0
        for name in _STREAMS:
            if stream := getattr(sys, name):
                stream.flush()
                self.copiers[name] = _Copier(stream, _Saver(self._handle, name), path)
                self._tees[name] = _Tee(self.copiers[name])
                setattr(sys, name, self._tees[name])

    def add_descriptors(self) -> None:
        if self._redirections:
            return
        for tee in self._tees.values():
            tee.flush()
        for name, (descriptor, _) in _STREAMS.items():
            saver = _Saver(self._handle, name)
            try:
                redirection = Redirection(descriptor, saver.feed, saver.finish)
            except OSError as error:
                warn(f"what C code prints to {name} is shown but not saved: {error}.")
                continue
            self._redirections.append(redirection)
            # Python's own output goes straight to the real stream, and so keeps its order.
            with contextlib.suppress(KeyError, OSError, ValueError, AttributeError):
                tee = self._tees[name]
                if tee.fileno() == descriptor:
                    self.copiers[name].target = open(  # noqa: SIM115 - it lives as long as the process
                        redirection.original,
                        "w",
                        encoding=tee.encoding,
                        errors=tee.errors,
                        closefd=False,
                    )

    def stop(self, error: BaseException | None) -> None:
        """End the capture, and save the traceback that will be printed only after that."""
        if error is not None and not isinstance(error, SystemExit):
            text = "".join(traceback.format_exception(error)).rstrip()
            batches.add_line(self._handle, Line(time.time(), logging.ERROR, "stderr", text))
        for redirection in self._redirections:
            redirection.undo()
        for name, copier in self.copiers.items():
            with contextlib.suppress(AttributeError, OSError, ValueError):
                getattr(sys, name).flush()  # it may be the program's own, around our `buffer`
            if copier.saver:
                copier.saver.finish()
            copier.saver, copier.target = None, copier.original  # someone may have kept the tee
            if getattr(sys, name) is self._tees[name]:
                setattr(sys, name, copier.original)
        for redirection in self._redirections:
            os.close(redirection.original)
        self._handle.flush()


_captures: dict[str, _Capture] = {}


class _Scope(contextlib.AbstractContextManager[None]):
    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        return None

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if capture := _captures.get(self._path):
            capture.users -= 1
            if not capture.users:
                _captures.pop(self._path).stop(error)


def capture_console(
    log_dir: str | os.PathLike[str], *, native: bool = False
) -> contextlib.AbstractContextManager[None]:
    """From now on, show each printed line at once, and save it in the run under this rank.

    This lasts until the process ends or, used in a `with` statement, until the block does.

    Args:
        log_dir: The run's directory or URL.
        native: Also capture descriptors 1 and 2, for what C code and child processes print.
    """
    path = storage.locate(log_dir)
    if path not in _captures:
        _captures[path] = _Capture(path)
    _captures[path].users += 1
    if native:
        _captures[path].add_descriptors()
    return _Scope(path)


def save_earlier(path: str, outputs: Iterable[tuple[str, float, str | bytes]]) -> None:
    """Save what was printed before a capture began: each write's stream, time and text."""
    for name, when, text in outputs:
        if (copier := _captures[path].copiers.get(name)) and copier.saver:
            copier.saver.feed(text, when)


def _at_exit(error: BaseException | None) -> None:
    for path in reversed(list(_captures)):
        _captures.pop(path).stop(error)


def _after_fork() -> None:
    for capture in _captures.values():
        for copier in capture.copiers.values():
            if copier.saver:
                copier.saver.start_afresh()


before_exit(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
