"""What a host sees of a shared file system may be a moment old.

NFS promises that opening a file shows what other hosts have synced. Others promise less. For a
second or so, GlusterFS and sshfs give the old size even of a file that was just opened, and
GlusterFS also its old content. So three rules hold on every file system:

1. A stale handle means that another host has replaced the file. Open it again by name.
2. A file that is shorter than someone has seen it has shrunk only if it stays so. Look again.
3. A read may be answered from a cache, but a change goes to the server. So to be sure of having
   the latest, touch the file first, as `local.await_latest` does. Another process on the same host
   can bring the old copy back, though. So if two files do not fit together, look again at both.
"""

import errno
import functools
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

LAG_SECONDS = 3.0
"""For how long a host that keeps opening a file may still be shown an old state of it."""

_PAUSE_SECONDS = 0.05

P = ParamSpec("P")
T = TypeVar("T")


def look_until(look: Callable[[], T], is_current: Callable[[T], object] = bool) -> T:
    """Repeat a look until its result is current, or can no longer be old. Return the last."""
    # Counting pauses, and not the clock, leaves out the time in which the server does not answer.
    for _ in range(round(LAG_SECONDS / _PAUSE_SECONDS)):
        if is_current(found := look()):
            return found
        time.sleep(_PAUSE_SECONDS)
    return look()


def _again_on(errors: tuple[int, ...], call: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(call)
    def repeating(*arguments: P.args, **options: P.kwargs) -> T:
        pauses = 0
        while True:
            try:
                return call(*arguments, **options)
            except OSError as error:
                if error.errno not in errors or pauses * _PAUSE_SECONDS >= LAG_SECONDS:
                    raise
            time.sleep(_PAUSE_SECONDS)
            pauses += 1

    return repeating


def again_if_stale(call: Callable[P, T]) -> Callable[P, T]:
    """Make a function that takes a path, and is safe to repeat, outlast a stale handle."""
    return _again_on((errno.ESTALE,), call)


def again_if_raced(call: Callable[P, T]) -> Callable[P, T]:
    """Make a function that creates a name outlast a race with another host, and a stale handle.

    A server may refuse the loser with a bare EPERM. The next try sees the name.
    """
    return _again_on((errno.ESTALE, errno.EPERM), call)
