"""Take over the index that the first release saved."""

import base64
import os
from typing import Any

import msgspec

from tbmux._format import first_state
from tbmux._format.arrays import pair
from tbmux._format.notes import Header
from tbmux._store import launches, seek
from tbmux._store.index import Index, Unsaved
from tbmux._store.segments import Preemptions, Segments
from tbmux._store.series import Series
from tbmux._store.sources import File, Hole, Source

_RENAMED = {
    "low": "min_step",
    "last": "last_step",
    "ceiling": "replaced_from",
    "cut_position": "preempted_at",
    "bad_step": "nonfinite_step",
    "bad_time": "nonfinite_time",
}
_DROPPED = {"changed", "fresh_low", "fresh_position", "settled_last"}


def upgraded_index(content: bytes) -> Index:
    """Return the index in the first release's state file. Raises ValueError if it is damaged."""
    index = Index()
    with first_state.opened(content) as (saved, arrays):
        for series in saved["series"]:
            index.catalog.number(Series(*series))
        index.catalog.timers = set(saved["timers"])
        index.catalog.described = {n: base64.b64decode(text) for n, text in saved["described"]}
        index.sources += (_source(number, **old) for number, old in enumerate(saved["sources"]))
        columns = {name[5:]: array for name, array in arrays.items() if name.startswith("rows.")}
        index.segments = rows = Segments(
            {_RENAMED.get(n, n): a for n, a in columns.items() if n not in _DROPPED}
        )
        offset = 0
        for row, count in saved["cuts"]:
            key = int(pair(rows.source[row], rows.series[row]))
            index.preemptions[key] = Preemptions(*arrays["cuts"][:, offset : offset + count])
            offset += count
    if len(rows):
        everything = seek.Span(
            int(rows.count.sum()), rows.source, rows.first_position, rows.series, rows.max_step()
        )
        index.spans = [seek.joined([everything])]
    index.order = launches.order_of(index.sources)
    index.mark_superseded()
    index.unsaved = Unsaved(index)
    return index


def _source(number: int, header: Any, run: str, files: Any, metadata: Any, **rest: Any) -> Source:
    source = Source.begun_by(Header(**header), run, foreign=rest.pop("foreign"))
    source.metadata = {tag: base64.b64decode(text) for tag, text in metadata.items()}
    for file in files:
        path, holes = file.pop("path"), tuple(Hole(*hole) for hole in file.pop("holes"))
        source.files.append(File(os.fsencode(path), number, holes=holes, **file))
    return msgspec.structs.replace(source, **rest)
