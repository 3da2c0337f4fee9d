"""`tbmux run`: start the job, with `_writer/startup` on its path."""

import os
import signal
import time
from collections.abc import Sequence
from typing import NoReturn

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, UsageError
from tbmux._storage import local, remote
from tbmux._writer import startup
from tbmux._writer.startup import BEGAN_VARIABLE, DIRECTORY_VARIABLE, PARENT_VARIABLE


def become(command: Sequence[str], log_dir: str) -> NoReturn:
    """Replace this process by the command, which so gets its signals and gives its exit status."""
    if not log_dir:
        raise UsageError("--log-dir is empty. Name the run's directory.")
    path = storage.locate(log_dir)
    try:
        if storage.is_url(path):
            remote.connect(path)
        else:
            local.make_directories(path)
    except OSError as error:
        raise TbmuxError(f"cannot make {path}: {error}. Choose another --log-dir.") from error
    site = os.path.join(os.path.dirname(os.path.abspath(startup.__file__)), "site")
    environment = {name: value for name, value in os.environ.items() if name != PARENT_VARIABLE}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    environment |= {DIRECTORY_VARIABLE: path, BEGAN_VARIABLE: str(time.time())}
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], [*command], environment)
    except OSError as error:
        raise TbmuxError(f"cannot start {command[0]!r}: {error.strerror}.") from error
