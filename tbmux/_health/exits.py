"""Learn the status that `sys.exit` ends the process with, which Python tells no exit hook.

An object, the *witness*, is attached to the `SystemExit`, and so is finalised with it. If the
program catches the exception, some Python function is running at that moment. If the exception ends
the process, none is, and the witness then saves the status.
"""

import functools
import os
import sys
from typing import Any, NoReturn

from tbmux import _health

_endings: dict[int, Any] = {}
"""By process id, the `Error` of the exit that nobody has caught."""


class _Witness:
    def __init__(self, error: Any) -> None:
        self._error = error

    def __reduce__(self) -> tuple[type[tuple[()]], tuple[()]]:
        return tuple, ()  # a pickled copy has seen nothing

    def __del__(self, frame: Any = sys._getframe, pid: Any = os.getpid) -> None:  # noqa: SLF001
        if frame().f_back is None and _endings is not None:
            _endings[pid()] = self._error


def failure() -> Any:
    """Return the `Error` if `sys.exit` is ending this process with a status other than 0."""
    return _endings.get(os.getpid())


def _witness_for(request: SystemExit) -> _Witness | None:
    if not sys.modules.keys() & {
        "tbmux._record.lifetime",
        "tbmux._run.startup",
    }:  # nothing is recorded
        return None
    from tbmux._health import errors, stacks

    if (cause := errors.cause_of(request)) is None:
        return None
    error = errors.describe(cause)
    if cause is request:
        stack = stacks.stack_of(sys._getframe())  # noqa: SLF001
        error["line"] = stack[stacks.innermost_own(stack)].line
    return _Witness(error)


@functools.cache
def watch() -> None:
    """Wrap `sys.exit`. This has to be early: `sys.exit(main())` looks it up before `main` runs."""
    previous = sys.exit

    @functools.wraps(previous)
    def exit(*arguments: Any) -> NoReturn:  # noqa: A001
        try:
            previous(*arguments)
        except SystemExit as request:
            if witness := _witness_for(request):
                vars(request)["_tbmux_witness"] = witness
            del witness  # the traceback keeps this frame
            raise

    if _health.is_on():
        sys.exit = exit
