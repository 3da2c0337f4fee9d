"""The numpy encoder and decoder, held to protobuf and to TensorBoard's own framing."""

import io
import math
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from tbmux._format import events, frames, scalars
from tbmux._format.notes import Header
from tbmux._kinds.scalars import Key, ScalarEncoder
from tbmux._reader.files import shapes
from tbmux._reader.files.decode import Decoder, Piece
from tbmux._reader.files.slices import Slice
from tbmux._reader.files.sources import Source
from tbmux._reader.model import points
from tbmux._reader.model.series import Catalog

STEPS = st.integers(0, 3) | st.integers(1 - events.MAX_STEP, events.MAX_STEP - 1)
TAGS = st.sampled_from(["a", "b", "", "long/" * 40]) | st.text(max_size=5)
KEYS = st.builds(
    Key,
    TAGS,
    run=st.sampled_from(["", "", "sub"]),
    reduce=st.sampled_from(events.REDUCTIONS),
    weight=st.sampled_from([1.0, 1.0, 0.0, 2.5]),
    timer=st.just(False),
    own_time=st.just(True),
    metadata=st.just(b""),
)
ITEMS = st.lists(
    st.tuples(KEYS, st.floats(), STEPS, st.sampled_from([0.0, 1.5, 1.7e9])), min_size=1
)


def encode(items):
    return bytes(ScalarEncoder().encode([field for item in items for field in item]).data)


def as_float32(value):
    with np.errstate(over="ignore"):
        return repr(float(np.float32(value)))


def decode(data):
    catalog = Catalog()
    decoder = Decoder(catalog, [Source(Header("id", 0), "")])
    pieces = [Piece(0, 0, Slice(0, data, frames.intact_records(data)))]
    # The second time, the shapes are known.
    found = points.concatenate([d.points for _ in range(2) for d in decoder.decode(pieces)])
    names = [catalog.series[number] for number in found.segment]
    return [repr(point) for point in zip(names, *(c.tolist() for c in found[1:]), strict=True)]


@given(st.binary())
def test_a_frame_is_what_tensorboard_writes(payload):
    file = io.BytesIO()
    RecordWriter(file).write(payload)
    assert frames.frame(payload[:3], payload[3:]) == file.getvalue()


@given(ITEMS)
def test_protobuf_reads_back_what_the_encoder_wrote(items):
    data = encode(items)
    whole = Slice(0, data, frames.intact_records(data))
    assert data == b"".join(map(frames.frame, whole.payloads()))
    parsed = [
        (value.tag, repr(value.simple_value), event.step, event.wall_time)
        for event in map(event_pb2.Event.FromString, whole.payloads())
        for value in event.summary.value
    ]
    assert parsed == [
        (events.stored_tag(key.run, key.tag), as_float32(value), step, time)
        for key, value, step, time in items
    ]


@given(ITEMS)
def test_the_fast_decoder_agrees_with_protobuf(items):
    fast = decode(encode(items))
    limit, shapes._MAX_EVENT_BYTES = shapes._MAX_EVENT_BYTES, 0
    try:
        assert fast == decode(encode(items))
    finally:
        shapes._MAX_EVENT_BYTES = limit
    assert len(fast) == 2 * len(items)


def test_the_fast_decoder_takes_a_stock_writers_events():
    data = b""
    for step in (0, 1, 127, 128, 2**40):
        event = event_pb2.Event(wall_time=math.pi, step=step)
        event.summary.value.add(tag="loss", simple_value=step / 4)
        data += frames.frame(event.SerializeToString())
    bounds = frames.intact_records(data)
    matcher, starts = shapes.Shapes(lambda note, tag: 7), bounds[:-1] + frames.HEAD
    found = matcher.decode(
        data + bytes(8), starts, matcher.match(data, starts, np.diff(bounds) - 16)
    )
    assert found.step.tolist() == (found.value * 4).tolist() == [0, 1, 127, 128, 2**40]
    assert set(found.wall_time) == {math.pi}


def test_a_steps_values_share_one_event():
    data = encode([(tag, 1.0, step, 5.0) for step in range(3) for tag in "abcd"])
    assert len(frames.intact_records(data)) - 1 == 3


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 90)), min_size=1, max_size=9), st.data()
)
def test_long_runs_of_equal_records_end_at_the_first_damaged_one(runs, data):
    sizes = [size for size, count in runs for _ in range(count)]
    records = [frames.frame(bytes([number % 256]) * size) for number, size in enumerate(sizes)]
    bounds = np.cumsum([0, *map(len, records)]).tolist()
    content = bytearray(b"".join(records))
    assert frames.intact_records(bytes(content)).tolist() == bounds
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= 1
    assert frames.intact_records(bytes(content)).tolist() == [b for b in bounds if b <= at]


@given(st.lists(st.binary(max_size=40), min_size=1, max_size=30))
def test_one_checksum_is_enough_for_records_that_are_intact(payloads):
    data = b"".join(map(frames.frame, payloads))
    assert frames._are_all_intact(data, frames._announced_bounds(data))


def test_events_whose_forms_have_one_hash_are_still_told_apart(monkeypatch):
    items = [
        (tag, float(step), step, 5.0) for step, tags in enumerate(["ab", "ba"]) for tag in tags
    ]
    expected = encode(items)
    monkeypatch.setattr(scalars, "_SCRAMBLE", 0)
    assert encode(items) == expected


@given(ITEMS)
def test_numpy_and_the_plain_loop_write_the_same_bytes(items):
    def up_to(count):
        with mock.patch.object(scalars, "FEW_VALUES", count):
            return encode(items)

    assert up_to(0) == up_to(len(items))
