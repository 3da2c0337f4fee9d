"""The scalars of some runs as a table: every point, or the reductions."""

import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tbmux._errors import TbmuxError, UsageError, readable
from tbmux._export import tables
from tbmux._export.runs import Runs, Wanted, open_runs
from tbmux._export.tables import Column, LazyTable, Text
from tbmux._format.arrays import Array
from tbmux._format.ranks import RankSet, describe_ranks
from tbmux._kinds.scalars import SCALARS
from tbmux._reader.model.points import concatenate
from tbmux._reader.query.query import Query
from tbmux._reader.query.run import Run
from tbmux._warnings import warn

if TYPE_CHECKING:
    import pandas

COLUMNS = ("tag", "rank", "step", "wall_time", "value")
REDUCED_COLUMNS = (
    "tag",
    "step",
    "wall_time",
    "value",
    "min",
    "min_rank",
    "max",
    "max_rank",
    "ranks",
)


def check(wanted: Wanted, *, reduced: bool) -> None:
    """Raise UsageError for a question that has no answer."""
    RankSet(wanted.ranks)
    if reduced and wanted.replaced:
        raise UsageError(
            "replaced points (--all) take no part in --reduced. Ask for one or the other."
        )


def scalar_table(runs: Runs, wanted: Wanted, *, reduced: bool, at_once: bool = False) -> LazyTable:
    """Return the table. If all steps have to fit in memory, it is quicker to read `at_once`."""
    names = REDUCED_COLUMNS if reduced else COLUMNS
    chosen = _with_ranks(runs.by_name) if reduced else runs.by_name

    def columns_of(query: Query) -> Iterator[Sequence[Array]]:
        """Yield at least one batch. The first column is an index into the query's series."""
        if at_once and not (reduced or wanted.replaced):
            batches = iter([query.points(repeats=True)])
        else:
            batches = wanted.batches(query, to_reduce=reduced)
        for found in itertools.chain([next(batches, concatenate([]))], batches):
            if reduced:
                yield query.reduce(found)
            else:
                series, rank = query.series_index[found.segment], query.rank[found.segment]
                yield series, rank, found.step, found.wall_time, found.value

    def batches() -> Iterator[list[Column]]:
        for name, run in chosen.items():
            query = wanted.select(run, SCALARS)
            tags = [series.full_tag for series in query.series]
            for series, *others in columns_of(query):
                named = [Text([name], np.zeros_like(series))] if runs.are_named else []
                yield [*named, Text(tags, series), *others]

    return LazyTable(("run", *names) if runs.are_named else names, batches())


def _with_ranks(runs: dict[str, Run]) -> dict[str, Run]:
    """Leave out the archives, whose streams no longer say which ranks took part."""
    kept = {name: run for name, run in runs.items() if not run.is_archive}
    for archive in (run for run in runs.values() if run.is_archive):
        problem = (
            f"{archive.path} cannot be reduced without its rank files. Export it unreduced: "
            "its stream has the reductions, under their own tags."
        )
        if not kept:
            raise TbmuxError(problem)
        warn(problem)
    return kept


def _spec(ranks: str | Iterable[int] | None) -> str:
    if ranks is None or isinstance(ranks, str):
        return "all" if ranks is None else ranks
    try:
        numbers = sorted(map(operator.index, ranks if isinstance(ranks, Iterable) else [ranks]))
    except TypeError as error:
        raise UsageError(f'ranks must be whole numbers, or text like "0-7,12": {error}.') from error
    return describe_ranks(numbers) or "none"


def read_scalars(
    run: str | os.PathLike[str],
    *,
    tags: str | Iterable[str] | None = None,
    ranks: str | Iterable[int] | None = None,
    reduced: bool = False,
    replaced: bool = False,
    recursive: bool = False,
) -> "pandas.DataFrame":
    """Return every scalar point of a run, unsampled, as `tbmux export` writes them.

    The columns are `tag`, `rank`, `step`, `wall_time` and `value`. The run need not be merged.

    Args:
        run: A run, or a folder of runs. Several runs add the column `run`.
        tags: Only the tags that match this glob, or one of these.
        ranks: Only these ranks, as numbers or like `"0-7,12"`.
        reduced: Return the curves that TensorBoard shows under the tags themselves, in the columns
            `tag`, `step`, `wall_time`, `value`, `min`, `min_rank`, `max`, `max_rank` and `ranks`.
        replaced: Include the points that later ones have replaced.
        recursive: Take in the runs that are nested in a run, and always add the column `run`.

    Raises:
        TbmuxError: There is nothing to read, an argument is wrong, or pandas is not installed.
    """
    module = tables.optional("pandas", "read_scalars")
    globs = ("*",) if tags is None else (tags,) if isinstance(tags, str) else tuple(tags)
    if not all(isinstance(glob, str) for glob in globs):
        raise UsageError(f"tags must be a glob or a list of them, not {tags!r}.")
    wanted = Wanted(globs, _spec(ranks), replaced=bool(replaced))
    check(wanted, reduced=reduced)
    runs = open_runs(run, recursive=recursive)
    with readable(os.fspath(run)):
        return tables.frame_of(scalar_table(runs, wanted, reduced=reduced, at_once=True), module)
