"""What a run shows once, from the lowest rank that has it: graphs and hparams."""

import zlib

import numpy as np

from tbmux._format import events, frames
from tbmux._kinds.once import LAYOUT
from tbmux._merge.draft import Draft
from tbmux._reader.index.selection import Selection


def publish_singles(draft: Draft, changed: Selection) -> None:
    """Write the graphs and hparams that are new. One that has changed takes a new generation."""
    news = changed.where(lambda logged: logged.kind.once and logged.kind is not LAYOUT)
    numbers = {changed.series[number]: number for number in changed.segments.series[news].tolist()}
    if not numbers:
        return
    selection, published = draft.indexer.select(numbers.__contains__), draft.published
    for logged, number in sorted(numbers.items(), key=lambda item: item[1]):
        if (item := selection.single(number)) is None:
            continue
        event, value = item.event, item.value
        if not np.isfinite(event.wall_time):
            event.wall_time = 0.0
        if value is None:
            record = frames.frame(event.SerializeToString())
            event.ClearField("wall_time")
        else:
            value.tag = logged.tag
            record = events.value_record(event.wall_time, event.step, value.SerializeToString())
        digest = zlib.crc32((event if value is None else value).SerializeToString())
        if number not in published.singles:
            draft.batch.write(logged.sub_run, record)
        if (
            published.singles.setdefault(number, digest) != digest
            and not published.has_stale_singles
        ):
            published.has_stale_singles = draft.leaves_more_stale = True
