"""No picture shows what is not there, or hides what is."""

import io

import numpy as np
import pytest
import soundfile
from PIL import Image

from tbmux._samples import spectrogram


def shades(sound, rate, **options):
    file = io.BytesIO()
    soundfile.write(file, sound, rate, **{"format": "WAV", **options})
    return np.asarray(Image.open(io.BytesIO(spectrogram.draw(file.getvalue())))).astype(int)


def tone(hertz, decibels, rate, seconds=1):
    return 10 ** (decibels / 20) * np.sin(2 * np.pi * hertz * np.arange(seconds * rate) / rate)


@pytest.mark.parametrize(("rate", "file_format"), [(8000, "WAV"), (22050, "FLAC"), (96000, "WAV")])
@pytest.mark.parametrize(("hertz", "decibels"), [(300, -20), (3000, -60)])
def test_a_tone_has_its_height_and_its_colour_at_any_rate(rate, file_format, hertz, decibels):
    column = shades(tone(hertz, decibels, rate), rate, format=file_format)[::-1, 60]
    height = spectrogram.mel(hertz) / spectrogram.mel(rate / 2)
    assert column.argmax() + 0.5 == pytest.approx(height * len(column), abs=1.5)
    assert -90 + 80 * column.max() / 255 == pytest.approx(decibels, abs=1.5)
    assert not column[round(height * len(column)) + 20 :].any()


def test_silence_is_black_and_channels_in_opposite_phase_are_not():
    one = tone(440, -20, 8000)
    assert not shades(0 * one, 8000).any()
    assert (shades(np.stack([one, -one], axis=1), 8000) == shades(one, 8000)).mean() > 0.99


@pytest.mark.parametrize("second", [0.5, 16.384, 299.9])  # the second is where two reads meet
def test_one_click_in_five_minutes_shows_in_its_place(second):
    sound = np.zeros(300 * 4000)
    sound[round(second * 4000)] = 0.9
    lit = np.flatnonzero(shades(sound, 4000).min(axis=0) > 100)
    assert lit.mean() + 0.5 == pytest.approx(second / 300 * 800, abs=1)
    assert len(lit) <= 2


@pytest.mark.parametrize(("sound", "rate"), [([], 8000), ([0.5], 1), ([np.nan, np.inf] * 99, 8000)])
def test_odd_clips_are_drawn(sound, rate):
    assert shades(np.array(sound), rate, subtype="FLOAT").shape[0] == 128
