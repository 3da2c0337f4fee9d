"""Everything that any rank of a distributed PyTorch job logs, in one TensorBoard run."""

import importlib
from typing import TYPE_CHECKING, Any

from tbmux import _invocation  # noqa: F401 - it has to look before the program goes on
from tbmux._errors import TbmuxError

if TYPE_CHECKING:
    from tbmux._export.hparams import read_hparams
    from tbmux._export.scalars import read_scalars
    from tbmux._merge.api import merge
    from tbmux._merge.summary import MergeSummary
    from tbmux._writer.api.writer import SummaryWriter
    from tbmux._writer.capture.console import capture_console
    from tbmux._writer.capture.logger import LogHandler, get_logger
    from tbmux._writer.patch import patch

__version__ = "0.3.0"
__all__ = [
    "LogHandler",
    "MergeSummary",
    "SummaryWriter",
    "TbmuxError",
    "capture_console",
    "get_logger",
    "merge",
    "patch",
    "read_hparams",
    "read_scalars",
]

# Each name is imported at its first use, so that only the writer pays for torch.
_HOMES = {
    "LogHandler": "_writer.capture.logger",
    "MergeSummary": "_merge.summary",
    "SummaryWriter": "_writer.api.writer",
    "capture_console": "_writer.capture.console",
    "get_logger": "_writer.capture.logger",
    "merge": "_merge.api",
    "patch": "_writer.patch",
    "read_hparams": "_export.hparams",
    "read_scalars": "_export.scalars",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'tbmux' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tbmux.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
