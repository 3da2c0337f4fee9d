"""Embeddings, with their labels and thumbnails."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

from tbmux._format.arrays import Array
from tbmux._format.embedding import Embedding
from tbmux._format.events import EMBEDDING_PLUGIN, utf8
from tbmux._kinds import images
from tbmux._kinds.kind import Kind
from tbmux._kinds.media import Media, Trouble

_ESCAPES = str.maketrans({"\t": "\\t", "\n": "\\n", "\r": "\\r"})

EMBEDDINGS = Kind(EMBEDDING_PLUGIN, in_side_files=True)


def embedding(
    vectors: Array,
    metadata: Any,
    header: Sequence[str] | None,
    pictures: Array | None,
    *,
    has_late_labels: bool = False,
) -> Media:
    """Check (N, D) vectors against their labels and their (N, C, H, W) pictures.

    Late labels are read again for the encoding, because they are still on a device.
    """
    if vectors.ndim != 2:
        raise ValueError(f"expected shape (N, D), not {vectors.shape}")
    table = functools.partial(_label_table, len(vectors), metadata, copy.copy(header))
    labels = table()
    size, thumbnails = vectors.nbytes + len(labels), None
    if pictures is not None:
        size, thumbnails = size + pictures.nbytes, images.batch_of(pictures, "NCHW")
        if len(thumbnails) != len(vectors):
            raise ValueError(f"there are {len(vectors)} points but {len(thumbnails)} images")

    def encode(tag: str, trouble: Trouble) -> list[bytes]:
        return _encode(vectors, table() if has_late_labels else labels, thumbnails, tag, trouble)

    return Media(size, encode, EMBEDDINGS.name)


def _label_table(count: int, metadata: Any, header: Sequence[str] | None) -> bytes:
    """Return the labels as TSV. A tab or newline in a label stays part of that label."""
    if metadata is None:
        return b""
    labels = metadata.tolist() if hasattr(metadata, "tolist") else list(metadata)
    if len(labels) != count:
        raise ValueError(f"there are {count} points but {len(labels)} labels")
    rows = [header, *labels] if header else [[label] for label in labels]
    if any(len(row) != len(rows[0]) for row in rows):
        raise ValueError("each row of metadata needs as many columns as metadata_header")
    return utf8(
        "".join("\t".join(str(cell).translate(_ESCAPES) for cell in row) + "\n" for row in rows)
    )


def _encode(
    vectors: Array, labels: bytes, thumbnails: Array | None, tag: str, trouble: Trouble
) -> list[bytes]:
    stored = Embedding(vectors, labels)
    if thumbnails is not None:
        count, height, width, _ = thumbnails.shape
        # The projector finds a thumbnail by counting through a square sprite.
        columns = math.ceil(math.sqrt(count))
        tiles = Image.fromarray(images.grid(images.to_bytes(thumbnails, trouble), columns))
        sprite = tiles.crop((0, 0, tiles.width, max(tiles.size)))
        stored = Embedding(vectors, labels, images.png(sprite), (width, height))
    return [stored.to_value(tag).SerializeToString()]
