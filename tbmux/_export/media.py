"""Every clip and image as a file, with an index."""

import csv
import os
import re
from collections.abc import Iterator

from tbmux._export.runs import Runs
from tbmux._export.tables import cell
from tbmux._format import names
from tbmux._format.file_types import file_type
from tbmux._reader.query.queries import MediaPoint, Query, full_tag
from tbmux._reader.query.reader import RunReader
from tbmux._storage import local

_MAX_SLUG = 60


def _folder(name: str, kind: str) -> str:
    """Name a tag's or a run's folder. The digest keeps them apart, even where names ignore case."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_MAX_SLUG]
    slug = slug.replace("tfevents", "tf_events") or ("run" if kind == "run" else "tag")
    return f"{slug}-{names.digest(name, kind)}"


def _files(reader: RunReader, query: Query) -> Iterator[tuple[str, MediaPoint, str, bytes]]:
    for point in reader.media(query):
        tag = full_tag(point.key.series)
        stem = f"{_folder(tag, point.key.series.kind_name)}/rank{point.rank}-step{point.step}"
        for content in reader.blobs(point.key):
            yield tag, point, stem, content


def write_media(runs: Runs, query: Query, directory: str) -> int:
    """Write the files and `index.csv`, and return the number of files."""
    counts: dict[str, int] = {}
    with local.writing(os.path.join(directory, "index.csv"), text=True) as listing:
        writer = csv.writer(listing)
        writer.writerow([*["run"] * runs.are_named, "tag", "rank", "step", "wall_time", "path"])
        for name, reader in runs.readers.items():
            run, folder = [cell(name)] * runs.are_named, f"{_folder(name, 'run')}/" * runs.are_named
            for tag, point, stem, content in _files(reader, query):
                count = counts[folder + stem] = counts.get(folder + stem, 0) + 1
                path = f"{folder}{stem}{f'-{count}' * (count > 1)}.{file_type(content).extension}"
                with local.writing(os.path.join(directory, path), text=False) as file:
                    file.write(content)
                writer.writerow([*run, cell(tag), point.rank, point.step, point.wall_time, path])
    return sum(counts.values())
