"""Copy a pipe to a stream's real descriptor, and to the process that saves it.

This is a process and not a thread, so that what a crashing program prints last still gets out.
It runs as a bare script: stdin is the pipe, stdout the real stream, and argv[1] the way back.
"""

import contextlib
import os
import select
import signal
import sys

_MAX_BACKLOG = 2**24


def main(back: int) -> None:
    """Copy until every process that can print has closed the pipe."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    os.write(back, b"\n")  # ready
    os.set_blocking(back, False)
    backlog, readers = bytearray(), [0]
    poll = select.poll()  # select() cannot take a high descriptor
    poll.register(0, select.POLLIN)
    while readers or backlog:
        if any(descriptor == 0 for descriptor, _ in poll.poll(10 if backlog else None)):
            data = os.read(0, 2**16)
            if not data:
                poll.unregister(readers.pop())
            if len(backlog) < _MAX_BACKLOG:  # printing never waits for saving
                backlog += data
            _show(data)
        try:
            del backlog[: os.write(back, backlog)]
        except BlockingIOError:
            continue
        except OSError:
            backlog.clear()


def _show(data: bytes) -> None:
    with contextlib.suppress(OSError):
        while data:
            select.select([], [1], [])
            data = data[os.write(1, data) :]


if __name__ == "__main__":
    main(int(sys.argv[1]))
