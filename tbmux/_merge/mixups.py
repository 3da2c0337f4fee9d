"""Notice other writers' files that were taken for ranks and are launches, or the other way round.

A stock event file says neither, so all there is to go by is when its points were logged.
"""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tbmux._reader.files.sources import Source
from tbmux._reader.index.indexer import Indexer

_APART_SECONDS, _TOGETHER_SECONDS = 60.0, 10.0
_VERSION_DIRECTORY = re.compile(r"version_[0-9]+")


class _File(NamedTuple):
    began: float
    ended: float
    first_steps: set[tuple[int, int]]
    """Each series, with the step at which it begins."""
    source: Source


def mixups(indexer: Indexer) -> list[str]:
    """Return the warnings."""
    selection = indexer.select(lambda logged: logged.kind.replaceable)
    segments = selection.take(selection.of_source(lambda source: source.foreign)).segments
    columns = (
        segments.source,
        segments.series,
        segments.min_step,
        segments.since_time,
        segments.last_time,
    )
    files: dict[int, _File] = {}
    for number, series, step, began, ended in zip(*(c.tolist() for c in columns), strict=True):
        file = files.get(number) or _File(began, ended, set(), selection.sources[number])
        file.first_steps.add((series, step))
        files[number] = file._replace(began=min(began, file.began), ended=max(ended, file.ended))
    ranks: dict[tuple[int, int], list[_File]] = defaultdict(list)
    for file in sorted(files.values(), key=lambda file: file.began):
        ranks[file.source.path_number, file.source.header.rank].append(file)
    one_job = [files for (path_number, _), files in ranks.items() if not path_number]
    return _launches_as_ranks(one_job) + _ranks_as_launches(list(ranks.values()))


def wrong_order(indexer: Indexer, paths: Sequence[str]) -> list[str]:
    """Check the PATHs of --successive: one may have ended before the one in front of it began."""
    if len(paths) == 1:
        return [
            f"--successive has only one PATH, {paths[0]}, and so joins nothing. Name each launch's "
            "directory, the earliest first."
        ]
    selection = indexer.select(lambda logged: logged.kind.replaceable)
    path, segments = (
        selection.of_source(lambda source: source.path_number, "i8"),
        selection.segments,
    )
    for a, b in itertools.pairwise(np.unique(path[path <= len(paths)]).tolist()):
        if segments.last_time[path == b].max() < segments.since_time[path == a].min():
            return [
                f"{paths[b - 1]} was written before {paths[a - 1]}, but comes after it, and so "
                "replaces its points. Name the earliest first. A shell's * puts 10 before 2."
            ]
    return []


def _launches_as_ranks(ranks: list[list[_File]]) -> list[str]:
    """Look for ranks of which each began only after the one before had ended."""
    directories = [os.path.dirname(files[0].source.files[0].path) for files in ranks]
    versions = all(_VERSION_DIRECTORY.fullmatch(os.path.basename(d)) for d in directories)
    gaps = [b[0].began - max(file.ended for file in a) for a, b in itertools.pairwise(ranks)]
    if not gaps or min(gaps) < (0 if versions else _APART_SECONDS):
        return []
    return [
        f"{directories[0]} and {directories[1]} were averaged as ranks, although one was written "
        "after the other. If they are one job and its resume, merge with --successive."
    ]


def _ranks_as_launches(ranks: list[list[_File]]) -> list[str]:
    """Look for files of one directory that logged the same tag at the same time."""
    for files in ranks:
        for a, b in itertools.pairwise(sorted(files, key=lambda f: (f.source.sub_run, f.began))):
            shared = dict(a.first_steps).keys() & dict(b.first_steps).keys()
            alike = b.began - a.began < _TOGETHER_SECONDS and a.first_steps == b.first_steps
            if shared and (b.began < a.ended or alike):
                return [
                    f"{a.source.files[0].path} and {b.source.files[0].path} logged the same tags "
                    "at the same time, and one has replaced the other's points. If they are "
                    "different ranks, merge with --each-file."
                ]
    return []
