"""The one place that touches a file system or an object store.

The functions here read from either. Whatever fails raises OSError.
"""

import os
from collections.abc import Callable, Iterator
from types import ModuleType

from tbmux._storage import local, remote
from tbmux._storage.local import Entry
from tbmux._storage.remote import is_url

__all__ = ["Entry", "chunks", "is_url", "locate", "read", "stat", "walk"]

_CHUNK = 2**22


def _backend(path: str) -> ModuleType:
    return remote if is_url(path) else local


def locate(path: str | os.PathLike[str]) -> str:
    """Spell a path or URL so that it stays right when the working directory changes."""
    text = os.fspath(path).removeprefix("file://")
    return text.rstrip("/") if is_url(text) else os.path.abspath(text)


def stat(path: str) -> Entry | None:
    """Describe a file or directory, or return None if there is none."""
    entry: Entry | None = _backend(path).stat(path)
    return entry


def walk(root: str, enter: Callable[[str], bool] = lambda _: True) -> Iterator[Entry]:
    """Yield the files under `root`, in those directories that `enter` accepts."""
    yield from _backend(root).walk(root, enter)


def read(path: str, offset: int, size: int) -> bytes:
    """Read up to `size` bytes."""
    data: bytes = _backend(path).read(path, offset, size)
    return data


def chunks(entry: Entry, start: int = 0) -> Iterator[bytes]:
    """Read a file from `start` up to the size at which it was listed, a few MiB at a time."""
    for offset in range(start, entry.size, _CHUNK):
        yield read(entry.path, offset, min(_CHUNK, entry.size - offset))
