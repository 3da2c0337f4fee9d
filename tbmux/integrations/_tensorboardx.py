"""Where tensorboardX writes something other than torch does for the same call."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from tensorboard.compat.proto.event_pb2 import Event, TaggedRunMetadata
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.api_pb2 import DATA_TYPE_BOOL
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.plugins.mesh.plugin_data_pb2 import MeshPluginData

from tbmux._format.arrays import Array
from tbmux._writer.api import arguments, hparams
from tbmux._writer.api.file_writer import RankFileWriter
from tbmux._writer.api.outlet import Step, WallTime
from tbmux._writer.devices.transfers import Transfer

_VIDEO_AXES = "NTCHW"


def cleaned(tag: Any) -> Any:
    """Spell a tag as tensorboardX does: `/top 1 (val)` becomes `top_1__val_`."""
    return _cleaned(tag) if isinstance(tag, str) else tag  # the writer explains a wrong type


@functools.lru_cache(maxsize=4096)
def _cleaned(tag: str) -> str:
    return re.sub(r"[^\w./-]", "_", tag).lstrip("/")


def number(value: Any) -> Any:
    """Let a list of one number pass for that number."""
    value = arguments.stacked(value) if isinstance(value, list) else value
    return np.asarray(value) if isinstance(value, list) else value


def pixels(value: Any, transfer: Transfer) -> Array:
    """Copy an image. Torch scales float64 in 32 bits, which can give the next lower level.

    So such pixels move to the middle of their level, on whichever device they are.
    """
    image = arguments.stacked(value)
    if isinstance(image, torch.Tensor):
        if image.dtype == torch.float64:
            image = ((image.detach() * 255).floor() + 0.5) / 255
        return arguments.array(image, transfer)
    copy = arguments.array(image)
    return (np.floor(copy * 255) + 0.5) / 255 if copy.dtype == np.float64 else copy


def video_batch(video: Array, dataformats: str) -> Array:
    """Put a video's axes in torch's order."""
    axes = dataformats.upper()
    if sorted(axes) != sorted(_VIDEO_AXES):
        raise ValueError(f"dataformats must be an order of {_VIDEO_AXES}, not {dataformats!r}")
    if video.ndim != len(axes):
        raise ValueError(f"shape {video.shape} does not fit dataformats={dataformats!r}")
    return video.transpose([axes.index(axis) for axis in _VIDEO_AXES])


@contextlib.contextmanager
def _editing(value: Any, message_class: Any) -> Iterator[Any]:
    """Open the message that a `Summary.Value` has for its plugin, and store it again."""
    plugin = value.metadata.plugin_data
    message = message_class.FromString(plugin.content)
    yield message
    plugin.content = message.SerializeToString()


def session(settings: Mapping[str, Any], metrics: Mapping[str, Any]) -> list[Any]:
    """Return a session's summaries. Booleans stay booleans, and a function goes by its name."""
    named = {k: getattr(v, "__name__", v) if callable(v) else v for k, v in settings.items()}
    experiment, start, end = hparams.summaries(named, metrics, None)
    flags = {str(name): value for name, value in named.items() if isinstance(value, bool)}
    with _editing(experiment.value[0], HParamsPluginData) as data:
        for column in data.experiment.hparam_infos:
            if column.name in flags:
                column.type = DATA_TYPE_BOOL
    with _editing(start.value[0], HParamsPluginData) as data:
        for name, value in flags.items():
            data.session_start_info.hparams[name].bool_value = value
    return [experiment, start, end]


def mesh(summary: Any, config: Mapping[str, Any] | None) -> Any:
    """Number the parts of one of torch's meshes: `bunny_VERTEX` becomes `bunny_1`."""
    for value in summary.value:
        with _editing(value, MeshPluginData) as part:
            value.tag = f"{part.name}_{part.content_type}"
            part.json_config = json.dumps(config, sort_keys=True)
            part.ClearField("components")
    return summary


class FileWriter(RankFileWriter):
    """Takes tensorboardX's own message classes too, which are the same on the wire."""

    def add_event(self, event: Any, step: Step = None, walltime: WallTime = None) -> None:
        """Add an Event message."""
        super().add_event(Event.FromString(event.SerializeToString()), step, walltime)

    def add_summary(
        self, summary: Any, global_step: Step = None, walltime: WallTime = None
    ) -> None:
        """Add a Summary message."""
        event = Event(summary=Summary.FromString(summary.SerializeToString()))
        super().add_event(event, global_step, walltime)

    def add_graph(self, graph_profile: Any, walltime: WallTime = None) -> None:
        """Add a graph and its profile."""
        graph, profile = (message.SerializeToString() for message in graph_profile)
        tagged = TaggedRunMetadata(tag="profiler", run_metadata=profile)
        super().add_event(Event(graph_def=graph), None, walltime)
        super().add_event(Event(tagged_run_metadata=tagged), None, walltime)

    @contextlib.contextmanager
    def use_metadata(
        self, *, global_step: Step = None, walltime: WallTime = None
    ) -> Iterator["FileWriter"]:
        """Give a step or a time to the calls in a `with` block that have none."""
        outlet = self._outlet
        outer = outlet.default_step, outlet.default_time
        outlet.default_step = outer[0] if global_step is None else global_step
        outlet.default_time = outer[1] if walltime is None else walltime
        try:
            yield self
        finally:
            outlet.default_step, outlet.default_time = outer
