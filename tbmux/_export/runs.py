"""Open the runs that a PATH stands for in an export, and say what is left out."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tbmux import _storage as storage
from tbmux._errors import TbmuxError, readable
from tbmux._format import names
from tbmux._format.arrays import Array
from tbmux._format.ranks import StepSet
from tbmux._kinds.kind import Kind
from tbmux._reader.files.discover import find_runs, listed, outermost, relative
from tbmux._reader.model.points import Points
from tbmux._reader.model.series import Series
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run
from tbmux._storage import local
from tbmux._warnings import warn

_BATCH_POINTS = 2**18
"""A batch should have this many wanted points. If few are wanted, more is read at a time."""


class Wanted(NamedTuple):
    """Which points of a run are exported."""

    tags: tuple[str, ...] = ("*",)
    """Globs. A tag that is spelled out matches too, whatever characters it has."""
    ranks: str = "all"
    replaced: bool = False
    """Whether to include points that are no longer valid. Then all come as they were logged."""
    steps: StepSet = StepSet("all")

    def matches(self, series: Series) -> bool:
        """Tell whether a tag is wanted, with or without its sub-run in front."""
        return series.matches(self.tags)

    def select(self, run: Run, *kinds: Kind) -> Query:
        """Return the wanted series of some kinds."""
        return run.select(lambda series: series.kind in kinds and self.matches(series), self.ranks)

    def batches(self, query: Query, *, to_reduce: bool = False) -> Iterator[Points]:
        """Yield their wanted points. Of the other steps, as few as possible are read."""
        bounds: tuple[Array | int, Array | int] = self.steps.bounds()
        if self.steps.is_last:
            last = query.last_steps(weighted=to_reduce)
            bounds = last, last
        for found in (
            query.as_logged(*bounds)
            if self.replaced
            else query.batches(*bounds, repeats=not to_reduce, size=_BATCH_POINTS)
        ):
            if (kept := found.take(self.steps.holds(found.step))).size:
                yield kept


class Runs(NamedTuple):
    """The runs of one export."""

    by_name: dict[str, Run]
    """By their paths relative to the PATH. There is at least one."""
    are_named: bool
    """Whether the tables get the column `run`."""


def open_runs(given: str | os.PathLike[str], *, recursive: bool, for_hparams: bool = False) -> Runs:
    """Read a run, or those in a folder. Only with `recursive` also those nested in a run."""
    if not os.fspath(given):
        Run(given)  # says what is wrong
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
    opened = {}
    for run in chosen or [path]:
        try:
            opened[relative(run, path)] = _open(run)
        except TbmuxError as error:
            if len(chosen) <= 1:
                raise
            warn(f"{run} was left out: {error}")
    if not opened:
        raise TbmuxError(f"none of the {len(chosen)} runs in {path} can be read.")
    return Runs(opened, recursive or len(chosen) > 1)


def _open(path: str) -> Run:
    """Read a run, or the merged stream if that is all there is, and warn of what is left out."""
    with readable(path):
        run = Run(path, or_streams=True)
        problems = run.problems()
        if run.is_archive:
            problems.append(
                f"{run.path} has no rank files, so its merged stream is read: the tags are those "
                "that TensorBoard shows, and the rank is always 0."
            )
        elif not storage.is_url(run.path):
            paths = (f"{run.path}/{n}" for n in local.names(run.path) if names.generation_of(n))
            streams = sorted(stream for stream in paths if local.read(stream, 0, 1))
            problems += [
                f"{stream} is an earlier stream whose rank files are gone, so its points are left "
                "out. Export that file for them."
                for stream in streams[:-1]
            ]
    for problem in problems:
        warn(problem)
    return run
