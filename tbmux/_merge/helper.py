"""The automatic merge: a process that follows the runs of one writing process, a thread for each.

Its standard input is a datagram socket to that process, whose side is `_writer/core/helper.py`. The
process takes a run's helper lock, and sends the run and the lock's key. It gets back what its user
has to hear, and when each run is done. The helper ends with its last run.
"""

import contextlib
import json
import logging
import os
import socket
import threading
import traceback

from tbmux._errors import TbmuxError
from tbmux._format import events, names
from tbmux._format.arrays import reuse_freed_memory
from tbmux._merge.follow import Follower
from tbmux._merge.merger import Merger
from tbmux._storage import local, receipt
from tbmux._storage.lock import Lock
from tbmux._storage.presence import Watcher
from tbmux._warnings import Warnings, log, warn

_FIRST_RUN_SECONDS, _POLL_SECONDS = 60.0, 0.05
_MAX_MESSAGE = 2**16


class _RunLog(logging.Handler):
    """Appends each warning to the log of the run after which the calling thread is named."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            text = events.utf8(f"{record.getMessage()}\n")
            local.append(f"{record.threadName}/{names.HELPER_LOG}", text)


def _follow(run: str, key: str, job: socket.socket) -> None:
    """Follow a run until no writer is left, and then make a last pass."""
    lock, writers = Lock(f"{run}/{names.HELPER_LOCK}", key), Watcher(run, patient=True)

    def job_is_over() -> bool:
        try:
            return not lock.is_mine() or not writers.anyone_open()
        except OSError:
            return False

    def send(what: str, text: str = "") -> None:
        with contextlib.suppress(OSError):  # the job may have ended
            job.send(json.dumps([what, run, text]).encode())

    def announce(text: str) -> None:
        warn(text)
        send("say", text)

    alerts = Warnings(lambda text: send("say", f"the automatic merge says: {text}"))
    merger, outcome = Merger(run, automatic=True, announce=announce), "done"
    with lock.held():
        try:
            Follower(lambda: [merger], lambda text: alerts.once(text, topic="any")).run(job_is_over)
            if lock.is_mine():  # otherwise the run has been deleted, or has another helper
                merger.await_last_records()
                merger.merge()
                receipt.leave(run, writers.seen, merger.warnings())
        except (OSError, TbmuxError) as error:
            warn(str(error))
        except Exception:  # noqa: BLE001 - the other runs go on
            warn(traceback.format_exc())
            outcome = "failed"
        send(outcome)


def main() -> None:
    """Follow each run that is sent, until none is left."""
    os.nice(5)
    reuse_freed_memory()
    log.addHandler(_RunLog())
    job, threads = socket.socket(fileno=0), list[threading.Thread]()
    with open(os.devnull, "wb") as nowhere:  # an open log would keep NFS from deleting its run
        for descriptor in (1, 2):
            os.dup2(nowhere.fileno(), descriptor)
    while True:
        job.settimeout(_POLL_SECONDS if threads else _FIRST_RUN_SECONDS)
        try:
            run, key = json.loads(job.recv(_MAX_MESSAGE))
        except OSError:
            if not (threads := [thread for thread in threads if thread.is_alive()]):
                return
        else:
            threads.append(threading.Thread(target=_follow, name=run, args=(run, key, job)))
            threads[-1].start()


if __name__ == "__main__":
    main()
