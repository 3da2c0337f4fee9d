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
from tbmux._merge.state import EXTRA, HIGHEST, LOWEST, REDUCED, Outputs
from tbmux._reader.files.options import DEFAULT, Options
from tbmux._reader.files.sources import SOLO
from tbmux._reader.model.series import Catalog, Series

_MAX_TEMPLATES = 2**17


def key_of(series: int, rank: int) -> int:
    """Name an output with one number, as `arrays.pair` does."""
    return (series << 32) + rank


def _hash(sub_run: str, tag: str) -> int:
    return zlib.crc32(events.utf8(f"{sub_run}\0{tag}")) or 1  # 0 is for outputs that are hidden


class Naming:
    """Spells out tags as they are needed: a large run has a million, and a pass needs few."""

    def __init__(self, catalog: Catalog, options: Options, renamed: dict[int, str]) -> None:
        self.catalog, self.renamed, self.options = catalog, renamed, options
        self.template = functools.lru_cache(_MAX_TEMPLATES)(self._template)
        """Takes a series and a rank, and returns a scalar's value with room for the number."""

    def rename(self, text: str, kind: Kind, rank: int) -> str:
        """Return what a tag, or a name that goes with one, becomes in an output."""
        if rank in (SOLO, REDUCED):
            return text
        if rank in (LOWEST, HIGHEST):
            return f"workers/{text}/{'min' if rank == LOWEST else 'max'}"
        rank = EXTRA - rank if rank <= EXTRA else rank
        if self.options.tag_format != DEFAULT:
            return self.options.tag_format.format(rank=rank, tag=text)
        return kind.for_rank(text, rank)

    def tag(self, series: int, rank: int) -> str:
        """Return an output's tag."""
        return self.renamed.get(key_of(series, rank)) or self._natural_tag(series, rank)

    def are_shown(self, outputs: Outputs) -> Array:
        """Mark the outputs that are in the stream. A lone process's scalar is its own reduction."""
        scalar = self.catalog.where(outputs.series, lambda logged: logged.kind is SCALARS)
        chosen = RankSet(self.options.own_curves).holds(outputs.rank)
        shown: Array = (outputs.rank < SOLO) | np.where(scalar, chosen, not self.options.plain_tags)
        return shown

    def hashes(self, outputs: Outputs) -> Array:
        """Return the `tag_hash` of new outputs."""
        hashes, shown = np.zeros(len(outputs), np.uint32), self.are_shown(outputs)
        keys = zip(outputs.series[shown].tolist(), outputs.rank[shown].tolist(), strict=True)
        hashes[shown] = [_hash(*self._claim(*key)) for key in keys]
        return hashes

    def admitting(self, known: Outputs, new: Outputs) -> "Naming":
        """Return the naming under which some new outputs, too, have tags of their own."""
        fresh = np.sort(new.tag_hash[new.tag_hash != 0])
        if not len(fresh):
            return self
        aliases = [_hash(self._series_of(key).sub_run, tag) for key, tag in self.renamed.items()]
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
            for logged in [self._series_of(key)]
        ]

    def _series_of(self, key: int) -> Series:
        return self.catalog.series[(key + 2**31) >> 32]

    def _natural_tag(self, series: int, rank: int) -> str:
        logged = self.catalog.series[series]
        kind = logged.kind
        return kind.shown_tag(logged.tag, lambda text: self.rename(text, kind, rank))

    def _claim(self, series: int, rank: int) -> tuple[str, str]:
        return self.catalog.series[series].sub_run, self._natural_tag(series, rank)

    def _resolve_collisions(self, outputs: Outputs) -> dict[int, str]:
        """Let the user's own tags stay, scalars first, and number the others."""

        def keys(chosen: Array) -> list[tuple[int, int]]:
            return list(
                zip(outputs.series[chosen].tolist(), outputs.rank[chosen].tolist(), strict=True)
            )

        def priority(key: tuple[int, int]) -> tuple[bool, bool, Series, int]:
            logged, rank = self.catalog.series[key[0]], key[1]
            generated = rank not in (SOLO, REDUCED) or logged.kind.keeps_all
            return generated, logged.kind is not SCALARS, logged, rank

        def is_free(claim: tuple[str, str]) -> bool:
            alike = keys(outputs.tag_hash == _hash(*claim))
            return claim not in claims and all(self._claim(*key) != claim for key in alike)

        hashes, counts = np.unique(outputs.tag_hash, return_counts=True)
        claims: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
        for key in keys(np.isin(outputs.tag_hash, hashes[(counts > 1) & (hashes != 0)])):
            claims[self._claim(*key)].append(key)
        renamed = {}
        for sub_run, tag in sorted(claims):
            for key in sorted(claims[sub_run, tag], key=priority)[1:]:
                numbered = ((sub_run, f"{tag} ({number})") for number in itertools.count(2))
                free = next(filter(is_free, numbered))
                claims[free], renamed[key_of(*key)] = [key], free[1]
        return renamed

    def _template(self, series: int, rank: int) -> bytes:
        if series not in self.catalog.described:
            return scalars.value_template(self.tag(series, rank))
        metadata = summary_pb2.SummaryMetadata.FromString(self.catalog.described[series])
        metadata.plugin_data.plugin_name = SCALARS.name
        metadata.data_class = summary_pb2.DATA_CLASS_SCALAR
        if metadata.display_name:
            metadata.display_name = self.rename(metadata.display_name, SCALARS, rank)
        return scalars.value_template(self.tag(series, rank), metadata.SerializeToString())
