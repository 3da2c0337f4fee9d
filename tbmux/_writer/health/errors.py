"""Put an exception into words."""

import contextlib
import re
import traceback

from tbmux._format import tracebacks
from tbmux._format.health import Error
from tbmux._writer.health import stacks
from tbmux._writer.health.stacks import Frame
from tbmux._writer.process import masking

_MAX_MESSAGE, _MAX_TRACEBACK = 2**11, 2**14
_TRIES = 3

_FROM_A_WORKER = re.compile(r"['\"]?Caught \w+ in .*?Original Traceback", re.DOTALL)
_FRAME = re.compile(r'^  File "(.*)", line ([0-9]+), in (.*)$', re.MULTILINE)


def cause_of(error: BaseException | None) -> BaseException | None:
    """Return what has gone wrong, or None for an exception that only steers the program."""
    if isinstance(error, SystemExit):  # which is what mp.spawn turns a child's exception into
        return None if error.code in (None, 0) else error.__context__ or error
    return None if isinstance(error, StopIteration | GeneratorExit) else error


def describe(error: BaseException) -> Error:
    """Return what is recorded of an exception. This never raises.

    A failing job's ranks get signals, whose handlers raise in the middle of this. So it tries
    again. The exception's own `__str__`, or a lack of memory, can make every try fail.
    """
    for _ in range(_TRIES):
        with contextlib.suppress(Exception):
            return _in_words(error)
    return {"type": type(error).__name__, "message": "", "traceback": "", "line": ""}


def _in_words(error: BaseException) -> Error:
    name, text = type(error).__name__, "".join(traceback.format_exception(error))
    message, stack = str(error), _stack_of(error)
    if _FROM_A_WORKER.match(message):  # a DataLoader raises it again, with the first traceback
        stack += [Frame(file, int(n), function) for file, n, function in _FRAME.findall(message)]
        message = message.rpartition(f"{name}: ")[2]
    line = stack[stacks.innermost_own(stack)].line if stack else ""
    message, text = map(masking.masker(), (message, text))  # before either is cut short
    return {
        "type": name,
        "message": message.strip()[:_MAX_MESSAGE],
        "traceback": _shortened(text),
        "line": line,
    }


def _shortened(text: str) -> str:
    """Keep the end of a traceback, and that of its first cause."""
    first, *rest = tracebacks.CHAINED.split(text, maxsplit=1)
    if len(text) <= _MAX_TRACEBACK or not rest:
        return text[-_MAX_TRACEBACK:]
    if len(first) > (half := _MAX_TRACEBACK // 2):
        first = first[-half:].partition("\n")[2]  # half a line would pass for the exception's
    return first + rest[0] + rest[1][len(first + rest[0]) - _MAX_TRACEBACK :]


def _stack_of(error: BaseException) -> list[Frame]:
    """Return the whole stack. A traceback lacks the callers of the code that has caught it."""
    calls = [*traceback.walk_tb(error.__traceback__)]
    callers = stacks.stack_of(calls[0][0].f_back) if calls else []
    return callers + [
        Frame(f.f_code.co_filename, number or 0, f.f_code.co_name) for f, number in calls
    ]
