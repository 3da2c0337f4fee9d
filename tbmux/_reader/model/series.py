"""What a series is, and which kind of series a summary value belongs to."""

import array
import fnmatch
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.events import stored_tag
from tbmux._kinds import once
from tbmux._kinds.audio import CLIPS
from tbmux._kinds.fingerprints import FINGERPRINTS
from tbmux._kinds.histograms import HISTOGRAMS
from tbmux._kinds.images import IMAGES
from tbmux._kinds.kind import Kind
from tbmux._kinds.lines import LINES
from tbmux._kinds.registry import kind_named
from tbmux._kinds.scalars import SCALARS

_KIND_OF_FIELD = {
    "simple_value": SCALARS.name,
    "image": IMAGES.name,
    "audio": CLIPS.name,
    "histo": HISTOGRAMS.name,
}
WHOLE_EVENTS = frozenset(kind.name for kind in once.WHOLE_EVENTS)


class Series(NamedTuple):
    """A tag as the user logged it, on any rank."""

    sub_run: str
    """The sub-run's directory relative to the run, or the empty string."""
    tag: str
    kind_name: str

    @property
    def full_tag(self) -> str:
        """The tag behind the name of any sub-run."""
        return stored_tag(self.sub_run, self.tag)

    def matches(self, globs: Iterable[str]) -> bool:
        """Tell whether any glob fits, with or without the sub-run. So does the tag, spelled out."""
        tags = self.full_tag, self.tag
        return any(tag == glob or fnmatch.fnmatchcase(tag, glob) for glob in globs for tag in tags)

    @property
    def kind(self) -> Kind:
        """How it is treated."""
        return kind_named(self.kind_name)


class Catalog:
    """Gives each series a number."""

    def __init__(self) -> None:
        self.series: list[Series] = []
        self.timers: set[int] = set()
        self.listed = array.array("q")
        """The numbers of the series whose kind `is_listed`."""
        self.described: dict[int, bytes] = {}
        """The SummaryMetadata of scalars that have a description or display name."""
        self._numbers: dict[Series, int] = {}
        self._lock = threading.Lock()

    def number(self, series: Series) -> int:
        """Return the number of a series, giving it one if it is new."""
        if series not in self._numbers:
            with self._lock:  # each thread that reads has a decoder of its own
                if series not in self._numbers:
                    if series.kind.is_listed:
                        self.listed.append(len(self.series))
                    self.series.append(series)
                    self._numbers[series] = len(self.series) - 1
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


def kind_of(value: Any, remembered: dict[str, bytes] | None) -> str | None:
    """Name the kind of a `Summary.Value`, or return None if it holds nothing.

    TensorFlow writes metadata only with a tag's first value in a file. `remembered` carries it
    over, and it is filled in on the value.
    """
    field = value.WhichOneof("value")
    if field in _KIND_OF_FIELD:
        return _KIND_OF_FIELD[field]
    if remembered is not None:
        tag = tag_of(value)
        if value.HasField("metadata"):
            remembered.setdefault(tag, value.metadata.SerializeToString())
        elif tag in remembered:
            value.metadata.ParseFromString(remembered[tag])
    plugin = str(value.metadata.plugin_data.plugin_name)
    if field is None and plugin != once.HPARAMS.name:
        return None
    return "" if plugin in WHOLE_EVENTS or plugin in (LINES.name, FINGERPRINTS.name) else plugin
