"""The Custom Scalars tab: the user's own layout, followed by a band chart for each scalar."""

import contextlib
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.plugins.custom_scalar import layout_pb2

from tbmux._format import events, names
from tbmux._format.arrays import Array
from tbmux._kinds.once import LAYOUT
from tbmux._merge.naming import Naming
from tbmux._merge.outputs import BAND, OutputKey, Role
from tbmux._merge.rewinds import Sink, rewind
from tbmux._merge.state import Layouts
from tbmux._reader.index.indexer import Indexer

_TAG = "custom_scalars__config__"


def publish_layouts(
    indexer: Indexer,
    naming: Naming,
    banded: Array,
    layouts: Layouts,
    sink: Sink,
    *,
    inherited: bool,
) -> int:
    """Write each sub-run's layout if it has changed, and return the number of bytes.

    `banded` has the scalar series that get a chart.
    """
    bands: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for number in np.unique(banded).tolist():
        tags = tuple(naming.tag(OutputKey(number, role)) for role in (Role.REDUCED, *BAND))
        bands[indexer.catalog.series[number].sub_run].append(tags)
    selection = indexer.select(lambda logged: logged.kind is LAYOUT)
    own = {selection.series[n].sub_run: n for n in selection.segments.series.tolist()}
    wall_time, written = max(source.header.started for source in indexer.sources), 0
    for sub_run in sorted({*bands, *own, *layouts.digests}):
        layout = layout_pb2.Layout()
        if sub_run in own and (item := selection.single(own[sub_run])):
            with contextlib.suppress(DecodeError):
                layout.ParseFromString(b"".join(item.value.tensor.string_val[:1]))
        _add_bands(layout, bands[sub_run])
        value = events.string_value(_TAG, LAYOUT.name, layout.SerializeToString())
        if layouts.digests.get(sub_run) != zlib.crc32(value):
            if sub_run in layouts.digests or inherited:
                sink(sub_run, rewind(wall_time, 0))
            sink(sub_run, events.value_record(wall_time, 0, value))
            layouts.digests[sub_run], written = zlib.crc32(value), written + len(value)
    layouts.is_due = False
    return written


def _add_bands(layout: Any, bands: list[tuple[str, ...]]) -> None:
    categories = {}
    for value, lower, upper in sorted(bands, key=lambda tags: (names.natural_key(tags[0]), tags)):
        group = value.partition("/")[0]
        if group not in categories:
            categories[group] = layout.category.add(title=f"{group} across ranks")
        chart = categories[group].chart.add(title=value)
        chart.margin.series.add(value=value, lower=lower, upper=upper)
