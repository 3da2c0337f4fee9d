"""Save an index whole or as its changes, and put it together again."""

from collections.abc import Sequence

import msgspec

from tbmux._format import packing
from tbmux._format.table import Columns
from tbmux._reader.files.sources import Source
from tbmux._reader.index.index import Index, Unsaved
from tbmux._reader.index.order import Order, Places
from tbmux._reader.index.seek import Span
from tbmux._reader.index.segments import Preemptions, Segments
from tbmux._reader.model.series import Series


class _Changes(msgspec.Struct, forbid_unknown_fields=True):
    """What an index has gained. If it was empty, that is the whole of it."""

    series: list[Series]
    timers: set[int]
    described: dict[int, bytes]
    sources: dict[int, Source]
    """Each with only those of its files that have changed."""
    segments: Columns
    preemptions: dict[int, Preemptions]
    listed: Columns
    spans: list[Span | int]
    """A number stands for the span that had this place before."""
    places: Columns
    order: tuple[list[tuple[int, int]], list[tuple[int, int]]] | None
    """The successions and rivals of a new order. Then `places` is whole, too."""


def whole(index: Index) -> bytes:
    """Return the whole index."""
    sources = dict(enumerate(index.sources))
    segments = index.segments.columns(saved_only=True)
    return _pack(index, Unsaved(Index()), sources, segments, index.preemptions)


def changes(index: Index) -> bytes:
    """Return what has changed since the index was saved."""
    sources: dict[int, Source] = {}
    for file in sorted(index.unsaved.files, key=lambda file: (file.source, file.part)):
        if file.source not in sources:
            sources[file.source] = msgspec.structs.replace(index.sources[file.source], files=[])
        sources[file.source].files.append(file)
    segments = index.segments.columns(index.changed_rows(), saved_only=True)
    preemptions = {key: index.preemptions[key] for key in index.unsaved.preemptions}
    return _pack(index, index.unsaved, sources, segments, preemptions)


def _pack(
    index: Index,
    since: Unsaved,
    sources: dict[int, Source],
    segments: Columns,
    preemptions: dict[int, Preemptions],
) -> bytes:
    catalog, order, places = index.catalog, index.order, {s: n for n, s in enumerate(since.spans)}
    same_order = order is since.order
    return packing.pack(
        _Changes(
            series=catalog.series[since.series_count :],
            timers=catalog.timers,
            described=dict([*catalog.described.items()][since.described_count :]),
            sources=sources,
            segments=segments,
            preemptions=preemptions,
            listed=index.listed.columns(slice(since.listed_count, None)),
            spans=[places.get(span, span) for span in index.spans],
            places=order.places.columns(slice(since.source_count if same_order else 0, None)),
            order=None if same_order else (order.successions, order.rivals),
        )
    )


def restore(saved: Sequence[bytes]) -> Index:
    """Return the index that a whole one and the changes after it make. Raises ValueError."""
    index, segments = Index(), []
    sources: dict[int, Source] = {}
    for entry in (packing.unpack(data, _Changes) for data in saved):
        for series in entry.series:
            index.catalog.number(series)
        index.catalog.timers = entry.timers
        index.catalog.described |= entry.described
        for number in entry.sources.keys() & sources.keys():
            _keep_other_files(entry.sources[number], sources[number])
        sources |= entry.sources
        segments.append(entry.segments)
        index.preemptions |= entry.preemptions
        index.listed.append(entry.listed)
        index.spans = [index.spans[span] if isinstance(span, int) else span for span in entry.spans]
        if entry.order:
            index.order = Order(Places(entry.places), *entry.order)
        elif len(entry.places["source"]):
            index.order.places.update(entry.places)
    index.sources += (sources[number] for number in range(len(sources)))
    index.segments = Segments.replay(segments) if segments else index.segments
    index.mark_superseded()
    index.unsaved = Unsaved(index)
    return index


def _keep_other_files(new: Source, old: Source) -> None:
    for file in new.files:
        at = old.index_of(file.part)
        old.files[at : at + (old.file(file.part) is not None)] = [file]
    new.files = old.files
