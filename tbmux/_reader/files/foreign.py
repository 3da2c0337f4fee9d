"""Give other writers' event files a rank and a place in time."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from tbmux._format import names
from tbmux._format.notes import MAX_RANK, Header
from tbmux._reader.files import decode, slices
from tbmux._storage import Entry

_RANK_DIRECTORY = re.compile(r"rank[-_]?([0-9]+)", re.IGNORECASE)
_PROBE_BYTES = 2**12


class ForeignRank(NamedTuple):
    """A directory, or a single file, that stands for one rank."""

    path: str
    directory: str
    """Sub-runs are named relative to this."""
    files: list[Entry]
    path_number: int = 0


def split_into_ranks(path: str, files: list[Entry], *, each_file: bool) -> list[ForeignRank]:
    """Return the ranks that a PATH, with these files in and under it, stands for."""
    directory = os.path.dirname(path) if files[0].path == path else path
    if each_file:
        files = sorted(filter(_has_data, files), key=lambda file: names.natural_key(file.path))
        return [ForeignRank(file.path, directory, [file]) for file in files]
    groups: dict[str, list[Entry]] = {}
    for file in files:
        child, separator, _ = file.path[len(directory) + 1 :].partition("/")
        named = separator and _RANK_DIRECTORY.fullmatch(child)
        groups.setdefault(f"{path}/{child}" if named else path, []).append(file)
    return [
        ForeignRank(group, directory if group == path else group, groups[group])
        for group in sorted(groups, key=names.natural_key)
    ]


def number_ranks(ranks: list[ForeignRank], *, each_file: bool) -> list[int]:
    """Use the numbers that end the directories' names if all have distinct ones, else count."""
    if each_file:
        # Stock writers that share a directory also share its sub-runs, so count in each.
        counters: dict[str, Iterator[int]] = {}
        runs = [os.path.dirname(rank.path)[len(rank.directory) :] for rank in ranks]
        return [next(counters.setdefault(run, iter(range(len(ranks))))) for run in runs]
    endings = [
        re.search(r"[0-9]+$", rank.path) if rank.path == rank.directory else None for rank in ranks
    ]
    numbers = [int(ending[0]) for ending in endings if ending and int(ending[0]) <= MAX_RANK]
    return numbers if len(set(numbers)) == len(ranks) else list(range(len(ranks)))


def is_named_like_a_rank(path: str) -> bool:
    """Tell whether a directory is called something like `rank_3`."""
    return _RANK_DIRECTORY.fullmatch(os.path.basename(path)) is not None


def headers(
    rank: ForeignRank, number: int, *, distributed: bool
) -> Iterator[tuple[Entry, str, Header]]:
    """Yield each file with its sub-run and a header. A stock name begins with the start time."""
    files = sorted(rank.files, key=lambda file: names.natural_key(file.name))
    earlier: dict[str, str] = {}
    start = str(rank.path_number) if rank.path_number else None
    for sequence, file in enumerate(files):
        run = names.sub_run("", os.path.dirname(file.path)[len(rank.directory) :])
        # The id covers the files before it, so a file that turns up in between changes it.
        earlier[run] = names.digest(earlier.get(run, start), file.name, number, distributed)
        yield file, run, Header(earlier[run], number, distributed=distributed, sequence=sequence)


def _has_data(file: Entry) -> bool:
    try:
        for found in slices.walk_file(file.path, 0, file.size, _PROBE_BYTES):
            for payload in found.payloads() if isinstance(found, slices.Slice) else ():
                event, _ = decode.parse(payload)
                if event.WhichOneof("what") not in ("file_version", "session_log"):
                    return True
    except (ValueError, PermissionError):
        return True  # the scan will say what is wrong with it
    return False
