"""The short cut for clips and images, held to protobuf."""

import os

from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.proto import event_pb2

import tbmux
from tbmux._format import frames
from tbmux._format.media import media_head
from tests.support import streams
from tests.support.ranks import RankFile


@given(
    st.text(max_size=9),
    st.integers(-9, 2**40),
    st.sampled_from(["audio", "image"]),
    st.sampled_from(["", "metadata", "second value"]),
)
def test_the_stub_is_the_event_without_its_content(tag, step, kind, extra):
    event = event_pb2.Event(wall_time=1.5, step=step)
    value = event.summary.value.add(tag=f"t{tag}")
    setattr(getattr(value, kind), f"encoded_{kind}_string", bytes(999))
    if extra == "metadata":
        value.metadata.display_name = "name"
    elif extra:
        event.summary.value.add(tag="other", simple_value=1)
    payload = event.SerializeToString()
    head = media_head(payload[:100], len(payload))
    if extra:
        assert head is None
    else:
        getattr(value, kind).Clear()
        assert head.stub() == frames.frame(event.SerializeToString())


def test_large_clips_come_through_whole_and_a_damaged_one_is_skipped(run):
    file, clips = RankFile(run, 0), [os.urandom(50_000) for _ in range(4)]
    for step, clip in enumerate(clips):
        file.media("audio", "a", step, clip).curve("x", [step])
    file.write()
    tbmux.merge(run)
    assert streams.shown(run)["a/rank0"] == list(enumerate(clips))
    file.path.write_bytes(file.data.replace(clips[0], bytes(50_000)))
    tbmux.merge(run, rebuild=True)
    assert streams.shown(run)["a/rank0"] == list(enumerate(clips))[1:]
    assert streams.steps(run, "x") == [0, 1, 2, 3]
