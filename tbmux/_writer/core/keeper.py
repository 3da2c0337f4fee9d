"""One process's recorders in one run, and the keep thread that does their slow chores."""

import shlex
import time
from collections import deque
from dataclasses import dataclass, field

from tbmux import _storage as storage
from tbmux._warnings import Warnings
from tbmux._writer.core import automerge
from tbmux._writer.core.automerge import AutoMerge
from tbmux._writer.core.limits import STALL_SECONDS
from tbmux._writer.core.recorder import Recorder
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import forks, threads

_TURN_SECONDS = 0.25
_SYNC_SECONDS = 2.0
_HAND_OVER_SECONDS = 2.0
_MOVED_SECONDS = 5.0
_FREE_CATCH_UP_SECONDS, _CATCH_UP_SHARE = 1.0, 0.01
_CATCH_UP_WAIT_SECONDS = 2.0


@dataclass
class _Finish:
    """A request that the keep thread take this process out of the automatic merge."""

    deadline: float
    merge: bool
    failed: bool
    done: threads.Bell = field(default_factory=threads.Bell)


class Keeper:
    """Looks after this process's part in one run. Its public methods are safe to call anywhere."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.needs_merge = False
        """Whether this process has logged anything since it last saw the merge through."""
        self._recorders: dict[object, Recorder] = {}
        self._finishes: deque[_Finish] = deque()
        self._catch_ups: deque[tuple[float, threads.Bell]] = deque()
        """Each is a request to bring the stream up to date, with its deadline."""
        self._began, self._catch_up_seconds = time.monotonic(), 0.0
        self._thread = threads.OnDemandThread("keep", self._turn)
        self._warn = Warnings(threads.warn).once
        # The keep thread's own:
        self._merge = AutoMerge(path)
        self._moved: dict[str, AutoMerge] = {}
        """The directories that the run has been renamed to, each of which needs a last merge."""
        self._moved_due: dict[str, float] = {}
        self._sync_at = 0.0
        self._hand_over_at: float | None = None

    def recorders(self) -> list[Recorder]:
        """Return the recorders that there are now."""
        return list(dict(self._recorders).values())

    def recorder_for(self, identity: Identity, flush_secs: float) -> Recorder:
        """Return the recorder that all who log under an identity share, making it if need be."""
        for recorder in self.recorders():
            known = recorder.revise_identity()
            if known.rank == identity.rank and known.launch in (identity.launch, None):
                return recorder
        recorder = Recorder(identity, flush_secs, lambda: self._on_open(recorder))
        recorder.auto_merge = automerge.is_allowed()
        # Of two threads that get here together, both go on with the first one's recorder.
        return self._recorders.setdefault((identity.rank, identity.launch), recorder)

    def catch_up(self) -> None:
        """Merge what has been stored, while such merges have cost under 1 s plus 1% of the time."""
        now = time.monotonic()
        allowed = _FREE_CATCH_UP_SECONDS + _CATCH_UP_SHARE * (now - self._began)
        if self._catch_up_seconds >= allowed or storage.is_url(self.path) or not threads.may_wait():
            return
        # A pass that is cut short is wasted, so the last one may go over the budget.
        seconds = min(max(allowed - self._catch_up_seconds, _CATCH_UP_WAIT_SECONDS), STALL_SECONDS)
        done = threads.Bell()
        self._catch_ups.append((now + seconds, done))
        with forks.waiting_for_threads():
            self._thread.wake()
            done.wait(seconds)
        self._catch_up_seconds += time.monotonic() - now

    def finish(self, *, stored: bool, failed: bool) -> None:
        """Merge the run, if this was the job's last writer and the automatic merge is on."""
        if not self.needs_merge or storage.is_url(self.path) or not threads.may_wait():
            return
        seconds = automerge.FINISH_SECONDS
        finish = _Finish(time.monotonic() + seconds, merge=stored, failed=failed)
        self._finishes.append(finish)
        with forks.waiting_for_threads():
            self._thread.wake()
            # Storage that has already stalled gets no long wait.
            if not finish.done.wait(seconds + 1 if stored else 1) and stored:
                self._merge.warn_unfinished(f"no answer within {seconds:g} s")

    def _on_open(self, recorder: Recorder) -> None:
        self.needs_merge |= recorder.auto_merge
        if not storage.is_url(self.path):
            self._thread.wake()
        elif (
            self.needs_merge and recorder.identity.rank.number == 0 and not recorder.identity.worker
        ):
            self._warn(
                "a run in an object store is not merged automatically. To see it, run: "
                f"tbmux merge {shlex.quote(self.path)} --out DIR --follow"
            )

    def _turn(self) -> float | None:
        """Take the keep thread's turn, and return the seconds until the next."""
        # The requests are taken first: each was made after its recorder had closed.
        finishes = [self._finishes.popleft() for _ in range(len(self._finishes))]
        catch_ups = [self._catch_ups.popleft() for _ in range(len(self._catch_ups))]
        if catch_ups:
            self._merge.catch_up(max(deadline for deadline, _ in catch_ups))
        for _, done in catch_ups:
            done.ring()
        active = [recorder for recorder in self.recorders() if recorder.is_active()]
        merging = [recorder for recorder in active if recorder.auto_merge]
        self._tend_moved()
        if merging:
            self.needs_merge, self._hand_over_at = True, time.monotonic() + _HAND_OVER_SECONDS
            self._merge.tend(merging[0].identity.rank)
        elif finishes:
            last = finishes[-1]
            self.needs_merge, self._hand_over_at = not last.merge, None
            for merge in (*self._moved.values(), self._merge):
                merge.finish(last.deadline, merge=last.merge, failed=last.failed)
            self._moved.clear()
            self._moved_due.clear()
        elif self._hand_over_at is not None and time.monotonic() >= self._hand_over_at:
            # The writers have closed with nobody to wait for the merge, as in a finaliser. In
            # this process it would slow training down.
            self._hand_over_at = None
            self._merge.hand_over()
        for finish in finishes:
            finish.done.ring()
        if time.monotonic() >= self._sync_at:
            for recorder in active:
                recorder.sink.sync()
            self._sync_at = time.monotonic() + _SYNC_SECONDS
        helpers = [merge.is_served() for merge in (self._merge, *self._moved.values())]
        busy = active or self._hand_over_at is not None or self._moved_due or any(helpers)
        return _TURN_SECONDS if busy else None

    def _tend_moved(self) -> None:
        """Give a renamed run a helper, once the one that followed its old path has ended."""
        for recorder in self.recorders():
            while recorder.sink.moves:
                path = recorder.sink.moves.popleft()
                if recorder.auto_merge:
                    self._moved.setdefault(path, self._merge.moved_to(path))
                    self._moved_due[path] = time.monotonic() + _MOVED_SECONDS
        for path, due in list(self._moved_due.items()):
            if time.monotonic() >= due:
                del self._moved_due[path]
                self._moved[path].hand_over()
