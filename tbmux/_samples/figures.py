"""A clip, an image or a text, with all that it takes to lay it out."""

import contextlib
import hashlib
import io
from typing import NamedTuple

import soundfile
from PIL import Image

from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._samples.samples import FieldItem
from tbmux._samples.source import Located, RunSamples

_MAX_CHARACTERS = 4000


class Figure(NamedTuple):
    """It does not hold a clip's or an image's bytes."""

    label: str
    kind: str
    source: RunSamples
    item: Located
    is_borrowed: bool
    digest: str = ""
    """It is empty if the item cannot be read."""
    text: str = ""
    seconds: float = 0.0
    top_hertz: float = 0.0
    """Half a clip's sample rate. It is 0 for a format that cannot be drawn."""
    width: int = 0
    height: int = 0

    def content(self) -> bytes:
        """Read its file again. Raises OSError."""
        return content_of(self.source, self.item.segment, self.item.position, self.digest)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def content_of(source: RunSamples, segment: int, position: int, digest: str) -> bytes:
    """Return the one of an item's files that has a digest. Raises OSError."""
    for content in source.files(segment, position):
        if _digest(content) == digest:
            return content
    raise FileNotFoundError(f"{source.name} no longer has this clip or image")


def _described(figure: Figure, content: bytes) -> Figure:
    figure = figure._replace(digest=_digest(content))
    if figure.kind == CLIPS.name:
        with contextlib.suppress(soundfile.SoundFileError):
            sound = soundfile.info(io.BytesIO(content))
            return figure._replace(seconds=sound.duration, top_hertz=sound.samplerate / 2)
    elif figure.kind == IMAGES.name:
        with contextlib.suppress(OSError, Image.DecompressionBombError):
            width, height = Image.open(io.BytesIO(content)).size
            return figure._replace(width=width, height=height)
    else:
        text = content.decode(errors="replace")
        return figure._replace(text=text[:_MAX_CHARACTERS] + "…" * (len(text) > _MAX_CHARACTERS))
    return figure


def figures_of(source: RunSamples, field: FieldItem) -> list[Figure]:
    """Read an item. TensorFlow logs several files as one."""
    item = field.item
    figure = Figure(field.label, field.kind, source, item, field.is_borrowed)
    try:
        return [_described(figure, file) for file in source.files(item.segment, item.position)]
    except OSError:
        return [figure]
