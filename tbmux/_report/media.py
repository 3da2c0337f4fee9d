"""Every clip and image as a file, with an index."""

import csv
import os
import re
from collections.abc import Iterator
from typing import Any

from tbmux._format import names
from tbmux._report.choice import Choice, tags_of
from tbmux._report.tables import cell
from tbmux._storage import local
from tbmux._store import select, series
from tbmux._store.index import Index

_EXTENSIONS = {
    b"RIFF": "wav",
    b"fLaC": "flac",
    b"OggS": "ogg",
    b"ID3": "mp3",
    b"\x89PNG": "png",
    b"GIF8": "gif",
    b"\xff\xd8": "jpg",
}
_MAX_SLUG = 60


def _contents(value: Any, kind: str) -> list[bytes]:
    """Return the encoded files in a `Summary.Value`. TensorFlow puts several in one tensor."""
    if not value.HasField("tensor"):
        return [value.audio.encoded_audio_string or value.image.encoded_image_string]
    strings = list(value.tensor.string_val)
    return strings[2:] if kind == series.IMAGES else [s for s in strings if _extension(s) != "bin"]


def _extension(content: bytes) -> str:
    return next((name for magic, name in _EXTENSIONS.items() if content.startswith(magic)), "bin")


def _folder(tag: str, kind: str) -> str:
    """Name a tag's folder. The digest keeps tags apart, even where names ignore case."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", tag).strip("_")[:_MAX_SLUG]
    return f"{slug.replace('tfevents', 'tf_events') or 'tag'}-{names.digest(tag, kind)}"


def _files(index: Index, choice: Choice) -> Iterator[tuple[str, int, int, float, str, bytes]]:
    tags, ranks = tags_of(index), index.ranks()
    for found in choice.points(index, series.AUDIO, series.IMAGES):
        columns = found.row, found.position, found.step, found.wall_time
        for row, position, step, wall_time in zip(*(c.tolist() for c in columns), strict=True):
            number = index.rows.series[row]
            kind, rank = index.catalog.series[number].kind, int(ranks[row])
            stem = f"{_folder(tags[number], kind)}/rank{rank}-step{step}"
            for content in _contents(select.load(index, row, position)[1], kind):
                yield tags[number], rank, step, wall_time, stem, content


def write_media(index: Index, choice: Choice, directory: str) -> int:
    """Write the files and `index.csv`, and return the number of files."""
    counts: dict[str, int] = {}
    with local.writing(os.path.join(directory, "index.csv"), text=True) as listing:
        writer = csv.writer(listing)
        writer.writerow(("tag", "rank", "step", "wall_time", "path"))
        for tag, rank, step, wall_time, stem, content in _files(index, choice):
            count = counts[stem] = counts.get(stem, 0) + 1
            path = f"{stem}{f'-{count}' * (count > 1)}.{_extension(content)}"
            with local.writing(os.path.join(directory, path), text=False) as file:
                file.write(content)
            writer.writerow((cell(tag), rank, step, wall_time, path))
    return sum(counts.values())
