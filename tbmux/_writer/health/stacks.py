"""Describe a stack in the user's terms: which of their lines, and what it waits for."""

import dis
import functools
import gc
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType, FrameType
from typing import NamedTuple

import tbmux
from tbmux._format.health import Place, Wait

_MAX_FRAMES, _MAX_NAME, _MAX_DEPTH = 10, 40, 1000

_PACKAGE = os.path.dirname(tbmux.__file__)
_PYTHON = (
    os.path.dirname(os.__file__),
    "<frozen ",
    os.path.join(sys.prefix, "bin", ""),
    f"{_PACKAGE}/",
)
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_COMPILED = re.compile("/torchinductor_|^<eval_with_key>")
_IN_TORCH = re.compile(r".*/torch/(.*)\.py")

_EXCHANGES = {"send", "recv", "isend", "irecv", "send_object_list", "recv_object_list", "P2POp"}
_COLLECTIVES = re.compile(
    "all_|broadcast|reduce|gather|scatter|(monitored_)?barrier|init_process_group|new_group"
)
_SYNCS_WITH_THE_GPU = {"item", "tolist", "cpu", "cuda", "to", "synchronize"}
_CONVERSIONS = {"float", "int", "bool", "print"}
_TESTS = re.compile("TO_BOOL|UNARY_NOT|FORMAT_|(POP_)?JUMP(_FORWARD)?_IF_(TRUE|FALSE)")


class Frame(NamedTuple):
    """One call on a stack."""

    file: str
    number: int
    function: str

    @property
    def line(self) -> str:
        """As in "train.py:91"."""
        return f"{os.path.basename(self.file)[-_MAX_NAME:]}:{self.number}"

    def __str__(self) -> str:
        return f"{self.line} in {self.function[:_MAX_NAME]}"


def main_frames() -> list[FrameType]:
    """Return the frames that the main thread is in, the outermost first."""
    return frames_of(threading.main_thread().ident or 0)


def frames_of(thread: int) -> list[FrameType]:
    """Return the frames that a thread is in. Without a GIL there are none: reading can crash.

    The whole stack is returned because another thread cannot safely follow `f_back` later. Python
    3.11 makes a frame's object on demand, which can start a garbage collection. If a finaliser
    then lets the main thread return from that call, the object points at freed memory and the
    process crashes. Before 3.11.9, a collection inside `_current_frames` can also deadlock. So
    the collector is off until all the objects are made.
    """
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return []
    guard = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if guard:
        gc.disable()
    try:
        # The dictionary gets no name: it holds this function's frame, which would make a cycle.
        return _frames_to(sys._current_frames().get(thread))  # noqa: SLF001
    finally:
        if guard:
            gc.enable()


def _frames_to(frame: FrameType | None) -> list[FrameType]:
    frames: list[FrameType] = []
    while frame is not None and len(frames) < _MAX_DEPTH:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def described(frames: Sequence[FrameType]) -> list[Frame]:
    """Return the file, line and function of each frame."""
    return [Frame(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name) for f in frames]


def stack_of(frame: FrameType | None) -> list[Frame]:
    """Return the calls that have led to a frame of the calling thread, the outermost first."""
    return described(_frames_to(frame))


@functools.lru_cache(4096)
def _ownership(file: str) -> int:
    """Return 2 for the user's own code, 1 for a library, and 0 for Python, torch and tbmux."""
    if _COMPILED.search(file):
        return 0
    if _INSTALLED.search(file):
        return int(not (_in_torch(file) or file.startswith(_PYTHON[1:])))
    return 0 if file.startswith(_PYTHON) or file == "<string>" or _in_torch(file) else 2


@functools.lru_cache(4096)
def _in_torch(file: str) -> str:
    """Return a file's path within torch, without the extension, or else nothing."""
    home = getattr(sys.modules.get("torch"), "__path__", None)
    match = _IN_TORCH.fullmatch(file)
    return (
        match[1]
        if match and (_INSTALLED.search(file) or (home and file.startswith(home[0])))
        else ""
    )


def innermost_own(stack: Sequence[Frame]) -> int:
    """Return the index of the user's innermost call or, failing that, of a library's."""
    return max(range(len(stack)), key=lambda at: (_ownership(stack[at].file), at))


def is_idle(stack: Sequence[Frame]) -> bool:
    """Tell whether a thread is neither in the user's own code nor in torch, as in `join()`."""
    is_own = bool(stack) and _ownership(stack[-1].file) == 2
    return not (is_own or any(_in_torch(frame.file) for frame in stack))


def _wait_in(frame: Frame, *, is_innermost: bool) -> tuple[Wait, str] | None:
    module, function = _in_torch(frame.file), frame.function
    if module == "distributed/distributed_c10d":
        if function in _EXCHANGES or function == "batch_isend_irecv":
            return "exchange", function
        return ("collective", function) if _COLLECTIVES.match(function) else None
    if module == "distributed/_functional_collectives" and function == "wait_tensor":
        return "collective", function  # a DTensor's, which comes where its value is first used
    if module.startswith("distributed/pipelining/"):
        return "exchange", "the pipeline's schedule"
    if module == "utils/data/dataloader" and function in ("_get_data", "_try_get_data"):
        return "loader", "the DataLoader"
    if is_innermost and module in ("autograd/graph", "autograd/__init__"):
        return "collective", "backward"  # DDP's all-reduce is part of it
    if is_innermost and module == "nn/parallel/distributed":
        return "collective", "DDP's forward"  # which broadcasts the buffers
    if is_innermost and module.startswith(("distributed/", "cuda/")):
        return "collective", function
    return None


def place_of(stack: Sequence[Frame]) -> Place:
    """Return the user's line in a stack, and what it waits for. The stack must not be empty."""
    own = innermost_own(stack)
    for at in range(own + 1, len(stack)):
        if found := _wait_in(stack[at], is_innermost=at == len(stack) - 1):
            return Place(stack[own].line, found[1][:_MAX_NAME], found[0])
    is_fetching = any(_in_torch(frame.file) == "utils/data/_utils/fetch" for frame in stack)
    return Place(stack[own].line, stack[own].function[:_MAX_NAME], "loader" if is_fetching else "")


def hidden_wait_in(frame: FrameType, *, has_a_device: bool) -> tuple[Wait, str] | None:
    """Tell whether a frame's line calls C code that waits for other ranks, and name the call.

    That is the `wait` of an asynchronous operation, and on a GPU whatever needs a tensor's value.
    """
    methods = _methods_of(frame.f_code).get(frame.f_lineno, set())
    if "wait" in methods and _is_initialized("torch.distributed"):
        names = frame.f_code.co_names
        is_collective = any(map(_COLLECTIVES.match, names)) and _EXCHANGES.isdisjoint(names)
        return "device" if is_collective else "exchange", "wait"
    if not has_a_device:
        return None
    if syncs := methods & (_SYNCS_WITH_THE_GPU | _CONVERSIONS):
        return "device", min(syncs)
    # A thread is sampled only where it has let go of the GIL. At an `if`, only a tensor does that.
    is_testing = _TESTS.match(dis.opname[frame.f_code.co_code[frame.f_lasti]])
    return ("device", frame.f_code.co_name[:_MAX_NAME]) if is_testing else None


def _is_initialized(module: str) -> bool:
    ask = getattr(sys.modules.get(module), "is_initialized", None)
    return bool(ask and ask())


@functools.lru_cache(1024)
def _methods_of(code: CodeType) -> dict[int | None, set[str]]:
    """Return the attributes, and the conversions such as `float`, that each line looks up."""
    starts, line, methods = dict(dis.findlinestarts(code)), None, defaultdict(set)
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset, line)
        is_an_attribute = instruction.opname in ("LOAD_ATTR", "LOAD_METHOD")
        is_a_name = instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        if (is_an_attribute or is_a_name) and is_a_name == (instruction.argval in _CONVERSIONS):
            methods[line].add(instruction.argval)
    return dict(methods)


def shortened(stack: Sequence[Frame]) -> list[str]:
    """Keep of a stack the user's own calls, the one that leaves their code, and the innermost."""
    own = innermost_own(stack)
    kept = [at for at in range(own) if _ownership(stack[at].file) == _ownership(stack[own].file)]
    last = sorted({own, min(own + 1, len(stack) - 1), len(stack) - 1})
    return [str(stack[at]) for at in (*kept, *last)][-_MAX_FRAMES:]
