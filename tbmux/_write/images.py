"""Images as PNG and videos as GIF, with the pixels that torch's writer gives them."""

import io
import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from tensorboard.compat.proto import summary_pb2
from torch.utils.tensorboard.summary import draw_boxes

from tbmux._format.arrays import Array

GRID_COLUMNS = 8

Trouble = Callable[[str], None]

Image.preinit()  # so that no import runs in a background thread, where a fork could catch it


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


def boxes_of(
    boxes: Array, labels: str | Sequence[str] | None, rescale: float
) -> tuple[Array, list[str] | None]:
    """Return (N, 4) boxes and their labels. As in torch, labels that do not match are ignored."""
    if boxes.size and (boxes.ndim != 2 or boxes.shape[1] < 4):
        raise ValueError(f"expected boxes of shape (N, 4), not {boxes.shape}")
    if not 0 < rescale < math.inf:
        raise ValueError(f"rescale must be positive, not {rescale}")
    texts = (
        [labels] if isinstance(labels, str) else [] if labels is None else list(map(str, labels))
    )
    corners = boxes[:, :4] if boxes.size else np.zeros((0, 4))
    return corners, texts if len(texts) == len(corners) else None


def clips_of(video: Array, fps: float) -> Array:
    """Return a view as (T, N, H, W, C). Raises ValueError if the shape does not fit."""
    if video.ndim != 5 or video.shape[2] not in (1, 3, 4):
        raise ValueError(
            f"expected shape (N, T, C, H, W) with 1, 3 or 4 channels, not {video.shape}"
        )
    if not 0 < fps < math.inf:
        raise ValueError(f"fps must be positive, not {fps}")
    return video.transpose(1, 0, 3, 4, 2)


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
    for number, image in enumerate(batch):
        top, left = number // columns * height, number % columns * width
        tile = canvas[top : top + height, left : left + width]
        for channel in range(canvas.shape[2]):  # several times faster than one strided copy
            tile[..., channel] = image[..., channel % channels]
    return canvas


def png(image: Image.Image) -> bytes:
    """Encode quickly. After PNG's filters, run-length coding does as well as a full search."""
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue()


def _value(tag: str, shape: Sequence[int], encoded: bytes) -> bytes:
    value = summary_pb2.Summary.Value(tag=tag)
    value.image.height, value.image.width, value.image.colorspace = shape
    value.image.encoded_image_string = encoded
    return bytes(value.SerializeToString())


def encode(
    tag: str,
    batch: Array,
    trouble: Trouble,
    boxes: Array | None = None,
    labels: Sequence[str] | None = None,
    rescale: float = 1,
) -> bytes:
    """Return the serialised `Summary.Value` for a batch from `batch_of`."""
    pixels = grid(to_bytes(batch, trouble), min(len(batch), GRID_COLUMNS))
    image = Image.fromarray(pixels)
    if boxes is not None:
        finite = np.asarray(np.isfinite(boxes).all(axis=1))
        if not finite.all():
            trouble("has boxes that are NaN or infinite; they were left out")
        labels = labels and [label for label, keep in zip(labels, finite, strict=True) if keep]
        image = draw_boxes(image, boxes[finite], labels)
    if rescale != 1:
        size = max(int(image.width * rescale), 1), max(int(image.height * rescale), 1)
        image = image.resize(size, Image.Resampling.LANCZOS)
    return _value(tag, pixels.shape, png(image))


def encode_video(tag: str, clips: Array, fps: float, trouble: Trouble) -> bytes:
    """Return the serialised `Summary.Value` for clips from `clips_of`, tiled as in torch."""
    count = clips.shape[1]
    rows = 2 ** ((count.bit_length() - 1) // 2)
    columns = 2 ** (count - 1).bit_length() // rows
    pixels = [grid(to_bytes(batch, trouble), columns, rows) for batch in clips]
    first, *rest = map(Image.fromarray, pixels)
    file = io.BytesIO()
    # A GIF counts in hundredths of a second, and browsers slow down anything under two.
    duration = min(max(1000 / fps, 20), 655_350)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return _value(tag, pixels[0].shape, file.getvalue())
