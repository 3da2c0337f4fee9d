"""What has been published. It is saved together with the index, so the two always agree.

A pass works on a draft, of which each part has one writer. The state itself changes only in
`StreamState.apply`, once that draft is committed.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from tbmux._format import packing
from tbmux._format.arrays import Array
from tbmux._format.table import Columns, Table, column
from tbmux._reader.files.options import Options
from tbmux._reader.model.points import ALWAYS, NEVER

REDUCED, LOWEST, HIGHEST = -2, -3, -4
"""These stand in for the rank in the outputs of a series' reduction and a scalar's band."""
EXTRA = -5
"""Under plain tags, `EXTRA - rank` has those of a rank's items that the reduction does not show.

Like the band, such an output is a *follower*: it is published whenever its reduction is.
"""


class RebuildError(Exception):
    """The stream cannot be made right by appending to it."""


class Outputs(Table):
    """A row for each tag of the streams: one rank's part of a series, or one of its reductions."""

    series: Array = column("i4")
    rank: Array = column("i4")
    """A rank, SOLO, REDUCED, LOWEST, HIGHEST, or `EXTRA - rank`."""
    tag_hash: Array = column("u4")
    """Finds outputs that would share a tag, without spelling out all tags. 0 if it is not shown."""
    first_step: Array = column("i8", NEVER)
    """Its lowest valid step in the stream."""
    last_step: Array = column("i8", ALWAYS)
    """No valid step in the stream is higher."""
    peak_step: Array = column("i8", ALWAYS)
    """The highest step that it has ever had in this generation."""
    count: Array = column("i8")
    """How many of a rank's points are valid."""
    owed_from: Array = column("i8", NEVER)
    """There are points from this step on that have yet to be published."""
    wrong_from: Array = column("i8", NEVER)
    """What is published from this step on has yet to be corrected."""
    stale_from: Array = column("i8", NEVER)
    """From this step on the stream has replaced points, which appending could not take out."""
    differs_from: Array = column("i8", NEVER)
    """For a scalar's reduction under plain tags: the first step at which the ranks differ."""
    last_checksum: Array = column("u4")
    """Identifies its last record in the stream. Scalars do not keep one."""

    def is_pending(self) -> Array:
        """Mark the outputs that a later pass has to come back to."""
        pending: Array = np.minimum(self.owed_from, self.wrong_from) != NEVER
        return pending


class _Typed(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Generation(_Typed):
    """What is fixed for as long as the streams are only appended to."""

    number: int
    options: str
    inherited: bool
    """Whether TensorBoard may already hold points for our tags, from a stock file or an earlier
    generation. Then each tag's first point has to rewind."""
    retired: dict[str, set[str]] = {}
    """For each directory, the tags that this generation has hidden for good."""
    cleaned_after: str | None = None
    """The launch at whose end this generation was written, to be rid of corrections."""


class InstallStep(NamedTuple):
    """What to do with one staged file; see `publish`."""

    action: Literal["move", "append", "empty"]
    staged: str
    target: bytes
    offset: int


class Files(_Typed):
    """Written by `publish`."""

    directories: dict[str, str] = {}
    """Where each sub-run's stream is, relative to the run."""
    sizes: dict[str, int] = {}
    """The length of the stream in each directory."""
    steps: list[InstallStep] = []
    """How to install the latest batch."""


class Singles(_Typed):
    """Written by `once`."""

    digests: dict[int, int] = {}
    """A checksum of what was published, for each series."""
    is_stale: bool = False
    """Whether another graph, or other hparams, now count."""


class Layouts(_Typed):
    """Written by `layouts`."""

    digests: dict[str, int] = {}
    """A checksum of each sub-run's layout."""
    is_due: bool = False
    provisional_bytes: int = 0


class Embedding(NamedTuple):
    """One entry of a projector config."""

    output: int | None
    """The output's `pair(series, rank)`, or None for another writer's embedding."""
    sub_run: str
    step: int
    info: bytes


class Projector(_Typed):
    """Written by `embeddings`."""

    embeddings: list[Embedding] = []
    digests: dict[str, int] = {}
    """A checksum of each sub-run's config."""
    foreign_digest: int = 0


class Published(_Typed):
    """All that is small enough to be saved whole in each pass."""

    files: Files = msgspec.field(default_factory=Files)
    singles: Singles = msgspec.field(default_factory=Singles)
    layouts: Layouts = msgspec.field(default_factory=Layouts)
    projector: Projector = msgspec.field(default_factory=Projector)
    # Written by `passes`:
    renamed: dict[int, str] = {}
    """By `pair(series, rank)`, the tags of outputs that had to give way to another."""
    disputed: set[int] = set()
    """The series on whose reduction the ranks disagree."""
    provisional_line_bytes: int = 0
    rewritten_bytes: int = 0
    """About how much of the streams is media that TensorBoard no longer shows."""
    has_hidden_tags: bool = False
    """Whether a retired tag has come back."""
    has_late_corrections: bool = False
    """Whether a reduction is in the stream twice because a rank was late."""

    def draft(self) -> "Published":
        """Return a copy that shares nothing with this."""
        return packing.unpack(packing.pack(self), Published)


class Update(_Typed):
    """The result of one pass."""

    published: Published
    outputs: Columns
    """The outputs that the pass has worked on, which include all that were pending."""
    generation: Generation | None = None
    """Set in a snapshot, which has all outputs."""


class StreamState:
    """One generation of the merged streams of a run and its sub-runs."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.options = Options.from_json(generation.options).settled()
        self.published, self.outputs = Published(), Outputs()
        self.pending = Outputs()
        """A copy of the outputs that a later pass has to come back to."""
        self.has_stale_points = False

    @classmethod
    def restore(cls, saved: Sequence[bytes]) -> "StreamState":
        """Replay a snapshot and the updates after it. Raises ValueError if they are bad."""
        updates = [packing.unpack(data, Update) for data in saved]
        if not updates or updates[0].generation is None:
            raise ValueError("the state does not begin with a snapshot")
        state = cls(updates[0].generation)
        state.published = updates[-1].published
        state.outputs = Outputs.replay([update.outputs for update in updates])
        state.pending = state.outputs.take(state.outputs.is_pending())
        state.has_stale_points = bool((state.outputs.stale_from != NEVER).any())
        return state

    def apply(self, update: Update) -> None:
        """Take on the result of a pass."""
        changed = Outputs(update.outputs)
        self.published, self.pending = update.published, changed.take(changed.is_pending())
        if len(self.outputs):
            self.outputs.update(update.outputs)
        else:
            self.outputs = changed
        if self.has_stale_points or (changed.stale_from != NEVER).any():
            self.has_stale_points = bool((self.outputs.stale_from != NEVER).any())

    def snapshot(self) -> bytes:
        """Return the whole state, to be saved."""
        return packing.pack(Update(self.published, self.outputs.columns(), self.generation))

    def differs_from(self, update: Update) -> bool:
        """Tell whether a pass that had no new points has still changed something worth saving."""
        before, after = self.published, update.published
        return (
            bool(after.files.steps)
            or (after.layouts, after.projector) != (before.layouts, before.projector)
            or Outputs(update.outputs).is_pending().sum() != len(self.pending)
        )

    def has_put_something_off(self) -> bool:
        """Tell whether a pass may have work although nothing is new."""
        return bool(len(self.pending)) or self.published.layouts.is_due

    def waits_for_a_rank(self) -> bool:
        """Tell whether some steps of a reduction are held back for a rank that lags."""
        return bool((self.pending.owed_from[self.pending.rank == REDUCED] != NEVER).any())

    def needs_rebuild(self) -> bool:
        """Tell whether it takes a new generation to make the streams right."""
        published = self.published
        return self.has_stale_points or published.singles.is_stale or published.has_hidden_tags
