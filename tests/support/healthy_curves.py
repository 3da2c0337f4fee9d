"""Scalars of healthy ranks, on which a naive comparison finds an odd one."""

import numpy as np


def _falling(dice, shape, step):
    return 12 * (1 + step) ** -0.93 * dice.normal(1, 0.05, shape)


def _seldom_logged(dice, shape, step):
    return (0.01 + 12 * np.exp(-step / 3)) * dice.normal(1, 0.05, shape)


def _accuracy(dice, shape, step):
    return dice.binomial(8, 0.99 - 0.89 * np.exp(-step / 10), shape) / 8


def _perfect(dice, shape, step):
    return dice.binomial(8, 0.999, shape) / 8


HEALTHY = {
    "a falling loss": (_falling, 600, 1),
    "a loss that is logged every 200 steps": (_seldom_logged, 50, 200),
    "an accuracy that nears 1": (_accuracy, 600, 1),
    "an accuracy that is nearly always 1": (_perfect, 300, 1),
}


def healthy(name, ranks, seed):
    """Return values with a row for each point and a column for each rank, and the steps' stride."""
    make, points, stride = HEALTHY[name]
    values = make(np.random.default_rng(seed), (points, ranks), np.arange(points)[:, None])
    return values.astype(np.float32), stride
