"""Precision-recall curves. Torch counts them, once their input has been made safe."""

import contextlib
from collections.abc import Sequence

import numpy as np
from tensorboard.compat.proto import types_pb2

from tbmux._format.arrays import Array
from tbmux._format.tensors import tensor_values
from tbmux._kinds.kind import ItemLike, Kind, Rename, Summand
from tbmux._kinds.media import Trouble

_ROWS = 6  # true and false positives, true and false negatives, precision, recall
_LEAST_COUNT = 1e-7  # what torch divides by where there are no examples


class _Curves(Kind):
    def summand(self, item: ItemLike) -> Summand | None:
        """Counts can be added only if the curves have the same number of thresholds."""
        with contextlib.suppress(ValueError):
            table = tensor_values(item.value.tensor).reshape(_ROWS, -1)
            return Summand(table[:4], pool=table.shape)
        return None

    def pooled_value(
        self, first: ItemLike, summands: Sequence[Array], tag: str, rename: Rename
    ) -> list[bytes]:
        if len(summands) > 1:
            hits, false_alarms, _, misses = counts = np.sum(summands, axis=0)
            precision = hits / np.maximum(hits + false_alarms, _LEAST_COUNT)
            recall = hits / np.maximum(hits + misses, _LEAST_COUNT)
            tensor = first.value.tensor
            for field in ("float_val", "double_val"):
                tensor.ClearField(field)
            tensor.dtype = types_pb2.DT_FLOAT
            tensor.tensor_content = np.vstack([counts, precision, recall]).astype("<f4").tobytes()
        return self.shown_value([first], tag, rename)


PR_CURVES = _Curves("pr_curves", is_combined=True)


def finite_examples(
    labels: Array, predictions: Array, weights: Array, trouble: Trouble
) -> tuple[Array, Array, Array]:
    """Return the label, the prediction and the weight of each example that can be counted."""
    if labels.shape != predictions.shape:
        raise ValueError("labels and predictions must have the same shape")
    labels, predictions, weights = np.broadcast_arrays(labels, predictions, weights)
    finite = np.isfinite(predictions)
    if not finite.all():
        trouble("has predictions that are NaN or infinite; they were left out")
    return labels[finite], predictions[finite], weights[finite]
