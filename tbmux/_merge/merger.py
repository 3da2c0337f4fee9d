"""Merge one run, as often as asked, beside any number of other mergers.

Reading needs no lock. The lock is held for one pass at a time, so a second merger never has to
hand its work over: it waits for its turn, and then publishes whatever is still missing.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from tbmux._format import names
from tbmux._merge import embeddings, publish
from tbmux._merge.generations import Predecessors
from tbmux._merge.ledger import Ledger, RebuildError
from tbmux._merge.pacing import Pacer
from tbmux._merge.passes import Generation, Pass
from tbmux._merge.plan import Pace
from tbmux._merge.summary import MergeSummary, summarise
from tbmux._storage import local
from tbmux._storage.lock import Lock
from tbmux._store import checkpoint
from tbmux._store.index import Index, StaleError
from tbmux._store.inventory import Inventory
from tbmux._store.options import Options
from tbmux._store.points import NEVER
from tbmux._store.scan import Scanner

_LOCK_POLL_SECONDS = 0.02
_SAVE_NOTES_SECONDS = 60.0

Progress = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is done, and the total. It may raise to stop."""


class Merger:
    """Keeps the merged streams in one directory current."""

    def __init__(
        self,
        out: str,
        changes: dict[str, Any] | None = None,
        *,
        rebuild: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """`changes` to the saved options, and `rebuild`, apply to the first pass that succeeds."""
        self.out = out
        self._changes, self._rebuild = changes or {}, rebuild
        self._progress: Progress = progress or (lambda *_: None)
        self._lock = Lock(f"{out}/{names.MERGE_LOCK}")
        self._options = Options()
        self._inventory = Inventory(out, self._options)
        self._stamp: bytes | None = None
        self._saved_at = time.monotonic()
        self._unsaved = False
        self._start_over()

    def _start_over(self, saved: checkpoint.Checkpoint | None = None) -> None:
        self._scanner = Scanner(saved.index if saved else Index(), self._inventory)
        self._generation: Generation | None = None
        if saved:
            self._generation = Generation(Ledger.restore(saved), saved.index.snapshot())
        self._pacer = Pacer()

    def merge(self, *, live: bool = False) -> bool:
        """Publish what is new, and tell whether there was anything to do.

        A `live` pass expects another soon, so it waits for lagging ranks and for damage to heal.
        """
        try:
            if self._changes or self._rebuild or publish.has_staged_files(self.out):
                self._stamp = None
            elif not self._catch_up(live=live, locked=False):
                return False
            self._acquire()
            with self._lock.held():
                self._merge_under_lock(live=live)
        except BaseException:
            self._stamp = None  # memory may be ahead of the disk
            raise
        return True

    def has_data(self) -> bool:
        """Tell whether the last pass found any readable input."""
        return any(not file.gone for source in self._scanner.index.sources for file in source.files)

    def problems(self) -> list[str]:
        """Return what the user should know about the inputs."""
        return self._scanner.problems()

    def summary(self) -> MergeSummary | None:
        """Describe the run as the last pass left it, or return None if it has nothing to show."""
        if self._generation is None or not self.has_data():
            return None
        index, ledger = self._scanner.index, self._generation.ledger
        problems = self.problems() + self._generation.naming(index, self._options).problems
        return summarise(self.out, index, ledger, self._inventory, problems)

    def _acquire(self) -> None:
        local.make_directories(self.out)
        local.make_inside(self.out, names.STAGING)
        while not self._lock.try_acquire():
            self._progress("Waiting for another merge", 0, 0)
            time.sleep(_LOCK_POLL_SECONDS)

    def _load(self) -> bool:
        """Adopt the saved state if it is not the one in memory, and tell whether it was not."""
        stamp = checkpoint.stamp(self.out)
        if stamp == self._stamp:
            return False
        saved = checkpoint.load(self.out)
        self._start_over(saved)
        self._stamp = saved.stamp if saved else stamp
        return True

    def _catch_up(self, *, live: bool, locked: bool) -> bool:
        """Read what is new, and tell whether a pass is called for."""
        options = dataclasses.replace(Options.load(self.out), **self._changes)
        if options != self._options:
            self._options, self._inventory, self._stamp = (
                options,
                Inventory(self.out, options),
                None,
            )
        self._load()
        if self._generation and (
            self._rebuild
            or self._generation.ledger.options != self._options.to_json()
            or not publish.is_as_published(self.out, self._generation.ledger)
        ):
            if not locked:  # another merger may be half way through a pass
                self._stamp = None
                return True
            self._start_over()
        try:
            self._unsaved |= self._scan(live=live)
        except StaleError:
            self._start_over()
            self._scan(live=live)
        if self._generation is None:
            return self.has_data()
        ledger, index = self._generation.ledger, self._scanner.index
        overdue = not live or time.monotonic() - self._saved_at > _SAVE_NOTES_SECONDS
        return (
            (self._unsaved and overdue)
            or bool((index.rows.changed_from != NEVER).any())
            or ledger.owes_reductions()
            or ledger.digests.get("projectors") != embeddings.foreign_digest(self._inventory)
        )

    def _scan(self, *, live: bool) -> bool:
        return self._scanner.refresh(
            patient=live,
            thorough=not live,
            progress=lambda done, total: self._progress("Reading", done, total),
        )

    def _merge_under_lock(self, *, live: bool) -> None:
        reloaded = self._load()
        if publish.has_staged_files(self.out):
            self._recover()
            reloaded = True
        if not reloaded or self._catch_up(live=live, locked=True):
            self._publish(live=live)
        if self.has_data():
            self._save_options()
            self._changes, self._rebuild = {}, False

    def _save_options(self) -> None:
        if self._changes and Options.load(self.out) != self._options:
            self._options.save(self.out)

    def _recover(self) -> None:
        """Finish the pass of a merger that was cut short, or clear away what it had begun."""
        if saved := checkpoint.load(self.out):
            try:
                publish.install(self.out, Ledger.restore(saved))
            except RebuildError:
                local.remove(f"{self.out}/{names.STATE_FILE}")
        publish.discard_staged_files(self.out)
        self._stamp = None

    def _publish(self, *, live: bool) -> None:
        index = self._scanner.index
        work = Pass(
            self.out,
            index,
            self._scanner.decoder,
            self._inventory,
            self._options,
            lambda done, total: self._progress("Writing", done, total),
        )
        pace = self._pacer.pace(index) if live else Pace.unlimited(index)
        try:
            generation = self._append(work, pace) or self._begin_generation(work, pace)
            index.settle()
            self._lock.check()
            self._save_options()
        except BaseException:
            if self._lock.is_mine():
                publish.discard_staged_files(self.out)  # on a full disk, training needs the room
            raise
        self._stamp = checkpoint.save(self.out, generation.ledger.checkpoint(index))
        self._lock.check()
        try:
            publish.install(self.out, generation.ledger)
        except RebuildError as error:
            raise OSError(f"{error}; merge again to rebuild it") from error
        generation.settled = index.snapshot()
        self._generation, self._unsaved, self._saved_at = generation, False, time.monotonic()

    def _append(self, work: Pass, pace: Pace) -> Generation | None:
        if self._generation is None:
            return None
        try:
            self._pacer.corrected(work.stage(self._generation, pace))
        except RebuildError:
            publish.discard_staged_files(self.out)
            return None
        return self._generation

    def _begin_generation(self, work: Pass, pace: Pace) -> Generation:
        old = Predecessors.find(self.out)
        old.check_inputs(self.out, work.index)
        current = self._generation.ledger.generation if self._generation else 0
        inherited = bool(old.generation or old.has_stock_files)
        generation = Generation(
            Ledger(self._options.to_json(), old.next_generation(current), inherited)
        )
        work.stage(generation, Pace.unlimited(work.index) if old.streams else pace, old)
        return generation
