"""Give each output its tag. The result depends on what was logged, never on when it arrived."""

import functools
import itertools
import zlib
from collections import defaultdict

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format import events, scalars
from tbmux._format.arrays import Array
from tbmux._format.ranks import RankSet
from tbmux._kinds.kind import Kind
from tbmux._kinds.scalars import SCALARS
from tbmux._merge.outputs import BAND, OutputKey, Outputs, Role
from tbmux._merge.styles import style_of
from tbmux._reader.files.options import DEFAULT, Options
from tbmux._reader.model.series import Catalog, Series

_MAX_TEMPLATES = 2**17
_KEEP_THEIR_TAG = Role.ALONE, Role.REDUCED


def _hash(sub_run: str, tag: str) -> int:
    return zlib.crc32(events.utf8(f"{sub_run}\0{tag}")) or 1  # 0 is for outputs that are hidden


class Naming:
    """Spells out tags as they are needed: a large run has a million, and a pass needs few."""

    def __init__(self, catalog: Catalog, options: Options, renamed: dict[OutputKey, str]) -> None:
        self.catalog, self.renamed, self.options = catalog, renamed, options
        self.style = style_of(options)
        self.template = functools.lru_cache(_MAX_TEMPLATES)(self._template)
        """Takes a series, a role and a rank. Returns a scalar's value with room for the number."""

    def rename(self, text: str, kind: Kind, role: int, rank: int) -> str:
        """Return what a tag, or a name that goes with one, becomes in an output."""
        if role in _KEEP_THEIR_TAG:
            return text
        if role in BAND:
            return f"workers/{text}/{'min' if role == Role.LOWEST else 'max'}"
        if self.options.tag_format != DEFAULT:
            return self.options.tag_format.format(rank=rank, tag=text)
        return kind.for_rank(text, rank)

    def tag(self, key: OutputKey) -> str:
        """Return an output's tag."""
        return self.renamed.get(key) or self._claim(key)[1]

    def are_scalars(self, outputs: Outputs) -> Array:
        """Mark the outputs of scalar series."""
        return self.catalog.where(outputs.series, lambda logged: logged.kind is SCALARS)

    def hashes(self, outputs: Outputs) -> Array:
        """Return the `tag_hash` of new outputs. A lone process's scalar is its own reduction."""
        chosen = (outputs.role == Role.OWN) & RankSet(self.options.own_curves).holds(outputs.rank)
        reduced = self.catalog.where(outputs.series, lambda logged: self.style.reduces(logged.kind))
        shown = ~outputs.is_own() | ~reduced | (self.are_scalars(outputs) & chosen)
        hashes = np.zeros(len(outputs), np.uint32)
        hashes[shown] = [_hash(*self._claim(key)) for key in outputs.keys(shown)]
        return hashes

    def admitting(self, known: Outputs, new: Outputs) -> "Naming":
        """Return the naming under which some new outputs, too, have tags of their own."""
        fresh = np.sort(new.tag_hash[new.is_shown()])
        if not len(fresh):
            return self
        aliases = [_hash(self._claim(key)[0], tag) for key, tag in self.renamed.items()]
        others = np.append(known.tag_hash, np.array(aliases, np.uint32))
        meets_another = fresh.take(np.searchsorted(fresh, others), mode="clip") == others
        if not meets_another.any() and (fresh[1:] != fresh[:-1]).all():
            return self
        renamed = self._resolve_collisions(Outputs.replay([known.columns(), new.columns()]))
        return self if renamed == self.renamed else Naming(self.catalog, self.options, renamed)

    def problems(self) -> list[str]:
        """Return a warning for each output that was renamed because another has its tag."""
        return [
            f"two series would share the tag {tag.rpartition(' (')[0]!r}, so the one that comes "
            f"from {logged.tag!r} ({logged.kind_name}) is shown as {tag!r}. Rename one of your "
            "tags, or choose another --tag-format."
            for key, tag in self.renamed.items()
            for logged in [self.catalog.series[key.series]]
        ]

    def _claim(self, key: OutputKey) -> tuple[str, str]:
        """Return an output's sub-run, and the tag that it has unless another has that too."""
        series, role, rank = key
        logged = self.catalog.series[series]
        kind = logged.kind
        tag = kind.shown_tag(logged.tag, lambda text: self.rename(text, kind, role, rank))
        return logged.sub_run, tag

    def _resolve_collisions(self, outputs: Outputs) -> dict[OutputKey, str]:
        """Let the user's own tags stay, scalars first, and number the others."""

        def priority(key: OutputKey) -> tuple[bool, bool, Series, int, int]:
            logged = self.catalog.series[key.series]
            generated = key.role not in _KEEP_THEIR_TAG or logged.kind.keeps_all
            return generated, logged.kind is not SCALARS, logged, -key.role, key.rank

        def is_free(claim: tuple[str, str]) -> bool:
            alike = outputs.keys(outputs.tag_hash == _hash(*claim))
            return claim not in claims and claim not in map(self._claim, alike)

        hashes, counts = np.unique(outputs.tag_hash, return_counts=True)
        claims: dict[tuple[str, str], list[OutputKey]] = defaultdict(list)
        for key in outputs.keys(np.isin(outputs.tag_hash, hashes[(counts > 1) & (hashes != 0)])):
            claims[self._claim(key)].append(key)
        renamed = {}
        for sub_run, tag in sorted(claims):
            for key in sorted(claims[sub_run, tag], key=priority)[1:]:
                numbered = ((sub_run, f"{tag} ({number})") for number in itertools.count(2))
                free = next(filter(is_free, numbered))
                claims[free], renamed[key] = [key], free[1]
        return renamed

    def _template(self, series: int, role: int, rank: int) -> bytes:
        tag = self.tag(OutputKey(series, role, rank))
        if series not in self.catalog.described:
            return scalars.value_template(tag)
        metadata = summary_pb2.SummaryMetadata.FromString(self.catalog.described[series])
        metadata.plugin_data.plugin_name = SCALARS.name
        metadata.data_class = summary_pb2.DATA_CLASS_SCALAR
        if metadata.display_name:
            metadata.display_name = self.rename(metadata.display_name, SCALARS, role, rank)
        return scalars.value_template(tag, metadata.SerializeToString())
