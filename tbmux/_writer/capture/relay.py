"""Copy a pipe to a stream's real descriptor, and to the process that saves it.

This is a process and not a thread, so that what a crashing program prints last still gets out.
It runs as a bare script: stdin is the pipe, stdout the real stream, and argv[1] a socket to the
process that saves. That process ends its half of the socket once it wants nothing newer.

Printing never waits for saving: C code may print while it holds the GIL, which the saver needs.
What the saver has not taken yet waits in a temporary file.
"""

import contextlib
import fcntl
import os
import select
import signal
import sys
import tempfile
import termios

LOSS = b"\n[tbmux: bytes that were shown here, but not saved: "
"""Begins the line that stands in for a gap."""

_CHUNK = 2**16


class _Backlog:
    """A queue of bytes. Beyond its limit, or on a full disk, it counts what it cannot keep."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._front = b""
        self._file = -1
        self._start = self._end = self._lost = 0

    def __bool__(self) -> bool:
        return bool(self._front)

    def add(self, data: bytes) -> None:
        if not self._front:
            self._front = data
            return
        kept = 0
        if not self._lost and self._end < self._limit:
            with contextlib.suppress(OSError):
                if self._file < 0:
                    with tempfile.TemporaryFile() as file:
                        self._file = os.dup(file.fileno())
                kept = os.pwrite(self._file, data, self._end)
        self._end += kept
        self._lost += len(data) - kept

    def send(self, socket: int) -> None:
        with contextlib.suppress(BlockingIOError):
            self._front = self._front[os.write(socket, self._front) :]
        if self._front:
            return
        if self._start < self._end:
            self._front = os.pread(self._file, min(_CHUNK, self._end - self._start), self._start)
            self._start += len(self._front)
            return
        if self._end:
            os.ftruncate(self._file, 0)
        self._front = LOSS + b"%d]\n" % self._lost if self._lost else b""
        self._start = self._end = self._lost = 0


def main(saver: int, limit: int) -> None:
    """Copy until every process that can print has closed the pipe."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    os.write(saver, b"\n")  # ready
    os.set_blocking(saver, False)
    with contextlib.suppress(OSError):  # the saver has died
        _show_and_save(saver, _Backlog(limit))
    os.close(saver)
    while _pass_on(_CHUNK):  # a child of the job lives on, and prints
        pass


def _show_and_save(saver: int, backlog: _Backlog) -> None:
    wanted = printing = True
    while backlog or (wanted and printing):
        poll = select.poll()  # select() cannot take a high descriptor
        poll.register(saver, select.POLLIN * wanted | select.POLLOUT * bool(backlog))
        if printing:
            poll.register(0, select.POLLIN)
        ready = dict(poll.poll())
        if 0 in ready:
            data = _pass_on(_CHUNK)
            printing = bool(data)
            backlog.add(data if wanted else b"")
        if wanted and ready.get(saver, 0) & ~select.POLLOUT:
            wanted = False  # what is in the pipe now was printed before that, and so is the last
            if unread := int.from_bytes(fcntl.ioctl(0, termios.FIONREAD, bytes(4)), sys.byteorder):
                backlog.add(_pass_on(unread))
        if backlog:
            backlog.send(saver)


def _pass_on(size: int) -> bytes:
    """Read from the pipe, show it, and return it."""
    data = rest = os.read(0, size)
    with contextlib.suppress(OSError):
        while rest:
            select.select([], [1], [])
            rest = rest[os.write(1, rest) :]
    return data


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
