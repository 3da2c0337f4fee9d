"""Questions about a run's scalars, clips and images, and their answers."""

import fnmatch
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array
from tbmux._format.events import stored_tag
from tbmux._reader.files.sources import SOLO
from tbmux._reader.index.selection import Selection
from tbmux._reader.model import points
from tbmux._reader.model.points import ALWAYS, NEVER, Points
from tbmux._reader.model.reduce import reduce_ranks
from tbmux._reader.model.series import Series


@dataclass(frozen=True)
class Query:
    """Which points are wanted. `Query(tags=("train/*",), ranks="0-7", first_step=100)`."""

    tags: tuple[str, ...] = ("*",)
    """Globs. A tag that is spelled out matches too, whatever characters it has."""
    ranks: str = "all"
    first_step: int = ALWAYS
    last_step: int = NEVER
    replaced: bool = False
    """Whether to include points that are no longer valid. Then all come as they were logged."""

    def matches(self, series: Series) -> bool:
        """Tell whether a tag is wanted, with or without its sub-run in front."""
        return any(
            tag == glob or fnmatch.fnmatchcase(tag, glob)
            for glob in self.tags
            for tag in (full_tag(series), series.tag)
        )

    def batches(self, selection: Selection) -> Iterator[Points]:
        """Yield the wanted points of some segments."""
        if not self.replaced:
            return selection.batches(self.first_step, self.last_step, repeats=True)
        logged = selection.as_logged()
        return (p.take((self.first_step <= p.step) & (p.step <= self.last_step)) for p in logged)

    def points(self, selection: Selection) -> Points:
        """Return them as one batch."""
        if self.replaced:
            return points.concatenate(list(self.batches(selection)))
        return selection.points(self.first_step, self.last_step, repeats=True)


def full_tag(series: Series) -> str:
    """Return a tag as the user logged it, behind the name of any sub-run."""
    return stored_tag(series.sub_run, series.tag)


class Scalars(NamedTuple):
    """Scalar points as columns. Point `i` has the tag `tags[tag[i]]`."""

    tags: list[str]
    tag: Array
    rank: Array
    step: Array
    wall_time: Array
    value: Array
    weight: Array


def scalars_of(selection: Selection, batches: Iterator[Points]) -> Iterator[Scalars]:
    """Name the points' tags and ranks. There is at least one batch, and all share their `tags`."""
    tags, tag_of = _tags(selection)
    for found in _at_least_one(batches):
        tag, rank = tag_of[found.segment], selection.rank[found.segment]
        yield Scalars(tags, tag, rank, found.step, found.wall_time, found.value, found.weight)


class Curves(NamedTuple):
    """The steps of the curves that TensorBoard shows under the tags themselves, as columns."""

    tags: list[str]
    tag: Array
    step: Array
    wall_time: Array
    value: Array
    min: Array
    min_rank: Array
    max: Array
    max_rank: Array
    ranks: Array


def curves_of(selection: Selection, batches: Iterator[Points]) -> Iterator[Curves]:
    """Reduce valid points as the merge does. Otherwise this is like `scalars_of`."""
    tags, tag_of = _tags(selection)
    for found in _at_least_one(batches):
        distributed = selection.shown_rank[found.segment] != SOLO
        reduced = reduce_ranks(found, tag_of[found.segment], distributed)
        with np.errstate(over="ignore"):  # TensorBoard has 32 bits
            value, lowest, highest = (
                column.astype(np.float32).astype(np.float64)
                for column in (reduced.value, reduced.lowest, reduced.highest)
            )
        yield Curves(
            tags,
            reduced.output,
            reduced.step,
            reduced.wall_time,
            value,
            lowest,
            selection.rank[reduced.segment_of(reduced.lowest)],
            highest,
            selection.rank[reduced.segment_of(reduced.highest)],
            reduced.counts(),
        )


def _tags(selection: Selection) -> tuple[list[str], Array]:
    """Return the tags that some segments have, and each segment's place among them."""
    numbers, tag_of = np.unique(selection.segments.series, return_inverse=True)
    return [full_tag(selection.series[number]) for number in numbers.tolist()], tag_of


def _at_least_one(batches: Iterator[Points]) -> Iterator[Points]:
    yield next(batches, points.concatenate([]))
    yield from batches


class MediaKey(NamedTuple):
    """Names one clip or image for as long as its rank file exists."""

    series: Series
    sub_run: str
    """The sub-run of its source, which need not be that of its series."""
    source_id: str
    position: int


class MediaPoint(NamedTuple):
    """A clip or an image, without its content."""

    rank: int
    step: int
    wall_time: float
    key: MediaKey


def media_of(selection: Selection, batches: Iterator[Points]) -> Iterator[MediaPoint]:
    """Give each point its key."""
    segments = selection.segments
    for found in batches:
        row = found.segment
        columns = segments.series[row], segments.source[row], found.position, found.step
        for number, source_number, position, step, wall_time in zip(
            *(column.tolist() for column in (*columns, found.wall_time)), strict=True
        ):
            source = selection.sources[source_number]
            key = MediaKey(selection.series[number], source.sub_run, source.header.id, position)
            yield MediaPoint(source.header.rank, step, wall_time, key)
