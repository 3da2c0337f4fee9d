"""Access to file systems and object stores.

The functions here read from either. Whatever fails raises OSError.
"""

import os
import re
from collections.abc import Iterator

from tbmux._errors import TbmuxError
from tbmux._storage import local, remote
from tbmux._storage.local import Entry, Listing
from tbmux._storage.remote import is_url

__all__ = ["Entry", "Listing", "chunks", "is_url", "listing", "locate", "read", "stat"]

_CHUNK = 2**22
_CACHES = re.compile(r"\A((simplecache|filecache|blockcache|cached)(://)?::)+")


def locate(path: str | os.PathLike[str]) -> str:
    """Spell a path or URL so that it stays right when the working directory changes.

    A cache, as in `simplecache::s3://bucket/run`, is left out: it would hide what is new.
    """
    text = _CACHES.sub("", os.fspath(path))
    if text.startswith(("file:", "local:")):
        from fsspec.implementations.local import LocalFileSystem

        text = LocalFileSystem._strip_protocol(text)  # noqa: SLF001 - fsspec's documented way
    elif "::" in text and "://" in text:
        raise TbmuxError(f"{text}: a chain of URLs cannot hold a run. Name the storage itself.")
    return text.rstrip("/") if is_url(text) else os.path.abspath(text)


def stat(path: str) -> Entry | None:
    """Describe a file or directory, or return None if there is none."""
    return remote.stat(path) if is_url(path) else local.stat(path)


def listing(directory: str) -> Listing:
    """Return what is directly in a directory. One that does not exist is empty."""
    return remote.listing(directory) if is_url(directory) else local.listing(directory)


def read(path: str, offset: int, size: int) -> bytes:
    """Read up to `size` bytes."""
    return remote.read(path, offset, size) if is_url(path) else local.read(path, offset, size)


def chunks(entry: Entry, start: int = 0) -> Iterator[bytes]:
    """Read a file from `start` up to the size at which it was listed, a few MiB at a time."""
    for offset in range(start, entry.size, _CHUNK):
        yield read(entry.path, offset, min(_CHUNK, entry.size - offset))
