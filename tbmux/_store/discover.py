"""Find runs, and the files that make up a run."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._format import names
from tbmux._format.notes import Header
from tbmux._storage import Entry
from tbmux._store import foreign
from tbmux._store.options import Options


class Input(NamedTuple):
    """A file to read."""

    entry: Entry
    run: str = ""
    """Where its series go, relative to the merged run."""
    header: Header | None = None
    """Set for another writer's file, which has none of its own."""


@dataclass
class Inventory:
    """What was found for one run."""

    inputs: list[Input] = field(default_factory=list)
    mapping: list[tuple[int, str]] = field(default_factory=list)
    """The rank that each directory or file of other writers was given."""
    projectors: list[tuple[Entry, str, Header]] = field(default_factory=list)
    """Other writers' projector configs, each with its sub-run and its rank's header."""
    problems: list[str] = field(default_factory=list)


def _is_open_to_search(directory: str) -> bool:
    name = os.path.basename(directory)
    return not name.startswith(".") and name != names.EMBEDDINGS


def _run_of(rank_file: str, root: str) -> str:
    """Return the directory of the run to which a rank file under `root` belongs."""
    directory = os.path.dirname(rank_file)
    run, found, _ = f"{directory}/".rpartition(f"/{names.RANKS}/")
    if not found:
        return directory
    return run if len(run) >= len(root) else root


def _listing(path: str, skip: str | None = None) -> list[Entry]:
    entry = None if storage.is_url(path) and not names.is_rank_file(path) else storage.stat(path)
    if entry and not entry.is_directory:
        return [entry]
    return list(storage.walk(path, lambda inner: inner != skip and _is_open_to_search(inner)))


class Found(NamedTuple):
    """What a PATH holds."""

    runs: list[str]
    stock_files: list[Entry]


def find_runs(path: str) -> Found:
    """Find the runs in or under a PATH. A run's own `ranks` directory, or file, stands for it."""
    runs, stock_files = set(), []
    for entry in _listing(path):
        if entry.is_directory:
            continue
        if names.is_rank_file(entry.name):
            inside = f"/{names.RANKS}/" in entry.path[len(path) :]
            direct = os.path.dirname(entry.path) == path or entry.path == path
            named = os.path.basename(path) == names.RANKS
            runs.add(_run_of(entry.path, "" if (direct or named) and not inside else path))
        elif names.is_stock_file(entry.name):
            stock_files.append(entry)
        elif names.generation_of(entry.name) and not storage.is_url(path):
            directory = os.path.dirname(entry.path)
            if Options.load(directory).inputs:  # a run that was made with --out
                runs.add(directory)
    return Found(sorted(runs, key=names.natural_key), stock_files)


def take_inventory(run: str, options: Options) -> Inventory:
    """List a run's own rank files, and all that is in the PATHs merged into it."""
    inventory = Inventory()
    ranks = f"{run}/{names.RANKS}"
    own = storage.walk(
        run, lambda inner: f"{inner}/".startswith(f"{ranks}/") and _is_open_to_search(inner)
    )
    inventory.inputs += [
        Input(entry) for entry in _readable(list(own), inventory) if names.is_rank_file(entry.name)
    ]
    others: list[foreign.Rank] = []
    for path in options.inputs:
        if path != run:
            others += _add_path(inventory, path, run, each_file=options.each_file)
    numbers = foreign.number_ranks(others, each_file=options.each_file)
    alone = len(set(numbers)) == 1 and not inventory.inputs
    alone = alone and not foreign.is_named_like_a_rank(others[0].path)
    for rank, number in zip(others, numbers, strict=True):
        inventory.mapping.append((0 if alone else number, rank.path))
        _add_foreign(inventory, rank, 0 if alone else number, distributed=not alone)
    return inventory


def _readable(entries: list[Entry], inventory: Inventory) -> list[Entry]:
    inventory.problems += [
        f"{entry.path} was skipped: permission denied. Make it readable."
        for entry in entries
        if entry.is_directory
    ]
    return [entry for entry in entries if not entry.is_directory]


def _add_path(inventory: Inventory, path: str, out: str, *, each_file: bool) -> list[foreign.Rank]:
    """Add a PATH's rank files, and return the ranks that its other event files stand for."""
    entries = _readable(_listing(path, skip=out), inventory)
    own = [entry for entry in entries if names.is_rank_file(entry.name)]
    inventory.inputs += [
        Input(entry, names.sub_run("", _run_of(entry.path, path)[len(path) :])) for entry in own
    ]
    stock = []
    for entry in entries:
        if not names.is_stock_file(entry.name):
            continue
        if names.is_leftover(entry.name):
            inventory.problems.append(
                f"{entry.path} was skipped: its name is that of an editor's or a copying tool's "
                "leftover. TensorBoard would read it, so delete it, or rename it if it is real."
            )
        elif entry.size == 0:
            inventory.problems.append(f"{entry.path} is empty and was skipped; you can delete it.")
        else:
            stock.append(entry)
    if not stock:
        return []
    if own:  # a run that was begun with a stock writer
        _add_foreign(inventory, foreign.Rank(path, path, stock), 0, distributed=False)
        return []
    return foreign.split_into_ranks(path, stock, each_file=each_file)


def _add_foreign(
    inventory: Inventory, rank: foreign.Rank, number: int, *, distributed: bool
) -> None:
    directories = {}
    for entry, run, header in foreign.headers(rank, number, distributed=distributed):
        inventory.inputs.append(Input(entry, run, header))
        directories[os.path.dirname(entry.path)] = run, header
    for directory, (run, header) in directories.items():
        config = storage.stat(f"{directory}/{names.PROJECTOR_CONFIG}")
        # With --each-file, ranks share a directory and have overwritten each other's embeddings.
        if config and all(config.path != known.path for known, _, _ in inventory.projectors):
            inventory.projectors.append((config, run, header))


def nothing_in(path: str, *, foreign: bool = False) -> str:
    """Word the error for a PATH that has no input."""
    if not storage.is_url(path) and storage.stat(path) is None:
        return f"{path} does not exist. Name the directory that the SummaryWriter was given."
    wanted = f"{names.RANKS}/**/rank*{names.RANK_SUFFIX}" + " or *tfevents*" * foreign
    return (
        f"found nothing to read in or under {path}: looked for {wanted}. Name the directory that "
        "tbmux's SummaryWriter was given, once it has logged something."
    )
