"""When to write a new generation, if the streams hold something that appending cannot mend."""

import shutil
import time

from tbmux._backoff import Backoff
from tbmux._errors import TbmuxError
from tbmux._merge.state import StreamState
from tbmux._merge.warnings import missing_ranks
from tbmux._reader.files.sources import Source
from tbmux._reader.index.indexer import Indexer

SETTLE_SECONDS = 30.0
"""A live merge waits until nothing more has gone stale for this long. After a resume, the ranks
log their images again over several passes, and each can take the place of a stale one."""
RETRY_SECONDS = 60.0
CLEAN_BYTES = 256 * 10**6
"""A larger stream takes too long to be written again just to be rid of its corrections."""
BLOAT_BYTES = 16 * 10**6

_MAX_SETTLE_SECONDS, _MAX_RETRY_SECONDS = 600.0, 3600.0


class NoRoomError(TbmuxError):
    """The disk cannot hold a second stream."""


def check_room(indexer: Indexer, size: int, *, beside_job: bool) -> None:
    """Raise unless streams of `size` bytes fit again. Beside a job, as much more must stay free."""
    out = indexer.run
    if indexer.index.listed.is_pruned.any():  # the old streams may still have all the media
        size = min(size, sum(file.size for source in indexer.sources for file in source.files))
    needed = size * (2 if beside_job else 1)
    if (free := shutil.disk_usage(out).free) < needed:
        raise NoRoomError(
            f"{out} has to be rebuilt, which needs {needed / 1e6:,.0f} MB of free space"
            f"{' so as to leave room for the job' * beside_job}, and there are "
            f"{free / 1e6:,.0f} MB. Nothing is lost. Make room, and merge again."
        )


def is_bloated(state: StreamState) -> bool:
    """Tell whether most of the streams is media that was written again.

    A new clip at step 0 makes TensorBoard drop all later ones, so those have to follow it once
    more. A job that begins with a validation does that at each restart.
    """
    published = state.published
    return published.rewritten_bytes > max(sum(published.files.sizes.values()) / 2, BLOAT_BYTES)


def launch_to_clean_after(indexer: Indexer, state: StreamState, *, only_once: bool) -> str | None:
    """Name the launch that has just ended, if its late ranks' corrections are worth a rebuild.

    TensorBoard shows a corrected step once. Other tools that read the stream see it twice.
    """
    published = state.published
    if not published.has_late_corrections or sum(published.files.sizes.values()) > CLEAN_BYTES:
        return None
    if indexer.is_running() or indexer.gone_files() or missing_ranks(sources := indexer.sources):
        return None
    # A job that closes its writers after each epoch seems to end each time.
    latest = max(sources, key=Source.recency).header
    launch = latest.launch or latest.id
    return None if only_once and launch == state.generation.cleaned_after else launch


class Schedule:
    """Decides when a live merge tries a rebuild: once stale points have settled, or to retry."""

    def __init__(self) -> None:
        self._first: float | None = None
        self._latest = 0.0
        self.retries = Backoff(RETRY_SECONDS, _MAX_RETRY_SECONDS)

    def note(self, *, is_stale: bool, has_more: bool = False) -> None:
        """Learn whether the streams have stale points, and whether a pass has added to them."""
        now = time.monotonic()
        if not is_stale:
            self._first = None
        elif self._first is None:
            self._first = self._latest = now
        elif has_more:
            self._latest = now

    def has_settled(self) -> bool:
        """Tell whether stale points have waited long enough for others to take their place."""
        if self._first is None:
            return False
        due = min(self._latest + SETTLE_SECONDS, self._first + _MAX_SETTLE_SECONDS)
        return time.monotonic() >= due
