"""TensorBoard's Event message, and the three fields that tbmux adds to it.

TensorBoard skips fields that it does not know, so a rank file stays an ordinary event file.
docs/format.md describes what the added fields hold.
"""

import json
from collections.abc import Iterable, Mapping, Sequence

from tensorboard.compat.proto import summary_pb2, types_pb2

from tbmux._format import frames, wire

WALL_TIME, STEP, FILE_VERSION, SUMMARY = 1, 2, 3, 5  # fields of Event
NOTE, WEIGHT, EXACT = 1000, 1001, 1002  # tbmux's fields of Event
VALUE = 1  # field of Summary
TAG, SIMPLE_VALUE, METADATA = 1, 2, 9  # fields of Summary.Value

MAX_STEP = 2**62
"""Steps stay inside plus and minus this, which leaves room for sentinels and for `step + 1`."""

REDUCTIONS = ("mean", "sum", "min", "max")
EMBEDDING_PLUGIN = "tbmux_embedding"


def utf8(text: str) -> bytes:
    """Encode any string; a lone surrogate becomes its escape."""
    return text.encode("utf-8", "backslashreplace")


def stamp(wall_time: float, step: int) -> bytes:
    """Encode the fields with which every event begins."""
    return wire.double(WALL_TIME, wall_time) + bytes([STEP << 3]) + wire.varint(step)


def extras(note: Mapping[str, object], weight: float = 1.0, exact: float | None = None) -> bytes:
    """Encode tbmux's fields, leaving out those that have their default."""
    encoded = b""
    if note:
        encoded += wire.delimited(NOTE, json.dumps(note, separators=(",", ":")).encode())
    if weight != 1.0:
        encoded += wire.double(WEIGHT, weight)
    if exact is not None:
        encoded += wire.double(EXACT, exact)
    return encoded


def version_record(wall_time: float, version: int) -> bytes:
    """Return the record with which an event file begins."""
    name = f"brain.Event:{version}".encode()
    return frames.frame(wire.double(WALL_TIME, wall_time), wire.delimited(FILE_VERSION, name))


def note_record(wall_time: float, note: Mapping[str, object], step: int = 0) -> bytes:
    """Return a record that only tbmux reads."""
    return frames.frame(stamp(wall_time, step), extras(note))


def stub_record(wall_time: float, step: int, note: Mapping[str, object]) -> bytes:
    """Return what takes the place of a pruned clip or image: a point of weight 0.

    The weight comes first, so that a reader that skips plain notes does not skip this.
    """
    return frames.frame(stamp(wall_time, step), wire.double(WEIGHT, 0.0), extras(note))


def summary_record(wall_time: float, step: int, summary: bytes, added: bytes = b"") -> bytes:
    """Return the record for a serialised Summary, followed by any of tbmux's fields."""
    return frames.frame(stamp(wall_time, step), wire.opening(SUMMARY, len(summary)), summary, added)


def stored_tag(run: str, tag: str) -> str:
    """Return a tag as a rank file spells it, where all sub-runs share one name space."""
    return f"{run}/{tag}" if run else tag


def logged_tag(run: str, stored: str) -> str:
    """Undo `stored_tag`."""
    return stored.removeprefix(f"{run}/") if run else stored


def value_record(wall_time: float, step: int, *value: bytes) -> bytes:
    """Return the record for one serialised `Summary.Value`, which may come in pieces."""
    return values_record(wall_time, step, [value])


def values_record(wall_time: float, step: int, values: Iterable[Sequence[bytes]]) -> bytes:
    """Do the same for several."""
    pieces = [p for value in values for p in (wire.opening(VALUE, sum(map(len, value))), *value)]
    outer = wire.opening(SUMMARY, sum(map(len, pieces)))
    return frames.frame(stamp(wall_time, step) + outer, *pieces)


def string_value(tag: str, plugin: str, content: bytes) -> bytes:
    """Return a serialised `Summary.Value` that holds one string."""
    value = summary_pb2.Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.string_val.append(content)
    return bytes(value.SerializeToString())
