"""Keep a large job's stream to a size that TensorBoard can open.

A curve for each of 1,024 ranks and 100 tags makes 105,000 series, of which it draws none.
"""

import shlex

from tbmux._merge.cache import StateCache
from tbmux._merge.generations import Predecessors
from tbmux._merge.outputs import Role

OWN_CURVES = "0-7"

_MAX_RANKS = 256


def needs_a_limit(cache: StateCache) -> bool:
    """Tell whether a large job is about to get curves for all ranks, with nobody having asked.

    A run that already shows its ranks' scalars stays as it is.
    """
    state = cache.state
    if cache.options.ranks is not None or (state and (state.outputs.role == Role.LOWEST).any()):
        return False
    headers = [source.header for source in cache.indexer.sources]
    size = max([len({h.rank for h in headers}), *(h.world_size or 0 for h in headers)])
    if size <= _MAX_RANKS or cache.wanted_options().own_curves != "all":
        return False
    return bool(state) or not Predecessors(cache.indexer.run).streams


def notice(run: str) -> str:
    """Say what was chosen, and how to choose otherwise."""
    return (
        f"this job has over {_MAX_RANKS} ranks, so only ranks {OWN_CURVES} get scalar curves of "
        "their own: TensorBoard could not open them all. Means, bands, media, the Ranks tab and "
        f"export cover every rank. For others, run: tbmux merge {shlex.quote(run)} --ranks SPEC"
    )
