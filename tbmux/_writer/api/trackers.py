"""Give the experiment trackers that have hooked torch's writer what they would get from it.

The rule: whatever part of torch's writer someone has wrapped is called, in a way that writes
nothing into the run. tbmux does without those parts, so the trackers' dashboards would go blank.

| What is wrapped | As by | What it gets |
|---|---|---|
| a method of `SummaryWriter` | Comet, Neptune, MLflow | the same call, on a writer with no file |
| a method of `FileWriter` | ClearML, MLflow | each event, on a `FileWriter` with no file |
| `EventFileWriter` | W&B | each event, in a file in W&B's own directory |

That happens in the call, as with torch's writer: a program may finish its tracker's run before it
closes the writer.
"""

import contextlib
import functools
import inspect
import os
import re
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from threading import get_ident
from types import FunctionType
from typing import Any

from torch.utils.tensorboard import FileWriter
from torch.utils.tensorboard import SummaryWriter as TorchWriter
from torch.utils.tensorboard import writer as torch_writer

from tbmux._format import names
from tbmux._kinds.histograms import TENSORFLOW_EDGES
from tbmux._warnings import warn_once


class _Feed(FileWriter):
    """The `FileWriter` of one run or sub-run, as the hooks see it."""

    def __init__(self, directory: str, wandb_file: Any) -> None:
        self._directory, self.event_writer = directory, wandb_file or _NoFile(directory)

    def get_logdir(self) -> str:
        return self._directory  # ClearML names series after it


class _NoFile(dict[str, Any]):
    """Stands for any of a stock writer's file writers, and for the dictionary of them all."""

    def __init__(self, directory: str) -> None:
        self.get_logdir = lambda: directory

    def __contains__(self, _: object) -> bool:
        return True

    def keys(self) -> Any:
        return self  # older torch looks for a sub-run among these

    def __missing__(self, _: str) -> "_NoFile":
        return self

    def _ignore(self, *_: Any, **__: Any) -> None: ...

    add_event = add_summary = flush = close = _ignore


def is_wrapped(owner: type, name: str) -> bool:
    """Tell whether a method of torch's has been replaced. A wrapper may have copied its name."""
    method = vars(owner)[name]
    return type(method) is not FunctionType or method.__globals__ is not vars(torch_writer)


class Trackers:
    """The trackers of one writer. What fails in them is a warning, and never ends training."""

    def __init__(self, log_dir: str, *options: object) -> None:
        """The `options` are what torch's writer passes to `EventFileWriter` after the path."""
        self._log_dir, self._options = log_dir, options
        self._is_muted = False
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return Trackers, (self._log_dir, *self._options), {"_is_muted": self._is_muted}

    def forget(self) -> None:
        """Start afresh, as after `close()`, or in a child, which lacks the feeds' threads."""
        self._feeds: dict[str, _Feed] = {}
        self.unhooked: object = None
        """While this is `FileWriter.add_event`, nobody listens. That is the cheapest test."""
        self.unwrapped: object = None
        """Likewise for `SummaryWriter.add_scalar`."""
        self._has_looked = self._feeds_wandb = False
        self._in_add_hparams: set[int] = set()  # the threads whose events torch passes on itself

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
            is_hooked = any(is_wrapped(FileWriter, name) for name in ("add_event", "add_summary"))
            if self._is_muted or not (is_hooked or self._feeds_wandb):
                self.unhooked = FileWriter.add_event
            if self._is_muted or not is_wrapped(TorchWriter, "add_scalar"):
                self.unwrapped = TorchWriter.add_scalar
        if self._is_muted or FileWriter.add_event is self.unhooked:
            return False
        return get_ident() not in self._in_add_hparams

    def add_event(self, event: Any, sub_run: str = "") -> None:
        """Pass on an Event message that has its step and time."""
        with _warning_of_failure():
            for run in ("", sub_run):  # W&B names a sub-run by how it differs from the run
                if run not in self._feeds:
                    self._feeds[run] = self._feed(run)
            if event.HasField("summary"):
                self._feeds[sub_run].add_summary(event.summary, event.step, event.wall_time)
            else:
                self._feeds[sub_run].add_event(event, event.step, event.wall_time)

    @contextlib.contextmanager
    def before_wrapper(self, name: str) -> Iterator[None]:
        """Keep back the events of `add_hparams`. Torch's own makes a real writer for them."""
        try:
            if name == "add_hparams":
                self._in_add_hparams.add(get_ident())
            yield
        finally:
            self._in_add_hparams.discard(get_ident())

    def call_wrapper(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """Call one of the methods of torch's `SummaryWriter`."""
        if self._is_muted:
            return
        with _warning_of_failure(), self._scratch(name) as directory:
            twin: Any = object.__new__(TorchWriter)
            twin.log_dir, twin.default_bins = self._log_dir, list(TENSORFLOW_EDGES)
            twin.file_writer = twin.all_writers = _NoFile(directory)
            getattr(twin, name)(*args, **kwargs)

    def _scratch(self, name: str) -> contextlib.AbstractContextManager[str]:
        """Return where one of torch's methods may write. Two of them make files of their own."""
        if name not in ("add_hparams", "add_embedding"):
            return contextlib.nullcontext(self._log_dir)
        if (run := _wandb_run()) is not None:
            return contextlib.nullcontext(_in_wandbs_folder(run, self._log_dir))
        return tempfile.TemporaryDirectory()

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
            f"passing a call on to an experiment tracker failed: {error!r}. Its dashboard may lack "
            "points; the run has them all.",
            topic="tracker",
        )


def _wandb_run() -> Any:
    """Return W&B's run, if this process began it and has hooked torch's writer."""
    hooked = vars(torch_writer)["EventFileWriter"].__module__.startswith("wandb.")
    run = getattr(sys.modules.get("wandb"), "run", None) if hooked else None
    return run if getattr(run, "_init_pid", os.getpid()) == os.getpid() else None


def _in_wandbs_folder(run: Any, path: str) -> str:
    """Turn `/work/runs/a` into `wandb/run-…/tbmux/work/runs/a`: W&B names charts after paths.

    In the run itself, W&B's event files would show every point twice.
    """
    return os.path.join(os.path.dirname(run.dir), "tbmux") + os.path.abspath(path)


def _wandb_file(run: Any, directory: str, options: Sequence[object]) -> Any:
    """Begin an event file that W&B reads, and names as it would one in `directory`."""
    moved = functools.partial(_in_wandbs_folder, run)
    hook, place = vars(torch_writer)["EventFileWriter"], moved(directory)
    settings = inspect.getclosurevars(hook.__init__).nonlocals
    root = settings.get("root_logdir")
    names_itself = re.search(rf"-\d+_{re.escape(socket.gethostname())}", directory)
    if not root or names_itself or not place.startswith(moved(root)):
        return hook(place, *options)
    # The hook would find our path outside `wandb.tensorboard.patch(root_logdir=...)`.
    run._tensorboard_callback(place, save=settings["save"], root_logdir=moved(root))  # noqa: SLF001
    return hook.__base__(place, *options)
