"""Take points that are already published out of TensorBoard, by appending to the stream.

The stream begins with `brain.Event:1`. Under that version both of TensorBoard's loaders drop a
tag's points from step s on when they meet `rewind(s)` and then an event of that tag at s. If that
event has only the tag and no value, the points are *cut*.
"""

import time
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from tbmux._format import events, wire
from tbmux._format.arrays import Array
from tbmux._merge.draft import Draft
from tbmux._reader.model.points import NEVER

_REWIND_ONLY = NEVER - 1
"""In place of a step: the tag's first point needs a rewind, but there is nothing to cut."""


def rewind(wall_time: float, step: int) -> bytes:
    """Return the record that lets the next one replace its tags' points from `step` on."""
    return events.summary_record(wall_time, step + 1, b"")


def standstill(wall_time: float, step: int) -> bytes:
    """Return the record that lets the next one add to its tags' points at `step`."""
    return events.summary_record(wall_time, step, b"")


def cut(step: int, tags: Iterable[str]) -> bytes:
    """Return records that drop some tags' points from `step` on. See `Kind.can_be_cut`."""
    values = (
        wire.delimited(events.VALUE, wire.delimited(events.TAG, events.utf8(t))) for t in tags
    )
    return rewind(time.time(), step) + events.summary_record(time.time(), step, b"".join(values))


class Rewinds:
    """Knows, through one pass, from which step TensorBoard still has to drop each output."""

    def __init__(self, draft: Draft) -> None:
        outputs, replaced_from = draft.outputs, draft.work.replaced_from
        self._outputs, self._naming, self._batch = outputs, draft.naming, draft.batch
        self._can_be_cut = draft.indexer.catalog.where(outputs.series, lambda s: s.kind.can_be_cut)
        self._is_news = replaced_from != NEVER
        self._drop_from = np.minimum(outputs.stale_from, replaced_from)
        if draft.state.generation.inherited:
            self._drop_from[~outputs.has_appeared()] = _REWIND_ONLY
        in_side_files = draft.indexer.catalog.where(outputs.series, lambda s: s.kind.in_side_files)
        self._drop_from[in_side_files | ~outputs.is_shown()] = NEVER

    def inherit(self, steps: dict[int, int]) -> None:
        """Note that an earlier generation has published some outputs' tags, each from a step on."""
        self._drop_from[list(steps)] = list(steps.values())

    def first_values(self, output: Array, step: Array) -> tuple[Array, Array]:
        """Among scalars that are about to be written, find each one that has to drop others.

        Returns their indices: those that do it with a rewind, and those that come too late for
        that, and need `cut_before`.
        """
        waiting = self._drop_from != NEVER
        flagged = np.flatnonzero(waiting[output]) if waiting.any() else np.zeros(0, np.int64)
        outputs, first = np.unique(output[flagged], return_index=True)
        too_late = self._drop_from[outputs] < step[flagged[first]]
        self._drop_from[outputs[~too_late]] = NEVER
        return flagged[first[~too_late]], flagged[first[too_late]]

    def spare(self, output: int, step: int) -> bool:
        """Let an output keep its last item, at `step`, unless more than that has to be dropped."""
        if self._drop_from[output] != step:
            return False
        self._drop_from[output] = NEVER
        return True

    def needs_rewind(self, output: int, step: int) -> bool:
        """Prepare for a clip, an image or the like, and tell whether a rewind must go before it."""
        drop_from = self._drop_from[output]
        if step <= drop_from:
            self._drop_from[output] = NEVER
        elif self._can_be_cut[output]:
            self.cut_before([output])
            return False
        return bool(drop_from != NEVER)

    def cut_before(self, outputs: list[int]) -> None:
        """Cut the replaced points of some outputs now."""
        tags = defaultdict(list)
        for output in outputs:
            key = self._outputs.key(output)
            place = self._naming.catalog.series[key.series].sub_run, int(self._drop_from[output])
            tags[place].append(self._naming.tag(key))
        for (sub_run, step), group in tags.items():
            self._batch.write(sub_run, cut(step, group))
        self._drop_from[outputs] = NEVER

    def finish(self) -> Array:
        """Cut what no new point has replaced, where that can be done. Returns `stale_from`."""
        left = (self._drop_from < _REWIND_ONLY) & self._outputs.has_appeared()
        stale_from = np.where(left, self._drop_from, NEVER)
        cuts = left & self._is_news & self._can_be_cut
        self.cut_before(np.flatnonzero(cuts).tolist())
        # A tag that has lost all its points lingers as an empty card.
        stale_from[cuts & ~self._outputs.is_empty()] = NEVER
        return stale_from
