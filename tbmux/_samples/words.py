"""Take a tag apart into words, and tell those that name a sample from those that name a field."""

import functools
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

_REFERENCE = """
    clean ground groundtruth gt input inputs label labels mix mixture natural noisy org orig
    original originals prompt real recording ref reference references source src target targets tgt
    true truth"""
_OUTPUT = """
    asr converted decoded denoised ema enhanced est estimate estimated fake gen generated
    generation generations hat hyp hypothesis infer inference out output outputs pred predicted
    prediction predictions preds rec recon recons reconstructed reconstruction restored result
    results resynth separated syn synth synthesis synthesised synthesized vocoded"""
_FORM = """
    align alignment alignments attention attn audio audios caption ch channel clip clips depth diff
    energy f0 fig figure figures flac image images img imgs l mask masks mel mels mp3 mp4 overlay
    pitch plot plots s sample samples sound spec specs spectrogram spectrograms speech stft text top
    transcript transcription video videos wav wave waveform wavs x y"""
_COUNTED = "acc block class epoch fold gpu head label layer level rank scale stage step top"

COUNTED_WORDS = frozenset(_COUNTED.split())
"""The number after one of these counts something else than samples."""
REFERENCE_WORDS, OUTPUT_WORDS = frozenset(_REFERENCE.split()), frozenset(_OUTPUT.split())
_FIELD_WORDS = REFERENCE_WORDS | OUTPUT_WORDS | frozenset(_FORM.split())
_SPLITS = re.compile("train(ing)?|val(id|idation)?|eval(uation)?|dev|test(ing)?")
_WITH_A_UNIT = re.compile(r"\d+(k|khz|hz|kbps|db|bit|d|x)")
_WORD = re.compile(r"((?:(?<![^\W_])-(?=\d))?[^\W_]+)")  # `snr_-5` keeps its minus
_CAMEL_CASE = re.compile(r"([A-Z][a-z]+)([A-Z][a-z]+)")
_MAX_WORDS = 64


class Word(NamedTuple):
    """Letters and digits, and whatever stands between them and the word before."""

    gap: str
    text: str
    names_a_field: bool
    """Whether it is like `generated`, `mel`, `source2` or `16k`."""
    is_an_id: bool
    """Whether it is like `7` or `LJ012`."""
    names_a_split: bool
    """Whether it is like `train` or `val`."""


@functools.lru_cache(maxsize=4096)
def _word(gap: str, text: str) -> Word:
    word = text.lower()
    is_a_field = bool(
        {word, word.rstrip(string.digits)} & _FIELD_WORDS or _WITH_A_UNIT.fullmatch(word)
    )
    is_an_id = not is_a_field and any(map(str.isdigit, word))
    return Word(gap, text, is_a_field, is_an_id, bool(_SPLITS.fullmatch(word)))


def words_of(tag: str) -> list[Word]:
    """Split a tag. In `gt/audio7`, which has no other id, the 7 becomes a word of its own."""
    pieces, words = _WORD.split(tag), list[Word]()
    for gap, text in zip(pieces[::2], pieces[1::2], strict=False):
        halves = _CAMEL_CASE.fullmatch(text)
        if halves and halves[2].lower() in _FIELD_WORDS:  # as in `TestAudios`
            words += _word(gap, halves[1]), _word("", halves[2])
        else:
            words.append(_word(gap, text))
    if len(words) > _MAX_WORDS:
        return [_word("", tag)]
    if not any(word.is_an_id for word in words):
        for at, word in enumerate(words):
            numbered = re.fullmatch(r"(\D+)(\d+)", word.text)
            if numbered and word.text.lower() not in _FIELD_WORDS:
                words[at : at + 1] = _word(word.gap, numbered[1]), _word("", numbered[2])
                break
    return words


def joined(words: list[Word], places: Iterable[int]) -> str:
    """Spell some of a tag's words. Those of `val/audio_7` at 0 and 2 give `val/7`."""
    text, previous = "", -1
    for at in places:
        gaps = "".join(word.gap for word in words[previous + 1 : at + 1])
        gap = gaps if at == previous + 1 else "/" if "/" in gaps else "_"
        text, previous = text + gap * bool(text) + words[at].text, at
    return text
