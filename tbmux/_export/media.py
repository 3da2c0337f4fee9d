"""Every clip and image as a file, with an index."""

import csv
import os
import re
from collections.abc import Iterator

from tbmux._export.runs import Runs, Wanted
from tbmux._export.tables import cell
from tbmux._format import names
from tbmux._format.file_types import file_type
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._reader.model.series import Series
from tbmux._reader.query.run import Run
from tbmux._storage import local

_MAX_SLUG = 60


def _folder(name: str, kind: str) -> str:
    """Name a tag's or a run's folder. The digest keeps them apart, even where names ignore case."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:_MAX_SLUG]
    slug = slug.replace("tfevents", "tf_events") or ("run" if kind == "run" else "tag")
    return f"{slug}-{names.digest(name, kind)}"


def _files(run: Run, wanted: Wanted) -> Iterator[tuple[Series, int, int, float, bytes]]:
    """Yield each file's series, rank, step, time and content."""
    query = wanted.select(run, CLIPS, IMAGES)
    for points in wanted.batches(query):
        for segment, position, step, wall_time in zip(
            *(c.tolist() for c in points[:4]), strict=True
        ):
            series, rank = query.series[query.series_index[segment]], int(query.rank[segment])
            for content in query.item(segment, position).files():
                yield series, rank, step, wall_time, content


def write_media(runs: Runs, wanted: Wanted, directory: str) -> int:
    """Write the files and `index.csv`, and return the number of files."""
    counts: dict[str, int] = {}
    with local.writing(os.path.join(directory, "index.csv"), text=True) as listing:
        writer = csv.writer(listing)
        writer.writerow([*["run"] * runs.are_named, "tag", "rank", "step", "wall_time", "path"])
        for name, run in runs.by_name.items():
            named, top = [cell(name)] * runs.are_named, f"{_folder(name, 'run')}/" * runs.are_named
            for series, rank, step, wall_time, content in _files(run, wanted):
                stem = f"{top}{_folder(series.full_tag, series.kind_name)}/rank{rank}-step{step}"
                count = counts[stem] = counts.get(stem, 0) + 1
                path = f"{stem}{f'-{count}' * (count > 1)}.{file_type(content).extension}"
                with local.writing(os.path.join(directory, path), text=False) as file:
                    file.write(content)
                writer.writerow([*named, cell(series.full_tag), rank, step, wall_time, path])
    return sum(counts.values())
