"""What has been published. It is saved together with the index, so the two always agree."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.table import Table, column
from tbmux._store.checkpoint import Checkpoint
from tbmux._store.index import Index
from tbmux._store.points import ALWAYS, NEVER

REDUCED, LOWEST, HIGHEST = -2, -3, -4
"""The lanes of a scalar's reduction and its band."""


class Outputs(Table):
    """A row for each tag of the streams."""

    series: Array = column("i4")
    lane: Array = column("i4")
    first: Array = column("i8", NEVER)
    """The lowest step in the stream."""
    last: Array = column("i8", ALWAYS)
    """The stream has no higher step."""
    standing: Array = column("i8")
    """How many of a rank's points are valid."""
    next: Array = column("i8", NEVER)
    """A reduction is owed from this step on."""
    wrong: Array = column("i8", NEVER)
    """A published reduction needs correcting from this step on."""


class RebuildError(Exception):
    """The stream cannot be made right by appending to it."""


@dataclass
class Ledger:
    """One generation of the merged streams of a run and its sub-runs."""

    options: str
    generation: int
    inherited: bool
    """Whether TensorBoard may already hold points for our tags, from a stock file or an
    earlier generation. Then each tag's first point has to rewind."""
    outputs: Outputs = field(default_factory=Outputs)
    """A row for each output tag: a series in one lane."""
    directories: dict[str, str] = field(default_factory=dict)
    """Where each sub-run's stream is, relative to the run."""
    sizes: dict[str, int] = field(default_factory=dict)
    """The length of the stream in each directory."""
    steps: list[list[Any]] = field(default_factory=list)
    """How to install the latest batch; see `publish`."""
    renamed: dict[str, str] = field(default_factory=dict)
    """The tags of outputs that had to give way to another."""
    retired: dict[str, list[str]] = field(default_factory=dict)
    """For each directory, the tags that this generation has hidden for good."""
    digests: dict[str, int] = field(default_factory=dict)
    """Checksums of what is published once: graphs, hparams, layouts and projector configs."""
    embeddings: list[dict[str, Any]] = field(default_factory=list)
    noted: list[int] = field(default_factory=list)
    """For each source, how many of its files the stream names as its inputs."""
    disputed: list[int] = field(default_factory=list)
    """The series on whose reduction the ranks disagree."""

    def checkpoint(self, index: Index) -> Checkpoint:
        """Bundle the ledger with its index, to be saved."""
        data = {name: value for name, value in vars(self).items() if name != "outputs"}
        return Checkpoint(index, data, self.outputs.columns())

    @classmethod
    def restore(cls, saved: Checkpoint) -> "Ledger":
        """Undo `checkpoint`."""
        return cls(**saved.data, outputs=Outputs(saved.arrays))

    def owes_reductions(self) -> bool:
        """Tell whether any reduction is waiting for a rank or for its correction."""
        owed: Array = np.minimum(self.outputs.next, self.outputs.wrong)
        return bool((owed != NEVER).any())
