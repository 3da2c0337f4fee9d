"""Cut console output into the lines that a terminal would be left showing."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

from tbmux._format.text import without_escapes

_MAX_LINE = 2**16
_BREAKS = re.compile(r"(\n|\r|\x1b\[A)")


class LineCutter:
    """Takes text or bytes in any pieces. A progress bar comes out once, in its last state.

    It runs in the recorder's store thread, so that a `print` takes no lock of ours.
    """

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._current = self._overwritten = ""

    def cut(self, writes: Iterable[tuple[float, str | bytes]]) -> Iterator[tuple[float, str]]:
        """Take the next writes and their times, and yield the lines that they end."""
        for when, output in writes:
            text = output if isinstance(output, str) else self._decoder.decode(output)
            is_one_line = text[-1:] == "\n" and text[:-1].isprintable()
            if not is_one_line or self._current or self._overwritten:
                yield from zip(itertools.repeat(when), self._feed(text))
            elif line := text.rstrip():
                yield when, line

    def _feed(self, text: str) -> list[str]:
        finished = []
        for piece in _BREAKS.split(text):
            if piece == "\r":
                self._current, self._overwritten = "", self._shown()
            elif piece == "\x1b[A":  # a nested bar has drawn itself, and goes back up
                self._current = self._overwritten = ""
            elif piece != "\n":
                self._current += piece
            if piece == "\n" or len(self._current) > _MAX_LINE:
                finished.append(self._shown())
                self._current = self._overwritten = ""
        return list(filter(None, finished))

    def _shown(self) -> str:
        return without_escapes(self._current).rstrip() or self._overwritten
