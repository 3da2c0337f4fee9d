"""Find the runs in a directory."""

import contextlib
import os
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format import names
from tbmux._reader.files.options import Options
from tbmux._storage.tree import Tree

_MAX_LISTED = 10

Origin = Literal["ranks", "archive", "stock"]
"""What a run is read from: rank files, its merged stream, or another writer's event files."""


def is_open_to_search(directory: str) -> bool:
    """Tell whether to look for inputs in a directory. Uploaded parts are listed apart."""
    name = os.path.basename(directory)
    holds_parts = storage.is_url(directory) and names.source_of_parts(directory)
    return not (name.startswith(".") or name == names.EMBEDDINGS or holds_parts)


def run_of(directory: str, root: str) -> str:
    """Return the run to which the rank files in a directory under `root` belong."""
    run, found, _ = f"{directory}/".rpartition(f"/{names.RANKS}/")
    if not found:
        return directory
    return run if len(run) >= len(root) else root


class Found(NamedTuple):
    """What a PATH holds, as lists of directories."""

    runs: list[str]
    archives: list[str]
    """Runs of which only the merged stream is left."""
    stock: list[str]
    """Those with other writers' event files."""


class ListedRun(NamedTuple):
    """A run in a folder. `Run.open` reads it."""

    path: str
    origin: Origin


class SeveralRunsError(TbmuxError):
    """A path that was to name one run is a folder of several."""

    def __init__(self, path: str, runs: list[str], archives: list[str]) -> None:
        super().__init__(f"{path} holds {len(runs)} runs. Name one of them: {listed(runs)}")
        self.runs, self.archives = runs, archives


def listed(paths: list[str]) -> str:
    """Name the first few of some paths."""
    more = len(paths) - _MAX_LISTED
    return ", ".join(paths[:_MAX_LISTED]) + f" and {more:,} more" * (more > 0)


def relative(run: str, path: str) -> str:
    """Name a run as TensorBoard would, given a folder that it is in."""
    name = run[len(path) :].lstrip("/") if run.startswith(path) else ""
    return os.fsencode(name or ".").decode(errors="backslashreplace")


def outermost(directories: Iterable[str], among: Collection[str]) -> list[str]:
    """Return, in order, the directories that are not inside any of `among`."""

    def is_inside(path: str) -> bool:
        return any(path[:at] in among for at, letter in enumerate(path) if letter == "/")

    return sorted((path for path in directories if not is_inside(path)), key=names.natural_key)


def find_runs(path: str) -> Found:
    """Find the runs in or under a PATH. A run's own `ranks` directory, or file, stands for it."""
    runs, merged, stock = set[str](), set[str](), set[str]()
    for change in Tree(path, is_open_to_search).refresh(thorough=True):
        directory = os.path.dirname(next(iter(change.files)))
        file_names = [file[len(directory) + 1 :] for file in change.files]
        if any(map(names.is_rank_file, file_names)):
            inside = f"/{names.RANKS}/" in f"{directory}/"[len(path) :]
            direct = change.directory == path or os.path.basename(path) == names.RANKS
            runs.add(run_of(directory, "" if direct and not inside else path))
        events = [name for name in file_names if "tfevents" in name]
        if any(map(names.is_stock_file, events)):
            stock.add(directory)
        if any(map(names.generation_of, events)):
            merged.add(directory)
    if not storage.is_url(path):
        # A run that was made with --out has no stream at its top if all its data is in sub-runs.
        above = {d[:at] for d in merged for at in range(len(path), len(d)) if d[at] == "/"}
        for directory in merged | above:
            with contextlib.suppress(PermissionError):  # a colleague's private `.tbmux`
                runs.update([directory] if Options.load(directory).inputs else [])
    archives = outermost(merged - runs, merged | runs)  # the others are sub-runs
    return Found(outermost(runs, ()), archives, outermost(stock, ()))


def list_runs(path: str) -> dict[str, ListedRun]:
    """Return all runs in or under a folder, by the names that TensorBoard gives them.

    tbmux's runs come first, then archives, then stock runs. As in TensorBoard, each directory of
    stock files is a run: only its name could tell a second writer's `eval` from what `add_scalars`
    makes. Stock files that lie beside a run's own do not make a second run.
    """
    found, runs = find_runs(path), dict[str, ListedRun]()
    origins: dict[Origin, list[str]] = {
        "ranks": found.runs,
        "archive": found.archives,
        "stock": found.stock,
    }
    for origin, directories in origins.items():
        for directory in directories:
            if directory.startswith(path):
                runs.setdefault(relative(directory, path), ListedRun(directory, origin))
    return runs


def only_run_in(path: str) -> str:
    """Return the one run under a path, not counting those nested in it. Raises TbmuxError."""
    found = find_runs(path)
    if len(runs := outermost(found.runs, set(found.runs))) > 1:
        raise SeveralRunsError(path, runs, found.archives)
    if runs:
        return runs[0]
    if found.stock:
        raise TbmuxError(
            f"{path} holds only other writers' event files. Merge them first with "
            "`tbmux merge PATH... --out DIR`, and then name DIR."
        )
    raise TbmuxError(nothing_in(path))


def nothing_in(path: str, *, foreign: bool = False) -> str:
    """Word the error for a PATH that has no input."""
    if not storage.is_url(path) and storage.stat(path) is None:
        return f"{path} does not exist. Name the directory that the SummaryWriter was given."
    wanted = f"{names.RANKS}/**/rank*{names.RANK_SUFFIX}" + " or *tfevents*" * foreign
    return (
        f"found nothing to read in or under {path}: looked for {wanted}. Name the directory that "
        "tbmux's SummaryWriter was given, once it has logged something."
    )
