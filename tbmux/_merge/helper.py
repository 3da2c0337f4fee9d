"""The automatic merge: `python -m tbmux._merge.helper RUN KEY` follows a run while it is written.

A writer takes the helper lock and then starts this process with the lock's key.
"""

import contextlib
import os
import sys

from tbmux._errors import TbmuxError
from tbmux._format import events, names
from tbmux._merge.follow import Follower
from tbmux._merge.merger import Merger
from tbmux._storage import local, receipt
from tbmux._storage.lock import Lock
from tbmux._storage.presence import Watcher
from tbmux._warnings import warn


def main(run: str, key: str) -> None:
    """Follow the run until no writer is left, and then make a last pass."""
    lock, writers = Lock(f"{run}/{names.HELPER_LOCK}", key), Watcher(run, patient=True)

    def job_is_over() -> bool:
        try:
            return not lock.is_mine() or not writers.anyone_open()
        except OSError:
            return False

    def tell_the_job(text: str) -> None:
        with contextlib.suppress(OSError):
            local.create(alert, events.utf8(text))

    merger, alert = Merger(run, automatic=True), f"{run}/{names.HELPER_ALERT}"
    with lock.held():
        os.nice(5)
        Follower(lambda: [merger], tell_the_job).run(job_is_over)
        try:
            if lock.is_mine():  # otherwise the run has been deleted, or has another helper
                merger.merge()
                receipt.leave(run, writers.seen, merger.warnings())
        except (OSError, TbmuxError) as error:
            warn(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # the job's last `close()` is waiting, and freeing an old run's state takes a while
