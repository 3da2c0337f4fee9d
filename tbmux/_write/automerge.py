"""A writer's part in the automatic merge: keep one helper running, and finish when it is last."""

import os
import random
import shlex
import subprocess
import sys
import threading
import time

from tbmux._errors import TbmuxError
from tbmux._format import names
from tbmux._process.threads import within
from tbmux._storage import local
from tbmux._storage.lock import Lock
from tbmux._storage.presence import Marker, Watcher
from tbmux._warnings import warn
from tbmux._write import identity

START_SECONDS = 2.0
"""A writer that closes sooner than this starts no process."""
FINISH_SECONDS = 60.0
"""The longest that the last `close()` waits for the merge."""

_CHECK_SECONDS = 4.0
_RANKS_PER_CHECK = 64
_HELPER_EXIT_SECONDS = 10.0

_dice = random.SystemRandom()  # the global generator belongs to the user's training


def is_wanted(auto_merge: bool) -> bool:
    """Combine a writer's argument with the environment."""
    off = os.environ.get("TBMUX_AUTO_MERGE", "").strip().lower() in ("0", "false", "no", "off")
    return bool(auto_merge) and not off


class AutoMerge:
    """One for each run in a process. Only `finish` is called by the user's threads."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._turns = threading.Lock()
        self._marker: Marker | None = None
        self._helper_lock = Lock(f"{run}/{names.HELPER_LOCK}")
        self._helper: subprocess.Popen[bytes] | None = None
        self._next_check = self._next_touch = 0.0
        self._broken = False
        self._said: set[str] = set()

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            warn(message)

    def _give_up(self, cause: object) -> None:
        if not self._broken:
            self._broken = True
            warn(
                f"the automatic merge cannot run ({cause}). Training goes on and nothing is lost. "
                f"To see the run, use: tbmux merge {shlex.quote(self._run)} --follow"
            )

    def begin(self) -> None:
        """Show that this process has an open writer."""
        with self._turns:
            if self._marker is None:
                self._marker = Marker(self._run)
                self._next_check = time.monotonic() + START_SECONDS
                try:
                    self._marker.refresh()
                except OSError:
                    self._next_touch = 0.0  # the recorder reports trouble with storage

    def tend(self, world_size: int) -> None:
        """Keep the marker fresh and the helper running. Call it a few times a second."""
        with self._turns:
            now = time.monotonic()
            if self._marker is None:
                return
            try:
                if now >= self._next_touch:
                    self._next_touch = now + _CHECK_SECONDS
                    self._marker.refresh()
                self._reap()
                if now >= self._next_check and not self._broken:
                    # In a large job the ranks take turns to look.
                    self._next_check = now + _CHECK_SECONDS * _dice.uniform(
                        1, max(1, world_size / _RANKS_PER_CHECK)
                    )
                    self._ensure_helper()
            except OSError as error:
                if local.stat(f"{self._run}/{names.RANKS}") and error.errno not in local.NO_ROOM:
                    self._give_up(error)

    def _reap(self) -> None:
        status = self._helper.poll() if self._helper else None
        if status is not None:
            self._helper = None
            if status > 0:  # one that was killed is simply started again
                self._give_up(f"its process failed; see {self._run}/{names.HELPER_LOG}")

    def _ensure_helper(self) -> None:
        if self._helper or self._helper_lock.is_taken():
            return
        if getattr(sys, "frozen", False) or not sys.executable:
            self._give_up("there is no Python interpreter to start")
        elif self._helper_lock.try_acquire():
            try:
                self._helper = self._start_helper()
                self._helper_lock.hand_to(self._helper.pid)
            except OSError:
                self._helper_lock.release()
                raise
            finally:
                self._helper_lock = Lock(self._helper_lock.path)

    def _start_helper(self) -> subprocess.Popen[bytes]:
        """Start the helper in a session of its own, with none of the job's pipes or GPUs."""
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "CUDA_VISIBLE_DEVICES": "",
            "OPENBLAS_NUM_THREADS": "1",
        }
        with open(f"{self._run}/{names.HELPER_LOG}", "ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "tbmux._merge.helper", self._run, self._helper_lock.key],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=environment,
                start_new_session=True,
            )

    def finish(self, *, merge: bool, failed: bool) -> None:
        """Show that this process has no open writer, and merge if no other has one.

        A rank that has `failed` cannot count on the others: its launcher is about to kill them.
        """
        deadline = time.monotonic() + FINISH_SECONDS
        try:
            # Storage that has already stalled gets no long wait.
            within(
                FINISH_SECONDS + 1 if merge else 1.0,
                lambda: self._finish(deadline, merge=merge, failed=failed),
            )
        except Exception as error:  # noqa: BLE001 - nothing about the merge may end training
            if merge and not self._broken:
                self._say(
                    f"the automatic merge did not finish ({str(error).rstrip('.')}). Nothing is "
                    f"lost. Run: tbmux merge {shlex.quote(self._run)}"
                )

    def _finish(self, deadline: float, *, merge: bool, failed: bool) -> None:
        from tbmux._merge.merger import Merger  # a process that is never last does without it

        def check_deadline(*_: object) -> None:
            if time.monotonic() > deadline:
                raise TbmuxError(f"it takes longer than {FINISH_SECONDS:g} s")

        with self._turns:
            marker, self._marker = self._marker, None
            if marker:
                marker.remove()
        writers = Watcher(self._run)
        if not merge or not local.stat(f"{self._run}/{names.RANKS}"):
            return
        # The script that spawned the ranks may have a writer open until long after they end.
        if writers.anyone_open(
            besides=identity.family() if identity.spawn_index() is not None else None
        ):
            if not failed:
                return
            with self._turns:
                self._ensure_helper()
        merger = Merger(self._run, progress=check_deadline)
        merger.merge()
        summary = merger.summary()
        for problem in summary.warnings if summary else ():
            self._say(problem)
        patience = min(deadline, time.monotonic() + _HELPER_EXIT_SECONDS)
        while time.monotonic() < patience and not writers.anyone_open():
            if not self._helper_lock.is_taken() and (
                not self._helper or self._helper.poll() is not None
            ):
                break
            time.sleep(0.01)
