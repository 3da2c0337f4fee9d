"""Audio clips: 16-bit WAV or FLAC, mono or stereo."""

import contextlib
import functools
import io
import struct
import traceback
from typing import Any

import numpy as np
import soundfile
from tensorboard.compat.proto import summary_pb2

from tbmux._format import events, wire
from tbmux._format.arrays import Array
from tbmux._format.media import AUDIO
from tbmux._kinds.kind import LargeKind
from tbmux._kinds.media import Media, Trouble

FORMATS = ("wav", "flac")

_ENCODED_AUDIO = 4  # field of Summary.Audio
_FULL_SCALE = 32767
_MAX_RATE = 655_350  # FLAC's limit, and far above any real audio


class _Clips(LargeKind):
    def files(self, value: Any) -> list[bytes]:
        if not value.HasField("tensor"):
            return [value.audio.encoded_audio_string]
        return list(value.tensor.string_val[::2])  # TensorFlow follows each clip with its label


CLIPS = _Clips("audio", counted_as="clips", can_be_cut=True, is_listed=True)


def clip(sound: Array, sample_rate: float, file_format: str) -> Media:
    """Check a clip, which must be a copy. Raises ValueError for a wrong shape or rate."""
    if not 1 <= sample_rate <= _MAX_RATE:
        raise ValueError(f"sample_rate must be between 1 and {_MAX_RATE}, not {sample_rate}")
    rate = round(float(sample_rate))
    return Media(
        sound.nbytes, functools.partial(_encode, _frames(sound), rate, file_format), CLIPS.name
    )


def _frames(sound: Array) -> Array:
    """Return samples as (frames, channels). Raises ValueError for anything but mono or stereo."""
    samples = sound.squeeze()
    if samples.ndim <= 1:
        return samples.reshape(-1, 1)
    if samples.ndim > 2 or 2 not in samples.shape:
        raise ValueError(
            f"expected one clip of shape (N,), (2, N) or (N, 2), not {sound.shape}; "
            "log the clips of a batch one by one"
        )
    return samples.T if samples.shape[0] == 2 else samples


def _from_integers(samples: Array) -> Array:
    bits = 8 * samples.dtype.itemsize
    wide = samples.astype(np.int64)
    if samples.dtype.kind == "u" and bits <= 16:
        wide -= 1 << bits - 1
    if bits == 8:
        return wide << 8
    # A wider type is 32-bit PCM, unless it only carries 16-bit samples.
    if wide.min() >= -_FULL_SCALE - 1 and wide.max() <= _FULL_SCALE:
        return wide
    return (wide >> 16).clip(-_FULL_SCALE - 1, _FULL_SCALE)


def _pcm(samples: Array, trouble: Trouble) -> Array:
    if samples.dtype == np.int16:
        return samples
    if samples.dtype.kind in "iu":
        return _from_integers(samples).astype(np.int16)
    if not (samples.min() >= -1 and samples.max() <= 1):
        trouble("has samples that are NaN or outside [-1, 1]; they became silence or full scale")
        samples = np.nan_to_num(samples).clip(-1, 1)
    if samples.dtype.kind == "f":
        samples *= _FULL_SCALE  # in place, since this is our own copy
        return samples.astype(np.int16)
    pcm: Array = samples.astype(np.int16) * np.int16(_FULL_SCALE)  # booleans
    return pcm


def _encode(samples: Array, rate: int, file_format: str, tag: str, trouble: Trouble) -> list[bytes]:
    pcm = _pcm(samples, trouble)
    if file_format == "flac":
        try:
            file = _flac(pcm, rate)
        except Exception as error:  # noqa: BLE001 - the encoder refuses some rates, like 88,201 Hz
            file_format = "wav"
            cause = traceback.format_exception_only(error)[-1].strip()
            trouble(f"could not be encoded as FLAC at {rate} Hz, and is kept as WAV ({cause})")
    if file_format == "wav":
        file = _wav(pcm, rate)
    frames, channels = pcm.shape
    facts = summary_pb2.Summary.Audio(
        sample_rate=rate,
        num_channels=channels,
        length_frames=frames,
        content_type=f"audio/{file_format}",
    ).SerializeToString()
    # Protobuf would copy the clip twice more, so the fields around it are written here.
    size = sum(map(len, file))
    facts += wire.opening(_ENCODED_AUDIO, size)
    start = wire.delimited(events.TAG, events.utf8(tag)) + wire.opening(AUDIO, len(facts) + size)
    return [start + facts, *file]


def _wav(pcm: Array, rate: int) -> list[bytes]:
    """Return the 44 bytes of a plain header, and the samples."""
    channels = pcm.shape[1]
    form = struct.pack("<HHIIHH", 1, channels, rate, 2 * channels * rate, 2 * channels, 16)
    chunks = b"WAVEfmt " + struct.pack("<I", len(form)) + form
    chunks += b"data" + struct.pack("<I", pcm.nbytes)
    header = b"RIFF" + struct.pack("<I", len(chunks) + pcm.nbytes) + chunks
    return [header, pcm.astype("<i2", copy=False).tobytes()]


class _SoundFile(soundfile.SoundFile):  # type: ignore[misc]
    # soundfile opens all files under one lock, so that a failure gets its own error message. A
    # signal handler that interrupts the holder and flushes would wait for us, and we for it.
    _sf_error_lock = contextlib.nullcontext()


def _flac(pcm: Array, rate: int) -> list[bytes]:
    file = io.BytesIO()
    with _SoundFile(file, "w", rate, pcm.shape[1], "PCM_16", format="flac") as sound:
        sound.write(pcm)
    return [file.getvalue()]
