"""How tbmux warns: through the `tbmux` logger, and about each thing once."""

import contextlib
import logging
from collections.abc import Callable, Iterable

log = logging.getLogger("tbmux")

_MAX_TAGS = 5


def warn(message: str) -> None:
    """Tell the user. Unlike `warnings.warn`, this cannot be turned into an exception."""
    # A handler can fail, as when a signal handler warns in the middle of a write to stderr.
    with contextlib.suppress(Exception):
        log.warning("tbmux: %s", message)


def about_files(faults: Iterable[tuple[str, str]]) -> list[str]:
    """Word one warning for each fault, given the path of each file and what is wrong with it."""
    paths: dict[str, list[str]] = {}
    for path, fault in faults:
        paths.setdefault(fault, []).append(path)
    return [
        f"{first} {fault}" + (f" The same goes for {len(more):,} more." if more else "")
        for fault, (first, *more) in paths.items()
    ]


class Warnings:
    """Remembers what has been said. It takes no lock, so any code at any time may use it."""

    def __init__(self, say: Callable[[str], None] = warn) -> None:
        self._say = say
        self._said: dict[str, dict[str, object]] = {}

    def once(self, message: str, *, topic: str | None = None, tag: str = "") -> None:
        """Warn, unless that has been done for this topic, which by default is the message.

        A topic that concerns a `tag` is raised once for each of its first five tags. So a job
        with a tag for each utterance hears of five clipped clips, and not of ten thousand.
        """
        tags, first = self._said.setdefault(topic or message, {}), object()
        if len(tags) < _MAX_TAGS and tags.setdefault(tag, first) is first:
            self._say(message + " Further tags are not named." * (len(tags) == _MAX_TAGS))


warn_once = Warnings().once
"""Warn once in this process."""
