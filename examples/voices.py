"""Speech-like audio for several speakers, and a small model that learns to imitate them.

A voice is a stack of harmonics on a gliding pitch, shaped by the formants of a row of vowels.
The model sees the speaker, the vowels and the pitch, and predicts how loud each harmonic is.
"""

import itertools
import time
from pathlib import Path

import soundfile
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset

SAMPLE_RATE = 16_000
SPEAKERS = 8
SYLLABLE_FRAMES, HOP, HARMONICS = 10, 320, 24

VOWELS = ["ah", "eh", "ee", "aw", "oo"]
# The first three formants of each, in Hz.
FORMANTS = torch.tensor(
    [[730, 1090, 2440], [530, 1840, 2480], [270, 2290, 3010], [570, 840, 2410], [300, 870, 2240]]
)


def utterance(
    speaker: int, number: int, syllables: int = 4, lilt: float = 0.12
) -> dict[str, torch.Tensor]:
    """Make one utterance. Its vowels depend on its number alone, and its pitch swings by `lilt`."""
    dice = torch.Generator().manual_seed(number)
    vowels = torch.randint(len(VOWELS), (syllables,), generator=dice)
    vowels = vowels.repeat_interleave(SYLLABLE_FRAMES)
    along = torch.linspace(0, 1, len(vowels))
    melody = 1 + lilt * torch.sin(7 * along + 6 * torch.rand(1, generator=dice)) - 0.1 * along
    pitch = (100 + 20 * speaker) * melody
    overtones = pitch[:, None] * torch.arange(1, HARMONICS + 1)
    formants = FORMANTS[vowels] * (0.9 + 0.035 * speaker)  # a shorter throat for a higher voice
    resonance = (1 / (1 + ((overtones[..., None] - formants[:, None]) / 110) ** 2)).sum(-1)
    loudness = 0.25 * (resonance + 0.05) / torch.arange(1, HARMONICS + 1).sqrt()
    return {
        "speaker": torch.tensor(speaker),
        "vowels": vowels,
        "pitch": pitch,
        "loudness": loudness,
    }


def validation_set() -> dict[str, dict[str, torch.Tensor]]:
    """Return utterances by their ids. Some are livelier than any in training, and so are hard."""
    return {
        f"speaker{number % SPEAKERS}_{number:03}": utterance(
            number % SPEAKERS, 1000 + number, syllables=4 + number % 7, lilt=0.03 + number % 5 / 25
        )
        for number in range(24)
    }


def transcript(said: dict[str, torch.Tensor]) -> str:
    return " ".join(VOWELS[vowel] for vowel in said["vowels"][::SYLLABLE_FRAMES])


def waveform(pitch: torch.Tensor, loudness: torch.Tensor) -> torch.Tensor:
    """Turn one utterance's pitch and harmonics into sound."""
    controls = torch.cat([pitch[None], loudness.T])[None]
    controls = functional.interpolate(controls, scale_factor=HOP, mode="linear")[0]
    phase = 2 * torch.pi * controls[0].cumsum(0) / SAMPLE_RATE
    multiples = torch.arange(1, HARMONICS + 1, device=pitch.device)[:, None]
    return ((controls[1:] * torch.sin(multiples * phase)).sum(0) * _syllables(phase)).tanh()


def _syllables(like: torch.Tensor) -> torch.Tensor:
    syllables = torch.arange(len(like), device=like.device) / (SYLLABLE_FRAMES * HOP)
    return torch.sin(torch.pi * syllables).abs().sqrt()


def measure_loudness(pitch: torch.Tensor, sound: torch.Tensor) -> torch.Tensor:
    """Undo `waveform`, roughly: how loud is each harmonic in each frame of a recording?"""
    window = torch.hann_window(2 * HOP)

    def spectra(signal: torch.Tensor) -> torch.Tensor:
        frames = functional.pad(signal, (HOP // 2, HOP // 2)).unfold(0, 2 * HOP, HOP)
        return torch.fft.rfft(frames * window, 2048).abs()

    bins = (pitch[:, None] * torch.arange(1, HARMONICS + 1) * 2048 / SAMPLE_RATE).round().long()
    harmonics = spectra(sound.clamp(-0.999, 0.999).atanh()).gather(1, bins.clamp(max=1024))
    return (2 * harmonics / spectra(_syllables(sound))[:, :1]).clamp(min=1e-3)


class Recordings(Dataset):
    """A corpus of WAV files. It records them first, where a real job would be given them.

    Every other recording gets noise of the level `hiss`. Reading one takes `delay` seconds more.
    """

    def __init__(self, directory: str, speakers: list[int], hiss: float, delay: float) -> None:
        self.files, self.delay = [], delay
        for speaker, number in itertools.product(speakers, range(1, 33)):
            said, path = utterance(speaker, number), Path(directory, f"{speaker}_{number}.wav")
            sound = waveform(said["pitch"], said.pop("loudness"))
            soundfile.write(path, sound + number % 2 * hiss * torch.randn_like(sound), SAMPLE_RATE)
            # A worker that is not forked would need a file descriptor for each tensor.
            self.files.append((path, {name: label.numpy() for name, label in said.items()}))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        path, arrays = self.files[index]
        labels = {name: torch.from_numpy(array) for name, array in arrays.items()}
        time.sleep(self.delay)  # stands for a slow disk
        sound = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        return {**labels, "loudness": measure_loudness(labels["pitch"], sound)}


class Voice(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.speakers = nn.Embedding(SPEAKERS, 16)
        self.vowels = nn.Embedding(len(FORMANTS), 16)
        self.layers = nn.Sequential(
            nn.Linear(33, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, HARMONICS)
        )

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        """Take a batch, or one utterance."""
        speakers = self.speakers(batch["speaker"][..., None].expand_as(batch["vowels"]))
        pitch = 8 * (batch["pitch"] / 170).log()[..., None]
        return (
            self.layers(torch.cat([speakers, self.vowels(batch["vowels"]), pitch], -1)) - 4
        ).exp()


def loss_of(predicted: torch.Tensor, batch: dict[str, torch.Tensor]) -> torch.Tensor:
    return functional.l1_loss(predicted.log(), batch["loudness"].log())
