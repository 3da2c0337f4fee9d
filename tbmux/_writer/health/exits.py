"""Learn the status that `sys.exit` ends the process with, which Python tells no exit hook.

An object, the *witness*, is attached to the `SystemExit`, and so is finalised with it. If the
program catches the exception, some Python function is running at that moment. If the exception ends
the process, none is, and the witness then saves the status.
"""

import copyreg
import functools
import os
import pkgutil
import sys
from typing import Any, NoReturn

import wrapt

from tbmux._writer.health import errors, stacks
from tbmux._writer.process import switches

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
    if (cause := errors.cause_of(request)) is None:
        return None
    error = errors.describe(cause)
    if cause is request:
        stack = stacks.stack_of(sys._getframe())  # noqa: SLF001
        error["line"] = stack[stacks.innermost_own(stack)].line
    return _Witness(error)


class _Exit(wrapt.CallableObjectProxy):  # type: ignore[type-arg]
    """Passes for the builtin. A function in its place would bind as a method, for one thing."""

    def __call__(self, *arguments: Any) -> NoReturn:  # type: ignore[misc]
        try:
            self.__wrapped__(*arguments)
        except SystemExit as request:
            if witness := _witness_for(request):
                vars(request)["_tbmux_witness"] = witness
            del witness  # the traceback keeps this frame
            raise

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, _: object) -> Any:
        return pkgutil.resolve_name, ("sys:exit",)

    def __copy__(self, *_: object) -> "_Exit":
        return self

    __deepcopy__ = __copy__


@functools.cache
def watch() -> None:
    """Wrap `sys.exit`. This has to be early: `sys.exit(main())` looks it up before `main` runs."""
    if not switches.records_health():
        return
    previous = sys.exit
    wrapper = sys.exit = _Exit(previous)
    # Pickle finds a builtin by its name, and would now refuse one that was imported earlier.
    usual = copyreg.dispatch_table.get(type(len), lambda function: function.__reduce__())
    copyreg.pickle(type(len), lambda f: wrapper.__reduce_ex__(0) if f is previous else usual(f))
