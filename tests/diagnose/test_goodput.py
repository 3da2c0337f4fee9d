"""Where a launch's time went, given when it logged each step."""

import numpy as np
import pytest

from tbmux._diagnose.goodput import time_spent
from tbmux._reader.model.launches import Steps

DICE = np.random.default_rng(0)


def spent(lengths, stride=1, taken_back=0):
    """The first step is logged after 30 s, and the launch ends 5 s after the last."""
    time = 30 + np.cumsum([0, *lengths])
    counts = np.arange(len(time)) < len(time) - taken_back
    return time_spent(0.0, time[-1] + 5, Steps(stride * np.arange(len(time)), time, counts))


def test_the_example_in_the_docstring():
    assert spent([1] * 20 + [11] + [1] * 39, taken_back=20) == (40, 20, 30, 15, 0)


@pytest.mark.parametrize(
    ("lengths", "stride", "paused"),
    [
        (DICE.uniform(0.5, 2, 1000), 1, 0),
        (np.tile([1] * 9 + [31], 50), 1, 1500),
        (np.tile([100] * 9 + [140], 5) + DICE.normal(0, 1, 50), 100, 200),
        (DICE.normal(1000, 30, 200), 1000, 0),
        (np.tile([50] + [1e-5] * 49, 20), 1, 0),
        ([0.1] * 1280 + [2] * 1280, 1, 0),
        ([0.001] * 5000 + [3] + [0.001] * 5000, 1, 3),
    ],
    ids=[
        "uneven steps",
        "frequent checkpoints",
        "a checkpoint between two logged steps",
        "noise between logged steps",
        "fifty steps logged at once",
        "steps that get slower",
        "very quick steps",
    ],
)
def test_only_a_gap_of_many_steps_is_a_pause(lengths, stride, paused):
    seconds = spent(lengths, stride)
    assert seconds.paused - 5 == pytest.approx(paused, rel=0.05, abs=0.02)
    assert sum(seconds) == pytest.approx(35 + sum(lengths))


def test_micro_batches_of_one_step_are_not_steps():
    time = np.arange(400.0)
    steps = Steps(np.arange(400) // 4, time, np.ones(400, bool))
    assert time_spent(0.0, 399.0, steps) == (399, 0, 0, 0, 0)


def test_times_outside_the_launch_cannot_make_a_part_negative():
    steps = Steps(np.arange(4), np.array([-50.0, 7, 3, 900]), np.ones(4, bool))
    seconds = time_spent(0.0, 10.0, steps)
    assert (min(seconds), sum(seconds)) == (0, 10)
