"""Keep the list of the files that make up a run: its own, and those of the PATHs merged into it."""

import itertools
import operator
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.notes import Header
from tbmux._reader.files import foreign
from tbmux._reader.files.discover import is_open_to_search, run_of
from tbmux._reader.files.options import Options
from tbmux._reader.files.sources import STREAM
from tbmux._storage import Entry, local
from tbmux._storage.tree import Tree

FORBIDDEN = "was skipped: it cannot be read. Mend its permissions, or its mount."
_LEFTOVER = (
    "was skipped: its name is that of an editor's or a copying tool's leftover. TensorBoard would "
    "read it, so delete it, or rename it if it is real."
)


class Input(NamedTuple):
    """What is known of a file before it is opened."""

    sub_run: str = ""
    """Where its series go, relative to the merged run."""
    header: Header | None = None
    """Set for another writer's file, which has none of its own."""
    entry: Entry | None = None
    """Set for an object, whose size comes with the listing."""
    path_number: int = 0


class Projector(NamedTuple):
    """Another writer's projector config."""

    entry: Entry
    sub_run: str
    header: Header


class _Root:
    """A PATH, or the run's own directory."""

    def __init__(
        self, path: str, enter: Callable[[str], bool], path_number: int, *, own: bool
    ) -> None:
        self.path_number = path_number
        self.path, self._own, self.tree = path, own, Tree(path, enter)
        self.has_rank_files = False
        self.stock_files: dict[str, Entry | None] = {}

    def sub_run(self, directory: str) -> str:
        inner = run_of(directory, self.path)[len(self.path) :]
        return "" if self._own else names.sub_run("", inner)

    def refresh(self, inputs: dict[str, Input], *, thorough: bool) -> bool:
        """Keep the rank files in `inputs` current, and tell whether anything has changed."""
        changes = self.tree.refresh(thorough=thorough)
        for directory, files, removed in changes:
            for path in removed:
                inputs.pop(path, None)
                self.stock_files.pop(path, None)
            plain = Input(self.sub_run(directory), path_number=self.path_number)
            for path, entry in files.items():
                if entry is None and path in inputs:
                    continue
                name = path.rpartition("/")[2]
                if names.is_rank_file(name):
                    inputs[path] = plain._replace(entry=entry) if entry else plain
                    self.has_rank_files = True
                elif names.is_stock_file(name) and not self._own:
                    self.stock_files[path] = entry
        return bool(changes)


class Inventory:
    """The inputs of one run, as of the latest refresh."""

    def __init__(self, run: str, options: Options) -> None:
        def is_own(inner: str) -> bool:
            return f"{inner}/".startswith(f"{run}/{names.RANKS}/") and is_open_to_search(inner)

        def is_other(inner: str) -> bool:
            return inner != run and is_open_to_search(inner)

        self.run, self._each_file = run, options.each_file
        paths = [path for path in options.inputs if path != run]
        # Only --successive numbers its PATHs. A job that goes on in the merged run comes last.
        self._roots = [_Root(run, is_own, len(paths) + 1 if options.successive else 0, own=True)]
        for path_number, path in enumerate(paths, 1):
            self._roots.append(
                _Root(path, is_other, path_number if options.successive else 0, own=False)
            )
        self.inputs: dict[str, Input] = {}
        """By path. The parts in an object store come from `new_parts` instead."""
        self.foreign: dict[str, Input] = {}
        """Those of the inputs that other writers made."""
        self.mapping: list[tuple[int, str]] = []
        """The rank that each directory or file of other writers was given."""
        self.projectors: list[Projector] = []
        self.problems: list[tuple[str, str]] = []
        """The path of each file that is left out, and why."""
        self.changes = 0
        """Rises whenever `inputs` may have changed."""

    def refresh(self, *, thorough: bool) -> None:
        """Look for files that have come or gone. See `Tree` for `thorough`."""
        self.problems, self.projectors = [], []
        for root in self._roots:
            self.changes += root.refresh(self.inputs, thorough=thorough)
            self.problems += ((path, FORBIDDEN) for path in root.tree.forbidden)
        found = dict(self._foreign_inputs())
        if found != self.foreign:
            for path in self.foreign:
                self.inputs.pop(path, None)
            self.inputs |= found
            self.foreign, self.changes = found, self.changes + 1

    def is_in_place(self) -> bool:
        """Tell whether the run has only its own rank files, and no PATHs."""
        return len(self._roots) == 1

    def covers(self, path: str) -> bool:
        """Tell whether a rank file at this path would be an input."""
        own, *others = (root.path for root in self._roots)
        inside = path.startswith((f"{own}/{names.RANKS}/", *(f"{other}/" for other in others)))
        return names.is_rank_file(os.path.basename(path)) and (
            inside or os.path.dirname(path) == own
        )

    def new_parts(self, next_part: Callable[[str, str], int | None]) -> Iterator[tuple[str, Input]]:
        """Yield the later parts of the sources in object stores.

        `next_part` takes a sub-run and a source's id. It returns the first part that is not known
        yet, or None if no more can come.
        """
        for root in self._roots:
            if not storage.is_url(root.path):
                continue
            for directory in root.tree.directories():
                run, source_id = root.sub_run(directory), names.source_of_parts(directory)
                if source_id and (first := next_part(run, source_id)) is not None:
                    for entry in _parts_from(directory, first):
                        yield entry.path, Input(run, entry=entry, path_number=root.path_number)

    def _foreign_inputs(self) -> Iterator[tuple[str, Input]]:
        self.mapping, turn_of = [], operator.attrgetter("path_number")
        for path_number, roots in itertools.groupby(sorted(self._roots, key=turn_of), turn_of):
            yield from self._ranks_of(list(roots), path_number)

    def _ranks_of(self, roots: list[_Root], path_number: int) -> Iterator[tuple[str, Input]]:
        """Yield other writers' files in some roots that together are the ranks of one job."""
        others: list[foreign.ForeignRank] = []
        for root in roots:
            files = self._usable(root.stock_files)
            if files and root.has_rank_files:  # a run that was begun with a stock writer
                yield from self._inputs_of(
                    foreign.ForeignRank(root.path, root.path, files, path_number), None
                )
            elif files:
                others += foreign.split_into_ranks(root.path, files, each_file=self._each_file)
        numbers = foreign.number_ranks(others, each_file=self._each_file)
        alone = len(set(numbers)) == 1 and not any(root.has_rank_files for root in roots)
        alone = alone and not foreign.is_named_like_a_rank(others[0].path)
        self.mapping += [(0 if alone else n, r.path) for n, r in zip(numbers, others, strict=True)]
        for number, rank in zip(numbers, others, strict=True):
            yield from self._inputs_of(
                rank._replace(path_number=path_number), None if alone else number
            )

    def _usable(self, files: dict[str, Entry | None]) -> list[Entry]:
        usable = []
        for path, listed in sorted(files.items()):
            entry = listed or local.stat(path)
            if entry and names.is_leftover(entry.name):
                self.problems.append((path, _LEFTOVER))
            elif entry and not (entry.size or (not listed and local.read(path, 0, 1))):
                self.problems.append((path, "is empty and was skipped; you can delete it."))
            elif entry:
                usable.append(entry)
        return usable

    def _inputs_of(
        self, rank: foreign.ForeignRank, number: int | None
    ) -> Iterator[tuple[str, Input]]:
        """Yield another writer's files as those of a rank, or of a one-process job for None."""
        directories = {}
        for entry, run, header in foreign.headers(
            rank, number or 0, distributed=number is not None
        ):
            listed = entry if storage.is_url(entry.path) else None
            yield entry.path, Input(run, header, listed, rank.path_number)
            directories[os.path.dirname(entry.path)] = run, header
        for directory, (run, header) in directories.items():
            config = storage.stat(f"{directory}/{names.PROJECTOR_CONFIG}")
            # With --each-file, ranks that share a directory have only one config.
            if config and all(config.path != known.entry.path for known in self.projectors):
                self.projectors.append(Projector(config, run, header))


class OneFileInventory(Inventory):
    """A run as it was when it had only one of its rank files."""

    def __init__(self, run: str, path: str) -> None:
        super().__init__(run, Options())
        self._roots, self.inputs = [], {path: Input()}


class StreamInventory(Inventory):
    """The merged streams of a run that has nothing else, each as the file of a lone process."""

    def __init__(self, run: str) -> None:
        super().__init__(run, Options())

    def is_one_run(self) -> bool:
        """Tell whether there is a stream at the top, and not only in directories below."""
        return any(not found.sub_run for found in self.inputs.values())

    def _foreign_inputs(self) -> Iterator[tuple[str, Input]]:
        for change in Tree(self.run, is_open_to_search).refresh(thorough=True):
            sub_run = names.sub_run("", change.directory[len(self.run) :])
            for path, listed in change.files.items():
                generation = names.generation_of(os.path.basename(path))
                if generation and (entry := listed or local.stat(path)) and entry.size:
                    header = Header(
                        names.digest(path),
                        0,
                        distributed=False,
                        rank_source=STREAM,
                        sequence=generation,
                    )
                    yield path, Input(sub_run, header, listed)


class StockInventory(Inventory):
    """Other writers' event files in one directory, as the launches of a lone process."""

    def __init__(self, run: str) -> None:
        super().__init__(run, Options())
        self._roots = []

    def _foreign_inputs(self) -> Iterator[tuple[str, Input]]:
        files = self._usable(stock_files_in(self.run))
        return self._inputs_of(foreign.ForeignRank(self.run, self.run, files), None)


def stock_files_in(directory: str) -> dict[str, Entry | None]:
    """Return the event files that other writers have put in a directory, and not below it."""
    files = storage.listing(directory).files
    return {path: files[path] for path in files if names.is_stock_file(os.path.basename(path))}


def _parts_from(directory: str, first: int) -> Iterator[Entry]:
    """List a source's parts from one on, with a request for each hundred."""
    step = names.PARTS_PER_DIRECTORY
    # A source that is new to us may have lost its oldest parts, to a rule of the bucket's.
    present = storage.listing(directory).directories if first <= 1 else []
    numbers = [int(name) for name in map(os.path.basename, present) if name.isdecimal()]
    for start in itertools.count(min(numbers, default=first - first % step), step):
        entries = filter(None, storage.listing(names.hundred_of(directory, start)).files.values())
        parts = {found.part: e for e in entries if (found := names.parse_rank_file(e.name))}
        yield from (parts[part] for part in sorted(parts) if part >= first)
        if start + step - 1 not in parts and start >= max(numbers, default=0):
            return
