"""Files on a mounted file system.

Apart from `Appender`, nothing keeps a file open between calls. So a merge of any number of ranks
fits any descriptor limit, and each read on NFS sees what other hosts have synced. `lag` has the
rules for file systems that promise less.
"""

import contextlib
import errno
import itertools
import os
import secrets
import shutil
import stat as modes
import time
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

from tbmux._format import frames
from tbmux._format.names import SCRATCH
from tbmux._storage.lag import again_if_raced, again_if_stale, look_until

Buffer = bytes | bytearray | memoryview

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_LARGE_BYTES, _WRITE_BACK_BYTES = 2**16, 2**21


class Entry(NamedTuple):
    """A file or directory, as it was when it was listed."""

    path: str
    size: int
    mtime: float
    is_directory: bool = False

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]


class Listing(NamedTuple):
    """The paths directly in a directory."""

    files: dict[str, Entry | None]
    """An object store's listing gives each file's `Entry`. That of a directory gives None."""
    directories: list[str]


@contextlib.contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    except OSError as error:
        error.filename = error.filename or path
        raise
    finally:
        os.close(descriptor)


def _write_all(descriptor: int, data: Buffer) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(descriptor, view) :]


@contextlib.contextmanager
def _drafting(path: str, draft: str | None = None) -> Iterator[str]:
    """Yield where to make a file or directory. It is renamed to `path` if the block succeeds."""
    draft = draft or os.path.join(os.path.dirname(path), f".tbmux-{secrets.token_hex(6)}")
    try:
        yield draft
        rename(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            (shutil.rmtree if os.path.isdir(draft) else remove)(draft)
        raise


@contextlib.contextmanager
def _unless_missing() -> Iterator[None]:
    """Leave the block if its path leads nowhere. So does a link to itself."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_THERE:
            raise


@again_if_stale
def stat(path: str) -> Entry | None:
    """Describe a file or directory, or return None if there is none."""
    with _unless_missing():
        info = os.stat(path)
        return Entry(path, info.st_size, info.st_mtime, modes.S_ISDIR(info.st_mode))
    return None


def fresh_stat(path: str) -> Entry:
    """Describe a file. Opening it makes NFS ask the server and not its cache."""
    return peek(path, 0, 0)[0]


@again_if_stale
def peek(path: str, offset: int, size: int) -> tuple[Entry, bytes]:
    """Do `fresh_stat` and `read` with one open. The bytes end at or before the entry's size."""
    with _opened(path, os.O_RDONLY) as descriptor:
        info = os.fstat(descriptor)
        size = min(size, info.st_size - offset)
        data = os.pread(descriptor, size, offset) if size > 0 else b""
    return Entry(path, info.st_size, info.st_mtime), data


def await_latest(path: str) -> int | None:
    """Wait until this host reads a file as it is now. Nobody may be changing it meanwhile.

    Touching it makes the host ask the server: see `lag`. Returns the size, or None if there is no
    file, or if this user may not touch it and so has to trust the cache.
    """
    try:
        touch(path)
        size = fresh_stat(path).size
    except PermissionError:
        return None
    except (FileNotFoundError, NotADirectoryError):
        size, is_seen = None, look_until(lambda: stat(path) is None)
    else:
        is_seen = not size or look_until(lambda: bool(peek(path, size - 1, 1)[1]))
    if not is_seen:
        raise OSError(errno.ESTALE, "this host is still shown an old copy", path)
    return size


@again_if_stale
def version(directory: str) -> tuple[int, int, int] | None:
    """Return the device, inode and time of change of a directory, or None if there is none."""
    with _unless_missing(), _opened(directory, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
        info = os.fstat(descriptor)
        return info.st_dev, info.st_ino, info.st_mtime_ns
    return None


@again_if_stale
def listing(directory: str) -> Listing:
    """List a directory without asking about each file. A file lists itself. Links come first."""
    children = []
    with _unless_missing(), os.scandir(directory) as scan:
        children = sorted(scan, key=lambda child: (not child.is_symlink(), child.name))
    if not children and os.path.isfile(directory):
        return Listing({directory: None}, [])
    found = Listing({}, [])
    for child in children:
        try:
            if child.is_file():
                found.files[child.path] = None
            elif child.is_dir():
                found.directories.append(child.path)
        except OSError:
            if not child.is_symlink():  # a link may loop, or lead to a mount that is gone
                raise
    return found


@again_if_stale
def names(directory: str) -> list[str]:
    """List a directory. One that does not exist is empty."""
    with _unless_missing():
        return os.listdir(directory)
    return []


def is_out_of_reach(error: OSError) -> bool:
    """Tell whether a directory is closed to this user, or is a mount whose server has gone."""
    return isinstance(error, PermissionError) or error.errno in (errno.ENOTCONN, errno.EHOSTDOWN)


def walk(root: str, enter: Callable[[str], bool]) -> Iterator[Entry]:
    """Yield the files under `root` that can be seen. Each directory is entered once."""
    pending, seen = [root], set()
    while pending:
        directory = pending.pop()
        try:
            found = version(directory) if directory == root or enter(directory) else None
            if found and found[:2] not in seen:
                seen.add(found[:2])
                files, inner = listing(directory)
                yield from filter(None, map(stat, sorted(files)))
                pending += inner
        except OSError as error:
            if not is_out_of_reach(error):
                raise


@again_if_stale
def read(path: str, offset: int, size: int) -> bytes:
    """Read up to `size` bytes."""
    with _opened(path, os.O_RDONLY) as descriptor:
        return os.pread(descriptor, size, offset)


@again_if_stale
def read_all(path: str) -> bytes | None:
    """Read a whole file, or return None if there is none."""
    with _unless_missing(), open(path, "rb") as file:
        return file.read()
    return None


@again_if_raced
def make_directories(path: str) -> None:
    """Create a directory and its parents, unless they exist."""
    os.makedirs(path, exist_ok=True)


@again_if_raced
def make_inside(run: str, relative: str) -> None:
    """Create a directory in a run. This never brings back a run that has been deleted."""
    path = run
    for part in filter(None, relative.split("/")):
        path = f"{path}/{part}"
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
            share(path)


def share(path: str) -> None:
    """Let those who can read something new also change it, if they may change its directory.

    A colleague who resumes a run of mode 2775 has to add to `ranks/` and to the stream, which
    the usual umask of 022 would forbid. A sticky directory, such as /tmp, shares nothing.
    """
    with contextlib.suppress(OSError):  # some file systems have no modes
        outer, mode = os.stat(os.path.dirname(path)).st_mode, os.stat(path).st_mode
        readers_as_writers = (mode & (modes.S_IRGRP | modes.S_IROTH)) >> 1
        if (added := outer & readers_as_writers & ~mode) and not outer & modes.S_ISVTX:
            os.chmod(path, modes.S_IMODE(mode | added))


@again_if_raced
def create(path: str, data: bytes) -> bool:
    """Create a file, unless it exists. Of several callers, on any hosts, one gets True."""
    try:
        with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            _write_all(descriptor, data)
    except FileExistsError:
        return False
    return True


def claim(path: str, data: bytes) -> bytes:
    """Create a file unless it exists, and return what it holds."""
    if create(path, data):
        return data
    deadline = time.monotonic() + 1.0
    while not (content := read_all(path)) and time.monotonic() < deadline:
        time.sleep(0.01)  # its maker is about to fill it
    return content or b""


def create_directory_with(path: str, inner: str, data: bytes) -> None:
    """Make a directory appear with one file already in it, unless a non-empty one is there."""
    try:
        with _drafting(path) as draft:
            make_directories(os.path.dirname(os.path.join(draft, inner)))
            create(os.path.join(draft, inner), data)
    except OSError:
        if stat(path) is None:
            raise


def append(path: str, *pieces: Buffer) -> None:
    """Add to the end of a file, creating it if need be."""
    with _opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as descriptor:
        for large, run in itertools.groupby(pieces, lambda piece: len(piece) >= _LARGE_BYTES):
            for data in run if large else [b"".join(run)]:
                _write_all(descriptor, data)
        _start_writing_back(descriptor, sum(map(len, pieces)))


def try_out_room(path: str, size: int) -> None:
    """Raise OSError unless a new file can take `size` bytes.

    Asking for the free space would not do, since that may take no account of a quota.
    """
    if hasattr(os, "posix_fallocate"):
        try:
            with _opened(path, os.O_RDWR | os.O_CREAT) as descriptor:
                os.posix_fallocate(descriptor, 0, size)
        except OSError as error:
            if error.errno in NO_ROOM:  # otherwise this file system cannot tell
                raise
        finally:
            remove(path)


def _start_writing_back(descriptor: int, added: int) -> None:
    """After a large write, start the disk on it now, and free the cache of the earlier ones."""
    if added >= _WRITE_BACK_BYTES and hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@again_if_stale
def write_at(path: str, offset: int, data: Buffer) -> None:
    """Write at an offset of an existing file. Doing it twice is the same as doing it once."""
    with _opened(path, os.O_WRONLY) as descriptor:
        os.lseek(descriptor, offset, os.SEEK_SET)
        _write_all(descriptor, data)
        _start_writing_back(descriptor, len(data))


@again_if_stale
def sync(path: str) -> None:
    """Wait until a file's bytes are on the disk."""
    with _opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


@again_if_stale
def rename(source: str, target: str) -> None:
    """Move a file in one step, replacing the target."""
    os.replace(source, target)


def replace(path: str, data: bytes, drafts: str | None = None) -> None:
    """Give a file new content in one step: a reader sees the old or the new.

    The content is first written in the directory `drafts`, or else beside the file.
    """
    directory, name = os.path.split(path)
    # The draft's name is fixed, so that those of killed processes do not pile up.
    with _drafting(path, os.path.join(drafts or directory, f"{name}.new")) as draft:
        remove(draft)  # it may belong to another user
        with _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
            _write_all(descriptor, data)
            os.fsync(descriptor)


def replace_in_run(run: str, relative: str, data: bytes) -> None:
    """Do `replace`, with the draft in the run's directory for temporary files."""
    make_inside(run, SCRATCH)
    replace(f"{run}/{relative}", data, f"{run}/{SCRATCH}")


@contextlib.contextmanager
def writing(path: str, *, text: bool) -> Iterator[IO[Any]]:
    """Open a file that takes its name, and replaces any other, only if the block succeeds."""
    make_directories(os.path.dirname(path) or ".")
    with (
        _drafting(path) as draft,
        open(draft, "w", encoding="utf-8", newline="") if text else open(draft, "wb") as file,
    ):
        yield file


def duplicate(source: str, target: str) -> None:
    """Give a file a second name, unless that is taken. Where there are no hard links, copy it."""
    if stat(target) is None:
        try:
            os.link(source, target)
        except OSError:
            with open(source, "rb") as original, writing(target, text=False) as copy:
                shutil.copyfileobj(original, copy)


def copy_attributes(source: str, target: str) -> None:
    """Give a file another's times, mode and owner, as far as this user and file system can."""
    with contextlib.suppress(OSError):
        shutil.copystat(source, target)
    info = os.stat(source)
    for owner in ((-1, info.st_gid), (info.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.chown(target, *owner)


@again_if_stale
def empty(path: str) -> None:
    """Cut a file to no bytes. A hard link to it, as in a snapshot of the run, keeps them."""
    if has_other_names(path):
        with _drafting(path) as draft:
            create(draft, b"")
    else:
        os.truncate(path, 0)


def has_other_names(path: str) -> bool:
    """Tell whether a file has hard links."""
    return os.stat(path).st_nlink > 1


def is_write_protected(path: str) -> bool:
    """Tell whether this user may not change a file, or its mode says that nobody should."""
    return not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222)


@again_if_stale
def touch(path: str) -> None:
    """Set an existing file's modification time to now."""
    os.utime(path)


@again_if_stale
def remove(path: str) -> None:
    """Delete a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _empty_event(size: int) -> bytes:
    """Return an event of two or more bytes that only says, over and over, that its step is 0."""
    step, longer_step = b"\x10\x00", b"\x10\x80\x00"
    return step * (size // 2 - 1) + (longer_step if size % 2 else step)


class Appender:
    """A new event file that stays open and only grows."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._size, self._name_is_synced = 0, False

    def write(self, data: Buffer) -> int:
        """Write some of `data`, and return how much."""
        start, done = self._size, os.write(self._descriptor, data)
        self._size += done
        with contextlib.suppress(OSError):
            if (extra := os.fstat(self._descriptor).st_size - self._size) > 0:
                self._size += extra
                self._fill_gap(start, extra)
        return done

    def _fill_gap(self, offset: int, size: int) -> None:
        """Put a record where storage has left NULs, which a reader would take for lost data.

        A client that gets no answer asks again for room at the file's end, and may get it twice.
        Only the writer can know that nothing is missing there.
        """
        if size >= frames.HEAD + 2 + frames.TAIL and read(self.path, offset, size) == bytes(size):
            write_at(
                self.path, offset, frames.frame(_empty_event(size - frames.HEAD - frames.TAIL))
            )

    def is_deleted(self) -> bool:
        """Tell whether the file has been removed from under the writer."""
        return os.fstat(self._descriptor).st_nlink == 0

    def moved_to(self) -> str | None:
        """Return where the file is now, if that is not its path: "" where it cannot be found."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.stat(self.path)  # no other file ever has this name
            return None
        import psutil  # only for this rare case

        try:
            files = psutil.Process().open_files()
        except psutil.Error:
            return ""
        return next((file.path for file in files if file.fd == self._descriptor), "")

    def sync(self) -> None:
        """Push what has been written to the disk. On NFS, this shows it to other hosts."""
        os.fsync(self._descriptor)
        if not self._name_is_synced:
            with contextlib.suppress(OSError):  # not every file system can sync a directory
                sync(os.path.dirname(self.path))
            self._name_is_synced = True

    def close(self) -> None:
        """Close the file."""
        descriptor, self._descriptor = self._descriptor, -1
        os.close(descriptor)
