"""Ration what a running job would have published again and again.

The block of printed lines that is still open, and the list of band charts, are *provisional*: they
can only be replaced whole. Doing that for each new line or tag would make the stream grow with the
square of their number. So while the job runs, each may take a share of the stream, or else waits.
A block is always published once it is complete, and everything is once the job has ended.
"""

import numpy as np

from tbmux._format.arrays import Array, least_by
from tbmux._kinds.lines import BLOCK_SECONDS
from tbmux._merge.state import Published
from tbmux._reader.files.sources import Source
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import NEVER

_FREE_BYTES, _SHARE = 2**12, 0.2


def is_affordable(spent: int, published: Published) -> bool:
    """Tell whether something that has taken `spent` bytes so far may be published once more."""
    provisional = published.provisional_line_bytes + published.layouts.provisional_bytes
    return spent <= _FREE_BYTES + _SHARE * (sum(published.files.sizes.values()) - provisional)


def complete_blocks(
    selection: Selection, output: Array, count: int, writers: dict[int, Source]
) -> Array:
    """Return for each of `count` outputs the step up to which its blocks of lines are complete.

    `output` has each segment's output, or -1. A block's step is the time at which it began.
    """
    segments = selection.segments
    still_open = selection.where(lambda logged: logged.kind.keeps_all) & (output >= 0)
    if still_open.any():
        clock = selection.of_source(lambda source: source.last_time, "f8")
        still_open &= np.isin(segments.source, list(writers))
        still_open &= clock < segments.last_step + BLOCK_SECONDS
    return least_by(output[still_open], segments.last_step[still_open] - 1, count, NEVER)
