"""Counting with the default bins gives what sorting with the same edges does."""

import numpy as np
import pytest
from tensorboard.compat.proto import summary_pb2

from tbmux._kinds import histograms

EDGES = np.array(histograms.TENSORFLOW_EDGES)


def assert_is_as_if_sorted(values):
    def encoded(bins):
        [value] = histograms.histogram(values.copy("K"), bins, None).encode("h", pytest.fail)
        return summary_pb2.Summary.Value.FromString(value).histo

    counted, ordered = encoded(None), encoded(EDGES)
    for field in ("min", "max", "num", "bucket_limit", "bucket"):
        assert getattr(counted, field) == getattr(ordered, field)
    assert counted.sum == pytest.approx(ordered.sum, abs=1e-12 * np.abs(values, dtype=float).sum())
    assert counted.sum_squares == pytest.approx(ordered.sum_squares)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [-np.inf, None, np.inf])
def test_values_on_and_beside_every_edge(dtype, side):
    values = np.append(EDGES[1:-1], -0.0).astype(dtype)
    assert_is_as_if_sorted(values if side is None else np.nextafter(values, dtype(side)))


def test_the_first_and_last_value_of_every_cell():
    firsts = np.arange(2**16, dtype=np.uint64) << np.uint64(48)
    values = np.append(firsts, firsts - np.uint64(1)).view(np.float64)
    values = values[np.isfinite(values)]
    assert_is_as_if_sorted(values[np.abs(values) < EDGES[-1]])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, ">f8", np.longdouble])
def test_any_type_and_layout(dtype):
    values = np.random.default_rng(0).integers(-300, 300, (300, 500)).astype(dtype)
    assert_is_as_if_sorted(values.T)


@pytest.mark.parametrize("values", [EDGES[:1], EDGES[-1:], np.array(0.5)])
def test_one_value(values):
    assert_is_as_if_sorted(values)
