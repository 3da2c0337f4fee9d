"""Get a batch into the streams so that a kill at any moment loses and duplicates nothing.

A published byte never changes, because a running TensorBoard would freeze. So a batch is first
staged in files of its own. Saving the state, which lists the steps that install them, commits
it. A step can be repeated, and is done once its staged file is gone. Whoever holds the lock next
finishes the steps that are left.

A new file is staged whole, and moved into place. What is appended to a stream is staged as
`pieces`, in which a clip or an image is only a reference to its rank file.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterable
from typing import cast

from tbmux._format import events, names
from tbmux._merge import pieces
from tbmux._merge.pieces import Place, Reference
from tbmux._merge.state import Action, Files, InstallStep, RebuildError, StreamState
from tbmux._storage import lag, local
from tbmux._storage.local import Buffer

_BUFFER_BYTES = 2**22


def is_run(directory: str) -> bool:
    """Tell whether a directory is a run in its own right, with its own merge."""
    return any(local.stat(f"{directory}/{name}") for name in (names.RANKS, names.STATE))


class Batch:
    """What one pass adds to a run's directory."""

    def __init__(
        self, out: str, generation: int, files: Files, started: Callable[[], float]
    ) -> None:
        """`started` gives the time at which TensorBoard should say that a new stream began."""
        self._out, self._generation, self._files, self._started = out, generation, files, started
        self._staging, self._prefix = f"{out}/{names.SCRATCH}", names.STAGED + secrets.token_hex(4)
        self._staged: dict[str, str] = {}
        self._before = set(files.sizes)
        self._buffers: dict[str, list[Buffer | Reference]] = {}
        self._buffered = self._referred = 0
        files.steps = []

    def _stage(self, action: Action, target: str, offset: int = 0) -> str:
        name = f"{self._prefix}-{len(self._files.steps)}"
        self._files.steps.append(InstallStep(action, name, os.fsencode(target), offset))
        return f"{self._staging}/{name}"

    def relative_directory(self, sub_run: str) -> str:
        """Return where a sub-run goes. It steps aside for a run that has a merge of its own."""
        if sub_run not in self._files.directories:
            directory = ""
            for part in sub_run.split("/") if sub_run else ():
                directory = os.path.join(directory, part)
                while self._is_taken(f"{self._out}/{directory}"):
                    directory += "_"
            self._files.directories[sub_run] = directory
        return self._files.directories[sub_run]

    @staticmethod
    def _is_taken(path: str) -> bool:
        entry = local.stat(path)
        return entry is not None and (not entry.is_directory or is_run(path))

    def directory(self, sub_run: str) -> str:
        """Return the full path of a sub-run."""
        return os.path.join(self._out, self.relative_directory(sub_run))

    def new_sub_runs(self) -> list[str]:
        """Return the sub-runs that had no stream before this batch."""
        return [run for run, place in self._files.directories.items() if place not in self._before]

    def write(self, sub_run: str, data: Buffer) -> None:
        """Add records to a sub-run's stream."""
        self.write_in(self.relative_directory(sub_run), data)

    def write_copy(self, sub_run: str, record: bytes, copied: bytes, end: Place) -> None:
        """Add a record whose payload ends with bytes that were `copied` from an input's `end`."""
        directory = self.relative_directory(sub_run)
        if directory in self._before and pieces.is_worth_a_reference(copied, end):
            self._referred += len(copied)
            for piece in pieces.split(self._out, record, copied, end):
                self.write_in(directory, piece)
        else:
            self.write_in(directory, record)

    def write_in(self, directory: str, data: Buffer | Reference) -> None:
        """Add records to the stream in a directory."""
        sizes = self._files.sizes
        if directory not in self._staged:
            target = os.path.join(directory, names.stream(self._generation))
            action: Action = "append" if directory in sizes else "move"
            self._staged[directory] = self._stage(action, target, sizes.get(directory, 0))
            if directory not in sizes:
                sizes[directory] = 0
                self.write_in(directory, events.version_record(self._started() or time.time(), 1))
        self._buffers.setdefault(directory, []).append(data)
        sizes[directory] += len(data)
        self._buffered += len(data)
        if self._buffered >= _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        for directory, buffered in self._buffers.items():
            if directory in self._before:
                local.append(self._staged[directory], pieces.pack(buffered))
            else:
                local.append(self._staged[directory], *cast("list[Buffer]", buffered))
        self._buffers, self._buffered = {}, 0

    def put(self, sub_run: str, path: str, content: Iterable[bytes]) -> None:
        """Give a file in a sub-run new content."""
        staged = self._stage("move", os.path.join(self.relative_directory(sub_run), path))
        local.append(staged)
        for piece in content:
            local.append(staged, piece)

    def retire(self, stream: str) -> None:
        """Empty an old stream once all else is in place. Deleting it would freeze TensorBoard."""
        local.append(self._stage("empty", stream))

    def seal(self) -> None:
        """Make the staged files durable. Raises OSError if what they refer to would not fit."""
        self._flush()
        if self._referred:
            local.try_out_room(f"{self._staging}/{self._prefix}-room", self._referred)
        self._files.steps.sort(key=lambda step: step.action == "empty")
        for step in self._files.steps:
            local.sync(f"{self._staging}/{step.staged}")


def staged_files(out: str) -> list[str]:
    """Return the files of a pass that is under way, or was cut short."""
    scratch = f"{out}/{names.SCRATCH}"
    return [f"{scratch}/{name}" for name in local.names(scratch) if name.startswith(names.STAGED)]


def install(out: str, files: Files) -> None:
    """Carry out the committed steps that are left."""
    for action, name, location, offset in files.steps:
        relative = os.fsdecode(location)
        staged, target = local.stat(f"{out}/{names.SCRATCH}/{name}"), f"{out}/{relative}"
        if staged is None:
            continue
        if action == "move":
            local.make_inside(out, os.path.dirname(relative))
            local.share(staged.path)
            local.rename(staged.path, target)
            continue
        if action == "append":
            end = files.sizes[os.path.dirname(relative)]
            _append_missing(out, staged.path, target, offset, end)
        elif local.stat(target):
            local.empty(target)
        local.remove(staged.path)


def _append_missing(out: str, staged: str, target: str, start: int, end: int) -> None:
    size = lag.look_until(
        lambda: local.fresh_stat(target).size if local.stat(target) else -1,
        lambda found: found >= start,
    )
    if not start <= size <= end:
        raise RebuildError(f"{target} was changed from outside")
    for at, chunk in pieces.unpack(out, staged, Place(target, start), end):
        present = local.read(target, at, len(chunk)) if at < size else b""
        if not chunk.startswith(present):
            raise RebuildError(f"{target} does not hold what was written to it")
        local.write_at(target, at + len(present), memoryview(chunk)[len(present) :])
    local.sync(target)


def discard_staged_files(out: str) -> None:
    """Remove what an uncommitted pass has left behind."""
    for path in staged_files(out):
        local.remove(path)


def is_as_published(out: str, state: StreamState) -> bool:
    """Tell whether each stream is still there, with the length that it was given."""
    name = names.stream(state.generation.number)
    for directory, size in state.published.files.sizes.items():
        try:
            if local.fresh_stat(os.path.join(out, directory, name)).size != size:
                return False
        except (FileNotFoundError, NotADirectoryError):
            return False
    return True
