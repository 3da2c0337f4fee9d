"""Printed lines."""

import heapq
import itertools
import time
from collections.abc import Iterable, Sequence

import msgspec

from tbmux._format import events, frames, wire
from tbmux._format.notes import Line, LineFields
from tbmux._format.text import prefixed, printable
from tbmux._kinds.kind import ItemLike, Kind, Rename, Summand

BLOCK_SECONDS = 60
TAG = "logs/text_summary"

_BLOCK_LINES, _BLOCK_CHARACTERS = 200, 2**15


class _Lines(Kind):
    """They are shown as text, a block to a step. A resume keeps what earlier launches printed."""

    def shown_value(self, items: Sequence[ItemLike], tag: str, rename: Rename) -> list[bytes]:  # noqa: ARG002
        return _block(tag, [(line, None) for item in items for line in item.note["lines"]])

    def summand(self, item: ItemLike) -> Summand:
        return Summand((item.rank, item.note["lines"]))

    def pooled_value(
        self,
        first: ItemLike,  # noqa: ARG002
        summands: Sequence[tuple[int | None, list[Line]]],
        tag: str,
        rename: Rename,  # noqa: ARG002
    ) -> list[bytes]:
        """Put the ranks' lines in the order of time, and say whose each is."""
        of_ranks = (
            [(line, rank) for _, lines in own for line in lines]
            for rank, own in itertools.groupby(summands, lambda summand: summand[0])
        )
        return _block(tag, heapq.merge(*of_ranks, key=lambda pair: pair[0].time))


def _block(tag: str, lines: Iterable[tuple[Line, int | None]]) -> list[bytes]:
    # In UTC, so that the text does not depend on where the merge runs.
    text = printable("\n".join(prefixed(line, rank, utc=True) for line, rank in lines))
    indented = "    " + text.replace("\n", "\n    ")  # Markdown leaves that alone
    return [events.string_value(tag, "text", events.utf8(indented))]


LINES = _Lines("tbmux_lines", counted_as=None, replaceable=False, keeps_all=True)


class LineEncoder:
    """Groups printed lines into the blocks that TensorBoard's Text tab shows.

    A block's step is the Unix time at which it began, so that a resumed job's blocks follow the
    earlier ones. Each record adds lines to one block.
    """

    def __init__(self) -> None:
        self._step = self._lines = self._characters = 0

    def encode(self, lines: Sequence[LineFields]) -> bytes:
        """Return the records for some lines."""
        blocks: dict[int, list[LineFields]] = {}
        now = int(time.time())
        for line in lines:
            full = self._lines >= _BLOCK_LINES or self._characters >= _BLOCK_CHARACTERS
            if full or now - self._step >= BLOCK_SECONDS:
                self._step, self._lines, self._characters = max(self._step + 1, now), 0, 0
            self._lines += 1
            self._characters += len(line[3])
            blocks.setdefault(self._step, []).append(line)
        return b"".join(itertools.starmap(_record, blocks.items()))


def _record(step: int, lines: Sequence[LineFields]) -> bytes:
    try:
        note = msgspec.json.encode({"lines": lines})  # several times as fast as `json`
    except (UnicodeEncodeError, TypeError):  # a lone surrogate, or a subclass of `str`
        return events.note_record(lines[0][0], {"lines": lines}, step)
    return frames.frame(events.stamp(lines[0][0], step), wire.delimited(events.NOTE, note))
