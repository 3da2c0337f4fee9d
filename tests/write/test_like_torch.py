"""Whatever torch's writer takes, ours takes, and shows the same."""

import io
import warnings
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.utils.tensorboard
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event

import tbmux
from tests.support import streams

GRID = np.array([[[0, 1], [1, 0]]])
DTYPES = [bool, "i1", "u1", "i8", "u8", "f2", "f4", ">f4", "f8", np.longdouble, "c8", object, str]
TENSOR_DTYPES = [torch.bool, torch.int64, torch.half, torch.bfloat16, torch.double, torch.cfloat]
NUMBERS = [True, 2, 0.5, "0.5", b"0.5", Decimal("0.5"), Fraction(1, 2), np.float16(0.5), 2**70]


def forms_of(data):
    yield from (data.astype(dtype) for dtype in DTYPES)
    yield from (torch.tensor(data).to(dtype) for dtype in TENSOR_DTYPES)
    yield np.vectorize(Decimal, [object])(data.astype(str))
    yield np.ma.array(data)
    yield torch.nn.Parameter(torch.tensor(data).float())
    yield from (data.tolist(), pd.Series(data.ravel()), range(data.size))
    yield from NUMBERS if data.size == 1 else ()


CALLS = {
    "scalar": (GRID[:, :1, 1:], lambda w, x: w.add_scalar("tag", x)),
    "step": (np.array(1), lambda w, x: w.add_scalar("tag", 1.0, x)),
    "walltime": (np.array(1), lambda w, x: w.add_scalar("tag", 1.0, 1, x)),
    "histogram": (GRID, lambda w, x: w.add_histogram("tag", x)),
    "bins": (np.arange(3), lambda w, x: w.add_histogram("tag", GRID, bins=x)),
    "buckets": (GRID[0, 0], lambda w, x: w.add_histogram_raw("tag", 0, 1, 1, 1, 1, x, x)),
    "image": (GRID, lambda w, x: w.add_image("tag", x)),
    "boxes": (
        np.array([[0, 0, 1, 1]]),
        lambda w, x: w.add_image_with_boxes("tag", GRID * 0.5, x),
    ),
    "audio": (np.zeros(3, int), lambda w, x: w.add_audio("tag", x)),
    "pr_curve": (GRID[0, 0], lambda w, x: w.add_pr_curve("tag", x, x)),
    "pr_curve_raw": (GRID[0, 0], lambda w, x: w.add_pr_curve_raw("tag", *[x] * 6)),
    "mesh": (np.ones((1, 1, 3), int), lambda w, x: w.add_mesh("tag", x)),
}


def content(event):
    value = event.summary.value[0]
    if value.HasField("image"):
        return np.asarray(Image.open(io.BytesIO(value.image.encoded_image_string))).tolist()
    return event.step, value.audio.length_frames if value.HasField("audio") else value


@pytest.mark.parametrize("name", CALLS)
def test_every_form_of_data(tmp_path, name):
    (data, call), taken = CALLS[name], []
    warnings.simplefilter("ignore")
    stock = torch.utils.tensorboard.SummaryWriter(tmp_path / "stock")
    with stock, tbmux.SummaryWriter(tmp_path / "ours", auto_merge=False) as writer:
        for form in forms_of(data):
            try:
                call(stock, form)
            except Exception:  # noqa: BLE001 - torch raises errors of many types
                continue
            call(writer, form)
            taken.append(form)
    files = *Path(stock.log_dir).iterdir(), *streams.rank_files(writer.log_dir)
    theirs, ours = (
        [
            content(Event(step=e.step, summary={"value": [value]}))
            for e in streams.events(file)
            for value in e.summary.value
        ]
        for file in files
    )
    assert len(taken) >= 8
    for form, expected, actual in zip(taken, theirs, ours, strict=True):
        if name == "buckets" and not expected[1].histo.bucket:
            continue  # protobuf 4 drops an array of strings without an error
        assert actual == expected, repr(form)


def test_the_event_writer_that_composer_reads(run):
    with tbmux.SummaryWriter(run) as writer:
        event_writer = writer.file_writer.event_writer
        assert [Path(event_writer._file_name)] == streams.rank_files(run)
        value = {"tag": "x", "simple_value": 2}
        event_writer.add_event(Event(wall_time=5.0, step=3, summary={"value": [value]}))
        event_writer.flush()
        [event] = (e for e in streams.events(event_writer._file_name) if e.summary.value)
        assert (event.wall_time, event_writer.get_logdir()) == (5, str(run))
    assert streams.shown(run) == {"x": [(3, 2)]}
