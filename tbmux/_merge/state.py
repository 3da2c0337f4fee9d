"""What has been published. It is saved together with the index, so the two always agree.

A pass works on a `Draft`. The state changes only in `StreamState.apply`, once that is committed.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from tbmux._format import packing
from tbmux._format.table import Columns
from tbmux._merge.outputs import OutputKey, Outputs, Role
from tbmux._reader.files.options import Options
from tbmux._reader.model.points import NEVER
from tbmux._storage.journal import Commit


class RebuildError(Exception):
    """The stream cannot be made right by appending to it."""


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


Action = Literal["move", "append", "empty"]


class InstallStep(NamedTuple):
    """What to do with one staged file; see `publish`."""

    action: Action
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


class Layouts(_Typed):
    """Written by `layouts`."""

    digests: dict[str, int] = {}
    """A checksum of each sub-run's layout."""
    is_due: bool = False
    provisional_bytes: int = 0


Origin = OutputKey | Literal["foreign", "archived"]
"""Where an embedding is from: an output, another writer or an archive."""


class ListedEmbedding(NamedTuple):
    """One entry of a projector config."""

    output: Origin
    sub_run: str
    step: int
    info: bytes


class ProjectorConfigs(_Typed):
    """Written by `embeddings`."""

    embeddings: list[ListedEmbedding] = []
    digests: dict[str, int] = {}
    """A checksum of each sub-run's config."""
    foreign_digest: int = 0


class Published(_Typed):
    """All that is small enough to be saved whole in each pass."""

    files: Files = msgspec.field(default_factory=Files)
    layouts: Layouts = msgspec.field(default_factory=Layouts)
    projector: ProjectorConfigs = msgspec.field(default_factory=ProjectorConfigs)
    singles: dict[int, int] = {}
    """A checksum of each series that is shown once."""
    has_stale_singles: bool = False
    """Whether another graph, or other hparams, now count."""
    renamed: dict[OutputKey, str] = {}
    """The tags of outputs that had to give way to another."""
    disputed: set[int] = set()
    """The series on whose reduction the ranks disagree."""
    provisional_line_bytes: int = 0
    rewritten_bytes: int = 0
    """About how much of the streams is media that TensorBoard no longer shows."""
    has_hidden_tags: bool = False
    """Whether a retired tag has come back."""
    has_late_corrections: bool = False
    """Whether a reduction is in the stream twice because a rank was late."""


class Update(_Typed):
    """The result of one pass."""

    published: Published
    outputs: Columns
    """The outputs that the pass has worked on, which include all that were pending."""
    generation: Generation | None = None
    """Set in a dump, which has all outputs."""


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
    def restore(cls, saved: Sequence[Commit]) -> "StreamState":
        """Replay a dump and the updates after it. Raises ValueError if they are bad."""
        updates = [packing.unpack(entry.published, Update) for entry in saved]
        if not updates or updates[0].generation is None:
            raise ValueError("the state does not begin with a dump")
        if updates[0].outputs.keys() != Outputs().columns().keys():
            raise ValueError("the outputs have other columns")
        state = cls(updates[0].generation)
        outputs = Outputs.replay([update.outputs for update in updates])
        state.apply(Update(updates[-1].published, outputs.columns()))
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

    def dump(self) -> bytes:
        """Return the whole state, to be saved."""
        return packing.pack(Update(self.published, self.outputs.columns(), self.generation))

    def is_changed_by(self, update: Update) -> bool:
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
        return bool((self.pending.owed_from[self.pending.role == Role.REDUCED] != NEVER).any())

    def needs_rebuild(self) -> bool:
        """Tell whether it takes a new generation to make the streams right."""
        published = self.published
        return self.has_stale_points or published.has_stale_singles or published.has_hidden_tags
