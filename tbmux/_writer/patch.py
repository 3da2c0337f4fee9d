"""Put tbmux's writers in place of the stock ones, for libraries that make their own writer."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import wrapt

from tbmux._warnings import warn_once

_REPLACEMENTS = {
    "torch.utils.tensorboard": "tbmux._writer.api.writer",
    "tensorboardX": "tbmux.integrations.tensorboardx",
}


@functools.cache
def patch() -> None:
    """Make torch's and tensorboardX's `SummaryWriter` tbmux's, in this process.

    They may be imported before or after this call, which itself imports neither. Writers that
    exist already stay as they are. A second call does nothing.
    """
    for package in _REPLACEMENTS:
        wrapt.register_post_import_hook(_replace, package)


def _replace(package: ModuleType) -> None:
    ours = importlib.import_module(_REPLACEMENTS[package.__name__]).SummaryWriter
    home = sys.modules[f"{package.__name__}.writer"]
    stock = home.SummaryWriter
    if not issubclass(stock, ours):
        _redirect(stock, ours)
        vars(package)["SummaryWriter"] = vars(home)["SummaryWriter"] = ours


def _redirect(stock: Any, ours: type) -> None:
    """Make a call of the stock class give one of ours, for modules that have imported the name."""

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        if cls is stock:
            # Python itself calls __init__ on the result, if that is an instance of `cls`.
            return object.__new__(ours) if issubclass(ours, stock) else ours(*args, **kwargs)
        if not issubclass(cls, ours):
            warn_once(
                f"{cls.__module__}.{cls.__qualname__} writes stock event files, because its base "
                "class was imported before tbmux.patch(). Call that first."
            )
        return object.__new__(cls)

    stock.__new__ = staticmethod(new)
