"""What the loggers of `lightning.pytorch`, `pytorch_lightning` and Fabric share."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from lightning_utilities.core.rank_zero import rank_zero_only

from tbmux import _storage as storage
from tbmux._warnings import warn
from tbmux._writer.api.writer import SummaryWriter, outlet_of
from tbmux._writer.core.limits import STALL_SECONDS
from tbmux._writer.process.threads import within
from tbmux.integrations import _self_log, _versions

Init = TypeVar("Init", bound=Callable[..., None])
Logger = TypeVar("Logger", bound=type)


def with_ticket(init: Init) -> Init:
    """Extend a stock logger's `__init__`, keeping its signature for LightningCLI and editors."""

    @functools.wraps(init)
    def extended(self: Any, *args: Any, **kwargs: Any) -> None:
        init(self, *args, **kwargs)
        self._ticket = _versions.new_ticket(self._versions_directory())

    vars(extended)["__signature__"] = inspect.signature(init)  # getfullargspec ignores `wraps`
    return cast(Init, extended)


def without_short_name(logger_class: Logger) -> Logger:
    """Let `TensorBoardLogger` go on meaning the stock logger to LightningCLI.

    It refuses a short name that two loaded classes have, but overlooks private classes.
    """
    logger_class.__qualname__ = f"_{logger_class.__name__}"
    setattr(sys.modules[logger_class.__module__], logger_class.__qualname__, logger_class)  # pickle
    return logger_class


class EveryRank:
    """Goes in front of a stock `TensorBoardLogger`, and lifts its limit to rank 0.

    Hparams, the graph and `hparams.yaml` are still the stock logger's work, on rank 0.
    """

    # The stock logger's:
    LOGGER_JOIN_CHAR: str
    _experiment: Any
    _fs: Any
    _kwargs: dict[str, Any]
    _name: str
    _prefix: str
    _root_dir: str
    _version: int | str | None

    _ticket: str
    _saved = False

    def _versions_directory(self) -> str:
        path = os.path.join(self._root_dir, self._name)
        return storage.locate(os.path.expanduser(os.path.expandvars(path)))

    @property
    def version(self) -> int | str:
        """The version that all ranks of this launch share."""
        if self._version is None:
            root, free = self._versions_directory(), self._get_next_version()  # type: ignore[attr-defined]
            try:
                self._version = within(
                    STALL_SECONDS, lambda: _versions.claim(root, self._ticket, free)
                )
            except OSError as error:
                warn(
                    f"the ranks could not agree on a version under {root}: {error}. Pass version=."
                )
                self._version = int(free)
        return self._version

    @property
    def experiment(self) -> SummaryWriter:
        """A real writer, on every rank."""
        if self._experiment is None:
            self._experiment = SummaryWriter(self.log_dir, **self._kwargs)  # type: ignore[attr-defined]
        writer: SummaryWriter = self._experiment
        if getattr(rank_zero_only, "rank", 0):
            outlet_of(writer).trackers.mute()
        return writer

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log this rank's own values. The merge combines them as `sync_dist=True` would."""
        writer, origin = self.experiment, _self_log.origin_of(metrics.keys())
        for name, value in metrics.items():
            tag = f"{self._prefix}{self.LOGGER_JOIN_CHAR}{name}" if self._prefix else name
            if name in origin.repeating:
                outlet_of(writer).expect_repeats(tag)
            try:
                if isinstance(value, dict):
                    writer.add_scalars(tag, value, step)
                else:
                    writer.add_scalar(tag, value, step, **origin.keywords.get(name, {}))
            except TypeError as error:
                raise ValueError(str(error)) from error  # as the stock logger does

    def save(self) -> None:
        """Write `hparams.yaml` once. The Trainer calls this at every logged step."""
        if not self._saved:
            self._saved = True
            super().save()  # type: ignore[misc]

    def finalize(self, status: str) -> None:
        """Close this rank's writer. It reopens if another stage logs."""
        self._saved = False
        if status == "success" and hasattr(self, "NAME_HPARAMS_FILE"):  # Fabric's has none
            self.save()
        if self._experiment is not None or self._children_have_begun():
            outlet_of(self.experiment).close("crashed" if status == "failed" else "closed")

    def _children_have_begun(self) -> bool:
        """Tell whether the run exists. The parent of `ddp_spawn` merges what killed ranks left."""
        with contextlib.suppress(OSError):
            if self._version is None:
                root, free = self._versions_directory(), self._get_next_version()  # type: ignore[attr-defined]
                self._version = within(
                    STALL_SECONDS, lambda: _versions.find(root, self._ticket, free)
                )
            return self._version is not None and bool(self._fs.isdir(self.log_dir))  # type: ignore[attr-defined]
        return False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_version": self.version, "_experiment": None}
