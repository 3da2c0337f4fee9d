"""Prune one run: first its rank files, under the merge's lock, and then its streams."""

from collections import Counter
from collections.abc import Callable, Collection

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, UsageError
from tbmux._format import names
from tbmux._merge.generations import Predecessors
from tbmux._merge.merger import Merger, Progress
from tbmux._merge.pruning import files
from tbmux._merge.pruning.choice import choose
from tbmux._merge.rebuilds import NoRoomError
from tbmux._reader.files.discover import list_runs, listed, nothing_in
from tbmux._reader.index.indexer import Indexer
from tbmux._storage import local
from tbmux._storage.journal import Journal


def _run_at(given: str) -> str:
    """Return a run's path. Nothing is deleted on a guess, so a folder will not do."""
    if not given:
        raise TbmuxError("the path is empty. Name the directory that the SummaryWriter was given.")
    if storage.is_url(path := storage.locate(given)):
        raise TbmuxError(
            f"{path} is in an object store. Only a run on a file system can be pruned."
        )
    runs = list_runs(path)
    if "." in runs and runs["."].origin == "ranks":
        return path
    if "." in runs:
        raise TbmuxError(f"{path} has no rank files, and tbmux changes no other event files.")
    if runs:
        paths = listed([run.path for run in runs.values()])
        raise TbmuxError(f"{path} is a folder of runs. Name one of them: {paths}")
    raise TbmuxError(nothing_in(path))


class Pruner:
    """Making one only reads. It raises TbmuxError, or OSError."""

    def __init__(self, path: str, keep: int, globs: Collection[str], progress: Progress) -> None:
        if keep < 2:
            raise UsageError(
                "--keep must be 2 or more, since the first step and the last both stay."
            )
        self.run, self._progress = _run_at(path), progress
        self._indexer = Indexer.from_the_last_merge(self.run)
        self._indexer.refresh(progress=lambda done, total: progress("Reading", done, total))
        self.choice = choose(self._indexer, keep, globs)
        self.dropped: Counter[str] = Counter()
        """How many of each kind would go."""
        self.freed = 0
        """The bytes that the rank files would lose."""
        self._left = []
        for done, doomed in enumerate(self.choice.doomed):
            progress("Measuring", done, len(self.choice.doomed))
            before = self.dropped.total()
            for _, size, stub, kind in files.replacements(self._indexer, doomed):
                self.dropped[kind] += 1
                self.freed += size - len(stub)
            self._left += [doomed] * (self.dropped.total() > before)
        self.has_streams = any(map(names.generation_of, local.names(self.run)))
        self._merger = Merger(self.run, progress=progress)

    def problems(self) -> list[str]:
        """Return what the user should know about the rank files."""
        return self._indexer.problems(while_writing=True)

    def prune(self) -> None:
        """Drop what was chosen, and bring the streams up to date even if that is nothing."""
        if self._left:
            self._with_room(self._prune_files)
        if self.has_streams and (self.dropped or self._indexer.index.listed.is_pruned.any()):
            self._with_room(self._merger.merge)

    def _prune_files(self) -> None:
        with self._merger.locked() as lock:
            self._replaceable_streams()
            for source in self._indexer.sources:
                for file in source.files if not source.foreign else ():
                    if file.path.startswith(f"{self.run}/"):
                        local.remove(files.draft_of(file))  # of a pruning that was killed
            total = len(self._left)
            while self._left:
                self._progress("Pruning", total - len(self._left), total)
                with files.rewritten(self._indexer, self._left[0]):
                    lock.check()
                    # It has the old positions. Without it, any merger reads again and rebuilds.
                    Journal(self.run).remove()
                del self._left[0]

    def _replaceable_streams(self) -> list[str]:
        """Return the streams. Raises TbmuxError if they could not be written again."""
        streams = Predecessors(self.run)
        streams.read(self._indexer)
        return [stream.path for stream in streams.streams]

    def _with_room(self, work: Callable[[], object]) -> None:
        """If the disk is too full for some work, empty the streams, which are rebuilt anyway."""
        try:
            work()
            return
        except (NoRoomError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in local.NO_ROOM:
                raise
            if not (streams := self._replaceable_streams()):
                raise
        for stream in streams:
            local.empty(stream)
        work()
