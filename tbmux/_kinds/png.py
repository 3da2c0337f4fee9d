"""Encode a PNG quickly.

A photo comes out about as large as with Pillow. A smooth, drawn figure can be twice as large.

A PNG holds each byte's difference from a prediction, which its *filter* makes from the pixels to
the left and above. Pillow spends most of its time on choosing a filter for each row. Here one
filter serves the whole picture: the one under which a few of its rows compress best.

The same pixels give the same bytes on any processor, as plain tags need to show them only once.
"""

import struct
import zlib

import deflate
import numpy as np

from tbmux._format.arrays import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the number of channels
_FILTERS = _NONE, _LEFT, _ABOVE, _AVERAGE = range(4)
_SAMPLE_ROWS = 16


def encode(pixels: Array) -> bytes:
    """Return the file for bytes of shape (H, W, C)."""
    height, width, channels = pixels.shape
    rows = pixels.reshape(height, width * channels)
    above = np.concatenate([np.zeros_like(rows[:1]), rows[:-1]])

    def compressed(which: slice, method: int) -> bytearray:
        return deflate.zlib_compress(_filtered(rows[which], above[which], channels, method), 1)

    stride = max(height // _SAMPLE_ROWS, 1)
    best = min(_FILTERS, key=lambda method: len(compressed(np.s_[stride // 2 :: stride], method)))
    header = struct.pack(">IIBB3x", width, height, 8, _COLOUR_TYPES[channels])
    chunks = (b"IHDR", header), (b"IDAT", compressed(np.s_[:], best)), (b"IEND", b"")
    return _SIGNATURE + b"".join(_chunk(*chunk) for chunk in chunks)


def _filtered(rows: Array, above: Array, channels: int, method: int) -> memoryview:
    """Return each row's differences, behind a byte that names the filter."""
    predicted = above if method == _ABOVE else np.zeros_like(rows)
    if method in (_LEFT, _AVERAGE):
        predicted[:, channels:] = rows[:, :-channels]
    if method == _AVERAGE:
        predicted = (predicted & above) + ((predicted ^ above) >> 1)  # a sum would overflow
    lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 0] = method
    np.subtract(rows, predicted, out=lines[:, 1:])
    return lines.ravel().data


def _chunk(name: bytes, content: bytes | bytearray) -> bytes:
    checksum = zlib.crc32(content, zlib.crc32(name))
    return b"".join((struct.pack(">I", len(content)), name, content, struct.pack(">I", checksum)))
