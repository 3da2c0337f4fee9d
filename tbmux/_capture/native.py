"""Capture a file descriptor, for what C code and child processes print."""

import contextlib
import ctypes
import os
import subprocess
import sys
from collections.abc import Callable

from tbmux._capture import relay
from tbmux._process import threads

_DRAIN_SECONDS = 1.0
_UNBUFFERED = 2  # _IONBF


class Redirection:
    """Sends a descriptor through a relay process until `undo`."""

    def __init__(
        self, descriptor: int, save: Callable[[bytes], None], finish: Callable[[], None]
    ) -> None:
        self._descriptor, self._save, self._finish = descriptor, save, finish
        self._pid = os.getpid()
        _unbuffer_c_stdout()
        (back, relay_back), (relay_input, pipe) = os.pipe(), os.pipe()
        try:
            self._relay = subprocess.Popen(
                [sys.executable, "-I", "-S", relay.__file__, str(relay_back)],
                stdin=relay_input,
                stdout=descriptor,
                stderr=subprocess.DEVNULL,
                pass_fds=[relay_back],
                start_new_session=True,  # torchrun signals a worker's whole process group
            )
        finally:
            os.close(relay_back)
            os.close(relay_input)
        if not os.read(back, 1):
            raise OSError("the relay process did not start")
        self.original = os.dup(descriptor)
        """Where the descriptor led before."""
        os.dup2(pipe, descriptor)
        os.close(pipe)
        self._drained = threads.Bell()
        threads.start("console", lambda: self._read(back))

    def _read(self, back: int) -> None:
        while data := os.read(back, 2**16):
            self._save(data)
        os.close(back)
        self._relay.wait()
        self._drained.ring()

    def undo(self) -> None:
        """Restore the descriptor, and save what is still on its way."""
        os.dup2(self.original, self._descriptor)
        if self._pid == os.getpid():
            self._drained.wait(_DRAIN_SECONDS)  # a child that lives on keeps the pipe open
            self._finish()


def _unbuffer_c_stdout() -> None:
    """C buffers stdout in blocks when it is not a terminal, and a crash would lose the block."""
    with contextlib.suppress(OSError, ValueError, AttributeError):
        libc = ctypes.CDLL(None)
        libc.fflush(None)
        stdout = ctypes.c_void_p.in_dll(libc, "__stdoutp" if sys.platform == "darwin" else "stdout")
        libc.setvbuf(stdout, None, _UNBUFFERED, ctypes.c_size_t(0))
