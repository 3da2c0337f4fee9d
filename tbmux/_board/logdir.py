"""Find the runs in TensorBoard's log directory, without making TensorBoard wait."""

import os
import re
import threading
import time
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._storage.tree import Tree

_MIN_REST_SECONDS, _REST_FACTOR = 2.0, 10


class Root(NamedTuple):
    """The `--logdir`, or one entry of `--logdir_spec`."""

    path: str
    name: str = ""
    """Goes in front of its runs' names."""


class Search(NamedTuple):
    """What the latest search has found."""

    runs: dict[str, str]
    """Their paths, by the names that TensorBoard gives them."""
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


def _may_hold_a_run(path: str) -> bool:
    """Look quickly, so that TensorBoard need not import the reader for other people's runs."""
    tree = Tree(path, lambda directory: not os.path.basename(directory).startswith("."))
    files = (os.path.basename(f) for change in tree.refresh(thorough=True) for f in change.files)
    return any(names.is_rank_file(name) or names.generation_of(name) for name in files)


def _runs_in(root: Root) -> dict[str, str]:
    path = _located(root)
    if not storage.is_url(path) and not _may_hold_a_run(path):
        return {}
    from tbmux._reader.files.discover import find_runs, relative

    inside = (run for run in find_runs(path).runs if run.startswith(path))
    return {os.path.join(root.name, relative(run, path)).removesuffix("/."): run for run in inside}


class Logdir:
    """Searches in the background when it is asked, and at most a tenth of the time."""

    def __init__(self, roots: list[Root]) -> None:
        self._roots, self._found = roots, Search({}, [], is_done=False)
        self._lock, self._rest_until = threading.Lock(), 0.0
        self._thread: threading.Thread | None = None

    def search(self, patience: float) -> Search:
        """Start a search if one is due, and wait some seconds for it if no run is known yet."""
        with self._lock:
            is_idle = not (self._thread and self._thread.is_alive())
            if is_idle and time.monotonic() >= self._rest_until:
                self._thread = threading.Thread(target=self._search, name="tbmux", daemon=True)
                self._thread.start()
            thread = self._thread
        if thread and not self._found.runs:
            thread.join(patience)
        return self._found

    def holds(self, path: str) -> bool:
        """Tell whether a path is in the log directory."""
        spell = str if storage.is_url(path) else os.path.realpath
        roots = (os.path.join(spell(_located(root)), "") for root in self._roots)
        return any(f"{spell(path)}/".startswith(root) for root in roots)

    def _search(self) -> None:
        began, found = time.monotonic(), Search({}, [])
        for root in self._roots:
            try:
                found.runs.update(_runs_in(root))
            except Exception as error:  # noqa: BLE001 - each object store has errors of its own
                found.problems.append(f"{root.path} could not be searched: {error}")
        now = time.monotonic()
        self._found = found
        self._rest_until = now + max(_MIN_REST_SECONDS, _REST_FACTOR * (now - began))
