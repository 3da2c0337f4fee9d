"""Tell which tags belong to one sample. It reads nothing but the tags.

A sample is named by a tag's words up to its last number, without those that name a field:

| Tag | Sample | Field |
|---|---|---|
| `Speaker_3/LJ012-0149_generated` | `Speaker_3/LJ012-0149` | `generated` |
| `generated/y_hat_7` | `7` | `generated/y_hat` |
| `val/7/denoised_by_unet` | `val/7` | `denoised_by_unet` |
| `val/cat/prediction` | `val/cat` | `prediction` |

Clips found the samples. An image joins the one whose name is in its tag, or else founds its own.
Texts and numbers only join. Many a tag has a small number by chance, so `val/acc_top_5` needs more
than that to join `val/5`: see `join`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from tbmux._errors import UsageError
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.scalars import SCALARS
from tbmux._samples.words import COUNTED_WORDS, OUTPUT_WORDS, Word, joined, words_of

MEDIA = (CLIPS.name, IMAGES.name)

_SAMPLE = "{sample}"
_DIGITS_OF_A_LONG_ID = 5
_MAX_WILDCARDS, _MAX_MATCHED = 3, 300  # a match can take the length to the power of the wildcards

_Key = tuple[str, ...]


class Tag(NamedTuple):
    """A tag as the user gave it, and the name of its kind."""

    text: str
    kind: str


class SampleField(NamedTuple):
    """Where a tag belongs."""

    sample: str
    label: str


class _Match(NamedTuple):
    """A sample's name, and the places at which a tag's words have it."""

    key: _Key
    words: list[Word]
    places: list[int]


def _key(words: Iterable[Word]) -> _Key:
    return tuple(word.text for word in words)


def _naming(words: list[Word]) -> list[int]:
    """Return the places of the words that name the sample."""
    end = max((at + 1 for at, word in enumerate(words) if word.is_an_id), default=len(words))
    return [at for at in range(end) if not words[at].names_a_field]


def _id(name: list[Word]) -> _Key:
    """Return a name from its first number on, or all of one that has none."""
    return _key(name[next((at for at, word in enumerate(name) if word.is_an_id), 0) :])


def _is_long(sample_id: _Key) -> bool:
    """Tell whether an id is like `LJ012-0149`, which no two things share by chance."""
    digits = sum(map(str.isdigit, "".join(sample_id)))
    return digits >= _DIGITS_OF_A_LONG_ID and not (len(sample_id) == 1 and sample_id[0].isdigit())


def _ends_in_a_bare_number(key: _Key) -> bool:
    """Tell whether a name is like `7` or `val/7`."""
    return bool(key) and key[-1].isdigit() and not any(map(str.isdigit, "".join(key[:-1])))


def _stands_alone(words: list[Word], places: list[int]) -> bool:
    """Tell whether an id is whole, unlike the 5 of `mAP_0.5` or the 2 of `val/3_2`."""
    if not places:
        return True
    first, last = places[0], places[-1]
    goes_back = first > 0 and words[first - 1].is_an_id and "/" not in words[first].gap
    goes_on = any(word.is_an_id and "/" not in word.gap for word in words[last + 1 : last + 2])
    return not (goes_back or goes_on)


def _inside(words: list[Word], places: list[int]) -> list[int]:
    """Return the places of the words that may belong to a name although they could name a field.

    Such is the `clean` in `gt/LibriTTS_dev-clean_1272`, which follows the name with no slash.
    """
    found: list[int] = []
    for at in range(min(places, default=0) + 1, max(places, default=0)):
        follows = (at - 1 in places or at - 1 in found) and words[at].gap in ("-", "_")
        if follows and words[at].names_a_field and words[at].text.lower() not in OUTPUT_WORDS:
            found.append(at)
    return found


class _Samples:
    """The samples that have been founded so far."""

    def __init__(self) -> None:
        self.fields: dict[Tag, SampleField] = {}
        self._names: dict[_Key, str] = {}
        self._shared: dict[_Key, set[str]] = {}  # the words that all its founding tags have
        self._by_id: dict[_Key, list[list[Word]]] = defaultdict(list)

    def _field(self, key: _Key, words: list[Word], places: list[int]) -> SampleField:
        """Return a tag's field, given where it has a sample's name. The first tag spells that."""
        inside = (at for at in _inside(words, places) if words[at].text in self._shared[key])
        named = sorted((*places, *inside))
        rest = (at for at in range(len(words)) if at not in named)
        return SampleField(self._names.setdefault(key, joined(words, named)), joined(words, rest))

    def found(self, tags: Iterable[Tag]) -> None:
        """Make samples of some tags."""
        groups = defaultdict(list)
        for tag in tags:
            words = words_of(tag.text)
            name = [words[at] for at in _naming(words)]
            splits = _key(word for word in name if word.names_a_split)
            # Before a long id, even an unknown word names a field: `val/bigvgan/LJ012-0149`.
            group = (splits, _id(name)) if _is_long(_id(name)) else _key(name)
            groups[group].append((tag, words))
        for members in groups.values():
            shared = set.intersection(*({*_key(words)} for _, words in members))
            for tag, words in members:
                places = [at for at in _naming(words) if words[at].text in shared]
                name = [words[at] for at in places]
                if _key(name) not in self._shared:
                    self._shared[_key(name)] = shared
                    self._by_id[_id(name)].append(name)
                self.fields[tag] = self._field(_key(name), words, places)

    def join(self, tags: Collection[Tag]) -> None:
        """Add the tags that have a sample's name in them.

        A tag that begins with `val/5` is that sample's. One like `val/mcd/5` is only if the same
        form is there for all of these samples, and for no other number.
        """
        lengths = {len(sample_id) for sample_id in self._by_id}
        forms = {tag: (re.sub(r"\d+", "0", tag.text), tag.kind) for tag in tags}
        matches = {tag: match for tag in tags if (match := self._match(tag, lengths))}
        numbered = Counter(key[:-1] for key in self._names if _ends_in_a_bare_number(key))
        of_form, joining = Counter(forms.values()), Counter(forms[tag] for tag in matches)
        for tag, (key, words, places) in matches.items():
            if _ends_in_a_bare_number(key) and places != [*range(len(key))]:
                is_whole = of_form[forms[tag]] == joining[forms[tag]] == numbered[key[:-1]]
                before = words[places[-1] - 1].text.lower()
                if not is_whole or (before in COUNTED_WORDS and places[-1] - 1 not in places):
                    continue
            self.fields[tag] = self._field(key, words, places)

    def _match(self, tag: Tag, lengths: Collection[int]) -> _Match | None:
        """Find the longest name that is in a tag."""
        words = words_of(tag.text)
        places = [at for at, word in enumerate(words) if not word.names_a_field]
        key, found = _key(words[at] for at in places), []
        for length in lengths:
            for start in range(len(key) - length + 1):
                sample_id, own = key[start : start + length], places[start : start + length]
                names = self._by_id.get(sample_id, [])
                for name in names if names and _stands_alone(words, own) else ():
                    # Or `val/loss` would be a field of the one sample in `val/generated`.
                    is_vague = all(word.names_a_split for word in name)
                    if is_vague and (tag.kind == SCALARS.name or _key(name) != key):
                        continue
                    prefix = {*_key(name[: len(name) - length])}
                    if prefix <= {*key[:start]} or (len(names) == 1 and _is_long(sample_id)):
                        before = [at for at in places[:start] if words[at].text in prefix]
                        found.append(_Match(_key(name), words, before + own))
        return max(found, key=lambda match: len(match.places), default=None)


def _guessed(tags: Collection[Tag]) -> dict[Tag, SampleField]:
    samples, images = _Samples(), [tag for tag in tags if tag.kind == IMAGES.name]
    samples.found(tag for tag in tags if tag.kind == CLIPS.name)
    samples.join(images)
    samples.found(tag for tag in images if tag not in samples.fields)
    samples.join([tag for tag in tags if tag.kind not in MEDIA])
    return samples.fields


def _compiled(pattern: str) -> re.Pattern[str]:
    pieces = re.split(r"(\{sample\}|\*+)", pattern)
    if _SAMPLE not in pieces or len(pieces) // 2 > _MAX_WILDCARDS:
        raise UsageError(
            f"{pattern!r} is no pattern. Write a tag with {_SAMPLE} for what names the sample, and "
            f"* for anything else, at most {_MAX_WILDCARDS} of them in all: val/{_SAMPLE}/* or "
            f"*_{_SAMPLE}. Put a comma between several patterns."
        )
    pieces[::2] = map(re.escape, pieces[::2])
    pieces[1::2] = ("(.+)" if piece == _SAMPLE else ".*" for piece in pieces[1::2])
    return re.compile("".join(pieces), re.DOTALL)


def _matched(tags: Iterable[Tag], patterns: str) -> dict[Tag, SampleField]:
    compiled = [_compiled(one.strip()) for one in patterns.split(",") if one.strip()]
    fields = {}
    for tag in tags:
        matches = (one.fullmatch(tag.text) for one in compiled if len(tag.text) <= _MAX_MATCHED)
        if match := next(filter(None, matches), None):
            ends = [0, *(end for span in match.regs[1:] for end in span), len(tag.text)]
            rest = (
                tag.text[a:b].strip("/_-. ") for a, b in zip(ends[::2], ends[1::2], strict=True)
            )
            fields[tag] = SampleField("/".join(match.groups()), "/".join(filter(None, rest)))
    return fields


def fields_of(tags: Collection[Tag], patterns: str = "") -> Mapping[Tag, SampleField]:
    """Return where each tag belongs, if anywhere. The user's patterns take the guess's place."""
    fields = _matched(sorted(tags), patterns) if patterns.strip() else _guessed(sorted(tags))
    # Tags that differ only in their punctuation, as `0.5` and `0_5` do, cannot share a field.
    counts = Counter((field, tag.kind) for tag, field in fields.items())
    fields = {tag: field for tag, field in fields.items() if counts[field, tag.kind] == 1} | {
        tag: SampleField(tag.text, "")
        for tag, field in fields.items()
        if counts[field, tag.kind] > 1 and tag.kind in MEDIA
    }
    samples = {field.sample for tag, field in fields.items() if tag.kind in MEDIA}
    return {tag: field for tag, field in fields.items() if field.sample in samples}
