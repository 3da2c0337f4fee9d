"""Write all but scalars: clips, images, histograms, text and the like, one step at a time.

By default each rank's item goes to an output of its own. Under plain tags the ranks' items of a
step meet. Say ranks 0 to 3 log the clips A, B, A and B. The reduction, `T`, shows A. Rank 1's extra
output, `T/rank1`, shows B. The others are left out. Had they logged histograms, all four would
have been pooled in `T`.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as _checksum

from tbmux._format import events
from tbmux._kinds.kind import Kind
from tbmux._merge.draft import Draft
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.outputs import Role
from tbmux._merge.pieces import Place
from tbmux._merge.rewinds import Rewinds, rewind, standstill
from tbmux._reader.files.items import Item
from tbmux._reader.model.points import NEVER, Points

_MAX_EVENT_BYTES = 2**26


class _Shown(NamedTuple):
    """What becomes one event of the stream."""

    place: int
    """The index of its first item among the points of the step: 0 for the lowest rank's."""
    items: list[Item]
    summands: list[Any]
    """What is added up, if the items are pooled. Then `items` has only the first of them."""


def _distinct(kind: Kind, count: int, read: Callable[[int], Item]) -> Iterator[_Shown]:
    """Pool the ranks' items of one step, or else leave out those that a lower rank has too.

    Ten thousand ranks' images would not fit in memory, so one is read again to be compared.
    """
    pools: dict[Hashable, _Shown] = {}
    seen: dict[int, list[int]] = defaultdict(list)
    content_at = functools.lru_cache(4)(lambda place: kind.content(read(place)))
    for place in range(count):
        item = read(place)
        if summand := kind.summand(item):
            pools.setdefault(summand.pool, _Shown(place, [item], [])).summands.append(summand.data)
            continue
        content = kind.content(item) if count > 1 else b""
        alike = seen[_checksum(content)]
        if all(content_at(earlier) != content for earlier in alike):
            alike.append(place)
            yield _Shown(place, [item], [])
    yield from pools.values()


class ItemWriter:
    """Writes one pass's items, and notes in the draft what it has written."""

    def __init__(self, draft: Draft, rewinds: Rewinds, embeddings: Embeddings) -> None:
        self._draft, self._rewinds, self._embeddings = draft, rewinds, embeddings
        self._outputs, self._selection = draft.outputs, draft.work.selection
        self._keeps_repeats = self._selection.keeps_repeats()

    def add(self, sub_run: str, output: int, points: Points) -> None:
        """Write an output's points of one step: one rank's or, for a reduction, those of all."""
        if self._keeps_repeats[points.segment[0]]:
            repeats = int((points.segment == points.segment[0]).sum())
            if repeats == points.size:
                self._write_repeats(sub_run, output, points)
                return
            points = points.take(slice(repeats - 1, None))  # only the last meets the ranks' items
        segments, positions = points.segment.tolist(), points.position.tolist()
        series, role, _ = self._outputs.key(output)

        def read(place: int) -> Item:
            return self._selection.item(segments[place], positions[place])

        if role != Role.REDUCED:
            self._write(sub_run, output, points, _Shown(0, [*map(read, range(points.size))], []))
            return
        ranks = self._selection.rank[points.segment]
        extras = self._outputs.rows(np.full(points.size, series), Role.EXTRA, ranks)
        for shown in _distinct(self._selection.series[series].kind, points.size, read):
            self._write(sub_run, int(extras[shown.place]) if shown.place else output, points, shown)

    def _ends_at(self, output: int, step: int) -> bool:
        """Tell whether an output's last item before this pass is at a step, and none is stale."""
        is_stale = self._outputs.stale_from[output] != NEVER
        return bool(step == self._draft.before.last_step[output] and not is_stale)

    def _write_repeats(self, sub_run: str, output: int, points: Points) -> None:
        """Write what one process has logged at one step, and leave those items that are there.

        An image that is logged with no step after each epoch would else be written again each time.
        """
        outputs, segment, step = self._outputs, int(points.segment[0]), int(points.step[0])
        source, positions = int(self._selection.segments.source[segment]), points.position.tolist()
        names, start = [_checksum(b"%d %d" % (source, at)) for at in positions], 0
        is_last = self._ends_at(output, step)
        if is_last and outputs.last_checksum[output] in names and self._rewinds.spare(output, step):
            start = names.index(outputs.last_checksum[output]) + 1
            outputs.first_step[output] = min(outputs.first_step[output], step)
            outputs.last_step[output] = step
            self._draft.batch.write(sub_run, standstill(float(points.wall_time[-1]), step))
            # One step's repeats are then in several events, of which some tools keep the last.
            self._draft.published.has_late_corrections |= start < points.size
        items, size = [], 0
        for place in range(start, points.size):
            items.append(self._selection.item(segment, positions[place]))
            size += len(items[-1].payload)
            if size > _MAX_EVENT_BYTES or place == points.size - 1:
                self._write(sub_run, output, points, _Shown(place, items, []))
                items, size = [], 0
        outputs.last_checksum[output] = names[-1]

    def _write(self, sub_run: str, output: int, points: Points, shown: _Shown) -> None:
        place, items, summands = shown
        step, wall_time = int(points.step[place]), float(points.wall_time[place])
        draft, outputs, key = self._draft, self._outputs, self._outputs.key(output)
        kind, tag = self._selection.series[key.series].kind, draft.naming.tag(key)
        outputs.first_step[output] = min(outputs.first_step[output], step)
        outputs.last_step[output] = max(outputs.last_step[output], step)
        if kind.in_side_files:
            self._embeddings.add(key, sub_run, tag, step, items[0].value)
            return
        rename = functools.partial(draft.naming.rename, kind=kind, role=key.role, rank=key.rank)
        if summands:
            values = [kind.pooled_value(items[0], summands, tag, rename)]
        elif kind.keeps_all:
            values = [kind.shown_value(items, tag, rename)]
        else:
            values = [kind.shown_value([item], tag, rename) for item in items]
        record = events.values_record(wall_time, step, values)

        # A late rank often leaves the others' latest items as they were. Those need no rewriting.
        checksum = int.from_bytes(record[-4:], "little")
        is_there = self._ends_at(output, step) and checksum == outputs.last_checksum[output]
        outputs.last_checksum[output] = checksum
        if is_there and self._rewinds.spare(output, step):
            return
        if self._rewinds.needs_rewind(output, step):
            draft.batch.write(sub_run, rewind(wall_time, step))
        if items[-1].payload.endswith(copied := values[-1][-1]):
            draft.batch.write_copy(sub_run, record, copied, Place(*items[-1].end()))
        else:
            draft.batch.write(sub_run, record)
        if kind.keeps_all:
            if step > draft.work.complete_blocks[output]:
                draft.provisional_line_bytes += len(record)
        elif step <= draft.before.last_step[output] and not self._keeps_repeats[points.segment[0]]:
            draft.published.rewritten_bytes += len(record)
            if key.role in (Role.REDUCED, Role.EXTRA):
                draft.corrected[key.series] += 1
