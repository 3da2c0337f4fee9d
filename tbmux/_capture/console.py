"""Show stdout and stderr at once, and save them by rank."""

import contextlib
import functools
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from tbmux import _storage as storage
from tbmux._capture import logger
from tbmux._capture.lines import LineCutter
from tbmux._capture.native import Redirection
from tbmux._format.notes import Line
from tbmux._warnings import warn
from tbmux._write.handle import Handle
from tbmux._write.registry import before_exit

_STREAMS = {"stdout": (1, logging.INFO), "stderr": (2, logging.WARNING)}


class _Tee:
    """Stands in for a text stream, or for its `buffer`."""

    def __init__(self, stream: Any, cutter: LineCutter, path: str) -> None:
        self.original = self.target = stream
        self.cutter: LineCutter | None = cutter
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
            _Tee(self.target.buffer, self.cutter, self._path) if self.cutter else self.target.buffer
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
                self.cutter
                and not saved
                and isinstance(output, str | bytes | bytearray | memoryview)
            ):
                self.cutter.feed(output if isinstance(output, str) else bytes(output))
        return written

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


class _Capture:
    """The capture of one process's console into one run."""

    def __init__(self, path: str) -> None:
        self._handle = Handle(path)
        self._tees: dict[str, _Tee] = {}
        self._redirections: list[Redirection] = []
        self.users = 0
        for name in _STREAMS:
            if stream := getattr(sys, name):
                stream.flush()
                self._tees[name] = _Tee(stream, self._cutter(name), path)
                setattr(sys, name, self._tees[name])

    def _cutter(self, name: str) -> LineCutter:
        return LineCutter(functools.partial(self._save, name, _STREAMS[name][1]))

    def _save(self, name: str, level: int, text: str) -> None:
        self._handle.bind().add_line(Line(time.time(), level, name, text))

    def save_exception(self, error: BaseException | None) -> None:
        """Save a traceback that will be printed only after the capture has ended."""
        if error is not None and not isinstance(error, SystemExit):
            self._save("stderr", logging.ERROR, "".join(traceback.format_exception(error)).rstrip())

    def add_descriptors(self) -> None:
        for name, (descriptor, _) in {} if self._redirections else _STREAMS.items():
            try:
                redirection = Redirection(descriptor, self._cutter(name))
            except OSError as error:
                warn(f"what C code prints to {name} is shown but not saved: {error}.")
                continue
            self._redirections.append(redirection)
            # Python's own output goes straight to the real stream, and so keeps its order.
            with contextlib.suppress(KeyError, OSError, ValueError, AttributeError):
                tee = self._tees[name]
                if tee.fileno() == descriptor:
                    tee.target = open(  # noqa: SIM115 - it lives as long as the process
                        redirection.original,
                        "w",
                        encoding=tee.encoding,
                        errors=tee.errors,
                        closefd=False,
                    )

    def after_fork(self) -> None:
        """The parent's unfinished lines are the parent's to save."""
        for name, tee in self._tees.items():
            tee.cutter = self._cutter(name)

    def stop(self) -> None:
        for redirection in self._redirections:
            redirection.undo()
        for name, tee in self._tees.items():
            if tee.cutter:
                tee.cutter.finish()
            tee.cutter, tee.target = None, tee.original  # someone may have kept the tee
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

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if capture := _captures.get(self._path):
            capture.users -= 1
            if not capture.users:
                _stop(self._path, error)


def _stop(path: str, error: BaseException | None) -> None:
    capture = _captures.pop(path)
    capture.save_exception(error)
    capture.stop()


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


def _at_exit(error: BaseException | None) -> None:
    for path in reversed(list(_captures)):
        _stop(path, error)


def _after_fork() -> None:
    for capture in _captures.values():
        capture.after_fork()


before_exit(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
