"""Open a run for a report. Nothing is written, so a read-only run or a URL will do."""

import contextlib
import os
from collections.abc import Iterator

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._store import checkpoint, discover
from tbmux._store.index import Index, StaleError
from tbmux._store.inventory import Inventory
from tbmux._store.options import Options
from tbmux._store.scan import Scanner

_MAX_LISTED = 5


@contextlib.contextmanager
def readable(path: str) -> Iterator[None]:
    """Turn trouble with storage into an error for the user."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TbmuxError(f"cannot go on with {path}: {error}.") from error


class Reading:
    """A run's index. It begins where the last merge left off, if there was one."""

    def __init__(self, run: str | os.PathLike[str]) -> None:
        if not os.fspath(run):
            raise TbmuxError(
                "the path is empty. Name the directory that the SummaryWriter was given."
            )
        self.run = storage.locate(run)
        self._scanner: Scanner | None = None
        self.problems: list[str] = []

    def refresh(self, *, patient: bool = False) -> Index:
        """Read what is new. Raises TbmuxError if the run has nothing to read."""
        with readable(self.run):
            if self._scanner is None:
                inventory = self._take_inventory()
                if not inventory.inputs:
                    self.run = self._only_run_inside()
                    inventory = self._take_inventory()
                saved = None if storage.is_url(self.run) else checkpoint.load(self.run)
                self._scanner = Scanner(saved.index if saved else Index(), inventory)
            try:
                self._scanner.refresh(patient=patient)
            except StaleError:
                self._scanner = Scanner(Index(), self._scanner.inventory)
                self._scanner.refresh(patient=patient)
        self.problems = self._scanner.problems()
        if not self._scanner.index.sources:
            raise TbmuxError("\n".join([*self.problems, f"{self.run} has no readable rank file."]))
        return self._scanner.index

    def _take_inventory(self) -> Inventory:
        options = Options() if storage.is_url(self.run) else Options.load(self.run)
        inventory = Inventory(self.run, options)
        inventory.refresh(thorough=True)
        return inventory

    def _only_run_inside(self) -> str:
        found = discover.find_runs(self.run)
        if len(found.runs) == 1:
            return found.runs[0]
        if found.runs:
            listed = ", ".join(found.runs[:_MAX_LISTED]) + ", ..." * (len(found.runs) > _MAX_LISTED)
            raise TbmuxError(f"{self.run} holds {len(found.runs)} runs. Name one of them: {listed}")
        if found.has_stock_files:
            raise TbmuxError(
                f"{self.run} holds only other writers' event files. Merge them first with "
                "`tbmux merge PATH... --out DIR`, and then name DIR."
            )
        raise TbmuxError(discover.nothing_in(self.run))
