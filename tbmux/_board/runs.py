"""The few runs that are open, and what is remembered of each."""

import functools
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from tbmux import _storage as storage
from tbmux._board.logdir import Logdir
from tbmux._board.questions import NotFoundError
from tbmux._errors import TbmuxError
from tbmux._reader.files.options import Options
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run

T = TypeVar("T")

_OPEN_RUNS, _KEPT_ANSWERS = 3, 16
_MIN_REST_SECONDS, _REST_FACTOR = 1.0, 4
_REFRESH_SECONDS, _SEARCH_PATIENCE_SECONDS = 1.0, 20.0


class Recent(Generic[T]):
    """An answer that takes seconds in a large job, and so is taken at most a fifth of the time."""

    def __init__(self, take: Callable[[], T]) -> None:
        self._take, self._rest_until = take, 0.0
        self._known: tuple[float, T] | None = None

    def answer(self, version: float, is_live: Callable[[T], bool]) -> T:
        """Return it for a version of the run. A live job may stall or die without a new byte."""
        began, known = time.monotonic(), self._known
        if known and (began < self._rest_until or (known[0] == version and not is_live(known[1]))):
            return known[1]
        self._known, now = (version, self._take()), time.monotonic()
        self._rest_until = now + max(_MIN_REST_SECONDS, _REST_FACTOR * (now - began))
        return self._known[1]


class OpenRun:
    """A run, and the answers that are worth keeping. Hold `lock` to work on those."""

    def __init__(self, path: str) -> None:
        self.path, self.lock = path, threading.Lock()
        self._open()

    def _open(self) -> None:
        self.run = Run(self.path)
        self.version = time.time()
        """Changes whenever the run does."""
        self._gone_files, self._refreshed_at = self.run.count_gone_files(), time.monotonic()
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        self._kept_alone: dict[Hashable, Any] = {}

    def refresh(self) -> None:
        """Read what is new, unless that was done a moment ago."""
        with self.lock:
            if time.monotonic() - self._refreshed_at < _REFRESH_SECONDS:
                return
            if self.run.refresh():
                self.version = time.time()
            if self.run.count_gone_files() > self._gone_files:  # cleared for a fresh start
                self._open()
            self._refreshed_at = time.monotonic()

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what was made for a key. Only the most recently used are kept."""
        value: T = self._kept.pop(key) if key in self._kept else make()
        self._kept[key] = value
        if len(self._kept) > _KEPT_ANSWERS:
            self._kept.popitem(last=False)
        return value

    def kept_alone(self, key: Hashable, make: Callable[[], T]) -> T:
        """Do as `kept` does, for something so large that only the latest is kept."""
        if key not in self._kept_alone:
            self._kept_alone.clear()
            self._kept_alone[key] = make()
        value: T = self._kept_alone[key]
        return value

    def select(self, kind: str, tag: str) -> Query:
        """Return the segments of one tag. Raises NotFoundError."""
        matches = (s for s in self.run.series() if s.kind_name == kind and s.full_tag == tag)
        if (wanted := next(matches, None)) is None:
            raise NotFoundError(f"This run has no {kind} with the tag {tag!r}. Pick another tag.")
        return self.run.select(lambda series: series == wanted)


class OpenRuns:
    """Opens runs by name. A request never supplies a path."""

    def __init__(self, logdir: Logdir) -> None:
        self._logdir, self._lock = logdir, threading.Lock()
        self._opened = functools.lru_cache(_OPEN_RUNS)(self._open)

    def get(self, name: str) -> OpenRun:
        """Return a run, refreshed. Raises TbmuxError or OSError."""
        path = self._logdir.search(_SEARCH_PATIENCE_SECONDS).runs.get(name)
        if path is None:
            raise NotFoundError(f"The log directory has no tbmux run {name!r}. Pick another run.")
        with self._lock:
            opened = self._opened(path)
        opened.refresh()
        return opened

    def _open(self, path: str) -> OpenRun:
        inputs = () if storage.is_url(path) else Options.load(path).inputs
        for source in inputs:
            if not self._logdir.holds(source):
                raise TbmuxError(
                    f"This run was merged from {source}, which is outside the log directory. "
                    "Start TensorBoard with a --logdir that holds both."
                )
        return OpenRun(path)
