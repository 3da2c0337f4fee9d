"""How the reader and the merge treat a kind of data. Each kind's module says how it differs."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tbmux._format import events, wire
from tbmux._format.arrays import Array
from tbmux._format.media import media_head
from tbmux._format.notes import Note

Rename = Callable[[str], str]
"""Turns a tag, or a name that goes with one, into that of one rank."""


class Logged(NamedTuple):
    """Points on their way into a rank file, as far as it takes to tell which hide each other."""

    names: Sequence[tuple[str, str]]
    """The kind and the stored tag of each series."""
    series: Array
    """An index into `names`. This and the others run along the points."""
    steps: Array
    values: Array
    """A scalar's value, or a checksum of any other point's content."""
    joins: Array
    """Whether a point adds to the one before it at its step."""

    @classmethod
    def at(cls, step: int, values: Mapping[tuple[str, str], float]) -> "Logged":
        """Describe one point of each of some series."""
        count = len(values)
        columns = np.full(count, step), np.array([*values.values()], float), np.zeros(count, bool)
        return cls([*values], np.arange(count), *columns)


class ItemLike(Protocol):
    """A point in a rank file, which is read and taken apart only as far as it is asked for."""

    @property
    def payload(self) -> bytes:
        """The serialised event."""

    @property
    def value(self) -> Any:
        """The `Summary.Value`."""

    @property
    def note(self) -> Note:
        """What tbmux has added to the event."""

    @property
    def event(self) -> Any:
        """The `Event`."""

    @property
    def rank(self) -> int | None:
        """The rank that logged it, or None in a job of one process."""


class Summand(NamedTuple):
    """One item's part in a sum over the ranks."""

    data: Any
    pool: Hashable = None
    """Only summands with an equal `pool` can be added up."""


@dataclass(eq=False)
class Kind:
    """The defaults suit the tensors of any other plugin."""

    name: str
    """The name of the TensorBoard plugin that shows it, or one of tbmux's own."""
    counted_as: Literal["points", "clips", "images", "others"] | None = "others"
    """Its field in a `MergeSummary`."""
    is_shown: bool = True
    """Whether it reaches the stream at all."""
    once: bool = False
    """Whether a run shows it once, whichever ranks log it, and not for each rank."""
    first_counts: bool = False
    """Whether that is the first one logged, and not the last."""
    replaceable: bool = True
    """Whether it follows the steps of training, so that going back or a resume replaces it."""
    is_combined: bool = False
    """Whether the ranks' points of a step can become one, as a mean or a sum."""
    keeps_all: bool = False
    """Whether all its points at one step are shown together. Otherwise the last one counts."""
    can_be_cut: bool = False
    """Whether TensorBoard still works after points are dropped with no new one in their place."""
    in_side_files: bool = False
    """Whether TensorBoard reads it from files of its own, and not from the stream."""
    is_listed: bool = False
    """Whether people look at its points one by one, so that the index lists where each is."""

    def for_rank(self, text: str, rank: int) -> str:
        """Name one rank's series, unless the user has chosen another tag format."""
        return f"{text}/rank{rank}"

    def shown_tag(self, tag: str, rename: Rename) -> str:
        """Return the tag under which one rank's series is shown."""
        return rename(tag)

    def shown_value(self, items: Sequence[ItemLike], tag: str, rename: Rename) -> list[bytes]:
        """Return, in pieces, the `Summary.Value` that shows one step under a new tag."""
        value = items[0].value
        value.tag = tag
        value.ClearField("node_name")
        if value.metadata.display_name:
            value.metadata.display_name = rename(value.metadata.display_name)
        return [value.SerializeToString()]

    # Under plain tags, the ranks' items of one step meet:

    def content(self, item: ItemLike) -> bytes:
        """Return what two items must have in common to be identical, and so be shown once."""
        return bytes(item.value.SerializeToString())

    def summand(self, item: ItemLike) -> Summand | None:  # noqa: ARG002
        """Return what an item adds to a pool, or None if it stands alone."""
        return None

    def pooled_value(
        self, first: ItemLike, summands: Sequence[Any], tag: str, rename: Rename
    ) -> list[bytes]:
        """Do what `shown_value` does, for the `data` of one pool and the first of its items."""
        raise NotImplementedError

    def files(self, value: Any) -> list[bytes]:  # noqa: ARG002
        """Return the content of each file that a `Summary.Value` stands for."""
        return []


class LargeKind(Kind):
    """A kind whose bytes are worth passing on without parsing them."""

    def shown_value(self, items: Sequence[ItemLike], tag: str, rename: Rename) -> list[bytes]:
        """Put the new tag in front of the rest of the value, if the event is of the plain form."""
        payload = items[0].payload
        if head := media_head(payload, len(payload)):
            return [wire.delimited(events.TAG, events.utf8(tag)), payload[head.content_start :]]
        return super().shown_value(items, tag, rename)

    def content(self, item: ItemLike) -> bytes:
        """Return the value without its tag, if the event is of the plain form."""
        head = media_head(item.payload, len(item.payload))
        return item.payload[head.content_start :] if head else super().content(item)
