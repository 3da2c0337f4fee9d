"""The rank files of a job in which one rank spikes, one drifts and one is slow."""

import functools
import io
import time
from typing import NamedTuple

import numpy as np
import soundfile
from PIL import Image

from tbmux._format import events
from tbmux._kinds.scalars import ScalarEncoder
from tests.support.ranks import RankFile

MEDIA_STEPS = range(0, 600, 20)


class Culprits(NamedTuple):
    spiking: int
    spike_step: int
    drifting: int
    slow: int


@functools.cache
def clip(seconds, pitch=440):
    sound, file = np.sin(np.arange(int(8000 * seconds)) * 2 * np.pi * pitch / 8000), io.BytesIO()
    soundfile.write(file, sound / 2, 8000, format="WAV")
    return file.getvalue()


def clip_seconds(rank, step):
    """A generated clip's length tells whose it is, and from which step."""
    return 0.2 + 0.1 * (rank % 4) + step / 2000


@functools.cache
def picture(number, size=(4, 8)):
    pixels, file = np.random.default_rng(number).integers(256, size=(*size, 3)), io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, format="PNG")
    return file.getvalue()


def print_line(file, when, text, level=20):
    file.data += events.note_record(when, {"lines": [[when, level, "job", text]]}, int(when))
    return file


def troubled_job(run, ranks, steps=600, *, more_tags=0, has_media=True, nan_at=None):
    """Write a job that has just ended, a step a second, on hosts of four or eight ranks.

    `nan_at` is the rank and the step of a loss that is NaN.
    """
    who = Culprits(ranks * 5 // 8, steps * 2 // 3 + 1, ranks // 4, ranks - 1)
    began, encoder = time.time() - steps, ScalarEncoder()
    for rank in range(ranks):
        dice, at = np.random.default_rng(rank), np.arange(steps)
        tags = {
            "loss": (1 + 4 * np.exp(-5 * at / steps)) * dice.lognormal(0, 0.1, steps),
            "grad_norm": dice.lognormal(0, 0.1, steps),
            "time/data": dice.lognormal(-3, 0.2, steps) + 0.4 * (rank == who.slow),
            **{f"metric_{number}": dice.normal(1, 0.1, steps) for number in range(more_tags)},
        }
        tags["loss"][who.spike_step] *= 200 if rank == who.spiking else 1
        tags["grad_norm"] *= np.clip(12 * at / steps - 5, 1, 5) if rank == who.drifting else 1
        if nan_at and rank == nan_at[0]:
            tags["loss"][nan_at[1]] = np.nan
        rows = np.stack(list(tags.values()), axis=1).tolist()
        host = f"node{rank // (8 if ranks > 8 else 4)}"
        file = RankFile(run, rank, world_size=ranks, host=host, started=began)
        records = [file.data]
        for start in range(0, steps, 20):
            points = [
                field
                for step in range(start, min(start + 20, steps))
                for tag, value in zip(tags, rows[step], strict=True)
                for field in (tag, value, step, began + step)
            ]
            file.data = bytes(encoder.encode(points).data)
            if has_media and start in MEDIA_STEPS:
                file.media("audio", "original", start, clip(0.1))
                file.media("audio", "generated", start, clip(clip_seconds(rank, start)))
                file.media("image", "mask", start, picture(1000 * start + rank % 16))
            if start % 100 == 0:
                print_line(file, began + start + rank / ranks, f"step {start}: all is well")
            records.append(file.data)
        file.data = b"".join(records)
        if rank == who.slow:
            print_line(file, began + steps - 1, "the disk is slow", level=30)
        file.note(time.time(), end="closed").write()
    return who
