"""Have a signal that ends the process leave its stack in a *signal file*, near the rank file.

No Python runs at such an end, so `faulthandler` writes it, and then passes the signal on as if it
had not been there. An empty file says something too: the process has not been asked to stop.

`faulthandler` is never switched off, since that would undo a handler which the program has
installed since. It keeps one descriptor, which leads to a signal file or else to /dev/null.
"""

import contextlib
import ctypes
import faulthandler
import functools
import os
import signal
import sys

from tbmux._format import names, tracebacks
from tbmux._storage import local

_FATAL = signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE

_handler_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
"""Returns the address of a signal's handler, or 0. `signal.getsignal` knows only Python's."""

_descriptors: list[int] = []
"""The one that `faulthandler` writes to, once there is one."""
_installed: dict[int, int] = {}
"""The handlers that are there on our behalf."""
_holders: dict[int, "SignalFile"] = {}
"""By process id, the one to which the descriptor leads."""


@functools.cache
def prepare() -> None:
    """Watch the fatal signals, unless anyone else does: a JVM, for one, lives on SIGSEGV.

    The calling thread gets the spare stack that an overflow needs, so it should be the program's.
    """
    with contextlib.suppress(OSError, RuntimeError):
        if (descriptor := os.open(os.devnull, os.O_WRONLY)) <= 2:
            os.close(descriptor)  # a standard stream is closed, and the program may reopen it
            return
        _descriptors.append(descriptor)
        if not (faulthandler.is_enabled() or any(map(_handler_of, _FATAL))):
            faulthandler.enable(descriptor)
            _installed[signal.SIGSEGV] = _handler_of(signal.SIGSEGV)


@functools.cache
def _watch_sigterm(descriptor: int) -> None:
    """Go in front of the default or a Python handler. Any other may be `faulthandler` itself."""
    present = _handler_of(signal.SIGTERM)
    # Python has one handler for all signals, so SIGINT's shows what that is, unless it is ignored.
    has_both = all(callable(signal.getsignal(n)) for n in (signal.SIGTERM, signal.SIGINT))
    is_pythons = has_both and present == _handler_of(signal.SIGINT)
    if is_pythons or not present:
        # Other threads run on meanwhile. To read their stacks could crash a job that means to save.
        faulthandler.register(signal.SIGTERM, descriptor, all_threads=False, chain=True)
        _installed[signal.SIGTERM] = _handler_of(signal.SIGTERM)


def _lead_to(descriptor: int, path: str) -> None:
    opened = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    try:
        os.dup2(opened, descriptor, inheritable=False)
    finally:
        os.close(opened)


class SignalFile:
    """That of one rank file. Of those that a process has open, only one at a time exists."""

    def __init__(self, rank_file: str) -> None:
        self._home, self._path = os.path.dirname(rank_file), names.signal_file(rank_file)
        self._unsaid = {
            signal.SIGTERM: tracebacks.MISSES_SIGTERM,
            signal.SIGSEGV: tracebacks.MISSES_FATAL_SIGNALS,
        }
        self._exists = False

    def tend(self) -> None:
        """Make the file if its turn has come, and say in it which signals it would miss."""
        if not _descriptors or _holders.setdefault(os.getpid(), self) is not self:
            return
        with contextlib.suppress(OSError, RuntimeError):
            if not self._exists:
                _watch_sigterm(_descriptors[0])
                local.make_inside(self._home, names.NOT_UPLOADED)
                _lead_to(_descriptors[0], self._path)
                self._exists = True
            for number in [n for n in self._unsaid if _handler_of(n) != _installed.get(n)]:
                os.write(_descriptors[0], self._unsaid[number].encode())
                del self._unsaid[number]

    def close(self) -> None:
        """Remove the file, and its directories if no other rank has one there."""
        if _holders.get(os.getpid()) is not self:
            return
        with contextlib.suppress(OSError):
            _lead_to(_descriptors[0], os.devnull)
            os.unlink(self._path)
            # An upload to the Hub may be listing the run, and fail on a directory that has gone.
            if "huggingface_hub" not in sys.modules:
                os.rmdir(directory := os.path.dirname(self._path))
                os.rmdir(os.path.dirname(directory))
        _holders.pop(os.getpid(), None)


def _after_fork() -> None:
    """A child's signals say nothing of its parent."""
    if _descriptors:
        with contextlib.suppress(OSError):
            _lead_to(_descriptors[0], os.devnull)


os.register_at_fork(after_in_child=_after_fork)
