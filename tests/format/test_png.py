import io
import zlib

import numpy as np
import pytest
from PIL import Image

from tbmux._kinds import png


def pictures():
    dice = np.random.default_rng(0)
    corners = Image.fromarray(dice.integers(0, 256, (6, 6, 3), np.uint8))
    smooth = np.asarray(corners.resize((320, 240), Image.Resampling.BICUBIC))
    grainy = (smooth + dice.normal(0, 3, smooth.shape)).clip(0, 255).astype(np.uint8)
    palette, walks = dice.integers(0, 256, (256, 3), np.uint8), dice.integers(0, 3, smooth.shape)
    return {
        "smooth": smooth,
        "grainy": grainy,
        "grey": grainy[..., :1].repeat(3, axis=2),
        "noise": dice.integers(0, 256, smooth.shape, np.uint8),
        "labels": palette[smooth[..., 0] // 32],
        "colour map": palette[grainy[..., 0]],
        "rows": (walks.cumsum(axis=1) + dice.integers(0, 256, (240, 1, 3))).astype(np.uint8),
    }


def decoded(file):
    Image.open(io.BytesIO(file)).verify()
    return np.atleast_3d(Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("method", png._FILTERS)
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (50, 33)])
def test_each_filter_keeps_the_pixels(method, channels, size, monkeypatch):
    monkeypatch.setattr(png, "_FILTERS", [method])
    pixels = np.random.default_rng(0).integers(0, 256, (*size, channels), np.uint8)
    file = png.encode(pixels)
    assert zlib.decompressobj().decompress(file.partition(b"IDAT")[2])[0] == method
    assert np.array_equal(decoded(file), pixels)


@pytest.mark.parametrize("name", pictures())
def test_no_kind_of_picture_is_much_larger_than_with_pillow(name):
    pixels, stock = pictures()[name], io.BytesIO()
    Image.fromarray(pixels).save(stock, "PNG")
    file = png.encode(pixels)
    assert np.array_equal(decoded(file), pixels)
    assert len(file) < 1.25 * stock.tell()
