"""Find the runs in a directory."""

import os
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._errors import TbmuxError
from tbmux._format import names
from tbmux._storage.tree import Tree
from tbmux._store.options import Options

_MAX_LISTED = 5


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
    """What a PATH holds."""

    runs: list[str]
    has_stock_files: bool


def find_runs(path: str) -> Found:
    """Find the runs in or under a PATH. A run's own `ranks` directory, or file, stands for it."""
    runs, has_stock_files = set(), False
    for change in Tree(path, is_open_to_search).refresh(thorough=True):
        directory = os.path.dirname(next(iter(change.files)))
        file_names = [file[len(directory) + 1 :] for file in change.files]
        if any(map(names.is_rank_file, file_names)):
            inside = f"/{names.RANKS}/" in f"{directory}/"[len(path) :]
            direct = change.directory == path or os.path.basename(path) == names.RANKS
            runs.add(run_of(directory, "" if direct and not inside else path))
        events = [name for name in file_names if "tfevents" in name]
        has_stock_files |= any(map(names.is_stock_file, events))
        merged = any(map(names.generation_of, events)) and not storage.is_url(path)
        if merged and Options.load(directory).inputs:  # a run that was made with --out
            runs.add(directory)
    return Found(sorted(runs, key=names.natural_key), has_stock_files)


def only_run_in(path: str) -> str:
    """Return the one run under a path. Raises TbmuxError if there is not exactly one."""
    found = find_runs(path)
    if len(found.runs) == 1:
        return found.runs[0]
    if found.runs:
        listed = ", ".join(found.runs[:_MAX_LISTED]) + ", ..." * (len(found.runs) > _MAX_LISTED)
        raise TbmuxError(f"{path} holds {len(found.runs)} runs. Name one of them: {listed}")
    if found.has_stock_files:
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
