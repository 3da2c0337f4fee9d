"""Turn a table into CSV, JSON Lines, Parquet or a DataFrame."""

import csv
import importlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tbmux._errors import TbmuxError, UsageError, missing_extra
from tbmux._format.arrays import Array
from tbmux._storage import local

if TYPE_CHECKING:
    import pandas


class Text(NamedTuple):
    """A column of few different strings. Row `i` has `words[which[i]]`."""

    words: Sequence[str]
    which: Array

    def spelled(self, spell: Callable[[str], str] = str) -> list[str]:
        """Return each row's string. `spell` is called once for each word that occurs."""
        words = np.empty(len(self.words), object)
        used = np.flatnonzero(np.bincount(self.which, minlength=len(words))).tolist()
        words[used] = [spell(self.words[number]) for number in used]
        rows: list[str] = words[self.which].tolist()
        return rows


Column = Text | Array | list[Any]
"""A list may have numbers, truth values or strings, and None where a row has nothing."""


class LazyTable(NamedTuple):
    """Rows that come a batch at a time, so that any number of them can be written."""

    names: Sequence[str]
    batches: Iterable[Sequence[Column]]
    """There is at least one, and each has a column for each name."""


def optional(module: str, purpose: str) -> ModuleType:
    """Import a module of the `tables` extra. Raises TbmuxError if it is not installed."""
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


def write_csv(table: LazyTable, file: IO[str]) -> int:
    """Write a table as CSV, and return its number of rows."""

    def cells(column: Column) -> Any:
        if isinstance(column, list):
            return [cell(value) if isinstance(value, str) else value for value in column]
        return column.spelled(cell) if isinstance(column, Text) else column.tolist()

    writer, count = csv.writer(file), 0
    writer.writerow(map(cell, table.names))
    for batch in table.batches:
        columns = list(map(cells, batch))
        writer.writerows(zip(*columns, strict=True))
        count += len(columns[0])
    return count


def _json(value: object) -> str:
    text = json.dumps(value)
    return f'"{text}"' if isinstance(value, float) and not math.isfinite(value) else text  # no NaN


def _write_json_lines(table: LazyTable, file: IO[str]) -> int:
    def literals(column: Column) -> Any:
        if isinstance(column, Text):
            return column.spelled(_json)
        if isinstance(column, list):
            return list(map(_json, column))
        return column.tolist() if np.isfinite(column).all() else literals(column.tolist())

    fields = (f"{json.dumps(name).replace('%', '%%')}: %s" for name in table.names)
    line, count = f"{{{', '.join(fields)}}}\n", 0
    for batch in table.batches:
        columns = list(map(literals, batch))
        file.writelines(line % row for row in zip(*columns, strict=True))
        count += len(columns[0])
    return count


def _write_parquet(table: LazyTable, file: IO[bytes]) -> int:
    arrow, parquet = (optional(name, "Parquet") for name in ("pyarrow", "pyarrow.parquet"))

    # `arrow.array` would import pandas, which takes as long as writing a million rows.
    def numbers(column: Array) -> Any:  # not truth values, which Arrow packs as bits
        buffers = [None, arrow.py_buffer(np.ascontiguousarray(column))]
        return arrow.Array.from_buffers(arrow.from_numpy_dtype(column.dtype), len(column), buffers)

    def converted(batch: Sequence[Column]) -> Any:
        return arrow.table(list(map(array, batch)), names=table.names)

    def array(column: Column) -> Any:
        if not isinstance(column, Text):
            return arrow.array(column) if isinstance(column, list) else numbers(column)
        words = [word.encode() for word in column.words]
        ends = np.cumsum([0, *map(len, words)], dtype=np.int32)
        buffers = map(arrow.py_buffer, (ends, b"".join(words)))
        return arrow.StringArray.from_buffers(len(words), *buffers).take(numbers(column.which))

    batches = map(converted, table.batches)
    first, count = next(batches), 0
    with parquet.ParquetWriter(file, first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_table(batch)
            count += len(batch)
    return count


_WRITERS: dict[str, Callable[[LazyTable, Any], int]] = {
    ".csv": write_csv,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}


def check_format(path: str) -> str:
    """Return a file's extension, if it names a format that can be written."""
    extension = os.path.splitext(path)[1].lower()
    if extension not in _WRITERS:
        raise UsageError(
            f"cannot tell the format of {path!r}. End its name in .csv, .jsonl or .parquet, or in "
            ".html for the table of samples."
        )
    return extension


def write_table(table: LazyTable, path: str) -> int:
    """Write a table to a file, which appears only when it is whole. Return its number of rows."""
    extension = check_format(path)
    with local.writing(path, text=extension != ".parquet") as file:
        return _WRITERS[extension](table, file)


def frame_of(table: LazyTable, module: ModuleType) -> "pandas.DataFrame":
    """Return a table as a DataFrame. The `module` is pandas."""

    def values(column: Column) -> Any:
        is_text = isinstance(column, Text)
        return module.Series(column[0], dtype=str).array.take(column[1]) if is_text else column

    frames = [
        module.DataFrame(dict(zip(table.names, map(values, batch), strict=True)), copy=False)
        for batch in table.batches
    ]
    return frames[0] if len(frames) == 1 else module.concat(frames, ignore_index=True)
