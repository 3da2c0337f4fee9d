"""A lock for file systems on which no single kind of lock can be trusted.

`flock` is per node on GPFS, Lustre can refuse locks, and NFS can lose them. So the lock is a file
that names its owner, created with O_EXCL. An owner on this machine is asked whether it is alive.
One that is elsewhere or hidden shows it by touching the file, which a waiter judges on its own
clock. Where `lockf` works it guards the take-over; where it does not, `check` stops the loser
before it commits.
"""

import _thread
import contextlib
import errno
import fcntl
import os
import secrets
import time
from collections.abc import Iterator
from typing import IO

from tbmux._storage import lag, local, processes

HEARTBEAT_SECONDS = 2.0
STALE_SECONDS = 15.0
_UNWRITTEN_SECONDS = lag.LAG_SECONDS  # an owner names itself right after creating the file

_guarding: dict[tuple[int, str], object] = {}
"""POSIX locks belong to a process, so its threads exclude each other here, by pid and path."""


class LockLostError(OSError):
    """Another process judged this one dead and took the lock."""


def _owner_is_alive(signature: bytes) -> bool | None:
    return processes.is_alive(signature.decode(errors="replace").strip().partition(" ")[2])


def _try_lockf(file: IO[bytes]) -> bool:
    """Return False if another process has the file locked. Where locks are refused, none has."""
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True


class Lock:
    """One contender for the lock at `path`."""

    def __init__(self, path: str, key: str | None = None) -> None:
        """Pass the `key` of a held lock to take charge of it from another process."""
        self.path = path
        self.key = key or secrets.token_hex(8)
        self._watched: object = None
        self._watched_since = 0.0

    def _signature(self, pid: int | None = None) -> bytes:
        return f"{self.key} {processes.token(pid)}\n".encode()

    def is_mine(self) -> bool:
        """Tell whether this contender holds the lock."""
        return (local.read_all(self.path) or b"").startswith(self.key.encode())

    @contextlib.contextmanager
    def _asking_storage(self) -> Iterator[None]:
        """If storage keeps us waiting, it has held up the owner's heartbeat too: count anew."""
        began = time.monotonic()
        try:
            yield
        finally:
            if time.monotonic() - began > HEARTBEAT_SECONDS:
                self._watched = None

    def is_taken(self) -> bool:
        """Tell whether anyone holds the lock who, for all this contender has seen, is alive."""
        return bool(self._is_owner_alive())

    def _is_owner_alive(self) -> bool | None:
        """Return None if there is no owner."""
        with self._asking_storage():
            content, entry = local.read_all(self.path), local.stat(self.path)
        if content is None or entry is None:
            return None
        signed = content.endswith(b"\n")
        alive = _owner_is_alive(content)
        if signed and alive is not None:
            return alive
        if self._watched != (content, entry.mtime):
            self._watched, self._watched_since = (content, entry.mtime), time.monotonic()
        patience = STALE_SECONDS if signed else _UNWRITTEN_SECONDS
        return time.monotonic() - self._watched_since < patience

    def is_taken_here(self) -> bool:
        """Tell whether a process on this machine holds the lock, and is known to be alive."""
        return bool(_owner_is_alive(local.read_all(self.path) or b""))

    def try_acquire(self) -> bool:
        """Take the lock if it is free or its owner is dead. This does not wait."""
        with self._asking_storage():
            if local.create(self.path, self._signature()) or self.is_mine():
                return True
        if self.is_taken():
            return False
        with self._guard() as guarded:
            if not guarded or (alive := self._is_owner_alive()):
                return False
            if alive is not None:  # a lock that was just released may already have a new owner
                local.remove(self.path)
            return local.create(self.path, self._signature())

    @contextlib.contextmanager
    def _guard(self) -> Iterator[bool]:
        place, me = (os.getpid(), self.path), object()
        if _guarding.setdefault(place, me) is not me:
            yield False
            return
        try:
            with open(f"{self.path}.guard", "ab") as file:
                local.share(file.name)
                yield _try_lockf(file)
        finally:
            del _guarding[place]

    def hand_to(self, pid: int) -> None:
        """Make another process on this machine the owner."""
        local.replace(self.path, self._signature(pid))

    def check(self) -> None:
        """Raise unless the lock is still held. Call it before each step that others can see."""
        if not self.is_mine():
            raise LockLostError(f"another process took over {self.path}")

    def release(self) -> None:
        """Give the lock up, if it is still held."""
        for _ in range(3):  # a lock that stays behind blocks others for as long as we live
            with contextlib.suppress(OSError):
                if self.is_mine():
                    local.remove(self.path)
                return

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep an acquired lock alive for the block, then release it."""
        # Not `threading`: its start and its events wait, with no deadline, for the new thread,
        # in which the collector may be running one of the job's finalisers.
        running = _thread.allocate_lock()
        running.acquire()

        def beat() -> None:
            while not running.acquire(timeout=HEARTBEAT_SECONDS):
                with contextlib.suppress(OSError):
                    local.touch(self.path)

        with contextlib.suppress(RuntimeError):  # no thread can start while Python exits
            _thread.start_new_thread(beat, ())
        try:
            yield
        finally:
            running.release()
            self.release()
