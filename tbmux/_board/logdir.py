"""Find the runs in TensorBoard's log directory, without making TensorBoard wait."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import PurePath
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from tbmux import _storage as storage
from tbmux._format import names

if TYPE_CHECKING:
    from tbmux._reader.files.discover import ListedRun

T = TypeVar("T")

_MIN_REST_SECONDS, _REST_FACTOR = 2.0, 10


class Root(NamedTuple):
    """The `--logdir`, or one entry of `--logdir_spec`."""

    path: str
    name: str = ""
    """Goes in front of its runs' names."""


class Search(NamedTuple):
    """What the latest search has found."""

    runs: dict[str, "ListedRun"]
    """By the names that TensorBoard gives them. tbmux's own come first."""
    problems: list[str]
    is_done: bool = True


def roots_of(logdir: str | None, logdir_spec: str | None) -> list[Root]:
    """Read TensorBoard's flags. A spec is like `old:runs/a,runs/b,new:s3://bucket/c`."""
    if logdir:
        return [Root(logdir)]
    entries = [entry for entry in (logdir_spec or "").split(",") if entry]
    named = (re.fullmatch(r"(?:(?!/)([^:]*):(?!//))?(.*)", entry, re.DOTALL) for entry in entries)
    roots = [Root(match[2], match[1] or "") for match in named if match]
    # TensorBoard lets the unnamed ones' runs collide. Their paths keep them apart.
    return [root._replace(name=root.name or root.path * (len(roots) > 1)) for root in roots]


def _located(root: Root) -> str:
    return storage.locate(os.path.expanduser(root.path))


def _holds_a_run(root: Root) -> bool:
    """Stop at the first file of a run. TensorBoard's start waits for this, so import no reader."""
    pending, seen = [_located(root)], set()
    while pending:
        directory = pending.pop()
        with contextlib.suppress(OSError):  # a colleague's private folder, say
            if (real := _real(directory)) in seen:
                continue
            seen.add(real)
            files, directories = storage.listing(directory)
            if any(names.is_rank_file(n) or "tfevents" in n for n in map(os.path.basename, files)):
                return True
            pending += (d for d in directories if not os.path.basename(d).startswith("."))
    return False


def _real(path: str) -> str:
    return path if storage.is_url(path) else os.path.realpath(path)


def _runs_in(root: Root) -> dict[str, "ListedRun"]:
    from tbmux._reader.files.discover import list_runs

    runs = list_runs(_located(root)).items()
    return {os.path.join(root.name, name).removesuffix("/."): run for name, run in runs}


class _Background(Generic[T]):
    """Looks in a thread of its own when it is asked, and at most a tenth of the time."""

    def __init__(self, look: Callable[[], T], initial: T) -> None:
        self._look, self.latest = look, initial
        self._lock, self._rest_until = threading.Lock(), 0.0
        self._thread: threading.Thread | None = None

    def get(self, patience: float) -> T:
        """Start a look if one is due, wait some seconds for it, and return the latest result."""
        with self._lock:
            is_idle = not (self._thread and self._thread.is_alive())
            if is_idle and time.monotonic() >= self._rest_until:
                self._thread = threading.Thread(target=self._run, name="tbmux", daemon=True)
                self._thread.start()
            thread = self._thread
        if thread:
            thread.join(patience)
        return self.latest

    def _run(self) -> None:
        began = time.monotonic()
        self.latest, now = self._look(), time.monotonic()
        self._rest_until = now + max(_MIN_REST_SECONDS, _REST_FACTOR * (now - began))


class Logdir:
    """The log directory, with all that is linked into it. TensorBoard follows links too."""

    def __init__(self, roots: list[Root]) -> None:
        self._roots = roots
        self._glance = _Background(self._has_a_run, initial=False)
        self._found = _Background(self._search, Search({}, [], is_done=False))

    def has_a_run(self, patience: float) -> bool:
        """Tell whether a run of any sort has been seen, waiting some seconds for the first."""
        return self._glance.latest or self._glance.get(patience)

    def search(self, patience: float) -> Search:
        """Start a search if one is due, and wait some seconds for it if no run is known yet."""
        return self._found.get(0 if self._found.latest.runs else patience)

    def holds(self, path: str) -> bool:
        """Tell whether a path is in the log directory, or in a folder of runs linked into it."""
        roots = tuple(os.path.join(_located(root), "") for root in self._roots)
        runs = [run.path for run in self._found.latest.runs.values()]
        above = {str(parent) for run in runs for parent in PurePath(run).parents}
        folders = {*roots, *runs, *(folder for folder in above if folder.startswith(roots))}
        real = os.path.join(_real(path), "")
        return any(real.startswith(os.path.join(_real(folder), "")) for folder in folders)

    def _has_a_run(self) -> bool:
        for root in self._roots:
            with contextlib.suppress(Exception):  # each object store has errors of its own
                if _holds_a_run(root):
                    return True
        return False

    def _search(self) -> Search:
        runs, problems = {}, []
        for root in self._roots:
            try:
                runs.update(_runs_in(root))
            except Exception as error:  # noqa: BLE001 - each object store has errors of its own
                problems.append(f"{root.path} could not be searched: {error}")
        return Search(
            dict(sorted(runs.items(), key=lambda run: run[1].origin != "ranks")), problems
        )
