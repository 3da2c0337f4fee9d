"""Write what is no scalar: clips, images, histograms, text and the like, one step at a time.

By default each rank's item goes to an output of its own. Under plain tags the ranks' items of a
step meet. Say ranks 0 to 3 log the clips A, B, A and B. The reduction shows A, rank 1's extra
output shows B, and the others are left out. Had they logged histograms, all four would have been
pooled in the reduction.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

import numpy as np
from google_crc32c import value as _checksum

from tbmux._format import events
from tbmux._kinds.kind import Kind
from tbmux._merge.embeddings import Embeddings
from tbmux._merge.naming import Naming, key_of
from tbmux._merge.plan import Work
from tbmux._merge.rewinds import Rewinds, Sink, rewind
from tbmux._merge.state import EXTRA, REDUCED
from tbmux._store import NEVER, Item, Points


def distinct(
    kind: Kind, count: int, read: Callable[[int], Item]
) -> Iterator[tuple[int, list[Item]]]:
    """Yield the items that are shown as one, behind the number of the first of them.

    Ten thousand ranks' images would not fit in memory, so one is read again to be compared.
    """
    pools: dict[Hashable, tuple[int, list[Item]]] = {}
    seen: dict[int, list[int]] = defaultdict(list)
    content_of = functools.lru_cache(4)(lambda number: kind.content(read(number)))
    for number in range(count):
        item = read(number)
        if count == 1:
            yield number, [item]
        elif (pool := kind.pool(item)) is not None:
            pools.setdefault(pool, (number, []))[1].append(item)
        else:
            content = kind.content(item)
            alike = seen[_checksum(content)]
            if all(content_of(earlier) != content for earlier in alike):
                alike.append(number)
                yield number, [item]
    yield from pools.values()


class ItemWriter:
    """Writes one pass's items, and notes in the draft of the outputs what it has written."""

    def __init__(
        self, work: Work, naming: Naming, rewinds: Rewinds, embeddings: Embeddings, sink: Sink
    ) -> None:
        self._outputs, _, self._selection, self._links = work
        self._naming, self._rewinds, self._embeddings = naming, rewinds, embeddings
        self._sink, self._published_through = sink, work.outputs.last_step.copy()
        self.corrected: Counter[int] = Counter()
        """For each series, how many published items were written again because of another rank."""
        self.blocks: list[tuple[int, int, int]] = []
        """The output, the step and the size of each block of printed lines."""

    def add(self, sub_run: str, points: Points) -> None:
        """Write the points of one step, of one rank or, under plain tags, of all."""
        segments, positions = points.segment.tolist(), points.position.tolist()
        step, reduced = int(points.step[0]), int(self._links.reduced[segments[0]])
        if reduced < 0:
            items = list(map(self._selection.item, segments, positions))
            output = int(self._links.own[segments[0]])
            self._write(sub_run, output, step, float(points.wall_time[0]), items)
            return
        series = self._outputs.series[reduced]
        extras = self._outputs.find(
            np.full(points.size, series), EXTRA - self._selection.rank[points.segment]
        )
        for number, items in distinct(
            self._selection.series[series].kind,
            points.size,
            lambda number: self._selection.item(segments[number], positions[number]),
        ):
            output = int(extras[number]) if number else reduced
            self._write(sub_run, output, step, float(points.wall_time[number]), items)

    def _write(
        self, sub_run: str, output: int, step: int, wall_time: float, items: list[Item]
    ) -> None:
        outputs = self._outputs
        series, rank = int(outputs.series[output]), int(outputs.rank[output])
        kind, tag = self._selection.series[series].kind, self._naming.tag(series, rank)
        outputs.first_step[output] = min(outputs.first_step[output], step)
        outputs.last_step[output] = max(outputs.last_step[output], step)
        if kind.in_side_files:
            self._embeddings.add(key_of(series, rank), sub_run, tag, step, items[0].value)
            return
        rename = functools.partial(self._naming.rename, kind=kind, rank=rank)
        show = kind.pooled_value if rank <= REDUCED else kind.shown_value
        record = events.value_record(wall_time, step, *show(items, tag, rename))

        # A late rank often leaves the others' latest items as they were. Those need no rewriting.
        checksum = int.from_bytes(record[-4:], "little")
        is_there = (step, checksum, NEVER) == (
            self._published_through[output],
            outputs.last_checksum[output],
            outputs.stale_from[output],
        )
        outputs.last_checksum[output] = checksum
        if is_there and self._rewinds.spare(output, step):
            return
        if self._rewinds.needs_rewind(output, step):
            self._sink(sub_run, rewind(wall_time, step))
        self._sink(sub_run, record)
        if kind.keeps_all:
            self.blocks.append((output, step, len(record)))
        elif rank <= REDUCED and step <= self._published_through[output]:
            self.corrected[series] += 1
