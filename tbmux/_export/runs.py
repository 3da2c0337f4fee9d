"""Open the runs that a PATH stands for in an export, and say what is left out."""

import os
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, readable
from tbmux._format import names
from tbmux._reader.files.discover import find_runs, listed, outermost, relative
from tbmux._reader.query.reader import RunReader
from tbmux._storage import local
from tbmux._warnings import warn


class Runs(NamedTuple):
    """The runs of one export."""

    readers: dict[str, RunReader]
    """By their paths relative to the PATH. There is at least one."""
    are_named: bool
    """Whether the tables get the column `run`."""


def open_runs(given: str | os.PathLike[str], *, recursive: bool, for_hparams: bool = False) -> Runs:
    """Read a run, or those in a folder. Only with `recursive` also those nested in a run."""
    if not os.fspath(given):
        RunReader.open(given)  # says what is wrong
    with readable(os.fspath(given)):
        path = storage.locate(given)
        found = find_runs(path)
    # A PATH may also be one file or directory of a run. Then only that is read.
    everything = {run for run in (*found.runs, *found.archives) if run.startswith(path)}
    chosen = outermost(everything, () if recursive else everything)
    whole = [run for run in chosen if run in found.runs]
    if len(whole) == 1 and not (recursive or for_hparams):
        chosen = whole  # programs rely on its columns, whatever archives lie beside it
    if left_out := outermost(everything - {*chosen}, ()):
        warn(
            f"{path} also holds runs that were left out: "
            f"{listed([relative(run, path) for run in left_out])}. Name them, or take them in with "
            f"--recursive{'' if for_hparams else ' (in read_scalars, recursive=True)'}."
        )
    stock = outermost({*found.stock} - everything, {*everything, *found.stock} - {path})
    if stock and chosen and path not in everything:
        warn(
            f"{path} also holds other writers' event files, which were left out: "
            f"{listed([relative(run, path) for run in stock])}. `tbmux merge --out` makes runs of "
            "them."
        )
    readers = {}
    for run in chosen or [path]:
        try:
            readers[relative(run, path)] = _open(run)
        except TbmuxError as error:
            if len(chosen) <= 1:
                raise
            warn(f"{run} was left out: {error}")
    if not readers:
        raise TbmuxError(f"none of the {len(chosen)} runs in {path} can be read.")
    return Runs(readers, recursive or len(chosen) > 1)


def _open(run: str) -> RunReader:
    """Read a run, or the merged stream if that is all there is, and warn of what is left out."""
    with readable(run):
        reader = RunReader.open(run, or_streams=True)
        problems = reader.problems()
        if reader.sources()[0].is_stream:
            problems.append(
                f"{reader.run} has no rank files, so its merged stream is read: the tags are those "
                "that TensorBoard shows, and the rank is always 0."
            )
        elif not storage.is_url(reader.run):
            paths = (f"{reader.run}/{n}" for n in local.names(reader.run) if names.generation_of(n))
            streams = sorted(path for path in paths if local.read(path, 0, 1))
            problems += [
                f"{path} is an earlier stream whose rank files are gone, so its points are left "
                "out. Export that file for them."
                for path in streams[:-1]
            ]
    for problem in problems:
        warn(problem)
    return reader
