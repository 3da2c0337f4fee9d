"""Which writers of a run are open: each keeps a marker file, and touches it now and then.

This lets a closing writer learn whether it is the last from one listing, however many ranks
there are.
"""

import contextlib
import secrets
import time

from tbmux._format import names
from tbmux._storage import local, processes

SILENT_SECONDS = 25.0
"""A process that cannot be asked, as on another machine, counts as dead after this silence."""


class Marker:
    """The mark of one open writer."""

    def __init__(self, run: str, name: str | None = None) -> None:
        self._run, self.name = run, name or f"{secrets.token_hex(4)}.{processes.token()}"
        self.path = f"{run}/{names.OPEN_WRITERS}/{self.name}"

    def refresh(self) -> None:
        """Create the marker, or show that its writer is still there."""
        try:
            local.touch(self.path)
        except FileNotFoundError:
            local.make_inside(self._run, names.OPEN_WRITERS)
            local.create(self.path, b"")

    def remove(self) -> None:
        """Take the marker away."""
        local.remove(self.path)


class Watcher:
    """Looks at a run's markers."""

    def __init__(self, run: str, *, patient: bool = False) -> None:
        """A patient watcher judges silence on its own clock, and so needs to keep watching."""
        self._directory = f"{run}/{names.OPEN_WRITERS}"
        self._patient = patient
        self._heard: dict[str, tuple[float, float]] = {}
        self.seen: list[str] = []
        """The markers of the latest look that found any."""

    def anyone_open(self, besides: str | None = None) -> bool:
        """Tell whether any live process, `besides` one, has a writer open. Clears dead ones."""
        markers = [n for n in local.names(self._directory) if n.partition(".")[2] != besides]
        self.seen = markers or self.seen
        if self._patient:
            now = time.monotonic()
            self._heard = {name: self._heard.get(name, (0.0, now)) for name in markers}
        for name in markers:
            if self._is_alive(name):
                return True
            with contextlib.suppress(OSError):
                local.remove(f"{self._directory}/{name}")
        return False

    def _is_alive(self, name: str) -> bool:
        alive = processes.is_alive(name.partition(".")[2])
        if alive is not None:
            return alive
        entry = local.stat(f"{self._directory}/{name}")
        if entry is None:
            return False
        if not self._patient:
            return time.time() - entry.mtime < SILENT_SECONDS
        mtime, since = self._heard[name]
        if mtime != entry.mtime:
            since = time.monotonic() if mtime else since
            self._heard[name] = entry.mtime, since
        return time.monotonic() - since < SILENT_SECONDS
