"""Images as PNG and videos as GIF, with the pixels and tiles that torch's writer gives them."""

import functools
import io
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.compat.proto import summary_pb2

from tbmux._format.arrays import Array
from tbmux._kinds.kind import LargeKind
from tbmux._kinds.media import Media, Trouble
from tbmux._kinds.png import encode as encode_png

_GRID_COLUMNS = 8

DrawBoxes = Callable[[Image.Image, Array, list[str] | None], Image.Image]
_Decorate = Callable[[Image.Image, Trouble], Image.Image]


class _Images(LargeKind):
    """Videos too, which are GIFs."""

    def files(self, value: Any) -> list[bytes]:
        if not value.HasField("tensor"):
            return [value.image.encoded_image_string]
        return list(value.tensor.string_val[2:])  # TensorFlow begins with the width and height


IMAGES = _Images("images", counted_as="images", is_listed=True)

Image.preinit()  # so that the first image does not keep a fork waiting for imports


def image(pixels: Array, dataformats: str) -> Media:
    """Check an image, or a batch that becomes one grid."""
    return Media(
        pixels.nbytes, functools.partial(_encode, batch_of(pixels, dataformats), None), IMAGES.name
    )


def image_with_boxes(
    pixels: Array,
    dataformats: str,
    boxes: Array,
    *,
    labels: str | Sequence[str] | None,
    rescale: float,
    draw: DrawBoxes,
) -> Media:
    """Check an image and its (N, 4) boxes. As in torch, labels that do not match are ignored."""
    batch = batch_of(pixels, dataformats)
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] < 4):
        raise ValueError(f"expected boxes of shape (N, 4), not {boxes.shape}")
    if not 0 < rescale < math.inf:
        raise ValueError(f"rescale must be positive, not {rescale}")
    corners = boxes[:, :4] if boxes.size else np.zeros((0, 4))
    if isinstance(labels, str):
        labels = [labels]
    texts = [] if labels is None else list(map(str, labels))

    def decorate(picture: Image.Image, trouble: Trouble) -> Image.Image:
        finite = np.asarray(np.isfinite(corners).all(axis=1))
        if not finite.all():
            trouble("has boxes that are NaN or infinite; they were left out")
        kept = list(itertools.compress(texts, finite)) if len(texts) == len(corners) else None
        picture = draw(picture, corners[finite], kept)
        size = max(int(picture.width * rescale), 1), max(int(picture.height * rescale), 1)
        return picture.resize(size, Image.Resampling.LANCZOS)

    return Media(pixels.nbytes, functools.partial(_encode, batch, decorate), IMAGES.name)


def batch_of(pixels: Array, dataformats: str) -> Array:
    """Return a view as (N, H, W, C). Raises ValueError if the shape does not fit."""
    axes = dataformats.upper()
    if "".join(sorted(axes)) not in ("HW", "CHW", "CHNW"):
        raise ValueError(f"dataformats must be an order of HW, CHW or NCHW, not {dataformats!r}")
    if pixels.ndim != len(axes):
        raise ValueError(f"shape {pixels.shape} does not fit dataformats={dataformats!r}")
    missing = "".join(axis for axis in "NC" if axis not in axes)
    batch: Array = pixels.reshape(pixels.shape + (1,) * len(missing))
    batch = batch.transpose([(axes + missing).index(axis) for axis in "NHWC"])
    if (channels := batch.shape[-1]) > 4:
        raise ValueError(
            f"shape {pixels.shape} has {channels} channels under dataformats={dataformats!r}, "
            "and an image has at most 4"
        )
    return batch


def to_bytes(pixels: Array, trouble: Trouble) -> Array:
    """Scale [0, 1] to [0, 255]. uint8 stays as it is."""
    if pixels.dtype == np.uint8:
        return pixels
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = pixels.astype(np.float32, copy=False) * np.float32(255)
    if not (scaled.min() > -1 and scaled.max() < 256):
        trouble("has pixels that are NaN or outside [0, 1]; they became black or were clipped")
        scaled = np.nan_to_num(scaled).clip(0, 255)
    return scaled.astype(np.uint8)


def grid(batch: Array, columns: int, rows: int = 0) -> Array:
    """Tile (N, H, W, C) bytes into one image. One channel becomes three."""
    count, height, width, channels = batch.shape
    rows = rows or math.ceil(count / columns)
    canvas = np.zeros((rows * height, columns * width, 3 if channels == 1 else channels), np.uint8)
    for number, pixels in enumerate(batch):
        top, left = number // columns * height, number % columns * width
        tile = canvas[top : top + height, left : left + width]
        for channel in range(canvas.shape[2]):  # several times faster than one strided copy
            tile[..., channel] = pixels[..., channel % channels]
    return canvas


def png(picture: Image.Image | Array) -> bytes:
    """Encode a picture of one to four channels."""
    return encode_png(np.atleast_3d(np.asarray(picture)))


def _image_value(tag: str, shape: Sequence[int], encoded: bytes) -> list[bytes]:
    """Return the serialised `Summary.Value` for a PNG or GIF of shape (H, W, C)."""
    value = summary_pb2.Summary.Value(tag=tag)
    value.image.height, value.image.width, value.image.colorspace = shape
    value.image.encoded_image_string = encoded
    return [value.SerializeToString()]


def _encode(batch: Array, decorate: _Decorate | None, tag: str, trouble: Trouble) -> list[bytes]:
    pixels = grid(to_bytes(batch, trouble), min(len(batch), _GRID_COLUMNS))
    picture = decorate(Image.fromarray(pixels), trouble) if decorate else pixels
    return _image_value(tag, pixels.shape, png(picture))


def video(pixels: Array, fps: float) -> Media:
    """Check a batch of videos. Raises ValueError for a wrong shape or frame rate."""
    if pixels.ndim != 5 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(
            f"expected shape (N, T, C, H, W) with 1, 3 or 4 channels, not {pixels.shape}"
        )
    if not 0 < fps < math.inf:
        raise ValueError(f"fps must be positive, not {fps}")
    encode = functools.partial(_encode_video, pixels.transpose(1, 0, 3, 4, 2), fps)
    return Media(pixels.nbytes, encode, IMAGES.name)


def _encode_video(frames: Array, fps: float, tag: str, trouble: Trouble) -> list[bytes]:
    """`frames` has shape (T, N, H, W, C)."""
    count = frames.shape[1]
    rows = 2 ** ((count.bit_length() - 1) // 2)
    columns = 2 ** (count - 1).bit_length() // rows
    grids = [grid(to_bytes(batch, trouble), columns, rows) for batch in frames]
    first, *rest = map(Image.fromarray, grids)
    file = io.BytesIO()
    # A GIF counts in hundredths of a second, and browsers slow down anything under two.
    duration = min(max(1000 / fps, 20), 655_350)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return _image_value(tag, grids[0].shape, file.getvalue())
