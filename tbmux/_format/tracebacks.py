"""Read the stacks that Python has written as text: an exception's, or `faulthandler`'s dump."""

import functools
import os
import re
from typing import NamedTuple

from tbmux._format.health import Error, Place

CHAINED = re.compile(
    r"(\n\n(?:The above exception was the direct cause of the following exception"
    r"|During handling of the above exception, another exception occurred):\n\n)"
)
"""Stands between the exceptions of a chain. The first cause comes first."""

MISSES_SIGTERM, MISSES_FATAL_SIGNALS = "tbmux: no SIGTERM\n", "tbmux: no fatal signals\n"
"""In a signal file: the program has taken these over, so the file would not show them."""

_CALL = re.compile(r'^  File "(.*)", line ([0-9]+),? in (.*)$', re.MULTILINE)
_RAISED = re.compile(r"^(?:[\w<>]+\.)*(\w+)(?:: (.*)|$)", re.MULTILINE)
_THREAD = re.compile(r"^(Current thread|Thread) 0x", re.MULTILINE)
_PYTHON_OR_OURS = re.compile(
    r"^<|/lib(64)?/python[\d.]+t?/(?!(site|dist)-packages/)|/torch/|/torchinductor_"
    r"|/tbmux/(_|integrations/)|/bin/torchrun$"
)
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_COLLECTIVE = re.compile(r"all_|broadcast|reduce|gather|scatter|(monitored_)?barrier")
_FATAL = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}
_FATAL_LINE = re.compile(rf"Fatal Python error: ({'|'.join(_FATAL)})\n")
_MAX_NAME = 40


class Signal(NamedTuple):
    """The signal that has ended a process."""

    name: str
    """As in "SIGTERM"."""
    place: Place | None
    """Where the user's code was at that moment."""
    is_from_native_thread: bool = False
    """Whether it arose in a thread that runs no Python, as gloo's and NCCL's are."""


class _Call(NamedTuple):
    file: str
    number: str
    function: str

    @property
    def ownership(self) -> int:
        """2 for the user's own code, 1 for a library, and 0 for Python, torch and tbmux."""
        return 0 if _PYTHON_OR_OURS.search(self.file) else 1 if _INSTALLED.search(self.file) else 2


def _calls(text: str) -> list[_Call]:
    return list(map(_Call._make, _CALL.findall(text)))


def _place(stack: list[_Call]) -> Place | None:
    """Return the user's innermost line, given the calls from the innermost outwards."""
    if not stack:
        return None
    own = max(stack, key=lambda call: call.ownership)
    line = f"{os.path.basename(own.file)[-_MAX_NAME:]}:{own.number}"
    for file, _, function in reversed(stack[: stack.index(own)]):
        if file.endswith("/distributed_c10d.py") and _COLLECTIVE.match(function):
            return Place(line, function, "collective")
    if stack[0].file.endswith(("/torch/autograd/graph.py", "/torch/autograd/__init__.py")):
        return Place(line, "backward", "collective")
    if stack[0].file.endswith("/torch/nn/parallel/distributed.py"):
        return Place(line, "DDP's forward", "collective")
    return Place(line, own.function[:_MAX_NAME])


@functools.lru_cache(4096)  # the findings ask many times for each rank
def causes_in(traceback: str) -> list[Error]:
    """Return the exceptions that have led to the last one, the earliest first."""
    causes: list[Error] = []
    for text in CHAINED.split(traceback)[:-1:2]:
        if raised := _RAISED.search(text):
            place = _place(_calls(text[: raised.start()])[::-1])
            line, message = place.line if place else "", raised[2] or ""
            causes.append({"type": raised[1], "message": message, "traceback": text, "line": line})
    return causes


def signal_in(dump: str) -> tuple[Signal | None, Error | None]:
    """Read a signal file. A fatal signal is an error of the process, and SIGTERM is none."""
    # `faulthandler` writes ASCII, with escapes for all else.
    dump = re.sub(r"\\(?:x([0-9a-f]{2})|u([0-9a-c][0-9a-f]{3}))", _unescaped, dump)
    before, *fatal = _FATAL_LINE.split(dump, maxsplit=1)
    if "Stack (most recent call first)" in before:  # whatever follows is part of being stopped
        return Signal("SIGTERM", _place(_calls(before.rpartition("Stack (most")[2]))), None
    if not fatal:
        return None, None
    words, text = fatal
    _, *pieces = _THREAD.split(text)
    threads = list(zip(pieces[::2], map(_calls, pieces[1::2]), strict=True))
    current = [stack for kind, stack in threads if kind == "Current thread" and stack]
    # The main thread comes last.
    stacks = [*current, *(stack for _, stack in reversed(threads) if stack)]
    place = _place(max(stacks, key=lambda s: max(c.ownership for c in s), default=[]))
    name, line = _FATAL[words], place.line if place else ""
    error: Error = {"type": name, "message": words, "traceback": text.strip(), "line": line}
    return Signal(name, place, bool(threads) and not current), error


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[1] or escape[2], 16))
