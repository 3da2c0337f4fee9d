"""What a run shows once: graphs, hyperparameters and the layout of the Custom Scalars tab."""

import functools

from tbmux._kinds.kind import Kind

_once = functools.partial(Kind, counted_as=None, once=True, replaceable=False)

HPARAMS = _once("hparams", first_counts=True)  # as in TensorBoard
LAYOUT = _once("custom_scalars")
WHOLE_EVENTS = tuple(map(_once, ("graph_def", "meta_graph_def", "tagged_run_metadata")))
"""These are fields of `Event`, and no summary."""
GRAPH_SUMMARIES = tuple(
    map(_once, ("graph_keras_model", "graph_run_metadata", "graph_run_metadata_graph"))
)
