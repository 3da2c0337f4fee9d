"""Videos as animated GIFs, tiled as torch's writer tiles them."""

import functools
import io
import math

from PIL import Image

from tbmux._format.arrays import Array
from tbmux._kinds import images
from tbmux._kinds.media import Media, Trouble


def video(pixels: Array, fps: float) -> Media:
    """Check a batch of videos. Raises ValueError for a wrong shape or frame rate."""
    if pixels.ndim != 5 or pixels.shape[2] not in (1, 3, 4):
        raise ValueError(
            f"expected shape (N, T, C, H, W) with 1, 3 or 4 channels, not {pixels.shape}"
        )
    if not 0 < fps < math.inf:
        raise ValueError(f"fps must be positive, not {fps}")
    encode = functools.partial(_encode, pixels.transpose(1, 0, 3, 4, 2), fps)
    return Media(pixels.nbytes, encode, images.IMAGES.name)


def _encode(frames: Array, fps: float, tag: str, trouble: Trouble) -> list[bytes]:
    """`frames` has shape (T, N, H, W, C)."""
    count = frames.shape[1]
    rows = 2 ** ((count.bit_length() - 1) // 2)
    columns = 2 ** (count - 1).bit_length() // rows
    grids = [images.grid(images.to_bytes(batch, trouble), columns, rows) for batch in frames]
    first, *rest = map(Image.fromarray, grids)
    file = io.BytesIO()
    # A GIF counts in hundredths of a second, and browsers slow down anything under two.
    duration = min(max(1000 / fps, 20), 655_350)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return images.image_value(tag, grids[0].shape, file.getvalue())
