"""Capture a file descriptor, for what C code and child processes print."""

import contextlib
import ctypes
import os
import socket
import sys
from collections.abc import Callable

from tbmux._writer.capture import relay
from tbmux._writer.core import limits
from tbmux._writer.process import detached, threads

BACKLOG_BYTES = 2**30
"""How far printing may run ahead of saving. That much can wait in a temporary file."""

_START_SECONDS = 30.0
_UNBUFFERED = 2  # _IONBF


class Redirection:
    """Sends a descriptor through a relay process until `undo`. The console thread reads it back."""

    def __init__(
        self, descriptor: int, save: Callable[[bytes], None], finish: Callable[[], None]
    ) -> None:
        self._descriptor, self._save, self._finish = descriptor, save, finish
        self._pid, self._drained, self._chunks = os.getpid(), threads.Bell(), 0
        _unbuffer_c_stdout()
        (self._socket, relays_end), (relay_input, pipe) = socket.socketpair(), os.pipe()
        try:
            with relays_end:
                arguments = [relay.__file__, str(relays_end.fileno()), str(BACKLOG_BYTES)]
                detached.start(
                    [sys.executable, "-I", "-S", *arguments],
                    stdin=relay_input,
                    output=descriptor,
                    pass_fds=[relays_end.fileno()],
                )
            self._socket.settimeout(_START_SECONDS)
            if not self._socket.recv(1):
                raise OSError("the relay process did not start")
            self._socket.settimeout(None)
            self.original = os.dup(descriptor)
            """Where the descriptor led before."""
            os.dup2(pipe, descriptor)
        finally:
            os.close(relay_input)
            os.close(pipe)
        if not threads.start("console", self._read):
            self._drained.ring()

    def _read(self) -> None:
        before = b""
        with contextlib.suppress(OSError), self._socket:
            while data := self._socket.recv(2**16):
                self._save(data)
                self._chunks += 1
                if relay.LOSS in before + data:
                    threads.warn_once(
                        "C code or a child process printed faster than it could be saved, so some "
                        "of it was only shown. `tbmux logs` says where, and how many bytes."
                    )
                before = data[-len(relay.LOSS) :]
        self._drained.ring()

    def undo(self) -> None:
        """Restore the descriptor, and save what is on its way, for as long as that moves."""
        os.dup2(self.original, self._descriptor)
        if self._pid != os.getpid():
            return
        with contextlib.suppress(OSError):  # the relay has already ended
            self._socket.shutdown(socket.SHUT_WR)
        before = self._chunks
        while not self._drained.wait(limits.STALL_SECONDS + 5):
            if (now := self._chunks) == before:
                threads.warn_once(
                    "the end of what C code or a child process printed was not saved."
                )
                break
            before = now
        self._finish()


def _unbuffer_c_stdout() -> None:
    """C buffers stdout in blocks when it is not a terminal, and a crash would lose the block."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        libc = ctypes.CDLL(None)
        libc.fflush(None)
        stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        libc.setvbuf(stdout, None, _UNBUFFERED, ctypes.c_size_t(0))
