"""A logger that prints and saves each line once, from any process."""

import contextlib
import logging
import os
import sys
from typing import Any

from tbmux import _storage as storage
from tbmux._format.notes import Line
from tbmux._format.text import prefixed
from tbmux._writer.capture import batches
from tbmux._writer.core.handle import LoggerHandle

paths: set[str] = set()
"""The runs for which a LogHandler has been made."""


class LogHandler(logging.Handler):
    """Saves records in a run, for `tbmux logs` and TensorBoard's Text tab. It prints nothing.

    The time, rank and level are saved beside the text, so a formatter need not add them.
    """

    def __init__(self, log_dir: str | os.PathLike[str], level: int | str = logging.NOTSET) -> None:
        super().__init__(level)
        self._handle = LoggerHandle(log_dir)
        paths.add(self._handle.path)

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_handle": self._handle, "formatter": self.formatter, "filters": self.filters}
        return type(self), (self._handle.path, self.level), state

    def handle(self, record: logging.LogRecord) -> bool:
        """Emit without the handler's lock: the recorder's own warnings may come through here."""
        wanted = bool(self.filter(record))
        if wanted:
            self.emit(record)
        return wanted

    def emit(self, record: logging.LogRecord) -> None:
        """Save a record, with its traceback."""
        try:
            text = self.format(record)  # one from makeLogRecord may have no name and no level
            self._deliver(Line(record.created, record.levelno or 0, str(record.name or ""), text))
        except Exception:  # noqa: BLE001 - as in every handler, a bad format string is only reported
            self.handleError(record)

    def _deliver(self, line: Line) -> None:
        batches.add_line(self._handle, line)

    def flush(self) -> None:
        """Make the rank file current."""
        self._handle.flush()


class _PrintingHandler(LogHandler):
    def _deliver(self, line: Line) -> None:
        super()._deliver(line)
        text = prefixed(line, self._handle.open().revise_identity().rank.number) + "\n"
        stream = getattr(sys.stdout, "uncaptured", sys.stdout)
        # A closed or broken stdout must not end training.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            encoding = getattr(stream, "encoding", None) or "utf-8"
            stream.flush()
            # One write, so that the lines of several ranks cannot run into each other.
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()


class _RunLogger(logging.Logger):
    """Stands outside the `logging` hierarchy, where no one else's set-up can reach it."""

    def __init__(self, path: str, name: str, parent: "_RunLogger | None" = None) -> None:
        super().__init__(name, logging.NOTSET if parent else logging.INFO)
        self.path, self.parent, self.propagate = path, parent, parent is not None
        self._children: dict[str, _RunLogger] = {}
        if parent is None:
            self.addHandler(_PrintingHandler(path))

    def isEnabledFor(self, level: int) -> bool:  # noqa: N802
        # The base class caches this, and only the hierarchy's caches are ever cleared.
        return not self.disabled and self.manager.disable < level >= self.getEffectiveLevel()

    def getChild(self, suffix: str) -> "_RunLogger":  # noqa: N802
        return self._children.setdefault(
            suffix, _RunLogger(self.path, f"{self.name}.{suffix}", self)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self.parent:
            suffix = self.name[len(self.parent.name) + 1 :]
            return _RunLogger.getChild, (self.parent, suffix), {"level": self.level}
        return get_logger, (self.path, self.name), {"level": self.level}


_loggers: dict[tuple[str, str], _RunLogger] = {}


def get_logger(log_dir: str | os.PathLike[str], name: str = "train") -> logging.Logger:
    """Return a logger that prints each line at once to stdout, and saves it in the run.

    Its level is INFO. It can be pickled, passed to `mp.spawn` and inherited through fork. It
    neither changes the root logger nor depends on it. The same arguments give the same logger.
    """
    if not isinstance(name, str):
        raise TypeError(f"get_logger takes the run's directory and then a name, not {name!r}.")
    key = storage.locate(log_dir), name
    return _loggers.get(key) or _loggers.setdefault(key, _RunLogger(*key))


def is_saved(record: logging.LogRecord, path: str) -> bool:
    """Tell whether a record reaches a LogHandler of this run."""
    logger: logging.Logger | None = _loggers.get((path, record.name))
    logger = logger or (logging.root if record.name == "root" else logging.getLogger(record.name))
    while logger:
        for handler in logger.handlers:
            ours = isinstance(handler, LogHandler) and handler._handle.path == path  # noqa: SLF001
            if ours and record.levelno >= handler.level:
                return True
        logger = logger.parent if logger.propagate else None
    return False
