"""The quick test of many grids at once lets through every grid in which a search finds anything."""

import numpy as np
import pytest

from tbmux._diagnose.findings import outliers
from tbmux._reader.model.scalars import Grid


def troubled(dice, steps, ranks):
    values = dice.normal(dice.choice([1, -3]), dice.choice([0.001, 0.1]), (steps, ranks))
    who = dice.permutation(ranks)[: dice.choice([1, ranks // 2])]
    when = dice.integers(steps)
    values[when : when + dice.choice([1, steps]), who] *= dice.choice([1, 1.12, 1.5, 3, 12, 1000])
    values[dice.random(values.shape) < dice.choice([0, 0.1])] = np.nan
    return Grid("x", np.arange(steps), np.arange(ranks), values, np.zeros(values.shape, bool))


@pytest.mark.parametrize(("steps", "ranks"), [(30, 8), (40, 2), (120, 3), (25, 16)])
@pytest.mark.parametrize(
    ("test", "search"),
    [
        (outliers._may_spike, lambda grid: outliers._candidates(grid)[0]),
        (outliers._may_drift, outliers._drifts),
    ],
)
def test_no_outlier_is_sifted_out(test, search, steps, ranks):
    dice = np.random.default_rng(steps)
    grids = [troubled(dice, steps, ranks) for _ in range(150)]
    with np.errstate(all="ignore"):
        passes = test(np.stack([grid.values for grid in grids]))
        has_one = np.array([bool(search(grid)) for grid in grids])
    assert has_one.any()
    assert passes[has_one].all()
    assert not passes.all()
