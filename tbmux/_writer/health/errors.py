"""Put an exception into words."""

import re
import traceback

from tbmux._format.health import Error
from tbmux._writer.health import stacks
from tbmux._writer.health.stacks import Frame
from tbmux._writer.process import masking

_MAX_MESSAGE, _MAX_TRACEBACK = 2**11, 2**14

_FROM_A_WORKER = re.compile(r"['\"]?Caught \w+ in .*?Original Traceback", re.DOTALL)
_FRAME = re.compile(r'^  File "(.*)", line ([0-9]+), in (.*)$', re.MULTILINE)


def cause_of(error: BaseException | None) -> BaseException | None:
    """Return what has gone wrong, or None for an exception that only steers the program."""
    if isinstance(error, SystemExit):  # which is what mp.spawn turns a child's exception into
        return None if error.code in (None, 0) else error.__context__ or error
    return None if isinstance(error, StopIteration | GeneratorExit) else error


def describe(error: BaseException) -> Error:
    """Return what is recorded of an exception. This never raises."""
    name = type(error).__name__
    try:
        text = "".join(traceback.format_exception(error))
        message, stack = str(error), _stack_of(error)
        if _FROM_A_WORKER.match(message):  # a DataLoader raises it again, with the first traceback
            inner = [Frame(file, int(n), function) for file, n, function in _FRAME.findall(message)]
            stack += inner
            message = message.rpartition(f"{name}: ")[2]
        line = stack[stacks.innermost_own(stack)].line if stack else ""
        message, text = map(masking.masker(), (message, text))  # before either is cut short
    except Exception:  # noqa: BLE001 - as from an exception's own __str__, or for lack of memory
        return {"type": name, "message": "", "traceback": "", "line": ""}
    return {
        "type": name,
        "message": message.strip()[:_MAX_MESSAGE],
        "traceback": text[-_MAX_TRACEBACK:],
        "line": line,
    }


def _stack_of(error: BaseException) -> list[Frame]:
    """Return the whole stack. A traceback lacks the callers of the code that has caught it."""
    calls = [*traceback.walk_tb(error.__traceback__)]
    callers = stacks.stack_of(calls[0][0].f_back) if calls else []
    return callers + [
        Frame(f.f_code.co_filename, number or 0, f.f_code.co_name) for f, number in calls
    ]
