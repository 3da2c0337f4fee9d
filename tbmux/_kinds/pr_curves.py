"""Precision-recall curves. Torch counts them, once their input has been made safe."""

import numpy as np

from tbmux._format.arrays import Array
from tbmux._kinds.media import Trouble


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
