"""Histograms add up, whatever their buckets."""

import numpy as np
import pytest
from tensorboard.compat.proto import summary_pb2
from tensorboard.util.tensor_util import make_tensor_proto
from torch.utils.tensorboard import summary

from tbmux._kinds.buckets import Buckets, added
from tbmux._kinds.histograms import TENSORFLOW_EDGES


def histogram(values, bins):
    return summary.histogram("h", np.asarray(values, float), bins).value[0]


def below(histo, edge):
    return np.interp(edge, histo.bucket_limit, np.cumsum(histo.bucket))


@pytest.mark.parametrize("seed", range(10))
def test_the_default_buckets_give_what_one_histogram_of_all_values_would(seed):
    dice = np.random.default_rng(seed)
    shards = [dice.normal(dice.normal() * 5, 10.0 ** dice.integers(-3, 2), 200) for _ in range(3)]
    shards += [np.zeros(7), np.array([TENSORFLOW_EDGES[900]])]
    pooled = added([Buckets.of(histogram(shard, TENSORFLOW_EDGES)) for shard in shards])
    whole = histogram(np.concatenate(shards), TENSORFLOW_EDGES).histo

    def filled(histo):
        return [pair for pair in zip(histo.bucket_limit, histo.bucket, strict=True) if pair[1]]

    assert filled(pooled) == filled(whole)
    assert (pooled.min, pooled.max, pooled.num) == (whole.min, whole.max, whole.num)
    assert (pooled.sum, pooled.sum_squares) == pytest.approx((whole.sum, whole.sum_squares))
    # No bucket has grown across a gap between the shards.
    ends = np.flatnonzero(pooled.bucket)
    left_edges = np.array(pooled.bucket_limit)[ends - 1]
    assert (
        left_edges.tolist()
        == np.array(whole.bucket_limit)[np.flatnonzero(whole.bucket) - 1].tolist()
    )


@pytest.mark.parametrize("ranks", [3, 300])
def test_different_buckets_keep_the_total_and_the_shape(ranks):
    dice = np.random.default_rng(0)
    shards = [dice.normal(rank % 3 * 4, 1 + rank % 2, 2000) for rank in range(ranks)]
    bins = [20, "auto", np.linspace(-20, 30, 101)]
    pooled = added([Buckets.of(histogram(s, bins[n % 3])) for n, s in enumerate(shards)])
    values = np.concatenate(shards)
    assert sum(pooled.bucket) == pytest.approx(len(values))
    assert len(pooled.bucket) <= 2048
    for edge in np.linspace(-3, 12, 31):
        assert below(pooled, edge) / len(values) == pytest.approx(np.mean(values < edge), abs=0.01)


def test_a_wide_bucket_is_spread_only_between_its_ranks_least_and_greatest_value():
    parts = histogram([4, 5], [-100, 100]), histogram([0.5, 7.5], [0, 1, 3, 6, 8])
    pooled = added(list(map(Buckets.of, parts)))
    assert [below(pooled, edge) for edge in (0, 3, 6, 8)] == [0, 1, 3, 4]


def test_tensorflows_rows_join_in():
    rows = summary_pb2.Summary.Value(tensor=make_tensor_proto(np.array([[0, 4, 10.0]])))
    pooled = added([Buckets.of(rows), Buckets.of(histogram([0.5], [0, 1]))])
    assert ([*pooled.bucket_limit], [*pooled.bucket], pooled.num) == ([0, 1, 4], [0, 3.5, 7.5], 11)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"bucket": [1, 1], "bucket_limit": [2, 1]},
        {"bucket": [1], "bucket_limit": [1], "min": np.nan},
    ],
)
def test_nonsense_is_refused(fields):
    with pytest.raises(ValueError, match="no sense"):
        Buckets.of(summary_pb2.Summary.Value(histo=summary_pb2.HistogramProto(**fields)))


def test_a_first_bucket_begins_at_its_own_least_value():
    raw = summary.histogram_raw("h", 10, 12, 5, 55, 610, [12], [5]).value[0]
    pooled = added([Buckets.of(raw), Buckets.of(histogram([0.5], [0, 1]))])
    assert ([*pooled.bucket_limit], [*pooled.bucket]) == ([0, 1, 10, 12], [0, 1, 0, 5])
