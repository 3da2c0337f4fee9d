"""What one merger knows of a run, and how that is kept in step with the state file."""

import contextlib
import time
from collections.abc import Callable

from tbmux._format import packing
from tbmux._merge import publish
from tbmux._merge.draft import Draft
from tbmux._merge.naming import Naming
from tbmux._merge.pacing import Pacer
from tbmux._merge.state import RebuildError, StreamState
from tbmux._reader.files.inventory import Inventory
from tbmux._reader.files.options import Options
from tbmux._reader.index.indexer import Indexer
from tbmux._storage.journal import Commit, Journal

_SAVE_NOTES_SECONDS = 60.0


class StateCache:
    """A run's indexer and state.

    The indexer may have read more than the state file has saved. `state` is what is committed.
    """

    def __init__(self, out: str) -> None:
        self._out, self._journal = out, Journal(out)
        self.options = Options()
        self._has_unsaved_notes, self._saved_at = False, time.monotonic()
        self.start_over()

    def start_over(self) -> None:
        """Know nothing, so that the next pass begins a generation."""
        self.state: StreamState | None = None
        self.indexer = Indexer(Inventory(self._out, self.options))
        self.naming, self.pacer = Naming(self.indexer.catalog, self.options, {}), Pacer()

    def distrust(self) -> None:
        """Make the next `load` read the state file again."""
        self._journal.forget()

    def await_latest(self) -> None:
        """Wait until this host sees the latest state. From an old one, a pass would go wrong."""
        self._journal.await_latest()

    def load(self, options: Options, *, use_state: bool) -> bool:
        """Adopt the state file if it, or the options, have changed. Tell whether they had."""
        if options == self.options and self._journal.is_current():
            return False
        self.options, saved = options, self._journal.read()
        self.start_over()
        with contextlib.suppress(ValueError):
            state = StreamState.restore(saved)
            # If the writers have switched plain tags, the state is still used. `Merger` then tries
            # a rebuild, and goes on appending if that fails.
            asked = options.settled(plain_by_default=bool(state.options.plain_tags))
            if use_state and state.options == asked:
                self.indexer = Indexer(self.indexer.inventory, [entry.read for entry in saved])
                self.naming = Naming(self.indexer.catalog, asked, state.published.renamed)
                self.state = state
        return True

    def wanted_options(self) -> Options:
        """Return the options for a new generation. The saved ones win over the writers'."""
        return self.options.settled(plain_by_default=self.indexer.wants_plain_tags())

    def refresh(self, *, live: bool, thorough: bool, progress: Callable[[int, int], None]) -> None:
        """Read what is new in the inputs."""
        moved = self.indexer.refresh(patient=live, thorough=thorough, progress=progress)
        self._has_unsaved_notes |= moved
        if self.state and self._is_archive():
            self.start_over()
            self.indexer.refresh(patient=live, thorough=thorough, progress=progress)
        elif self.indexer.has_restarted:
            self.state, self.pacer = None, Pacer()

    def _is_archive(self) -> bool:
        """Tell whether a job goes on in a run of which only the stream and the state were kept."""
        indexer = self.indexer
        if not (indexer.gone_files() and indexer.inventory.is_in_place()):
            return False
        begun = set(indexer.changes().begun)
        files = (f for source in indexer.sources if source.last_point >= 0 for f in source.files)
        return bool(begun) and all(file.gone or file in begun for file in files)

    def has_news(self, *, live: bool) -> bool:
        """Tell whether the indexer has something to save. Heartbeats alone are saved rarely."""
        notes_are_due = not live or time.monotonic() - self._saved_at > _SAVE_NOTES_SECONDS
        if self._has_unsaved_notes and notes_are_due:
            return True
        return bool(len(self.indexer.changes().segments))

    def commit(self, draft: Draft) -> None:
        """Save a pass, on the current state or a new one. Call it only under the lock."""
        state, update = draft.state, draft.update()
        state.apply(update)
        if state is self.state and self._journal.can_append():
            self._journal.append(Commit(self.indexer.dump_changes(), packing.pack(update)))
        else:
            self._journal.replace(Commit(self.indexer.dump(), state.dump()))
        self.indexer.mark_saved()
        self.state, self.naming = state, draft.naming
        self._has_unsaved_notes, self._saved_at = False, time.monotonic()

    def recover(self) -> None:
        """Finish the pass of a merger that was cut short, or clear away what it had begun."""
        saved = self._journal.read()
        try:
            publish.install(self._out, StreamState.restore(saved).published.files)
        except (ValueError, RebuildError):
            self._journal.remove()
        publish.discard_staged_files(self._out)
        self.distrust()
