"""Merge one run, as often as asked, beside any number of other mergers.

Reading needs no lock. The lock is held for one pass at a time, so a second merger never has to
hand its work over: it waits for the lock, and then publishes whatever is still missing.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

from tbmux._errors import TbmuxError, UndoneError
from tbmux._format import names
from tbmux._merge import adoption, embeddings, large_jobs, passes, publish, rebuilds
from tbmux._merge.cache import StateCache
from tbmux._merge.deciding import Leeway
from tbmux._merge.draft import Draft
from tbmux._merge.generations import Predecessors
from tbmux._merge.state import Generation, RebuildError, StreamState
from tbmux._merge.summary import MergeSummary, summarise
from tbmux._merge.warnings import warnings_about
from tbmux._reader.files.options import Options
from tbmux._reader.files.slices import ShrunkError
from tbmux._reader.files.sources import file_time
from tbmux._storage import lag, local, processes
from tbmux._storage.lock import Lock
from tbmux._warnings import warn

_LOCK_POLL_SECONDS = 0.02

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
        paced: bool = True,
        progress: Progress | None = None,
        announce: Callable[[str], None] = warn,
    ) -> None:
        """`changes` to the saved options, and `rebuild`, apply to the first pass that succeeds.

        An `automatic` merge runs beside the job. It never looks at all the finished files. One
        that is not `paced` waits for no rank, even in a live pass. `announce` gets what is said
        only once in the life of a run.
        """
        self.out = out
        self._changes, self._rebuild, self._automatic = changes or {}, rebuild, automatic
        self._paced, self._announce = paced, announce
        self._progress: Progress = progress or (lambda *_: None)
        self._lock, self._cache = Lock(f"{out}/{names.MERGE_LOCK}"), StateCache(out)
        self._schedule = rebuilds.Schedule()
        self._refusals: list[str] = []
        self._obstacle: str | None = None
        self._notice: str | None = None  # for when the options are saved

    def merge(self, *, live: bool = False) -> bool:
        """Publish what is new, and tell whether there was anything to do.

        A `live` pass expects another soon, so it waits for lagging ranks and for damage to heal.
        """
        try:
            return self._pass(live=live, thorough=not (live or self._automatic))
        except ShrunkError:  # of a finished file, which only a thorough pass is sure to look at
            return self._pass(live=live, thorough=True)

    def _pass(self, *, live: bool, thorough: bool) -> bool:
        try:
            if self._changes or self._rebuild or publish.staged_files(self.out):
                self._cache.distrust()
            elif not self._catch_up(live=live, thorough=thorough, locked=False):
                return False
            with self.locked():
                busy = self._merge_under_lock(live=live, thorough=thorough)
        except BaseException:
            self._cache.distrust()  # it may be ahead of the disk
            raise
        if not live and (undone := self.undone()):
            raise UndoneError("\n".join(undone))
        return busy

    def await_last_records(self) -> None:
        """Once all writers have closed, give what other hosts wrote last the time to show here."""

        def has_read_all() -> bool:
            sources = self._cache.indexer.open_sources().values()
            now = file_time(sources)
            return not any(
                processes.is_alive(source.header.process) is None and source.is_alive(now)
                for source in sources
            )

        def read_on() -> bool:
            self._catch_up(live=True, thorough=False, locked=False)
            return has_read_all()

        if not has_read_all():
            lag.look_until(read_on)

    def has_data(self) -> bool:
        """Tell whether the last pass found any readable input."""
        sources = self._cache.indexer.sources
        return any(file.offset and not file.gone for source in sources for file in source.files)

    def undone(self) -> list[str]:
        """Say what could not be published, and will not be until the user acts."""
        return [*self._refusals, *filter(None, [self._obstacle])]

    def problems(self) -> list[str]:
        """Return the warnings that are known already. Unlike `warnings`, this reads no file."""
        inputs = self._cache.indexer.problems(while_writing=self._automatic)
        return inputs + self.undone() + self._cache.naming.problems()

    def warnings(self) -> list[str]:
        """Return all that the user should know."""
        if self._cache.state is None or not self.has_data():
            return self.problems()
        return self.problems() + warnings_about(self._cache.indexer, self._cache.state)

    def summary(self) -> MergeSummary | None:
        """Describe the run as the last pass left it, or return None if it has nothing to show."""
        if self._cache.state is None or not self.has_data():
            return None
        return summarise(self._cache.indexer, self._cache.state, self.warnings())

    # Reading.

    def _load(self) -> bool:
        options = dataclasses.replace(Options.load(self.out), **self._changes)
        return self._cache.load(options, use_state=not self._rebuild)

    def _state_fits_the_streams(self) -> bool:
        """Look at both afresh, since this host may have been shown an old copy of either."""
        self._load()
        return self._cache.state is None or publish.is_as_published(self.out, self._cache.state)

    def _catch_up(self, *, live: bool, thorough: bool, locked: bool) -> bool:
        """Read what is new, and tell whether a pass is called for."""
        cache = self._cache
        if not self._state_fits_the_streams():
            if not locked:  # another merger may be half way through a pass
                cache.distrust()
                return True
            if not lag.look_until(self._state_fits_the_streams):
                cache.start_over()
        reading = functools.partial(self._progress, "Reading")
        thorough |= locked and cache.state is None
        cache.refresh(live=live, thorough=thorough, progress=reading)
        if (state := cache.state) is None:
            return self.has_data()
        self._schedule.note(is_stale=state.needs_rebuild())
        projectors = embeddings.foreign_digest(cache.indexer.inventory)
        return (
            cache.has_news(live=live)
            or state.has_put_something_off()
            or state.published.projector.foreign_digest != projectors
            or self._should_rebuild(state, live=live)
        )

    # Writing.

    @contextlib.contextmanager
    def locked(self) -> Iterator[Lock]:
        """Wait for the run's lock, and hold it for a block."""
        local.make_directories(self.out)
        while not self._try_to_acquire():
            self._progress("Waiting for another merge", 0, 0)
            time.sleep(_LOCK_POLL_SECONDS)
        with self._lock.held():
            yield self._lock

    def _try_to_acquire(self) -> bool:
        try:
            with contextlib.suppress(FileNotFoundError):
                return self._lock.try_acquire()
            local.make_inside(self.out, names.SCRATCH)
            return self._lock.try_acquire()
        except FileNotFoundError:
            if local.stat(self.out) is None:
                raise
            return False  # a job that has ended is clearing the empty directories away

    def _merge_under_lock(self, *, live: bool, thorough: bool) -> bool:
        self._cache.await_latest()
        if publish.staged_files(self.out):
            self._cache.recover()
        if self._cache.state is None and local.stat(f"{self.out}/{names.STATE_FILE}") is None:
            adoption.adopt(self.out)
        busy = False
        # With no state file to tell, a pruning may have replaced what was read before the lock.
        is_current = not self._load() and self._cache.state
        if is_current or self._catch_up(live=live, thorough=thorough, locked=True):
            busy = self._publish(live=live)
        if (self._changes or self._rebuild) and self.has_data():
            self._save_options()
            self._changes, self._rebuild = {}, False
        return busy

    def _publish(self, *, live: bool) -> bool:
        if "ranks" not in self._changes and large_jobs.needs_a_limit(self._cache):
            self._changes = {**self._changes, "ranks": large_jobs.OWN_CURVES}
            self._cache.options = dataclasses.replace(self._cache.options, **self._changes)
            self._notice = large_jobs.notice(self.out)
        # An automatic merge makes a pass that is not live only once no writer is open.
        running = (live or not self._automatic) and self._cache.indexer.is_running()
        leeway = Leeway(self._cache.pacer if live and self._paced else None, running)
        if state := self._cache.state:
            # Appending first would leave cards of the old kind in a running TensorBoard.
            may_try = not live or self._schedule.retries.may_try()
            switching = may_try and self._has_other_tags(state)
            if switching and self._try_rebuild(state, leeway):
                return True
            with contextlib.suppress(RebuildError):
                busy = self._append(state, leeway)
                if not switching and self._should_rebuild(state, live=live):
                    busy |= self._try_rebuild(state, leeway)
                return busy
        self._commit(self._stage_generation(leeway))
        return True

    def _append(self, state: StreamState, leeway: Leeway) -> bool:
        cache, has_news = self._cache, self._cache.has_news(live=leeway.is_live)
        with self._staging() as progress:
            draft = passes.append(cache.indexer, state, cache.naming, leeway, progress)
        self._refusals = draft.work.refusals
        if has_news or state.is_changed_by(draft.update()):
            self._commit(draft)
        cache.pacer.corrected(draft.corrected, cache.indexer.catalog)
        return has_news or state.waits_for_a_rank()

    def _should_rebuild(self, state: StreamState, *, live: bool) -> bool:
        if live and not self._schedule.retries.may_try():
            return False
        if state.needs_rebuild() and (not live or self._schedule.has_settled()):
            return True
        if self._has_other_tags(state) or rebuilds.is_bloated(state):
            return True
        only_once = live or self._automatic
        return bool(rebuilds.launch_to_clean_after(self._cache.indexer, state, only_once=only_once))

    def _has_other_tags(self, state: StreamState) -> bool:
        """Tell whether the writers have switched plain tags on or off."""
        return state.options != self._cache.wanted_options()

    def _try_rebuild(self, old: StreamState, leeway: Leeway) -> bool:
        """Write a new generation if that can be done. If not, appending to this one goes on."""
        try:
            draft = self._stage_generation(leeway)
        except (TbmuxError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in local.NO_ROOM:
                raise
            self._schedule.retries.failed()
            if old.needs_rebuild() or self._has_other_tags(old):
                self._obstacle = f"new points are merged, but the rest has to wait: {error}"
            return False
        launch = rebuilds.launch_to_clean_after(self._cache.indexer, old, only_once=False)
        draft.state.generation.cleaned_after = launch
        self._commit(draft)
        return True

    def _stage_generation(self, leeway: Leeway) -> Draft:
        cache, beside_job = self._cache, self._automatic or leeway.is_live
        if cache.state:  # before the streams are read, which takes long
            size = sum(cache.state.published.files.sizes.values())
            rebuilds.check_room(cache.indexer, size, beside_job=beside_job)
        old = Predecessors(self.out)
        old.read(cache.indexer)
        rebuilds.check_room(cache.indexer, sum(s.size for s in old.streams), beside_job=beside_job)
        number = old.next_generation(cache.state.generation.number if cache.state else 0)
        generation = Generation(number, cache.wanted_options().to_json(), inherited=old.exist)
        if old.streams:  # a curve that TensorBoard is showing must not shrink while its end waits
            leeway = Leeway()
        with self._staging() as progress:
            return passes.rebuild(cache.indexer, generation, old, leeway, progress)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Callable[[int, int], None]]:
        try:
            yield functools.partial(self._progress, "Writing")
            self._lock.check()
            self._save_options()
        except BaseException:
            if self._lock.is_mine():
                publish.discard_staged_files(self.out)  # on a full disk, training needs the room
            raise

    def _save_options(self) -> None:
        if self._changes and Options.load(self.out) != self._cache.options:
            self._cache.options.save(self.out)
            if self._notice:
                self._announce(self._notice)
                self._notice = None

    def _commit(self, draft: Draft) -> None:
        """Save the state, and then install what is staged."""
        self._cache.commit(draft)
        state, is_stale = draft.state, draft.state.needs_rebuild()
        self._schedule.note(is_stale=is_stale, has_more=draft.leaves_more_stale)
        self._refusals = draft.work.refusals
        if self._obstacle and not (is_stale or self._has_other_tags(state)):
            self._obstacle = None
        self._lock.check()
        try:
            publish.install(self.out, state.published.files)
        except RebuildError as error:
            raise OSError(f"{error}; merge again to rebuild it") from error
