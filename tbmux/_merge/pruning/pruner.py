"""Prune one run: first its rank files, under the merge's lock, and then its streams."""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, UsageError
from tbmux._format import names
from tbmux._merge.generations import Predecessors
from tbmux._merge.merger import Merger, Progress
from tbmux._merge.pruning import files
from tbmux._merge.pruning.choice import Doomed, choose, is_its_own
from tbmux._merge.rebuilds import NoRoomError
from tbmux._reader.files.discover import list_runs, listed, nothing_in
from tbmux._reader.index.indexer import Indexer
from tbmux._storage import Entry, local
from tbmux._storage.journal import Journal


def _run_at(given: str) -> tuple[str, list[str]]:
    """Return a run, and those nested in it. A folder will not do: nothing is deleted on a guess."""
    if not given:
        raise TbmuxError("the path is empty. Name the directory that the SummaryWriter was given.")
    if storage.is_url(path := storage.locate(given)):
        raise TbmuxError(
            f"{path} is in an object store. Only a run on a file system can be pruned."
        )
    runs = list_runs(path)
    if "." in runs and runs["."].origin == "ranks":
        return path, [
            run.path for name, run in runs.items() if name != "." and run.origin == "ranks"
        ]
    if "." in runs:
        raise TbmuxError(f"{path} has no rank files, and tbmux changes no other event files.")
    if runs:
        paths = listed([run.path for run in runs.values()])
        raise TbmuxError(f"{path} is a folder of runs. Name one of them: {paths}")
    raise TbmuxError(nothing_in(path))


class Pruner:
    """Works out what would go, and changes nothing until `prune`. Raises TbmuxError or OSError."""

    def __init__(self, path: str, keep: int, globs: Collection[str], progress: Progress) -> None:
        if keep < 2:
            raise UsageError(
                "--keep must be 2 or more, since the first step and the last both stay."
            )
        (self.run, self.nested_runs), self._progress = _run_at(path), progress
        self._indexer = Indexer.from_the_last_merge(self.run)
        self._indexer.refresh(progress=lambda done, total: progress("Reading", done, total))
        self.choice = choose(self._indexer, keep, globs)
        self.dropped: Counter[str] = Counter()
        """How many of each kind would go."""
        self.replaced = 0
        """How many of those TensorBoard does not show, since later ones have taken their place."""
        self.freed = 0
        """The bytes that the rank files would lose, if no hard link holds on to them."""
        self._left = [doomed for doomed in self.choice.doomed if self._count(doomed)]
        self.has_streams = any(map(names.generation_of, local.names(self.run)))
        self.has_emptied_the_streams = False
        self._merger = Merger(self.run, progress=progress)

    def _count(self, doomed: Doomed) -> bool:
        """Add what would go from a file, and tell whether there is anything."""
        self._progress("Measuring", 0, 0)
        before, is_linked = self.dropped.total(), local.has_other_names(doomed.file.path)
        for found in files.replacements(self._indexer, doomed):
            self.dropped[found.kind] += 1
            self.replaced += found.is_replaced
            self.freed += 0 if is_linked else found.size - len(found.stub)
        return self.dropped.total() > before

    def problems(self) -> list[str]:
        """Return what the user should know about the rank files."""
        return self._indexer.problems(while_writing=True)

    def places_outside(self) -> list[str]:
        """Return where the files to be pruned really are, if `ranks/` leads out of the run."""
        places = {os.path.realpath(os.path.dirname(doomed.file.path)) for doomed in self._left}
        inside = os.path.join(os.path.realpath(self.run), "")
        return sorted(place for place in places if not f"{place}/".startswith(inside))

    def prune(self) -> None:
        """Drop what was chosen. Then bring the streams up to date, also for an earlier pruning."""
        if self._left:
            self._with_room(self._prune_files)
        if self.has_streams and (self.dropped or self._indexer.index.listed.is_pruned.any()):
            self._with_room(self._merger.merge)

    def _prune_files(self) -> None:
        with self._merger.locked() as lock:
            Predecessors(self.run).read(self._indexer)  # raises if there could be no rebuild
            for source in self._indexer.sources:
                for file in source.files:
                    if is_its_own(self.run, source, file):
                        local.remove(files.draft_of(file))  # of a pruning that was killed
            total = len(self._left)
            while self._left:
                self._progress("Pruning", total - len(self._left), total)
                with files.rewritten(self._indexer, self._left[0]):
                    lock.check()
                    # It has the old positions. Without it, any merger reads again and rebuilds.
                    Journal(self.run).remove()
                del self._left[0]

    def _with_room(self, work: Callable[[], object]) -> None:
        """If the disk is too full for some work, empty the streams, which are rebuilt anyway."""
        try:
            work()
            return
        except (NoRoomError, OSError) as error:
            code = error.errno if isinstance(error, OSError) else errno.ENOSPC
            if code not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # The lock takes room too, so this does without. A merger copes with an emptied stream.
            old = Predecessors(self.run)
            old.read(self._indexer)
            if not self._would_fit_without(old.streams, is_quota=code == errno.EDQUOT):
                raise
        self.has_emptied_the_streams = True
        for stream in old.streams:
            local.empty(stream.path)
        work()

    def _would_fit_without(self, streams: list[Entry], *, is_quota: bool) -> bool:
        """Tell whether emptying the streams leaves room for new ones, once all is pruned."""
        inputs = sum(file.size for source in self._indexer.sources for file in source.files)
        needed = max(inputs, sum(stream.size for stream in streams)) - self.freed
        gained = sum(stream.size for stream in streams if not local.has_other_names(stream.path))
        free = 0 if is_quota else shutil.disk_usage(self.run).free
        # Once the files are pruned, the disk's free space includes what they gave. A quota's is 0.
        yet_to_count = self.freed if self._left or is_quota else 0
        return gained > 0 and free + gained + yet_to_count >= needed
