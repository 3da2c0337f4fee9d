"""Stage one pass: everything that the streams lack, given an indexer that is up to date."""

import numpy as np

from tbmux._format.notes import position
from tbmux._kinds.scalars import SCALARS
from tbmux._merge import generations, layouts, once
from tbmux._merge.compose import Composer
from tbmux._merge.deciding import Leeway, decide
from tbmux._merge.draft import Draft
from tbmux._merge.generations import Predecessors
from tbmux._merge.naming import Naming
from tbmux._merge.plan import series_with_late_points
from tbmux._merge.state import Generation, StreamState
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.scan import Progress
from tbmux._reader.model.points import ALWAYS


def append(
    indexer: Indexer, state: StreamState, naming: Naming, leeway: Leeway, progress: Progress
) -> Draft:
    """Stage what is new. This may raise RebuildError, before anything is written."""
    changed, begun, _ = changes = indexer.changes()
    work = decide(indexer, state, changed, changed.segments.changed_from, leeway)
    draft = Draft(indexer, state, naming, work)
    generations.name_inputs(draft, begun)
    once.publish_singles(draft, changed)
    Composer(draft).write(progress)
    layouts.publish_if_due(draft, changed, leeway)
    draft.published.has_late_corrections |= any(
        indexer.catalog.series[series].kind is SCALARS or series in draft.corrected
        for series in series_with_late_points(changes, draft.before).tolist()
    )
    if generations.brings_back_a_tag(draft):
        draft.leaves_more_stale = draft.published.has_hidden_tags = True
    return draft.seal()


def rebuild(
    indexer: Indexer, generation: Generation, old: Predecessors, leeway: Leeway, progress: Progress
) -> Draft:
    """Stage the whole of a new generation, which takes over from the `old` streams."""
    state, everything = StreamState(generation), indexer.select()
    work = decide(indexer, state, everything, np.full(len(everything), ALWAYS), leeway)
    draft = Draft(indexer, state, Naming(indexer.catalog, state.options, {}), work)
    for sub_run in {source.sub_run for source in indexer.sources}:
        draft.batch.write(sub_run, b"")
    begun = (f for s in indexer.sources for f in s.files if position(f.part, 0) <= s.last_point)
    generations.name_inputs(draft, begun)
    once.publish_singles(draft, everything)
    charts_are_known = draft.naming.style.always_has_band
    if charts_are_known:  # the layout is at step 0, so it goes first if it can
        layouts.publish(draft, layouts.scalars_of_ranks(everything), leeway)

    composer = Composer(draft)
    composer.rewinds.inherit(old.lowest_steps(draft))
    if old.archives:
        composer.embeddings.keep_archived()
    composer.look_ahead()
    composer.write(progress)

    if not charts_are_known:
        layouts.publish(draft, layouts.charted(draft), leeway)
    generation.retired = old.hand_over(draft)
    return draft.seal()
