"""Start a program that is not this process's child."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tbmux._writer.process import forks

# A shell gives a command in the background no standard input, unless it is named anew.
_IN_THE_BACKGROUND = 'exec 3<&0; "$@" <&3 3<&- >&2 & echo $!'


def start(command: Sequence[str], *, stdin: int, output: int, **options: Any) -> int:
    """Start a command in a session of its own, and return its process id.

    A shell starts it and ends at once. So `os.wait()` in the user's program does not wait for it,
    and nor does it get the signals that a launcher sends to a rank's process group.
    """
    with forks.held_off():  # a forked child would keep the shell's pipe open
        shell = subprocess.run(
            ["/bin/sh", "-c", _IN_THE_BACKGROUND, "sh", *command],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
            check=False,
            **options,
        )
    if not shell.stdout.strip().isdigit():
        raise OSError(f"{command[0]} could not be started")
    return int(shell.stdout)


def would_be_noticed() -> bool:
    """Tell whether the main thread is waiting for any child, and so would get `start`'s shell."""
    task = Path(f"/proc/self/task/{os.getpid()}")
    try:
        if (task / "wchan").read_text() != "do_wait":
            return False
        whom = int((task / "syscall").read_text().split()[1], 16)
    except (OSError, IndexError):  # this is not Linux, or the wait is over
        return False
    return whom % 2**32 in (0, 2**32 - 1)
