"""What docs/compatibility.md says of torch's writer is still so."""

import io
import math
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import torch.utils.tensorboard
from tensorboard.util.tensor_util import make_ndarray

import tbmux
from tests.support import streams

pytestmark = pytest.mark.filterwarnings("ignore")


def outcomes(call):
    """Return, for torch's writer and for ours, the values written or the type of the error."""
    for name, module in (("stock", torch.utils.tensorboard), ("ours", tbmux)):
        try:
            with module.SummaryWriter(f"{name}/run") as writer:
                call(writer)
        except Exception as error:  # noqa: BLE001 - torch raises errors of many types
            yield type(error)
        else:
            files = Path(name, "run").rglob("*tfevents*")
            yield [v for file in files for e in streams.events(file) for v in e.summary.value]


@pytest.mark.parametrize("method", ["add_scalar", "add_histogram"])
def test_no_data_is_a_warning(method, caplog):
    stock, ours = outcomes(lambda w: getattr(w, method)("x", torch.empty(0)))
    assert (issubclass(stock, Exception), ours) == (True, [])
    assert "'x' was not logged" in caplog.text


def test_a_meta_tensor_is_no_random_number():
    stock, ours = outcomes(lambda w: w.add_scalar("x", torch.empty(1, device="meta")))
    assert ours == []
    if stock is NotImplementedError:
        pytest.skip("this torch's writer raises, as that of 2.4 does")
    assert len(stock) == 1


def test_a_wrong_shape_is_a_value_error():
    assert [*outcomes(lambda w: w.add_image("x", torch.ones(2)))] == [AssertionError, ValueError]


def test_the_largest_steps():
    stock, ours = outcomes(lambda w: w.add_scalar("x", 1, 2**62))
    assert (len(stock), ours) == (1, ValueError)


def test_integer_audio():
    stock, ours = (
        soundfile.read(io.BytesIO(value.audio.encoded_audio_string), dtype="int16")[0].tolist()
        for [value] in outcomes(lambda w: w.add_audio("x", np.array([0, 900], np.int16)))
    )
    assert (stock, ours) == ([0, 32767], [0, 900])


def test_a_histogram_with_values_beyond_the_last_bucket():
    values = np.array([1, 1e25, math.inf])
    stock, ours = (value.histo for [value] in outcomes(lambda w: w.add_histogram("x", values)))
    assert (sum(stock.bucket), stock.sum) == (1, math.inf)
    assert (sum(ours.bucket), ours.sum) == (2, 1e25)


def test_a_pr_curve_with_nan(caplog):
    scores = np.array([0.9, math.nan])
    curves = outcomes(lambda w: w.add_pr_curve("x", np.array([1, 1]), scores))
    all_examples = [sum(make_ndarray(value.tensor)[:4, 0]) for [value] in curves]
    assert all_examples == [1, 1]
    assert "they were left out" in caplog.text


def test_a_list_as_a_hyperparameter():
    stock, ours = outcomes(lambda w: w.add_hparams({"betas": [1, 2]}, {}))
    assert (stock, len(ours)) == (ValueError, 3)


def test_a_sub_run_that_points_out_of_the_run():
    list(outcomes(lambda w: w.add_hparams({"a": 1}, {}, run_name="../outside")))
    assert [Path(name, "outside").exists() for name in ("stock", "ours")] == [True, False]
