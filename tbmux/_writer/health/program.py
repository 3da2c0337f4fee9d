"""What this process is running: its command, its commit and its versions."""

import functools
import json
import os
import re
import sys
import time

import psutil

import tbmux
from tbmux import _invocation
from tbmux._format.events import utf8
from tbmux._format.notes import Program
from tbmux._storage import processes
from tbmux._writer.health import commits
from tbmux._writer.process import forks, masking, threads

_MAX_COMMAND_BYTES = 2**13
_COMMIT_SECONDS = 0.5
_INSTALLED = re.compile(rf"/(site|dist)-packages/|^{re.escape(sys.prefix)}/bin/")


def describe(started: float) -> Program:
    """Return what is recorded of the program. The first call may wait half a second."""
    versions = {"python": sys.version.split()[0], "tbmux": tbmux.__version__}
    if torch := getattr(sys.modules.get("torch"), "__version__", None):
        versions["torch"] = str(torch)
    commit = next(iter(_commit()), None)
    return {"started": started, "command": _command(), "commit": commit, "versions": versions}


def process_started() -> float:
    """Return when this process started."""
    if (age := processes.age()) is not None:
        return time.time() - age
    with forks.held_off():
        return float(psutil.Process().create_time())


def _arguments() -> list[str]:
    """Return `sys.argv` as the program got it.

    tbmux may be imported before Python has filled that in: while `-m` looks for its module, or
    while a child of multiprocessing, which begins as `-c`, has not heard from its parent.
    """
    early, now = _invocation.ARGUMENTS, getattr(sys, "argv", [])
    if early[:1] == ["-m"]:
        return [*map(str, now[:1] + early[1:])]
    return [*map(str, now if early[:1] == ["-c"] else early)]


@functools.cache
def _command() -> list[str]:
    command, size = [], 0
    for argument in masking.masked_arguments(_arguments()):
        command.append(utf8(argument).decode())
        size += len(json.dumps(command[-1])) + 1
        if size > _MAX_COMMAND_BYTES:
            return [*command[:-1], "…"]
    return command


@functools.cache
def _commit() -> list[str | None]:
    """Return a list that holds the answer once there is one. The file system may hang."""
    answer: list[str | None] = []
    done = threads.Bell()

    def look() -> None:
        answer.append(commits.commit_at(_places()))
        done.ring()

    # Not `threads.within`, whose thread would count as stuck at each fork. This one takes no lock.
    if threads.start("deadline", look):
        done.wait(_COMMIT_SECONDS)
    return answer


def _places() -> list[str]:
    """Return where the user's code may be: beside the script, or in the working directory."""
    # Python takes `__file__` away once the script has ended.
    name = getattr(sys.modules.get("__main__"), "__file__", None) or "".join(_arguments()[:1])
    script = os.path.join(_invocation.DIRECTORY, name)
    places = [_invocation.DIRECTORY] if _invocation.DIRECTORY else []
    # Python may itself be installed in a repository, such as pyenv's or Homebrew's.
    if os.path.isfile(script) and not _INSTALLED.search(script):
        places.insert(0, os.path.dirname(os.path.realpath(script)))
    return places
