"""Learn the status that a `SystemExit` ends the process with, which Python tells no exit hook.

If the program catches the exception, some Python function is running whenever it is touched. If it
ends the process, none is: neither when Python reads its `code`, nor when it is finalised.

So the reading of `code` is watched. Before Python 3.12 that tells no line, and misses `sys.exit`,
which makes no exception object. So `sys.exit` is wrapped too, to attach a *witness* with the line.
"""

import atexit
import contextlib
import copyreg
import ctypes
import functools
import gc
import multiprocessing.process
import os
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import wrapt

from tbmux._writer.health import errors, stacks
from tbmux._writer.process import switches

_SPARE_TOOLS = 4, 3  # the ids of `sys.monitoring` that no debugger or profiler has a claim to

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


def printed() -> BaseException | None:
    """Return the exception that has ended the script, and that Python has printed."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def failure() -> Any:
    """Return the `Error` if a `SystemExit` is ending this process with a status other than 0."""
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


def _watch_the_code() -> None:
    """Put a property in the place of `SystemExit.code`. The class stays the same object."""
    [attributes] = gc.get_referents(vars(SystemExit))
    code = attributes["code"]

    def read(request: SystemExit, frame: Any = sys._getframe) -> Any:  # noqa: SLF001
        if frame().f_back is None:
            with contextlib.suppress(Exception):
                if (cause := errors.cause_of(request)) is not None:
                    _endings[os.getpid()] = errors.describe(cause)
        return code.__get__(request)

    attributes["code"] = property(read, code.__set__, code.__delete__, code.__doc__)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))


def on_a_childs_failure(action: Callable[[], None]) -> None:
    """Call `action` in a child of multiprocessing, while it handles the exception that ends it.

    Newer Pythons run a child's finalisers only after that, when it looks as if all had gone well.
    Only the lines of the function that catches the exception are monitored, so this costs nothing.
    """
    if sys.version_info < (3, 12):
        return

    def on_a_line(*_: object) -> None:
        error, frame = sys.exception(), sys._getframe(1)  # noqa: SLF001
        trace = error and error.__traceback__
        if trace and trace.tb_frame is frame and errors.cause_of(error):
            action()

    code = vars(multiprocessing.process.BaseProcess)["_bootstrap"].__code__
    monitoring = sys.monitoring
    for tool in (n for n in _SPARE_TOOLS if monitoring.get_tool(n) in (None, "tbmux")):
        if not monitoring.get_tool(tool):
            monitoring.use_tool_id(tool, "tbmux")
        monitoring.register_callback(tool, monitoring.events.LINE, on_a_line)
        monitoring.set_local_events(tool, code, monitoring.events.LINE)
        return


def _keep_the_interrupt() -> None:
    """After Ctrl-C, have Python still end by SIGINT, so that a shell's loop stops too.

    It remembers the interrupt only until the next `exec` of a string, and many an import in our
    exit hooks has one.
    """
    if type(printed()) is KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


@functools.cache
def watch() -> None:
    """Begin to watch. This has to be early: `sys.exit(main())` finds `exit` before `main` runs."""
    atexit.register(_keep_the_interrupt)  # before our other hooks, and so to run after them
    if not switches.records_health():
        return
    with contextlib.suppress(Exception):  # this is not CPython as we know it
        _watch_the_code()
    previous = sys.exit
    wrapper = sys.exit = _Exit(previous)
    # Pickle finds a builtin by its name, and would now refuse one that was imported earlier.
    usual = copyreg.dispatch_table.get(type(len), lambda function: function.__reduce__())
    copyreg.pickle(type(len), lambda f: wrapper.__reduce_ex__(0) if f is previous else usual(f))
