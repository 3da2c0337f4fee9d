"""Pass a writer's events on to the experiment trackers that have hooked torch's writer.

ClearML replaces `FileWriter.add_event`, and W&B replaces `EventFileWriter` and then reads the files
that it writes. tbmux uses neither, so their dashboards would go blank. Where there is such a hook,
each event therefore also goes through a real `FileWriter`. That happens in the call, as it does
with torch's writer: a program may finish its tracker's run before it closes the writer.

W&B's event files go into its own directory. In the run they would show every point twice.
"""

import contextlib
import inspect
import os
import re
import socket
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard import writer as torch_writer

from tbmux._format import names
from tbmux._warnings import warn_once


class FileOptions(NamedTuple):
    """What torch's writer passes to `EventFileWriter`."""

    max_queue: int
    flush_secs: float
    filename_suffix: str


class _Feed(FileWriter):
    """The `FileWriter` of one run or sub-run, as the hooks see it."""

    def __init__(self, directory: str, wandb_file: Any) -> None:
        self._directory, self.event_writer = directory, wandb_file or _NoFile()

    def get_logdir(self) -> str:
        return self._directory  # ClearML names series after it


class _NoFile:
    def add_event(self, event: Any) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...


class Trackers:
    """The trackers of one writer. What fails in them is a warning, and never ends training."""

    def __init__(self, log_dir: str, options: FileOptions) -> None:
        self._log_dir, self._options = log_dir, options
        self._is_muted = False
        self.forget()

    def __getstate__(self) -> tuple[str, FileOptions, bool]:
        return self._log_dir, self._options, self._is_muted

    def __setstate__(self, state: tuple[str, FileOptions, bool]) -> None:
        self._log_dir, self._options, self._is_muted = state
        self.forget()

    def forget(self) -> None:
        """Start afresh, as after `close()`, or in a child, which lacks the feeds' threads."""
        self._feeds: dict[str, _Feed] = {}
        self.unhooked: object = None
        """While this is `FileWriter.add_event`, nobody listens. That is the cheapest test."""
        self._has_looked = self._feeds_wandb = False

    def mute(self) -> None:
        """Pass nothing on. That is for a rank on which the stock writer would not be called."""
        if not self._is_muted:
            self.close()
            self._is_muted = True

    def are_listening(self) -> bool:
        """Tell whether events have to be passed on."""
        if not self._has_looked:
            # W&B has to be there by the first call. ClearML may come at any time.
            self._has_looked, self._feeds_wandb = True, _wandb_run() is not None
            is_stock = FileWriter.add_event.__module__ == FileWriter.__module__
            if self._is_muted or (is_stock and not self._feeds_wandb):
                self.unhooked = FileWriter.add_event
        return not self._is_muted and FileWriter.add_event is not self.unhooked

    def add_event(self, event: Any, sub_run: str = "") -> None:
        """Pass on an Event message that has its step and time."""
        with _warning_of_failure():
            for run in ("", sub_run):  # W&B names a sub-run by how it differs from the run
                if run not in self._feeds:
                    self._feeds[run] = self._feed(run)
            self._feeds[sub_run].add_event(event, event.step, event.wall_time)

    def flush(self) -> None:
        """Flush W&B's files."""
        for feed in list(self._feeds.values()):
            with _warning_of_failure():
                feed.flush()

    def close(self) -> None:
        """Close W&B's files. A later event begins new ones."""
        feeds = list(self._feeds.values())
        self.forget()
        for feed in feeds:
            with _warning_of_failure():
                feed.close()

    def _feed(self, sub_run: str) -> _Feed:
        directory = os.path.join(self._log_dir, sub_run) if sub_run else self._log_dir
        file = None
        if self._feeds_wandb and (run := _wandb_run()) is not None:
            inner = names.sub_run("", sub_run)
            file = _wandb_file(run, os.path.join(self._log_dir, inner), self._options)
        return _Feed(directory, file)


@contextlib.contextmanager
def _warning_of_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - it is another library's, and could be anything
        warn_once(
            f"passing events on to W&B or ClearML failed: {error!r}. Their dashboards may lack "
            "points; the run has them all.",
            topic="tracker",
        )


def _wandb_run() -> Any:
    """Return W&B's run, if this process began it and has hooked torch's writer."""
    hooked = vars(torch_writer)["EventFileWriter"].__module__.startswith("wandb.")
    run = getattr(sys.modules.get("wandb"), "run", None) if hooked else None
    return run if getattr(run, "_init_pid", os.getpid()) == os.getpid() else None


def _wandb_file(run: Any, directory: str, options: FileOptions) -> Any:
    """Begin an event file that W&B reads, and names as it would one in `directory`.

    W&B takes the names of its charts from the paths, so the whole path is repeated in its folder:
    `/work/runs/a` becomes `wandb/run-…/tbmux/work/runs/a`.
    """

    def moved(path: str) -> str:
        return os.path.join(os.path.dirname(run.dir), "tbmux") + os.path.abspath(path)

    hook, place = vars(torch_writer)["EventFileWriter"], moved(directory)
    settings = inspect.getclosurevars(hook.__init__).nonlocals
    root = settings.get("root_logdir")
    names_itself = re.search(rf"-\d+_{re.escape(socket.gethostname())}", directory)
    if not root or names_itself or not place.startswith(moved(root)):
        return hook(place, *options)
    # The hook would find our path outside `wandb.tensorboard.patch(root_logdir=...)`.
    run._tensorboard_callback(place, save=settings["save"], root_logdir=moved(root))  # noqa: SLF001
    return hook.__base__(place, *options)
