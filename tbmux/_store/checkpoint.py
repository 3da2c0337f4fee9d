"""Save an index, and whatever its owner keeps with it, in one file.

The file is a cache: one that is damaged, or from another version, reads as no file at all.
"""

import json
import secrets
import zlib
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from tbmux._format import names
from tbmux._format.arrays import Array
from tbmux._storage import local
from tbmux._store import launches
from tbmux._store.index import Index, Mark
from tbmux._store.segments import Segments
from tbmux._store.series import Series
from tbmux._store.sources import Source

_MAGIC = b"tbmux state 2\n"
_STAMP_BYTES = len(_MAGIC) + 16


@dataclass
class Checkpoint:
    """An index, and its owner's plain data and arrays."""

    index: Index
    data: dict[str, Any]
    arrays: dict[str, Array]
    stamp: bytes = b""


def stamp(run: str) -> bytes:
    """Return bytes that differ for each saved checkpoint, without reading it all."""
    try:
        return local.read(f"{run}/{names.STATE_FILE}", 0, _STAMP_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return b""


def save(run: str, checkpoint: Checkpoint) -> bytes:
    """Replace the run's checkpoint in one step, and return the new stamp."""
    index, catalog = checkpoint.index, checkpoint.index.catalog
    arrays = {f"owner.{name}": array for name, array in checkpoint.arrays.items()}
    arrays |= {
        f"rows.{name}": column for name, column in index.rows.columns(saved_only=True).items()
    }
    for number, mark in enumerate(index.marks):
        arrays |= {f"cursors.{number}": mark.cursors, f"high.{number}": mark.high}
    arrays["cuts"] = np.concatenate([np.zeros((2, 0), np.int64), *index.cuts.values()], axis=1)
    description = {
        "owner": checkpoint.data,
        "sources": msgspec.to_builtins(index.sources),
        "series": catalog.series,
        "timers": sorted(catalog.timers),
        "described": list(catalog.described.items()),
        "cuts": [(row, cuts.shape[1]) for row, cuts in index.cuts.items()],
        "marks": [mark.volume for mark in index.marks],
        "arrays": [(name, array.dtype.str, array.shape) for name, array in arrays.items()],
    }
    body = [json.dumps(description).encode(), b"\n", *(a.tobytes() for a in arrays.values())]
    new_stamp = _MAGIC + secrets.token_bytes(_STAMP_BYTES - len(_MAGIC))
    local.replace(f"{run}/{names.STATE_FILE}", new_stamp + zlib.compress(b"".join(body), 1))
    return new_stamp


def load(run: str) -> Checkpoint | None:
    """Read the run's checkpoint, if it has a usable one."""
    content = local.read_all(f"{run}/{names.STATE_FILE}")
    if content is None or not content.startswith(_MAGIC):
        return None
    try:
        text, _, raw = zlib.decompress(content[_STAMP_BYTES:]).partition(b"\n")
    except zlib.error:
        return None
    saved = json.loads(text)
    groups: dict[str, dict[str, Array]] = {"owner": {}, "cursors": {}, "high": {}}
    offset = 0
    for name, dtype, shape in saved["arrays"]:
        array = np.frombuffer(raw, dtype, int(np.prod(shape)), offset).reshape(shape).copy()
        group, _, member = name.partition(".")
        groups.setdefault(group, {})[member] = array
        offset += array.nbytes

    index = Index()
    index.sources += msgspec.convert(saved["sources"], list[Source])
    index.order = launches.order_of(index.sources)
    index.settled_sources = len(index.sources)
    for series in saved["series"]:
        index.catalog.number(Series(*series))
    index.catalog.timers, index.catalog.described = set(saved["timers"]), dict(saved["described"])
    index.rows = Segments(groups["rows"])
    offset = 0
    for row, count in saved["cuts"]:
        index.cuts[row] = groups["cuts"][""][:, offset : offset + count]
        offset += count
    index.marks = list(
        map(Mark, saved["marks"], groups["cursors"].values(), groups["high"].values())
    )
    return Checkpoint(index, saved["owner"], groups["owner"], content[:_STAMP_BYTES])
