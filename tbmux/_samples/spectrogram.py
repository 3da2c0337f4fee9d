"""Draw a clip. All are drawn alike, so that equal colours are equal levels in any two of them.

The frequencies are on the mel scale, up to the clip's own limit. A pixel that stands for several
moments or frequencies has the loudest of them, so a click or a whistle is never averaged away.
"""

import io
import math

import numpy as np
import soundfile
from PIL import Image

from tbmux._format.arrays import Array

QUIETEST_DB, LOUDEST_DB = -90, -10
"""The ends of the colour scale. A sine wave at full scale has 0."""

_WINDOW_SECONDS = 0.032  # long enough to show a low voice's harmonics
_HOPS_PER_WINDOW, _FRAMES_AT_A_TIME = 4, 2048
_MAX_WIDTH, _HEIGHT = 800, 128
_COLOURS = [
    (4, 4, 20),
    (62, 18, 110),
    (160, 44, 118),
    (240, 104, 72),
    (254, 196, 110),
    (255, 252, 215),
]
_PALETTE = np.stack(
    [
        np.interp(range(256), np.linspace(0, 255, len(_COLOURS)), own)
        for own in np.transpose(_COLOURS)
    ],
    axis=1,
).astype(np.uint8)


def mel(hertz: float) -> float:
    """Return how high a frequency is drawn."""
    return math.log1p(hertz / 700)


def _amplitudes(frames: Array, rate: int) -> Array:
    """Turn (frames, channels, samples) into (frames, rows of the picture, from the bottom)."""
    size = frames.shape[-1]
    window, length = np.hanning(size).astype(np.float32), 2 ** math.ceil(math.log2(size))
    # The louder channel counts. Their sum would cancel what is in opposite phase.
    spectra = np.abs(np.fft.rfft(frames * window, length)).max(axis=1) * (2 / window.sum())
    hertz = 700 * np.expm1(np.linspace(0, mel(rate / 2), _HEIGHT, endpoint=False))
    rows: Array = np.maximum.reduceat(spectra, np.rint(hertz * length / rate).astype(int), axis=1)
    return rows


def draw(clip: bytes) -> bytes:
    """Return a PNG. Raises soundfile.SoundFileError for what is no clip."""
    with soundfile.SoundFile(io.BytesIO(clip)) as sound:
        rate = sound.samplerate
        hop = max(round(rate * _WINDOW_SECONDS / _HOPS_PER_WINDOW), 1)
        size, count = hop * _HOPS_PER_WINDOW, sound.frames // hop + 1
        loudest = np.zeros((min(count, _MAX_WIDTH), _HEIGHT), np.float32)
        # A frame is centred on its moment, so the first begins with silence.
        held = np.zeros((size // 2, sound.channels), np.float32)
        for first in range(0, count, _FRAMES_AT_A_TIME):
            numbers = np.arange(first, min(first + _FRAMES_AT_A_TIME, count))
            wanted = (len(numbers) - 1) * hop + size - len(held)
            read = sound.read(wanted, "float32", always_2d=True, fill_value=0)
            samples = np.concatenate([held, np.nan_to_num(read).clip(-1, 1)])
            frames = np.lib.stride_tricks.sliding_window_view(samples, size, axis=0)[::hop]
            columns, starts = np.unique(numbers * len(loudest) // count, return_index=True)
            found = np.maximum.reduceat(_amplitudes(frames, rate), starts)
            loudest[columns], held = np.maximum(loudest[columns], found), samples[hop - size :]
    levels = 20 * np.log10(loudest.T[::-1] + 1e-9)
    shades = np.interp(levels, [QUIETEST_DB, LOUDEST_DB], [0, 255]).astype(np.uint8)
    picture, file = Image.fromarray(shades), io.BytesIO()
    picture.putpalette(_PALETTE.tobytes())
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
