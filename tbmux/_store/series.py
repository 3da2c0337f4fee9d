"""What a series is, and which kind of series a summary value belongs to."""

import base64
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tbmux._format import events
from tbmux._format.arrays import Array

# A kind is the name of the TensorBoard plugin that shows it, or one of tbmux's own.
SCALARS, IMAGES, AUDIO, HISTOGRAMS, MESH = "scalars", "images", "audio", "histograms", "mesh"
HPARAMS, LAYOUT = "hparams", "custom_scalars"
GRAPH, META_GRAPH, RUN_METADATA = "graph_def", "meta_graph_def", "tagged_run_metadata"
EMBEDDING, LINES = events.EMBEDDING_PLUGIN, "tbmux_lines"

WHOLE_EVENTS = frozenset({GRAPH, META_GRAPH, RUN_METADATA})
ONCE = WHOLE_EVENTS | {
    HPARAMS,
    LAYOUT,
    "graph_keras_model",
    "graph_run_metadata",
    "graph_run_metadata_graph",
}
"""Kinds that a run shows once, whichever ranks log them."""

_KIND_OF_FIELD = {"simple_value": SCALARS, "image": IMAGES, "audio": AUDIO, "histo": HISTOGRAMS}


class Series(NamedTuple):
    """A tag as the user logged it, on any rank."""

    sub_run: str
    """The sub-run's directory relative to the run, or the empty string."""
    tag: str
    kind: str


class Catalog:
    """Gives each series a number."""

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.timers: set[int] = set()
        self.described: dict[int, str] = {}
        """The SummaryMetadata, in base64, of scalars that have a description or display name."""
        self._numbers: dict[Series, int] = {}

    def number(self, series: Series) -> int:
        """Return the number of a series, giving it one if it is new."""
        if series not in self._numbers:
            self._numbers[series] = len(self.series)
            self.series.append(series)
        return self._numbers[series]

    def where(self, numbers: Array, test: Callable[[Series], bool]) -> Array:
        """Mark the numbers of those series that pass a test."""
        passes = np.zeros(len(self.series), bool)
        passes[numbers] = True
        present = np.flatnonzero(passes)
        passes[present] = [test(self.series[number]) for number in present.tolist()]
        marked: Array = passes[numbers]
        return marked


def tag_of(value: Any) -> str:
    """Return the tag of a `Summary.Value`. Early TensorFlow left it in another field."""
    return str(value.tag or value.node_name)


def kind_of(value: Any, remembered: dict[str, str] | None) -> str | None:
    """Return the kind of a `Summary.Value`, or None if it holds nothing.

    TensorFlow writes metadata only with a tag's first value in a file. `remembered` carries it
    over, and it is filled in on the value.
    """
    field = value.WhichOneof("value")
    if field in _KIND_OF_FIELD:
        return _KIND_OF_FIELD[field]
    if remembered is not None:
        tag = tag_of(value)
        if value.HasField("metadata"):
            remembered.setdefault(
                tag, base64.b64encode(value.metadata.SerializeToString()).decode()
            )
        elif tag in remembered:
            value.metadata.ParseFromString(base64.b64decode(remembered[tag]))
    plugin = str(value.metadata.plugin_data.plugin_name)
    if field is None and plugin != HPARAMS:
        return None
    return "" if plugin in WHOLE_EVENTS or plugin == LINES else plugin
