"""Write the records of the merged stream that are not plain scalars.

The stream begins with `brain.Event:1`. Under that version both of TensorBoard's loaders drop a
tag's points from step s on when they meet `rewind(s)` and then an event of that tag at s.
"""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto import summary_pb2, types_pb2
from tensorboard.plugins.mesh import plugin_data_pb2

from tbmux._format import events, wire
from tbmux._format.notes import Line
from tbmux._format.text import prefixed, printable
from tbmux._store import series


def rewind(wall_time: float, step: int) -> bytes:
    """Return the record that lets the next one replace its tags' points from `step` on."""
    return events.summary_record(wall_time, step + 1, b"")


def cut(wall_time: float, step: int, tags: Iterable[str]) -> bytes:
    """Return records that drop points from `step` on. Only scalars and audio bear this well."""
    values = (
        wire.delimited(events.VALUE, wire.delimited(events.TAG, events.utf8(t))) for t in tags
    )
    return rewind(wall_time, step) + events.summary_record(wall_time, step, b"".join(values))


def retag(value: Any, tag: str, rename: Callable[[str], str]) -> None:
    """Give a `Summary.Value` a new tag, and rename it wherever else the old one hides."""
    value.tag = tag
    value.ClearField("node_name")
    if value.metadata.display_name:
        value.metadata.display_name = rename(value.metadata.display_name)
    plugin = value.metadata.plugin_data
    if plugin.plugin_name == series.MESH:
        with contextlib.suppress(DecodeError):
            mesh = plugin_data_pb2.MeshPluginData.FromString(plugin.content)
            mesh.name = rename(mesh.name)
            plugin.content = mesh.SerializeToString()


def string_value(tag: str, plugin: str, content: bytes) -> Any:
    """Return a `Summary.Value` that holds one string."""
    value = summary_pb2.Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.string_val.append(content)
    return value


def text_block(tag: str, lines: Iterable[Line]) -> Any:
    """Return printed lines as a text value. Indented, Markdown takes every character literally."""
    # In UTC, so that the text does not depend on where the merge runs.
    text = printable("\n".join(prefixed(line, utc=True) for line in lines))
    return string_value(tag, "text", events.utf8(re.sub("(?m)^", "    ", text)))
