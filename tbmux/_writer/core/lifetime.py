"""This process's runs, and what becomes of them at a fork and at the exit."""

import atexit
import contextlib
import functools
import multiprocessing.util
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

from tbmux import _storage as storage
from tbmux._format.health import Error
from tbmux._writer.core.keeper import Keeper
from tbmux._writer.core.recorder import Recorder
from tbmux._writer.health import errors, exits, loaders, signals
from tbmux._writer.job.identity import Identity
from tbmux._writer.process import switches

ExitAction = Callable[[BaseException | None], None]
"""Takes the exception that ends the process, if that has not been printed yet."""


class User(Protocol):
    """Something that holds on to a recorder."""

    def forget_recorder(self) -> None:
        """Let go of it: this is a forked child, and the recorder is the parent's."""

    def begin_for_an_error(self) -> None:
        """Have a rank file begin if the process is failing before its first write."""


class _Process:
    """All that a forked child starts afresh."""

    def __init__(self) -> None:
        self.keepers: dict[str, Keeper] = {}
        self.exit_reason: str | None = None
        self.has_finaliser = False


def keeper_of(path: str) -> Keeper:
    """Return the keeper of a run."""
    return _process.keepers.get(path) or _process.keepers.setdefault(path, Keeper(path))


def recorder_for(identity: Identity, flush_secs: float) -> Recorder:
    """Return the recorder for an identity. It will be closed when this process ends."""
    _hook_child_exit()
    recorder = keeper_of(identity.hints.run).recorder_for(identity, flush_secs)
    recorder.after_exit = _process.exit_reason
    return recorder


def register(user: User, path: str) -> None:
    """Look after a writer or logger of a run, at forks and at the exit."""
    _users.add(weakref.ref(user, _users.discard))
    _hook_child_exit()
    loaders.prepare()
    if storage.is_url(path):
        _hook_upload()
    elif switches.records_health():
        signals.prepare()


def users() -> list[User]:
    """Return the writers and loggers that have registered and still exist."""
    return [user for reference in _users.copy() if (user := reference()) is not None]


def has_other_work(path: str) -> bool:
    """Tell whether this process was not started for a run: it is a notebook, say, or a sweep."""
    return hasattr(sys, "ps1") or len(_process.keepers) > (path in _process.keepers)


def before_exit(action: ExitAction) -> None:
    """Have something done just before the recorders close at this process's exit."""
    _exit_actions.append(action)


def error_in_flight() -> BaseException | None:
    """Return the exception that is being handled, unless it is an orderly exit."""
    return errors.cause_of(sys.exc_info()[1])


def described(error: BaseException) -> Error | None:
    """Return what is recorded of an exception."""
    return errors.describe(error) if switches.records_health() else None


def _hook_child_exit() -> None:
    """Close the recorders when a child of multiprocessing ends. It does not run atexit."""
    if multiprocessing.parent_process() and not _process.has_finaliser:
        multiprocessing.util.Finalize(None, _at_exit, exitpriority=0)
        exits.on_a_childs_failure(_at_a_childs_failure)
        _process.has_finaliser = True
        if multiprocessing.util.is_exiting():
            _process.exit_reason = "exited"


def _at_a_childs_failure() -> None:
    if not _process.exit_reason:
        _at_exit()


@functools.cache
def _hook_upload() -> None:
    """Upload the rest while that still works: drivers need executors, which end before atexit."""
    # These hooks run from the last to the first, and the executors' has been registered by now.
    with contextlib.suppress(RuntimeError):  # the exit has already begun
        threading._register_atexit(_upload)  # type: ignore[attr-defined]  # noqa: SLF001


def _note_failure() -> bool:
    """Tell the open recorders what is ending this process, and return whether anything is."""
    # A child of multiprocessing is still handling its exception. A script has printed it.
    exception = error_in_flight() or exits.printed()
    if exception is None and exits.failure() is None:
        return False
    error = exits.failure() if exception is None else described(exception)
    for user in users():
        user.begin_for_an_error()
    for recorder in _recorders():
        if recorder.is_open():
            recorder.fail(error)
    return True


def _save_failure() -> None:
    """Store the error at once. Joining threads and other exit hooks may take long, or hang."""
    if _note_failure():
        for recorder in _recorders():
            if recorder.is_open() and recorder.error:
                recorder.add_note({"error": recorder.error})
                recorder.flush()


def _wind_up() -> str:
    """Run the exit actions, and return why the process ends."""
    for action in _exit_actions:
        action(error_in_flight())
    return "crashed" if _note_failure() else "exited"


def _close(recorders: list[Recorder], reason: str) -> dict[Recorder, bool]:
    """Close side by side, so that storage which hangs costs one deadline and not one each."""
    for recorder in recorders:
        recorder.leave_devices()
    closes = [(recorder, recorder.begin_closing(reason)) for recorder in recorders]
    return {recorder: recorder.finish_closing(close) for recorder, close in closes}


def _recorders() -> list[Recorder]:
    return [each for keeper in dict(_process.keepers).values() for each in keeper.recorders()]


def _upload() -> None:
    reason = _wind_up()
    _close([recorder for recorder in _recorders() if recorder.sink.is_remote], reason)


def _at_exit() -> None:
    reason = _process.exit_reason = _wind_up()
    recorders = _recorders()
    # Uploads have had their last chance, unless something was logged since.
    stored = _close([r for r in recorders if r.is_open() or not r.sink.is_remote], reason)
    for recorder in recorders:
        recorder.after_exit = reason
        if recorder.is_open():  # another thread is still logging
            recorder.ensure_stored()
    for keeper in dict(_process.keepers).values():
        complete = all(stored.get(recorder, True) for recorder in keeper.recorders())
        keeper.finish(stored=complete, failed=reason == "crashed")
    for recorder in recorders:
        recorder.let_threads_end()


def _after_fork() -> None:
    global _process
    inherited, _process = _recorders(), _Process()
    for user in users():
        user.forget_recorder()
    for recorder in inherited:
        recorder.sink.abandon()


_process = _Process()
_users: set[weakref.ref[User]] = set()
_exit_actions: list[ExitAction] = []
exits.watch()
atexit.register(_at_exit)
with contextlib.suppress(RuntimeError):  # the exit has already begun
    threading._register_atexit(_save_failure)  # type: ignore[attr-defined]  # noqa: SLF001
os.register_at_fork(after_in_child=_after_fork)
# A child of multiprocessing clears its finalisers after the fork, and then runs this.
multiprocessing.util.register_after_fork(_Process, lambda _: _hook_child_exit())
