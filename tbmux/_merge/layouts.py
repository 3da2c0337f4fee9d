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
from tbmux._kinds.scalars import SCALARS
from tbmux._merge import provisional
from tbmux._merge.deciding import Leeway
from tbmux._merge.draft import Draft
from tbmux._merge.outputs import BAND, OutputKey, Role
from tbmux._merge.rewinds import rewind
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS

_TAG = "custom_scalars__config__"


def publish_if_due(draft: Draft, changed: Selection, leeway: Leeway) -> None:
    """Publish the layouts again if a band chart, or the user's own layout, may have changed."""
    before, outputs, layouts = draft.before, draft.outputs, draft.published.layouts
    came_or_went = (before.is_empty() != outputs.is_empty()) & before.has_appeared()
    new_band = (outputs.role == Role.LOWEST) & draft.naming.style.is_new(before, outputs)
    if (came_or_went | new_band).any() or changed.where(lambda s: s.kind is LAYOUT).any():
        layouts.is_due = True
    affordable = provisional.is_affordable(layouts.provisional_bytes, draft.published)
    if layouts.is_due and (affordable or not leeway.job_is_running):
        publish(draft, charted(draft), leeway)


def charted(draft: Draft) -> Array:
    """Return the series that get a band chart, once a draft is committed."""
    known, outputs, role = draft.state.outputs, draft.outputs, draft.naming.style.chart_role
    had_one, has_one = ((table.role == role) & ~table.is_empty() for table in (known, outputs))
    visited = known.rows_of(outputs)
    had_one[visited[visited >= 0]] = False
    series = np.union1d(known.series[had_one], outputs.series[has_one])
    return np.extract(draft.indexer.catalog.where(series, lambda s: s.kind is SCALARS), series)


def scalars_of_ranks(selection: Selection) -> Array:
    """Return the scalar series in which a rank of a larger job has a valid point."""
    segments, scalar = selection.segments, selection.where(lambda s: s.kind is SCALARS)
    return np.unique(
        segments.series[scalar & ~selection.is_alone & (segments.max_step() != ALWAYS)]
    )


def publish(draft: Draft, charts: Array, leeway: Leeway) -> None:
    """Write each sub-run's layout if it has changed. `charts` has the series that get one."""
    indexer, naming, layouts = draft.indexer, draft.naming, draft.published.layouts
    bands: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for number in charts.tolist():
        tags = tuple(naming.tag(OutputKey(number, role)) for role in (Role.REDUCED, *BAND))
        bands[indexer.catalog.series[number].sub_run].append(tags)
    selection = indexer.select(lambda logged: logged.kind is LAYOUT)
    own = {selection.series[n].sub_run: n for n in selection.segments.series.tolist()}
    wall_time = max(source.header.started for source in indexer.sources)
    for sub_run in sorted({*bands, *own, *layouts.digests}):
        layout = layout_pb2.Layout()
        if sub_run in own and (item := selection.single(own[sub_run])):
            with contextlib.suppress(DecodeError):
                layout.ParseFromString(b"".join(item.value.tensor.string_val[:1]))
        _add_bands(layout, bands[sub_run])
        value = events.string_value(_TAG, LAYOUT.name, layout.SerializeToString())
        if layouts.digests.get(sub_run) != zlib.crc32(value):
            if sub_run in layouts.digests or draft.state.generation.inherited:
                draft.batch.write(sub_run, rewind(wall_time, 0))
            draft.batch.write(sub_run, events.value_record(wall_time, 0, value))
            layouts.digests[sub_run] = zlib.crc32(value)
            layouts.provisional_bytes += len(value) if leeway.job_is_running else 0
    layouts.is_due = False


def _add_bands(layout: Any, bands: list[tuple[str, ...]]) -> None:
    categories = {}
    for value, lower, upper in sorted(bands, key=lambda tags: (names.natural_key(tags[0]), tags)):
        group = value.partition("/")[0]
        if group not in categories:
            categories[group] = layout.category.add(title=f"{group} across ranks")
        chart = categories[group].chart.add(title=value)
        chart.margin.series.add(value=value, lower=lower, upper=upper)
