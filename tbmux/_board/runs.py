"""The few runs that are open, and what is remembered of each."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from tbmux import _storage as storage
from tbmux._board.logdir import Logdir
from tbmux._board.questions import NotFoundError
from tbmux._errors import TbmuxError
from tbmux._reader.files.discover import ListedRun
from tbmux._reader.files.options import Options
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run

T = TypeVar("T")

_KEPT_CHOICES, _KEPT_ANSWERS = 3, 16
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

    def __init__(self, listed: ListedRun) -> None:
        self._listed, self.lock = listed, threading.Lock()
        self._worker = ThreadPoolExecutor(1, "tbmux")
        self._open()

    def work(self, answer: Callable[..., T], *arguments: object) -> T:
        """Work out a large answer in this run's one thread for that.

        The server has a thread for each connection, and glibc keeps the memory that a thread has
        freed for that thread. So each of them would come to hold the largest answer's.
        """
        return self._worker.submit(answer, *arguments).result()

    def _open(self) -> None:
        self.run = Run.open(self._listed)
        self.version = time.time()
        """Changes whenever the run does."""
        self._gone_files, self._refreshed_at = self.run.count_gone_files(), time.monotonic()
        self._kept: OrderedDict[Hashable, Any] = OrderedDict()
        self._kept_alone: dict[str, tuple[object, Any]] = {}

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

    def kept_alone(self, sort: str, key: object, make: Callable[[], T]) -> T:
        """Do as `kept` does, for a sort of thing so large that only the latest is kept."""
        if sort not in self._kept_alone or self._kept_alone[sort][0] != key:
            self._kept_alone.pop(sort, None)
            self._kept_alone[sort] = key, make()
        value: T = self._kept_alone[sort][1]
        return value

    def select(self, kind: str, tag: str) -> Query:
        """Return the segments of one tag. Raises NotFoundError."""
        matches = (s for s in self.run.series() if s.kind_name == kind and s.full_tag == tag)
        if (wanted := next(matches, None)) is None:
            raise NotFoundError(f"This run has no {kind} with the tag {tag!r}. Pick another tag.")
        return self.run.select(lambda series: series == wanted)


def _has_gone(path: str) -> bool:
    return not storage.is_url(path) and storage.stat(path) is None


class _Slot:
    """The place of one run, which is taken before the run is opened."""

    def __init__(self) -> None:
        self.opening = threading.Lock()
        self.opened: OpenRun | None = None


class OpenRuns:
    """Opens runs by name. A request never supplies a path.

    The three latest choices stay open. A choice is the runs that one request is about, and one that
    is part of another does not count: so a comparison of six stays open while its clips are fetched
    run by run, and browsing keeps three.
    """

    def __init__(self, logdir: Logdir) -> None:
        self._logdir, self._lock = logdir, threading.Lock()
        self._choices: list[set[ListedRun]] = []
        self._slots: dict[ListedRun, _Slot] = {}

    def get(self, name: str) -> OpenRun:
        """Return a run, refreshed. Raises TbmuxError or OSError."""
        return self.get_all([name])[0]

    def get_all(self, names: Sequence[str]) -> list[OpenRun]:
        """Do as `get` does for runs that are compared. They stay open together."""
        known = self._logdir.search(_SEARCH_PATIENCE_SECONDS).runs
        for name in names:
            if name not in known:
                raise NotFoundError(f"The log directory has no run {name!r}. Pick another run.")
        runs = [known[name] for name in names]
        slots = self._choose({*runs})
        return [self._refreshed(run, slots[run]) for run in runs]

    def _choose(self, runs: set[ListedRun]) -> dict[ListedRun, _Slot]:
        with self._lock:
            latest = next((choice for choice in reversed(self._choices) if runs <= choice), runs)
            others = [choice for choice in self._choices if not choice <= latest]
            self._choices = [*others, latest][-_KEPT_CHOICES:]
            kept = set[ListedRun]().union(*self._choices)
            self._slots = {run: self._slots.get(run) or _Slot() for run in kept}
            return self._slots

    def _refreshed(self, run: ListedRun, slot: _Slot) -> OpenRun:
        with slot.opening:
            opened = slot.opened = slot.opened or self._open(run)
        opened.refresh()
        return opened

    def _open(self, run: ListedRun) -> OpenRun:
        inputs = () if storage.is_url(run.path) else Options.load(run.path).inputs
        for source in inputs:
            if not self._logdir.holds(source) and not _has_gone(source):
                raise TbmuxError(
                    f"This run was merged from {source}, which is outside the log directory. "
                    "Link that into it, or start TensorBoard with a --logdir that holds both."
                )
        return OpenRun(run)
