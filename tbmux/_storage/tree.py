"""Follow which files a directory tree holds, without listing all of it each time."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tbmux._storage import Entry, Listing, is_url, listing, local

_SECONDS_PER_NAME, _MIN_SECONDS, _MAX_SECONDS = 0.001, 0.25, 60.0


class Change(NamedTuple):
    """How one directory's files differ from before."""

    directory: str
    files: dict[str, Entry | None]
    """All that it has now."""
    removed: set[str]


class _Known(NamedTuple):
    version: object
    listing: Listing
    trusted_until: float


class Tree:
    """The directories under `root` that `enter` accepts.

    A directory is listed again when its time of change moves. That time is coarse, and object
    stores have none, so it is also listed after a while: a second for each thousand names, and
    at most a minute. A small directory is listed every time.
    """

    def __init__(self, root: str, enter: Callable[[str], bool]) -> None:
        self._root, self._enter = root, enter
        self._known: dict[str, _Known] = {}
        self.forbidden: list[str] = []
        """The directories that could not be read in the latest refresh."""

    def directories(self) -> Iterator[str]:
        """Yield every directory that was seen, entered or not."""
        for known in self._known.values():
            yield from known.listing.directories

    def refresh(self, *, thorough: bool) -> list[Change]:
        """Look again, at every directory if `thorough`. If this raises, nothing has changed."""
        old, new, self.forbidden = self._known, {}, []
        pending, seen = [self._root], set()
        while pending:
            directory = pending.pop()
            try:
                version = None if is_url(directory) else local.version(directory)
                if version and version[:2] in seen:  # through a link
                    continue
                seen.add(version and version[:2])
                new[directory] = _look(directory, version, None if thorough else old.get(directory))
            except OSError as error:
                if directory == self._root or not local.is_out_of_reach(error):
                    raise
                self.forbidden.append(directory)
            else:
                pending += filter(self._enter, new[directory].listing.directories)
        self._known, changes = new, []
        for directory in {**old, **new}:
            was, now = (k[directory].listing.files if directory in k else {} for k in (old, new))
            if was is not now and was != now:
                changes.append(Change(directory, now, was.keys() - now.keys()))
        return changes


def _look(directory: str, version: object, known: _Known | None) -> _Known:
    now = time.monotonic()
    if known and known.version == version and now < known.trusted_until:
        return known
    found = listing(directory)
    seconds = min(_SECONDS_PER_NAME * (len(found.files) + len(found.directories)), _MAX_SECONDS)
    return _Known(version, found, now + seconds * (seconds >= _MIN_SECONDS))
