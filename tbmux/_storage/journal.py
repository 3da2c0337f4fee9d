"""The merge's state file: the whole state, followed by what each pass has changed.

So a pass saves only what is new. An entry counts once all its bytes are there, which makes adding
one a commit. When the changes have piled up, the file begins again with the whole state.

It is only a cache. One that is damaged, or from another version, reads as no file at all.
"""

import itertools
import os
import secrets
from typing import NamedTuple

from tbmux._format import frames, names
from tbmux._storage import local

_MAGIC = b"tbmux state 5\n"
_HEADING_BYTES = len(_MAGIC) + 16
_MAX_ENTRIES = 100
_MIN_BYTES = 2**20


class Commit(NamedTuple):
    """One entry of the file. Its two halves are saved together, so they always agree."""

    read: bytes
    """The reader's index."""
    published: bytes
    """The state of the streams."""

    def records(self) -> bytes:
        """Return it as it is in the file."""
        return frames.frame(self.read) + frames.frame(self.published)


class Journal:
    """One process's view of a run's state file. Write only under the merge's lock."""

    def __init__(self, run: str) -> None:
        self._run, self._path = run, f"{run}/{names.STATE_FILE}"
        self._seen: tuple[bytes, int] | None = None  # its heading, which is random, and its size
        self._sizes: list[int] = []  # of the entries

    def is_current(self) -> bool:
        """Tell whether the file is as this object last read or wrote it."""
        try:
            entry, heading = local.peek(self._path, 0, _HEADING_BYTES)
        except (FileNotFoundError, NotADirectoryError):
            return self._seen == (b"", 0)
        return self._seen == (heading, entry.size)

    def await_latest(self) -> None:
        """Wait until this host sees what the lock's last owner has committed."""
        size = local.await_latest(self._path)
        if self._seen and size not in (None, self._seen[1]):
            self.forget()  # now, since the next look may be answered from a cache again

    def forget(self) -> None:
        """Make `is_current` say no."""
        self._seen = None

    def read(self) -> list[Commit]:
        """Return the entries that are whole."""
        content = local.read_all(self._path) or b""
        body = content[_HEADING_BYTES:] if content.startswith(_MAGIC) else b""
        bounds = itertools.pairwise(frames.intact_records(body).tolist())
        halves = [body[start + frames.HEAD : end - frames.TAIL] for start, end in bounds]
        entries = list(map(Commit, halves[0::2], halves[1::2]))
        self._seen = content[:_HEADING_BYTES], len(content)
        self._sizes = [sum(map(len, e)) + 2 * (frames.HEAD + frames.TAIL) for e in entries]
        return entries

    def can_append(self) -> bool:
        """Tell whether the next entry may hold just the changes."""
        size = _HEADING_BYTES + sum(self._sizes)
        return (
            0 < len(self._sizes) < _MAX_ENTRIES
            and size < max(4 * self._sizes[0], _MIN_BYTES)
            and self._seen is not None
            and self._seen[1] == size  # or else the last entry was cut off
            and os.access(self._path, os.W_OK)
        )

    def append(self, changes: Commit) -> None:
        """Commit an entry."""
        heading, size = self._seen or (b"", 0)
        data, self._seen = changes.records(), None
        local.write_at(self._path, size, data)
        local.sync(self._path)
        self._seen, self._sizes = (heading, size + len(data)), [*self._sizes, len(data)]

    def replace(self, whole: Commit) -> None:
        """Commit an entry that holds the whole state, in a new file."""
        heading = _MAGIC + secrets.token_bytes(_HEADING_BYTES - len(_MAGIC))
        data, self._seen = whole.records(), None
        local.replace_in_run(self._run, names.STATE_FILE, heading + data)
        local.share(self._path)  # a colleague's merger has to touch it
        self._seen, self._sizes = (heading, len(heading) + len(data)), [len(data)]

    def remove(self) -> None:
        """Delete the file."""
        self._seen = None
        local.remove(self._path)
