"""Merge one run, as often as asked, beside any number of other mergers.

Reading needs no lock. The lock is held for one pass at a time, so a second merger never has to
hand its work over: it waits for its turn, and then publishes whatever is still missing.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from tbmux._errors import TbmuxError, UndoneError
from tbmux._format import names, packing
from tbmux._merge import embeddings, publish, rebuilds
from tbmux._merge.deciding import Timing
from tbmux._merge.generations import Predecessors
from tbmux._merge.naming import Naming
from tbmux._merge.pacing import Pacer
from tbmux._merge.passes import Pass, Staged
from tbmux._merge.state import Generation, RebuildError, StreamState
from tbmux._merge.summary import MergeSummary, summarise
from tbmux._merge.warnings import warnings_about
from tbmux._storage import local
from tbmux._storage.journal import Entry, Journal
from tbmux._storage.lock import Lock
from tbmux._store import Inventory, Options, RunReader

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
        automatic: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """`changes` to the saved options, and `rebuild`, apply to the first pass that succeeds.

        An `automatic` merge runs beside the job. It never looks at all the finished files.
        """
        self.out = out
        self._changes, self._rebuild, self._automatic = changes or {}, rebuild, automatic
        self._progress: Progress = progress or (lambda *_: None)
        self._lock, self._journal = Lock(f"{out}/{names.MERGE_LOCK}"), Journal(out)
        self._options = Options()
        self._pacer, self._schedule = Pacer(), rebuilds.Schedule()
        self._refusals: list[str] = []
        self._obstacle: str | None = None
        self._has_unsaved_notes, self._saved_at = False, time.monotonic()
        self._adopt([])

    def merge(self, *, live: bool = False) -> bool:
        """Publish what is new, and tell whether there was anything to do.

        A `live` pass expects another soon, so it waits for lagging ranks and for damage to heal.
        """
        try:
            if self._changes or self._rebuild or publish.has_staged_files(self.out):
                self._journal.forget()
            elif not self._catch_up(live=live, locked=False):
                return False
            self._acquire()
            with self._lock.held():
                busy = self._merge_under_lock(live=live)
        except BaseException:
            self._journal.forget()  # memory may be ahead of the disk
            raise
        if not live and (undone := self.undone()):
            raise UndoneError("\n".join(undone))
        return busy

    def has_data(self) -> bool:
        """Tell whether the last pass found any readable input."""
        return any(f.offset and not f.gone for s in self._reader.sources() for f in s.files)

    def undone(self) -> list[str]:
        """Say what the streams lack that only the user can bring about."""
        return [*self._refusals, *filter(None, [self._obstacle])]

    def problems(self) -> list[str]:
        """Return what the user should know, as far as that takes no looking."""
        return self._reader.problems() + self.undone() + self._naming.problems()

    def warnings(self) -> list[str]:
        """Return all that the user should know."""
        if self._state is None or not self.has_data():
            return self.problems()
        return self.problems() + warnings_about(self._reader, self._state)

    def summary(self) -> MergeSummary | None:
        """Describe the run as the last pass left it, or return None if it has nothing to show."""
        if self._state is None or not self.has_data():
            return None
        return summarise(self._reader, self._state, self.warnings())

    # Reading.

    def _adopt(self, saved: list[Entry]) -> None:
        """Start from a saved state, or from nothing if that is of no use."""
        self._state: StreamState | None = None
        inventory = Inventory(self.out, self._options)
        with contextlib.suppress(ValueError):
            state = StreamState.restore([entry.published for entry in saved])
            if state.generation.options == self._options.to_json() and not self._rebuild:
                self._reader = RunReader(inventory, [entry.read for entry in saved])
                self._state = state
        if self._state is None:
            self._reader = RunReader(inventory)
        renamed = self._state.published.renamed if self._state else {}
        self._naming = Naming(self._reader.catalog, self._options, renamed)
        self._pacer = Pacer()

    def _load(self) -> bool:
        """Adopt the saved options and state, and tell whether they differ from those in memory."""
        options = dataclasses.replace(Options.load(self.out), **self._changes)
        if options == self._options and self._journal.is_current():
            return False
        self._options = options
        self._adopt(self._journal.read())
        return True

    def _catch_up(self, *, live: bool, locked: bool) -> bool:
        """Read what is new, and tell whether a pass is called for."""
        self._load()
        state = self._state
        if state and not publish.is_as_published(
            self.out, state.generation.number, state.published.files
        ):
            if not locked:  # another merger may be half way through a pass
                self._journal.forget()
                return True
            self._adopt([])
        reader, reading = self._reader, functools.partial(self._progress, "Reading")
        thorough = not (live or self._automatic)
        self._has_unsaved_notes |= reader.refresh(patient=live, thorough=thorough, progress=reading)
        if reader.has_restarted:
            self._state, self._pacer = None, Pacer()
        if (state := self._state) is None:
            return self.has_data()
        self._schedule.note(is_stale=state.shows_what_is_replaced())
        return (
            self._has_news(live=live)
            or bool(len(state.pending))
            or state.published.layouts.is_due
            or state.published.projector.foreign_digest
            != embeddings.foreign_digest(reader.inventory)
            or self._should_rebuild(state, live=live)
        )

    def _has_news(self, *, live: bool) -> bool:
        """Tell whether the reader has something to save. Heartbeats alone are saved rarely."""
        notes_are_due = not live or time.monotonic() - self._saved_at > _SAVE_NOTES_SECONDS
        return (self._has_unsaved_notes and notes_are_due) or bool(
            len(self._reader.changes().segments)
        )

    # Writing.

    def _acquire(self) -> None:
        local.make_directories(self.out)
        local.make_inside(self.out, names.STAGING)
        while not self._lock.try_acquire():
            self._progress("Waiting for another merge", 0, 0)
            time.sleep(_LOCK_POLL_SECONDS)

    def _merge_under_lock(self, *, live: bool) -> bool:
        if publish.has_staged_files(self.out):
            self._recover()
        busy = False
        if not self._load() or self._catch_up(live=live, locked=True):
            busy = self._publish(live=live)
        if (self._changes or self._rebuild) and self.has_data():
            self._save_options()
            self._changes, self._rebuild = {}, False
        return busy

    def _recover(self) -> None:
        """Finish the pass of a merger that was cut short, or clear away what it had begun."""
        saved = [entry.published for entry in self._journal.read()]
        try:
            publish.install(self.out, StreamState.restore(saved).published.files)
        except (ValueError, RebuildError):
            self._journal.remove()
        publish.discard_staged_files(self.out)
        self._journal.forget()

    def _publish(self, *, live: bool) -> bool:
        # An automatic merge makes a pass that is not live only once no writer is open.
        running = (live or not self._automatic) and self._reader.is_running()
        timing = Timing(self._pacer if live else None, running)
        if state := self._state:
            with contextlib.suppress(RebuildError):
                busy = self._append(state, timing)
                return (
                    self._should_rebuild(state, live=live) and self._try_rebuild(state, timing)
                ) or busy
        self._commit(*self._stage_generation(timing), whole=True)
        return True

    def _should_rebuild(self, state: StreamState, *, live: bool) -> bool:
        if live and not self._schedule.may_try():
            return False
        if state.shows_what_is_replaced() and (not live or self._schedule.has_settled()):
            return True
        only_once = live or self._automatic
        return bool(rebuilds.launch_to_clean_after(self._reader, state, only_once=only_once))

    def _try_rebuild(self, old: StreamState, timing: Timing) -> bool:
        """Write a new generation if that can be done. If not, appending to this one goes on."""
        try:
            state, staged = self._stage_generation(timing)
        except (TbmuxError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in local.NO_ROOM:
                raise
            self._schedule.failed()
            if old.shows_what_is_replaced():
                self._obstacle = (
                    f"new points are merged, but some replaced ones still show: {error}"
                )
            return False
        state.generation.cleaned_after = rebuilds.launch_to_clean_after(
            self._reader, old, only_once=False
        )
        self._commit(state, staged, whole=True)
        return True

    def _append(self, state: StreamState, timing: Timing) -> bool:
        has_news = self._has_news(live=timing.pacer is not None)
        with self._staging():
            staged = self._pass(state, self._naming).stage(timing)
        self._refusals = staged.refusals
        if has_news or state.differs_from(staged.update):
            self._commit(state, staged, whole=not self._journal.can_append())
        self._pacer.corrected(staged.corrected)
        self._schedule.note(
            is_stale=state.shows_what_is_replaced(), has_more=staged.leaves_more_stale
        )
        return has_news or state.waits_for_a_rank()

    def _stage_generation(self, timing: Timing) -> tuple[StreamState, Staged]:
        beside_job = self._automatic or timing.pacer is not None
        if self._state:  # before the streams are read, which takes long
            size = sum(self._state.published.files.sizes.values())
            rebuilds.check_room(self.out, size, beside_job=beside_job)
        old = Predecessors(self.out)
        old.read(self._reader)
        rebuilds.check_room(self.out, sum(s.size for s in old.streams), beside_job=beside_job)
        number = old.next_generation(self._state.generation.number if self._state else 0)
        state = StreamState(Generation(number, self._options.to_json(), inherited=old.exist))
        naming = Naming(self._reader.catalog, self._options, {})
        with self._staging():
            # A curve that TensorBoard is showing must not shrink while its last steps wait.
            return state, self._pass(state, naming).stage(Timing() if old.streams else timing, old)

    def _pass(self, state: StreamState, naming: Naming) -> Pass:
        return Pass(self._reader, state, naming, functools.partial(self._progress, "Writing"))

    @contextlib.contextmanager
    def _staging(self) -> Iterator[None]:
        try:
            yield
            self._lock.check()
            self._save_options()
        except BaseException:
            if self._lock.is_mine():
                publish.discard_staged_files(self.out)  # on a full disk, training needs the room
            raise

    def _save_options(self) -> None:
        if self._changes and Options.load(self.out) != self._options:
            self._options.save(self.out)

    def _commit(self, state: StreamState, staged: Staged, *, whole: bool) -> None:
        """Save the state, and then install what is staged."""
        state.apply(staged.update)
        if whole:
            self._journal.replace(Entry(self._reader.snapshot(), state.snapshot()))
        else:
            self._journal.append(Entry(self._reader.unsaved(), packing.pack(staged.update)))
        self._reader.mark_saved()
        self._state, self._naming, self._refusals = state, staged.naming, staged.refusals
        if not state.shows_what_is_replaced():
            self._schedule.note(is_stale=False)
            self._obstacle = None
        self._has_unsaved_notes, self._saved_at = False, time.monotonic()
        self._lock.check()
        try:
            publish.install(self.out, state.published.files)
        except RebuildError as error:
            raise OSError(f"{error}; merge again to rebuild it") from error
