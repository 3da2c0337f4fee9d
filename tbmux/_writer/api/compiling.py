"""Keep `torch.compile` out of the writer.

A call inside compiled code should cost one graph break. Left to itself, the compiler would follow
it into tbmux, break again at each thing that it cannot trace, and compile the pieces between.
`torch.compiler.disable` would do, but takes seconds to import and trebles the cost of a call. So
this marks the methods as that does, and lets an older torch, which has no such marks, trace them.
"""

import contextlib
from types import FunctionType
from typing import Any, TypeVar

import torch

Class = TypeVar("Class", bound=type)


def never_compiled(cls: Class) -> Class:
    """Have a class's methods, and all that they call, run as plain Python."""
    with contextlib.suppress(AttributeError, TypeError):
        frames: Any = torch._C._dynamo.eval_frame  # noqa: SLF001
        skip = frames._FrameAction.SKIP  # noqa: SLF001
        with_its_calls = frames._FrameExecStrategy(skip, skip)  # noqa: SLF001
        for method in vars(cls).values():
            if isinstance(method, FunctionType):
                frames.set_code_exec_strategy(method.__code__, with_its_calls)
                vars(method)["_torchdynamo_disable"] = True
    return cls
