"""Show stdout and stderr at once, and save them by rank."""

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
from tbmux._writer.capture import logger
from tbmux._writer.capture.lines import LineCutter
from tbmux._writer.capture.native import Redirection
from tbmux._writer.core.handle import LoggerHandle
from tbmux._writer.core.lifetime import before_exit

_STREAMS = {"stdout": (1, logging.INFO), "stderr": (2, logging.WARNING)}


class _Saver:
    """Saves one stream of output as lines."""

    def __init__(self, handle: LoggerHandle, name: str) -> None:
        self._handle, self._name, self._level = handle, name, _STREAMS[name][1]
        self._cutters: dict[int, LineCutter] = {}
        """By process id: a line that is unfinished at a fork is the parent's to save."""

    def feed(self, output: str | bytes, when: float | None = None) -> None:
        cutter = self._cutters.get(os.getpid()) or self._cutters.setdefault(
            os.getpid(), LineCutter()
        )
        now, level, name = when or time.time(), self._level, self._name
        self._handle.open().add_lines(
            len(output), lambda: [Line(now, level, name, text) for text in cutter.feed(output)]
        )

    def finish(self) -> None:
        """Save the line that has not ended."""
        if os.getpid() in self._cutters:
            self.feed(b"\n")


class _Tee:
    """Stands in for a text stream, or for its `buffer`."""

    def __init__(self, stream: Any, saver: _Saver, path: str) -> None:
        self.original = self.target = stream
        self.saver: _Saver | None = saver
        self._path = path

    def __getattr__(self, name: str) -> Any:
        return getattr(self.target, name)

    def __enter__(self) -> "_Tee":
        return self

    def __exit__(self, *_: object) -> None:
        self.target.flush()

    @property
    def uncaptured(self) -> Any:
        """The stream to use for what is saved by other means."""
        return getattr(self.target, "uncaptured", self.target)

    @property
    def buffer(self) -> Any:
        return (
            _Tee(self.target.buffer, self.saver, self._path) if self.saver else self.target.buffer
        )

    def fileno(self) -> int:
        return int(self.original.fileno())

    def write(self, output: Any) -> Any:
        try:
            written = self.target.write(output)
            self.target.flush()
        finally:
            caller = sys._getframe().f_back  # noqa: SLF001
            logged = caller and caller.f_code is logging.StreamHandler.emit.__code__
            saved = caller and logged and logger.is_saved(caller.f_locals["record"], self._path)
            if (
                self.saver
                and not saved
                and isinstance(output, str | bytes | bytearray | memoryview)
            ):
                self.saver.feed(output if isinstance(output, str) else bytes(output))
        return written

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


class _Capture:
    """The capture of one process's console into one run."""

    def __init__(self, path: str) -> None:
        self._handle = LoggerHandle(path)
        self.tees: dict[str, _Tee] = {}
        self._redirections: list[Redirection] = []
        self.users = 0
        for name in _STREAMS:
            if stream := getattr(sys, name):
                stream.flush()
                self.tees[name] = _Tee(stream, _Saver(self._handle, name), path)
                setattr(sys, name, self.tees[name])

    def add_descriptors(self) -> None:
        if self._redirections:
            return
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
                tee = self.tees[name]
                if tee.fileno() == descriptor:
                    tee.target = open(  # noqa: SIM115 - it lives as long as the process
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
            line = Line(time.time(), logging.ERROR, "stderr", text)
            self._handle.open().add_lines(len(text), lambda: [line])
        for redirection in self._redirections:
            redirection.undo()
        for name, tee in self.tees.items():
            if tee.saver:
                tee.saver.finish()
            tee.saver, tee.target = None, tee.original  # someone may have kept the tee
            if getattr(sys, name) is tee:
                setattr(sys, name, tee.original)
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
    """From now on, show what is printed at once, and save it in the run under this rank.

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


def save_earlier(path: str, outputs: Iterable[tuple[str, float, str]]) -> None:
    """Save what was printed before a capture began: each write's stream, time and text."""
    for name, when, text in outputs:
        if (tee := _captures[path].tees.get(name)) and tee.saver:
            tee.saver.feed(text, when)


def _at_exit(error: BaseException | None) -> None:
    for path in reversed(list(_captures)):
        _captures.pop(path).stop(error)


before_exit(_at_exit)
