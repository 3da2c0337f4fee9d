"""This process's one helper, which merges all its runs. The other side is `_merge/helper.py`."""

import contextlib
import json
import os
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Literal

from tbmux._format import names
from tbmux._storage import local, processes
from tbmux._storage.lock import Lock
from tbmux._writer.process import detached, threads

Progress = Literal["busy", "done", "failed"]

_LOCK_SECONDS = 5.0
_MAX_MESSAGE = 2**16


class _Helper:
    """The keep threads of all runs share this, and use it one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._pid, self._token = 0, ""
        self._runs: dict[str, Progress] = {}

    def serve(self, run: str, lock: Lock) -> None:
        """Hand a run and its helper lock over, to a new process if need be. Raises OSError."""
        log = f"{run}/{names.HELPER_LOG}"
        local.append(log)
        local.share(log)
        with self._locked():
            channel = self._listen() or self._start(log)
            self._runs[run], pid = "busy", self._pid
        try:
            lock.hand_to(pid)
            channel.send(json.dumps([run, lock.key]).encode())
        except OSError:
            self._runs[run] = "failed"
            raise

    def progress(self, run: str) -> Progress:
        """Tell how far the helper is with a run, and pass on what it has to say."""
        with contextlib.suppress(TimeoutError), self._locked():
            self._listen()
        return self._runs.get(run, "done")

    def let_go(self) -> None:
        """Close the socket. The helper goes on for as long as it has work."""
        channel, self._socket = self._socket, None
        if channel:
            channel.close()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=_LOCK_SECONDS):
            raise TimeoutError("the helper is being started for another run")
        try:
            yield
        finally:
            self._lock.release()

    def _listen(self) -> socket.socket | None:
        """Take in the helper's messages. Return its socket, unless it has ended or is about to."""
        if self._socket is None:
            return None
        is_alive = processes.is_alive(self._token) is not False
        with contextlib.suppress(OSError):
            while True:
                what, run, text = json.loads(self._socket.recv(_MAX_MESSAGE))
                if what == "say":
                    threads.warn(text)
                else:
                    self._runs[run] = what
        busy = [run for run, progress in self._runs.items() if progress == "busy"]
        if not (is_alive and busy):
            self._runs.update(dict.fromkeys(busy, "failed"))
            self.let_go()
        return self._socket

    def _start(self, log: str) -> socket.socket:
        """Start the helper, with none of the job's pipes or GPUs."""
        if getattr(sys, "frozen", False) or not sys.executable:
            raise FileNotFoundError("there is no Python interpreter to start")
        if self._pid and os.getpid() == 1:  # a container's first process inherits every orphan
            with contextlib.suppress(ChildProcessError):
                os.waitpid(self._pid, os.WNOHANG)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "CUDA_VISIBLE_DEVICES": "",
            "TBMUX_RUN_DIR": "",
            "OPENBLAS_NUM_THREADS": "1",
        }
        self._socket, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        with theirs, open(log, "ab") as output:
            self._pid = detached.start(
                [sys.executable, "-m", "tbmux._merge.helper"],
                stdin=theirs.fileno(),
                output=output.fileno(),
                cwd="/",
                env=environment,
            )
        self._token = processes.token(self._pid)
        return self._socket


def _start_afresh() -> None:
    """The helper is the parent's. A forked child that needs one starts its own."""
    HELPER.let_go()
    vars(HELPER).update(vars(_Helper()))


HELPER = _Helper()
os.register_at_fork(after_in_child=_start_afresh)
