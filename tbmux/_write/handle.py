"""Tie a writer or a logger to its recorder, through pickling and forks."""

import os
import weakref
from typing import Any

from tbmux import _storage as storage
from tbmux._format.events import Note
from tbmux._storage import remote
from tbmux._write import automerge, identity, launch, registry
from tbmux._write.identity import Parent
from tbmux._write.recorder import Recorder
from tbmux._write.registry import Rank


class Handle:
    """One user's way to its recorder. It can be pickled, and finds its rank at the first write."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        auto_merge: bool | None = None,
        flush_secs: float = 120,
        notes: tuple[Note, ...] = (),
    ) -> None:
        """A logger leaves `auto_merge` None: it goes along with any writer of the run."""
        identity.requested(rank, world_size)
        self.path = storage.locate(log_dir)
        if storage.is_url(self.path):
            remote.connect(self.path)
        self._asked = rank, world_size
        self._auto_merge, self._flush_secs, self._notes = auto_merge, flush_secs, notes
        self._parent: Parent | None = None
        self._reset()
        launch.from_launcher()  # sign this attempt now, even if this rank never writes

    def _reset(self) -> None:
        self.recorder: Recorder | None = None
        self._rank: Rank | None = None
        _handles.add(self)
        registry.prepare_for_exit(self.path)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in vars(self).items() if name not in ("recorder", "_rank")
        }
        return {**state, "_parent": identity.as_parent(*self._asked, self._parent)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset()

    def after_fork(self) -> None:
        """Leave the parent's recorder, with all that it has queued, to the parent."""
        if self._asked[0] is not None and (parent := identity.forked_from()):
            self._parent = Parent(parent.pid, parent.family, identity.detect(*self._asked))
        self.recorder = self._rank = None

    @property
    def rank(self) -> Rank:
        """The rank as which this handle logs."""
        if self._auto_merge is None:
            ranks = registry.run_at(self.path).ranks
            self._rank = next((rank for rank in ranks if rank.writers), self._rank)
            if self._rank is None and (writer := self._idle_writer()):
                self._rank = writer.rank
                self._rank.auto_merge = automerge.is_wanted(bool(writer._auto_merge))  # noqa: SLF001
        if self._rank is None:
            who = identity.detect(*self._asked, self._parent)
            family = identity.family(self._parent if identity.is_child() else None)
            self._rank = registry.find_rank(
                self.path, who, launch.launch_id(who, family), family, self._flush_secs
            )
        return self._rank

    def _idle_writer(self) -> "Handle | None":
        """Find a writer of this run that has not written yet."""
        writers = [h for h in list(_handles) if h.path == self.path and h._auto_merge is not None]  # noqa: SLF001
        return writers[0] if len(writers) == 1 else None

    def bind(self) -> Recorder:
        """Return the recorder. Writers keep it in `recorder` until they close."""
        rank = self.rank
        if self._auto_merge is not None:
            rank.auto_merge = automerge.is_wanted(self._auto_merge)
            rank.writers.add(self)
            for note in self._notes:
                if note not in rank.declared:
                    rank.declared.append(note)
                    rank.recorder.add_note(note)
            self.recorder = rank.recorder
        return rank.recorder

    def declare(self, note: Note) -> None:
        """Have a note written, once in each process that writes."""
        self._notes += (note,)
        if self.recorder:
            self.bind()

    def flush(self) -> None:
        """Make the rank file current."""
        if self._rank:
            self._rank.recorder.flush()

    def close(self, reason: str = "closed") -> None:
        """Stop using the recorder, and close it unless another writer is using it."""
        if self._rank is None and any("purge_step" in note for note in self._notes):
            self.bind()
        rank, self.recorder = self._rank, None
        if rank is None:
            # The children of mp.spawn may have written through copies, and been killed.
            if self._auto_merge and automerge.is_wanted(True):
                registry.run_at(self.path).finish()
            return
        rank.writers.discard(self)
        if rank.writers:
            rank.recorder.flush()
        elif rank.recorder.is_open:
            failed = registry.error_in_flight() is not None
            stored = rank.recorder.close(reason)
            if rank.auto_merge:
                registry.run_at(self.path).finish(stored=stored, failed=failed)


def _after_fork() -> None:
    for handle in list(_handles):
        handle.after_fork()


_handles: weakref.WeakSet[Handle] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
