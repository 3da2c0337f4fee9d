"""Find where in a file to start reading for a step.

Each round of reading leaves a *span*: where it began in each source, and the highest step that it
met in each series. To read "loss" from step 900, skip the spans whose highest "loss" is below 900.
Old spans are joined, so their number grows with the logarithm of the run, and going back by n
points reads about 2n.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from tbmux._format.arrays import Array, changes, least_by, look_up
from tbmux._reader.model.points import NEVER


class Span(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """Some points that were read together. `sources` and `series` are sorted."""

    points: int
    sources: Array
    positions: Array
    series: Array
    max_steps: Array


def joined(spans: Sequence[Span]) -> Span:
    """Make one span of several, whose arrays may be unsorted and hold a number many times."""

    def best(keys: list[Array], values: list[Array], choose: np.ufunc) -> tuple[Array, Array]:
        key = np.concatenate(keys)
        order = np.argsort(key, kind="stable")
        first = np.flatnonzero(changes(key[order]))
        return key[order[first]], choose.reduceat(np.concatenate(values)[order], first)

    return Span(
        sum(span.points for span in spans),
        *best([s.sources for s in spans], [s.positions for s in spans], np.minimum),
        *best([s.series for s in spans], [s.max_steps for s in spans], np.maximum),
    )


def extended(spans: Sequence[Span], new: Span) -> list[Span]:
    """Add a span, and join neighbours that are small beside all that came after them."""
    newest_first, after = [new], 0
    for span in reversed(spans):
        if span.points + newest_first[-1].points < after:
            newest_first[-1] = joined([span, newest_first[-1]])
        else:
            after += newest_first[-1].points
            newest_first.append(span)
    return newest_first[::-1]


def lowered(spans: Sequence[Span], max_steps: Array) -> list[Span]:
    """Forget the steps above `max_steps[series]`: after a resume, no such point is valid."""
    result = []
    for span in spans:
        steps = np.minimum(span.max_steps, max_steps[span.series])
        same = np.array_equal(steps, span.max_steps)
        result.append(span if same else msgspec.structs.replace(span, max_steps=steps))
    return result


def starts(spans: Sequence[Span], source: Array, series: Array, step: Array) -> Array:
    """Return for each segment where to start reading, to find its valid points from `step` on.

    That is where its source begins in the first span in which its series reaches that step, or
    NEVER if there is no such span.
    """
    numbers, which = np.unique(series, return_inverse=True)
    lowest = least_by(which, step, len(numbers), NEVER)
    found = np.full(len(step), NEVER)
    for span in spans:
        highest = look_up(span.series, span.max_steps, numbers, -NEVER)
        if (highest >= lowest).any():
            open_ones = np.flatnonzero((found == NEVER) & (highest[which] >= step))
            found[open_ones] = look_up(span.sources, span.positions, source[open_ones], NEVER)
    return found
