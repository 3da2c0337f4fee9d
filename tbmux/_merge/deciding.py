"""The first half of a pass: gather what the plan depends on, and make it. This writes nothing."""

from typing import NamedTuple

import numpy as np

from tbmux._format.arrays import Array, greatest_by, least_by
from tbmux._merge import provisional
from tbmux._merge.outputs import Links, Outputs, Role
from tbmux._merge.pacing import Pacer
from tbmux._merge.plan import Plan, Work, make_plan, outputs_to_visit
from tbmux._merge.state import StreamState
from tbmux._merge.styles import style_of
from tbmux._reader.index.indexer import Indexer
from tbmux._reader.index.selection import Selection
from tbmux._reader.model.points import ALWAYS, NEVER


class Leeway(NamedTuple):
    """What a pass may put off until a later one."""

    pacer: Pacer | None = None
    """With one, reductions wait for ranks that lag."""
    job_is_running: bool = False
    """If so, printed lines and band charts may have to wait: see `provisional`."""

    @property
    def is_live(self) -> bool:
        """Whether another pass is expected soon."""
        return self.pacer is not None


def decide(
    indexer: Indexer, state: StreamState, changed: Selection, changed_from: Array, leeway: Leeway
) -> Work:
    """Plan a pass, given the segments that have changed and from which step each has."""
    style = style_of(state.options)
    outputs = outputs_to_visit(changed, state.outputs, state.pending, style)
    news = least_by(*outputs.links(changed).spread(changed_from), len(outputs), NEVER)
    earliest = np.minimum.reduce([news, outputs.owed_from, outputs.wrong_from])
    selection = indexer.select_from(least_by(outputs.series, earliest, len(changed.series), NEVER))
    links, count = outputs.links(selection), len(outputs)
    max_step = greatest_by(*links.spread(selection.segments.max_step()), count, ALWAYS)

    horizon, may_correct = np.full(count, NEVER), np.ones(count, bool)
    complete, writers = np.full(count, NEVER), indexer.open_sources()
    if leeway.job_is_running:
        complete = provisional.complete_blocks(selection, style.item_outputs(links), count, writers)
        if not provisional.is_affordable(state.published.provisional_line_bytes, state.published):
            horizon, may_correct = complete.copy(), np.minimum(news, outputs.wrong_from) <= complete
    if pacer := leeway.pacer:
        has_steps = indexer.catalog.where(outputs.series, lambda logged: logged.kind.replaceable)
        paced = np.flatnonzero(has_steps & (outputs.role == Role.REDUCED))
        paced = paced[np.argsort(outputs.series[paced])]
        horizon[paced] = pacer.horizons(outputs.series[paced], max_step[paced], selection, writers)
        may_correct[paced] = pacer.may_correct(outputs.series[paced])

    plan, refusals = make_plan(outputs, news, max_step, horizon, may_correct), []
    if gone := indexer.gone_files():
        lacking = _lacking_points(outputs, plan, selection, links)
        tags = {selection.series[number].tag for number in outputs.series[lacking].tolist()}
        refusals = [
            f"{tag!r} has to be corrected, but that would lose points that were merged from files "
            f"that are gone, such as {gone[0].path}. It stays as it was. Put them back, or give up "
            "their data by deleting the events.out.tfevents.tbmux.* files."
            for tag in sorted(tags)
        ]
        plan = make_plan(outputs, news, max_step, horizon, may_correct & ~lacking)
    replaced = _replaced_points(indexer, outputs, plan)
    return Work(outputs, plan, selection, links, *replaced, complete, refusals)


def _lacking_points(outputs: Outputs, plan: Plan, selection: Selection, links: Links) -> Array:
    """Mark the outputs whose correction would need a file that is gone."""
    correct_from = np.append(plan.corrects_from(outputs), NEVER)
    lacking = np.zeros(len(outputs), bool)
    for output in links:
        lacking[output[selection.needs_gone_file(correct_from[output])]] = True
    return lacking


def _replaced_points(indexer: Indexer, outputs: Outputs, plan: Plan) -> tuple[Array, Array]:
    """Return for each output the first published step that a plan replaces, and how many points.

    The step matters for images and the like. If a resume takes back all from step 1,001 on, and the
    only such image is at 1,200, a new image at 1,200 can still take its place.
    """
    start = np.where(outputs.is_empty(), NEVER, plan.corrects_from(outputs))
    counted = indexer.catalog.where(outputs.series, lambda logged: bool(logged.kind.counted_as))
    of_a_rank = np.where(counted & outputs.is_own(), start, NEVER)
    first = np.where(of_a_rank == NEVER, np.maximum(start, outputs.first_step), NEVER)
    count = np.zeros(len(outputs), np.int64)
    if (of_a_rank != NEVER).any():
        steps = least_by(outputs.series, of_a_rank, len(indexer.catalog.series), NEVER)
        saved = indexer.select_from(steps, as_saved=True)
        own = outputs.links(saved).own
        from_step = np.append(of_a_rank, NEVER)[own]
        for points in saved.batches(from_step, repeats=True):
            np.minimum.at(first, own[points.segment], points.step)
            count += np.bincount(own[points.segment], minlength=len(outputs))
        unknown = own[saved.needs_gone_file(from_step)]
        first[unknown] = start[unknown]
    return first, count
