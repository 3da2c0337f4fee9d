"""Objects behind a URL, through fsspec. Only listing, ranged reads and whole uploads are used."""

import contextlib
import datetime
import re
from collections.abc import Iterator
from typing import Any

from tbmux._errors import TbmuxError
from tbmux._storage.local import Entry, Listing

_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "created")
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*://")


def is_url(path: str) -> bool:
    """Tell a URL from a local path."""
    return _URL.match(path) is not None


def connect(url: str) -> tuple[Any, str]:
    """Return the file system behind a URL and the path within it. This sends no request."""
    import fsspec

    scheme = url.partition("://")[0]
    try:
        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        fix = f"Run `pip install {_DRIVERS[scheme]}`" if scheme in _DRIVERS else str(error)
        raise TbmuxError(f"{url} needs a driver that is not installed. {fix}.") from error
    except ValueError as error:
        raise TbmuxError(
            f"{url}: fsspec knows no storage called {scheme!r}. Check the URL, "
            "or install the package that provides it."
        ) from error
    try:
        # fsspec keeps one client for each process and thread.
        filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise TbmuxError(f"{url}: the driver of {scheme!r} says: {error}") from error
    return filesystem, path


@contextlib.contextmanager
def _request(url: str) -> Iterator[tuple[Any, str]]:
    """Connect, and turn whatever a driver raises into OSError."""
    connection = connect(url)
    try:
        yield connection
    except FileNotFoundError:
        raise
    except Exception as error:
        if isinstance(error, PermissionError) or "credentials" in str(error).lower():
            raise ConnectionRefusedError(
                f"{url} refused the request ({error}). Check the credentials and their rights"
            ) from error
        raise ConnectionError(f"{url} did not answer ({type(error).__name__}: {error})") from error


def _entry(url: str, info: dict[str, Any]) -> Entry:
    when = next((info[key] for key in _TIME_KEYS if info.get(key)), 0.0)
    if isinstance(when, datetime.datetime):
        when = when.timestamp()
    mtime = float(when) if isinstance(when, int | float) else 0.0
    return Entry(url, info.get("size") or 0, mtime, info.get("type") == "directory")


def stat(url: str) -> Entry | None:
    """Describe an object or a prefix, or return None if there is none."""
    with contextlib.suppress(FileNotFoundError), _request(url) as (filesystem, path):
        return _entry(url, filesystem.info(path))
    return None


def listing(directory: str) -> Listing:
    """List one level, in as many pages as that takes. An object lists itself."""
    found = Listing({}, [])
    with contextlib.suppress(FileNotFoundError), _request(directory) as (filesystem, path):
        for info in filesystem.ls(path, detail=True):
            name = info["name"].strip("/").removeprefix(path.strip("/"))
            entry = _entry(directory + name, info)
            if not entry.is_directory:
                found.files[entry.path] = entry
            elif name:
                found.directories.append(entry.path)
    return found


def read(url: str, offset: int, size: int) -> bytes:
    """Read up to `size` bytes."""
    if size <= 0:
        return b""
    with _request(url) as (filesystem, path):
        return bytes(filesystem.cat_file(path, start=offset, end=offset + size))


def upload(url: str, data: bytes) -> None:
    """Store a whole object. Sending it again does no harm."""
    with _request(url) as (filesystem, path):
        try:
            filesystem.pipe_file(path, data)
        except FileNotFoundError:  # SFTP, HDFS and the like have real directories
            if filesystem.async_impl:  # an object store has none, and would create the bucket
                raise
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            filesystem.pipe_file(path, data)
