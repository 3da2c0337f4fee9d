"""Printed lines."""

import time

from tbmux._format import events
from tbmux._format.notes import Line

_BLOCK_LINES, _BLOCK_CHARACTERS, _BLOCK_SECONDS = 200, 2**15, 60


class LineEncoder:
    """Groups printed lines into the blocks that TensorBoard's Text tab shows.

    A block's step is the Unix time at which it began, so that a resumed job's blocks follow the
    earlier ones. Each record adds lines to one block.
    """

    def __init__(self) -> None:
        self._step = self._lines = self._characters = 0

    def encode(self, lines: list[Line]) -> bytes:
        """Return the records for some lines."""
        blocks: dict[int, list[Line]] = {}
        now = int(time.time())
        for line in lines:
            full = self._lines >= _BLOCK_LINES or self._characters >= _BLOCK_CHARACTERS
            if full or now - self._step >= _BLOCK_SECONDS:
                self._step, self._lines, self._characters = max(self._step + 1, now), 0, 0
            self._lines += 1
            self._characters += len(line.text)
            blocks.setdefault(self._step, []).append(line)
        return b"".join(
            events.note_record(block[0].time, {"lines": block}, step)
            for step, block in blocks.items()
        )
