"""Every scalar point as a table: CSV, JSON Lines, Parquet or a DataFrame."""

import csv
import importlib
import json
import math
import os
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tbmux._errors import TbmuxError, UsageError, missing_extra
from tbmux._format.arrays import Array
from tbmux._report.reading import open_for_export, readable
from tbmux._storage import local
from tbmux._store import Query, RunReader

if TYPE_CHECKING:
    import pandas

COLUMNS = ("tag", "rank", "step", "wall_time", "value")

Batches = Iterator[list[Array]]


def _optional(module: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TbmuxError(missing_extra(purpose, module.partition(".")[0], "tables")) from error


def cell(text: str) -> str:
    """Keep a spreadsheet from taking text for a formula. Removing one leading ' undoes this."""
    risky = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(
        ("'", "\t", "\r", "\n")
    )
    return "'" * risky + text.replace("\0", "\\x00")  # many CSV readers, and writers, stop at a NUL


def _batches(reader: RunReader, query: Query, spell: Callable[[str], str] = str) -> Batches:
    """Yield the columns, a batch at a time. There is at least one batch."""
    tags = None
    for found in reader.scalar_batches(query):
        tags = np.array(list(map(spell, found.tags)), object) if tags is None else tags
        yield [tags[found.tag], found.rank, found.step, found.wall_time, found.value]


def write_csv(reader: RunReader, query: Query, file: IO[str]) -> int:
    """Write the table as CSV, and return its number of rows."""
    writer, count = csv.writer(file), 0
    writer.writerow(COLUMNS)
    for columns in _batches(reader, query, cell):
        writer.writerows(zip(*(column.tolist() for column in columns), strict=True))
        count += len(columns[0])
    return count


def _write_json_lines(reader: RunReader, query: Query, file: IO[str]) -> int:
    count = 0
    for columns in _batches(reader, query, json.dumps):
        for tag, rank, step, wall_time, value in zip(*(c.tolist() for c in columns), strict=True):
            number = (
                repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'
            )  # JSON has no NaN
            file.write(
                f'{{"tag": {tag}, "rank": {rank}, "step": {step}, '
                f'"wall_time": {wall_time!r}, "value": {number}}}\n'
            )
        count += len(columns[0])
    return count


def _write_parquet(reader: RunReader, query: Query, file: IO[bytes]) -> int:
    arrow, parquet = (_optional(name, "Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    schema = arrow.schema(
        zip(COLUMNS, ("string", "int64", "int64", "float64", "float64"), strict=True)
    )
    count = 0
    with parquet.ParquetWriter(file, schema) as writer:
        for columns in _batches(reader, query):
            writer.write_table(arrow.Table.from_arrays(columns, schema=schema))
            count += len(columns[0])
    return count


_WRITERS: dict[str, Callable[[RunReader, Query, Any], int]] = {
    ".csv": write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}


def check_format(path: str) -> str:
    """Return a file's extension, if it names a format that can be written."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in _WRITERS:
        raise UsageError(
            f"cannot tell the format of {path!r}. End its name in .csv, .jsonl or .parquet."
        )
    return extension


def write_table(reader: RunReader, query: Query, path: str) -> int:
    """Write the table to a file, which appears only when it is whole. Return its number of rows."""
    extension = check_format(path)
    with local.writing(path, text=extension != ".parquet") as file:
        return _WRITERS[extension](reader, query, file)


def read_scalars(run: str | os.PathLike[str]) -> "pandas.DataFrame":
    """Return every scalar point of a run, unsampled, as `tbmux export` writes them.

    The columns are `tag`, `rank`, `step`, `wall_time` and `value`. Points that were replaced are
    left out, and the run need not be merged.

    Raises:
        TbmuxError: The run has nothing to read, or pandas is not installed.
    """
    module = _optional("pandas", "read_scalars")
    reader = open_for_export(run)
    with readable(reader.run):
        found = reader.scalars()
    tags = module.Series(found.tags, dtype=str).array.take(found.tag)
    columns = tags, found.rank, found.step, found.wall_time, found.value
    return module.DataFrame(dict(zip(COLUMNS, columns, strict=True)), copy=False)
