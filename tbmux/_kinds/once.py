"""What a run shows once: graphs, hyperparameters and the layout of the Custom Scalars tab."""

from tbmux._kinds.kind import Kind


class _Once(Kind):
    counted_as = None
    once = True
    replaceable = False


class _Hparams(_Once):
    first_counts = True  # as in TensorBoard


HPARAMS, LAYOUT = _Hparams("hparams"), _Once("custom_scalars")
WHOLE_EVENTS = tuple(map(_Once, ("graph_def", "meta_graph_def", "tagged_run_metadata")))
"""These are fields of `Event`, and no summary."""
GRAPH_SUMMARIES = tuple(
    map(_Once, ("graph_keras_model", "graph_run_metadata", "graph_run_metadata_graph"))
)
