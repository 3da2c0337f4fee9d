"""Hyperparameters of any type, and the sub-run that all ranks put them in."""

import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.tensorboard import summary

from tbmux._format import names
from tbmux._writer.api import arguments, dtensors
from tbmux._writer.core.handle import WriterHandle
from tbmux._writer.job import family


def _plain(value: Any) -> Any:
    """Return numbers as numbers, and the rest as text."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        value = dtensors.whole(value)
        value = value.item() if np.prod(value.shape) == 1 else value.tolist()
    if value is None or isinstance(value, int | float):
        return value
    return arguments.text(value if isinstance(value, str) else str(value))


def summaries(hparams: Any, metrics: Any, domains: Any) -> list[Any]:
    """Return the Summary messages of one session."""
    if not all(isinstance(given, Mapping) for given in (hparams, metrics, domains or {})):
        raise TypeError("hparam_dict, metric_dict and hparam_domain_discrete must be dictionaries")
    return list(
        summary.hparams(
            {_plain(str(name)): _plain(value) for name, value in hparams.items()},
            dict.fromkeys(map(arguments.text, metrics)),
            {str(name): list(map(_plain, values)) for name, values in (domains or {}).items()},
        )
    )


def sub_run(handle: WriterHandle, run_name: str | os.PathLike[str] | None, hparams: Any) -> str:
    """Name a session's sub-run. Torch's default is the time, on which ranks would differ."""
    if run_name:
        name = arguments.text(os.fspath(run_name), "run_name")
        inside = os.path.isabs(name) and f"{os.path.normpath(name)}/".startswith(f"{handle.path}/")
        return os.path.relpath(name, handle.path) if inside else name
    recorder = handle.open()
    identity = recorder.revise_identity()
    if not identity.rank.distributed:
        return str(time.time())
    # Ranks with no launch id have only the hyperparameters themselves in common.
    shared = identity.launch or sorted(
        (str(name), repr(_plain(value))) for name, value in hparams.items()
    )
    return names.session(next(recorder.hparams_sessions), shared, family.spawn_call())
