"""The automatic merge: `python -m tbmux._merge.helper RUN KEY` follows a run while it is written.

A writer takes the helper lock and then starts this process with the lock's key.
"""

import os
import sys

from tbmux._errors import TbmuxError
from tbmux._format import names
from tbmux._merge.follow import Follower
from tbmux._merge.merger import Merger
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

    merger = Merger(run, automatic=True)
    with lock.held():
        os.nice(5)
        Follower(lambda: [merger]).run(job_is_over)
        try:
            if lock.is_mine():  # otherwise the run has been deleted, or has another helper
                merger.merge()
        except (OSError, TbmuxError) as error:
            warn(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
