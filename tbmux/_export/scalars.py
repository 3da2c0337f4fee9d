"""The scalars of some runs as a table: every point, or the reductions."""

import operator
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from tbmux._errors import TbmuxError, UsageError, readable
from tbmux._export import tables
from tbmux._export.runs import Runs, open_runs
from tbmux._export.tables import Column, Table, Text
from tbmux._format.ranks import RankSet, describe_ranks
from tbmux._reader.query.queries import Curves, Query, Scalars
from tbmux._reader.query.reader import RunReader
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


def check(query: Query, *, reduced: bool) -> None:
    """Raise UsageError for a question that has no answer."""
    RankSet(query.ranks)
    if reduced and query.replaced:
        raise UsageError(
            "replaced points (--all) take no part in --reduced. Ask for one or the other."
        )


def scalar_table(runs: Runs, query: Query, *, reduced: bool, at_once: bool = False) -> Table:
    """Return the table. It is quicker to read each run `at_once`, if all has to fit in memory."""
    names = REDUCED_COLUMNS if reduced else COLUMNS
    readers = _with_ranks(runs.readers) if reduced else runs.readers

    def found_in(reader: RunReader) -> Iterable[Scalars | Curves]:
        if reduced:
            return reader.curve_batches(query)
        return [reader.scalars(query)] if at_once else reader.scalar_batches(query)

    def batches() -> Iterator[list[Column]]:
        for name, reader in readers.items():
            for found in found_in(reader):
                run = [Text([name], np.zeros_like(found.tag))] if runs.are_named else []
                yield [*run, Text(found.tags, found.tag), *(getattr(found, n) for n in names[1:])]

    return Table(("run", *names) if runs.are_named else names, batches())


def _with_ranks(readers: dict[str, RunReader]) -> dict[str, RunReader]:
    """Leave out the archives, whose streams no longer say which ranks took part."""
    kept = {name: reader for name, reader in readers.items() if not reader.sources()[0].is_stream}
    for name in (name for name in readers if name not in kept):
        problem = (
            f"{readers[name].run} cannot be reduced without its rank files. Export it unreduced: "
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
    query = Query(globs, _spec(ranks), replaced=bool(replaced))
    check(query, reduced=reduced)
    runs = open_runs(run, recursive=recursive)
    with readable(os.fspath(run)):
        return tables.frame_of(scalar_table(runs, query, reduced=reduced, at_once=True), module)
