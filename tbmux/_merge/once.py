"""What a run shows once, from the lowest rank that has it: graphs, hparams and the layout."""

import contextlib
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.plugins.custom_scalar import layout_pb2

from tbmux._format import events, frames, names
from tbmux._merge import render
from tbmux._merge.compose import Sink
from tbmux._merge.ledger import Ledger, RebuildError
from tbmux._merge.naming import LAYOUT_TAG, Naming
from tbmux._merge.plan import Plan
from tbmux._store import select, series
from tbmux._store.index import SOLO, Index
from tbmux._store.points import ALWAYS, NEVER


def _chosen(index: Index, number: int) -> tuple[Any, Any] | None:
    """Load the point that counts. As in TensorBoard: the last, but for hparams the first."""
    rows = index.rows
    sources = {
        row: index.sources[rows.source[row]]
        for row in np.flatnonzero(rows.series == number).tolist()
    }
    lowest = min(source.header.rank for source in sources.values())
    candidates = sorted(
        (row for row, source in sources.items() if source.header.rank == lowest),
        key=lambda row: sources[row].precedence,
    )
    first = index.catalog.series[number].kind == series.HPARAMS
    row = candidates[0 if first else -1]
    if any(file.gone for file in sources[row].files):
        return None
    position = int((rows.first_position if first else rows.last_position)[row])
    event, value, _ = select.load(index, row, position)
    if not np.isfinite(event.wall_time):
        event.wall_time = 0.0
    return event, value


def publish_singles(index: Index, ledger: Ledger, sink: Sink, *, from_scratch: bool) -> None:
    """Write the graphs and hparams that are new. One that has changed takes a new generation."""
    rows = index.is_kind(*(series.ONCE - {series.LAYOUT})) & (
        (index.rows.changed_from != NEVER) | from_scratch
    )
    for number in np.unique(index.rows.series[rows]).tolist():
        logged, chosen = index.catalog.series[number], _chosen(index, number)
        if chosen is None:
            continue
        event, value = chosen
        if value is None:
            record = frames.frame(event.SerializeToString())
            event.ClearField("wall_time")
        else:
            value.tag = logged.tag
            record = events.value_record(event.wall_time, event.step, value.SerializeToString())
        digest = zlib.crc32((event if value is None else value).SerializeToString())
        if f"series {number}" not in ledger.digests:
            sink(logged.sub_run, record)
        elif ledger.digests[f"series {number}"] != digest:
            raise RebuildError(f"another {logged.kind} now counts")
        ledger.digests[f"series {number}"] = digest


def publish_layouts(index: Index, ledger: Ledger, naming: Naming, plan: Plan, sink: Sink) -> None:
    """Write each sub-run's layout if it has changed: the user's own, and then the band charts."""
    banded = index.is_kind(series.SCALARS) & (index.lanes() != SOLO) & (index.tops() != ALWAYS)
    bands: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for number in np.unique(index.rows.series[banded]).tolist():
        tags = tuple(naming.tags[output] for output in plan.reductions[:, number])
        bands[index.catalog.series[number].sub_run].append(tags)
    own = {
        index.catalog.series[number].sub_run: number
        for number in np.unique(index.rows.series[index.is_kind(series.LAYOUT)]).tolist()
    }
    for run in sorted({*bands, *own}):
        counts = index.rows.count[index.rows.series == own.get(run, -1)]
        inputs = zlib.crc32(repr((sorted(bands[run]), int(counts.sum()))).encode())
        key = f"layout {run}"
        if ledger.digests.get(key) == inputs:
            continue
        layout = layout_pb2.Layout()
        if run in own and (chosen := _chosen(index, own[run])):
            with contextlib.suppress(DecodeError):
                layout.ParseFromString(b"".join(chosen[1].tensor.string_val[:1]))
        _add_bands(layout, bands[run])
        wall_time = max(source.header.started for source in index.sources) or float(
            index.rows.last_time.max()
        )
        if key in ledger.digests or ledger.inherited:
            sink(run, render.rewind(wall_time, 0))
        value = render.string_value(LAYOUT_TAG, series.LAYOUT, layout.SerializeToString())
        sink(run, events.value_record(wall_time, 0, value.SerializeToString()))
        ledger.digests[key] = inputs


def _add_bands(layout: Any, bands: list[tuple[str, ...]]) -> None:
    categories = {}
    for value, lower, upper in sorted(bands, key=lambda tags: (names.natural_key(tags[0]), tags)):
        group = value.partition("/")[0]
        if group not in categories:
            categories[group] = layout.category.add(title=f"{group} across ranks")
        chart = categories[group].chart.add(title=value)
        chart.margin.series.add(value=value, lower=lower, upper=upper)
