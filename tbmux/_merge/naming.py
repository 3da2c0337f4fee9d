"""Give each output its tag. The result depends on what was logged, never on when it arrived."""

import base64
import itertools

import numpy as np
from tensorboard.compat.proto import summary_pb2

from tbmux._format import scalars
from tbmux._merge.ledger import HIGHEST, LOWEST, REDUCED, Outputs
from tbmux._store import series
from tbmux._store.index import SOLO
from tbmux._store.options import DEFAULT, Options, RankSet
from tbmux._store.series import Catalog, Series

LAYOUT_TAG = "custom_scalars__config__"


class Naming:
    """The tags of all outputs."""

    def __init__(self, catalog: Catalog, outputs: Outputs, options: Options) -> None:
        self._format = options.tag_format
        self.keys = list(zip(outputs.series.tolist(), outputs.lane.tolist(), strict=True))
        self.series = [catalog.series[number] for number, _ in self.keys]
        self.is_scalar = np.array([s.kind == series.SCALARS for s in self.series], bool)
        lanes = outputs.lane
        # A one-process job's scalar appears as its own reduction.
        self.shown = ~self.is_scalar | (lanes < SOLO) | RankSet(options.ranks).holds(lanes)
        self.tags = [
            self._tag(s, lane) for s, (_, lane) in zip(self.series, self.keys, strict=True)
        ]
        self.renamed: dict[str, str] = {}
        self.problems: list[str] = []
        self._resolve_collisions()
        self.templates = scalars.Pieces([self._template(catalog, n) for n in range(len(self.keys))])

    def rename(self, text: str, kind: str, lane: int) -> str:
        """Return what a tag, or a name that goes with one, becomes in a lane."""
        if lane in (SOLO, REDUCED):
            return text
        if lane in (LOWEST, HIGHEST):
            return f"workers/{text}/{'min' if lane == LOWEST else 'max'}"
        if self._format != DEFAULT:
            return self._format.format(rank=lane, tag=text)
        return f"workers/{text}/rank{lane}" if kind == series.SCALARS else f"{text}/rank{lane}"

    def key(self, output: int) -> str:
        """Name an output in a way that can be saved."""
        return "{},{}".format(*self.keys[output])

    def _tag(self, logged: Series, lane: int) -> str:
        if logged.kind == series.MESH:  # the tag is the mesh's name and then _VERTEX or the like
            name, separator, component = logged.tag.rpartition("_")
            return self.rename(name, logged.kind, lane) + separator + component
        return self.rename(logged.tag, logged.kind, lane)

    def _resolve_collisions(self) -> None:
        """Let the user's own tags stay, scalars first, and number the others."""
        claims: dict[tuple[str, str], list[int]] = {}
        for output in np.flatnonzero(self.shown).tolist():
            claims.setdefault((self.series[output].sub_run, self.tags[output]), []).append(output)

        def priority(output: int) -> tuple[bool, bool, Series, int]:
            logged, lane = self.series[output], self.keys[output][1]
            generated = lane not in (SOLO, REDUCED) or logged.kind == series.LINES
            return generated, logged.kind != series.SCALARS, logged, lane

        for run, tag in sorted(claim for claim, outputs in claims.items() if len(outputs) > 1):
            for output in sorted(claims[run, tag], key=priority)[1:]:
                free = next(
                    t for n in itertools.count(2) if (run, t := f"{tag} ({n})") not in claims
                )
                claims[run, free] = [output]
                self.tags[output] = self.renamed[self.key(output)] = free
                logged = self.series[output]
                self.problems.append(
                    f"two series would share the tag {tag!r}, so the one that comes from "
                    f"{logged.tag!r} ({logged.kind}) is shown as {free!r}. Rename one of your "
                    "tags, or choose another --tag-format."
                )

    def _template(self, catalog: Catalog, output: int) -> bytes:
        number, lane = self.keys[output]
        if not (self.is_scalar[output] and self.shown[output]):
            return b""
        if number not in catalog.described:
            return scalars.value_template(self.tags[output])
        metadata = summary_pb2.SummaryMetadata.FromString(
            base64.b64decode(catalog.described[number])
        )
        metadata.plugin_data.plugin_name = series.SCALARS
        metadata.data_class = summary_pb2.DATA_CLASS_SCALAR
        if metadata.display_name:
            metadata.display_name = self.rename(metadata.display_name, series.SCALARS, lane)
        return scalars.value_template(self.tags[output], metadata.SerializeToString())
