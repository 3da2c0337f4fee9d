"""Awkward data is kept as well as it can be. Mistakes raise at the call."""

import io
import math
import threading

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from tensorboard.plugins.hparams import plugin_data_pb2

import tbmux
from tbmux._format import frames
from tbmux._kinds.media import Media
from tbmux._writer.core.entries import PendingMedia
from tests.support import streams


@pytest.fixture
def writer(run):
    with tbmux.SummaryWriter(run) as writer:
        yield writer


@pytest.fixture
def logged(run, writer):
    def close_and_read(tag="tag"):
        writer.close()
        return [content for _, content in streams.shown(run).get(tag, [])]

    return close_and_read


def samples(clip):
    return soundfile.read(io.BytesIO(clip), dtype="int16")[0].tolist()


@pytest.mark.parametrize(
    ("sound", "expected"),
    [
        (torch.tensor([1.0, -1.0], dtype=torch.bfloat16), [32767, -32767]),
        (torch.tensor([1.0, -1.0], dtype=torch.float16), [32767, -32767]),
        (np.array([1.0, -1.0], np.float16), [32767, -32767]),
        (torch.tensor([-32768, 5, 32767], dtype=torch.int16), [-32768, 5, 32767]),
        (np.array([-(2**31), 5 << 16], np.int32), [-32768, 5]),
        (torch.tensor([-300, 300]), [-300, 300]),
        (np.array([0, 128, 255], np.uint8), [-32768, 0, 32512]),
        (np.array([[1, 2, 3], [4, 5, 6]], np.int16), [[1, 4], [2, 5], [3, 6]]),
        (np.array([[[1, 4], [2, 5], [3, 6]]], np.int16), [[1, 4], [2, 5], [3, 6]]),
        (torch.tensor([[0.5]], requires_grad=True), [16383]),
    ],
)
@pytest.mark.parametrize(("audio_format", "magic"), [("wav", b"RIFF"), ("flac", b"fLaC")])
def test_audio_keeps_its_samples(run, sound, expected, audio_format, magic, caplog):
    with tbmux.SummaryWriter(run, audio_format=audio_format) as writer:
        writer.add_audio("tag", sound, sample_rate=16000.0)
    [(_, clip)] = streams.shown(run)["tag"]
    assert (clip[:4], samples(clip), caplog.messages) == (magic, expected, [])


def test_a_clip_that_flac_fails_on_is_kept_as_wav(run, monkeypatch, caplog):
    def refuse(*_):
        raise RuntimeError("no such rate")

    monkeypatch.setattr(soundfile.SoundFile, "write", refuse)
    with tbmux.SummaryWriter(run, audio_format="flac") as writer:
        writer.add_audio("tag", np.full(2, 0.5), sample_rate=16000)
    [(_, clip)] = streams.shown(run)["tag"]
    assert (clip[:4], samples(clip)) == (b"RIFF", [16383, 16383])
    assert ["kept as WAV (RuntimeError: no such rate)" in m for m in caplog.messages] == [True]


@pytest.mark.parametrize("rate", [1, 65_536, 88_201, 655_350])
def test_no_sample_rate_costs_a_flac_clip(run, rate):
    with tbmux.SummaryWriter(run, audio_format="flac") as writer:
        writer.add_audio("tag", np.full(2, 0.5), sample_rate=rate)
    [(_, clip)] = streams.shown(run)["tag"]
    assert (samples(clip), soundfile.info(io.BytesIO(clip)).samplerate) == ([16383, 16383], rate)


@pytest.mark.parametrize("channels", [1, 2])
def test_a_wav_is_what_soundfile_would_write(writer, logged, channels):
    pcm, file = np.arange(10, dtype=np.int16).reshape(-1, channels), io.BytesIO()
    soundfile.write(file, pcm, 22050, "PCM_16", format="wav")
    writer.add_audio("tag", pcm, sample_rate=22050)
    assert logged() == [file.getvalue()]


def test_audio_out_of_range_is_clipped_with_one_warning(writer, logged, caplog):
    for step in range(2):
        writer.add_audio("tag", torch.tensor([math.nan, 1.5, -math.inf]), step)
    assert list(map(samples, logged())) == [[0, 32767, -32767]] * 2
    assert ["'tag'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "method",
    [
        "add_audio",
        "add_image",
        "add_images",
        "add_video",
        "add_histogram",
        "add_scalar",
        "add_mesh",
    ],
)
@pytest.mark.parametrize("nothing", [torch.zeros(0), torch.zeros(1, device="meta")])
def test_no_data_warns_once_and_training_goes_on(writer, logged, method, nothing, caplog):
    for step in range(2):
        getattr(writer, method)("empty", nothing, global_step=step)
    writer.add_scalar("tag", 1)
    assert logged() == [1]
    assert ["'empty' was not logged" in message for message in caplog.messages] == [True]


def test_a_warning_for_each_utterance_does_not_flood_the_log(writer, caplog):
    for utterance in range(50):
        writer.add_audio(f"clip{utterance}", torch.zeros(0))
    assert len(caplog.messages) == 5


@pytest.mark.parametrize("value", [1e5, 1e-8])
def test_bfloat16_scalars_keep_their_values(writer, logged, value):
    tensor = torch.tensor(value, dtype=torch.bfloat16)
    for step in range(2):  # the first call takes the long way, the second the short one
        writer.add_scalar("tag", tensor, step)
    assert logged() == [tensor.item()] * 2


def test_a_double_is_visible_and_exports_whole(run, writer, logged):
    writer.add_scalar("tag", math.pi, 1, new_style=True, double_precision=True)
    assert logged() == [np.float32(math.pi)]
    assert list(tbmux.read_scalars(run).value) == [math.pi]


def test_steps_and_values_of_the_types_that_torch_takes(run, writer, logged):
    values = [
        True,
        2,
        np.float32(3),
        np.array([[4]]),
        "5",
        torch.tensor([6], requires_grad=False),
        1e300,
    ]
    steps = [-1, None, np.int64(1), torch.tensor(2), 3.7, 4, 2**40]
    for value, step in zip(values, steps, strict=True):
        writer.add_scalar("tag", value, step, walltime=math.nan)
    assert logged() == [1, 2, 3, 4, 5, 6, math.inf]
    assert streams.steps(run, "tag") == [-1, 0, 1, 2, 3, 4, 2**40]


def test_a_histogram_leaves_out_what_an_array_masks(writer, logged):
    writer.add_histogram("tag", np.ma.masked_greater([1.0, 2.0, 1e9], 5))
    [histogram] = logged()
    assert (histogram.max, sum(histogram.bucket)) == (2, 2)


def test_a_histogram_of_large_bfloat16_values(writer, logged):
    writer.add_histogram("tag", torch.tensor([2.0**17, 2.0**20], dtype=torch.bfloat16))
    [histogram] = logged()
    assert (histogram.min, histogram.max, sum(histogram.bucket)) == (2**17, 2**20, 2)


@pytest.mark.parametrize("finite", [[1.0, 3.0], []])
def test_a_histogram_keeps_the_finite_values(writer, logged, finite, caplog):
    for step in range(2):
        writer.add_histogram("tag", torch.tensor([math.nan, math.inf, *finite, -math.inf]), step)
    assert [(h.min, h.max, h.num, h.sum_squares) for h in logged()] == [(1, 3, 2, 10)] * len(finite)
    assert ["'tag'" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    "values", [[1e25, 2e25], [-3e38, 0.5, 3e38], [-1.7e308, 1.7e308], [1e25, 1e25]]
)
@pytest.mark.parametrize("options", [{}, {"max_bins": 30}, {"bins": 10}, {"bins": "auto"}])
def test_a_histogram_counts_values_that_have_exploded(writer, logged, values, options, caplog):
    writer.add_histogram("tag", np.array(values), **options)
    [histogram] = logged()
    assert (sum(histogram.bucket), caplog.messages) == (len(values), [])
    assert histogram.bucket_limit[0] <= min(values) <= max(values) <= histogram.bucket_limit[-1]
    assert np.isfinite(histogram.bucket_limit).all()


def test_a_histogram_of_many_chunks_has_numpys_counts(writer, logged):
    values = torch.randn(200_001, generator=torch.Generator().manual_seed(0))
    writer.add_histogram("tag", values, bins=7)
    [histogram], wide = logged(), values.double().numpy()
    assert list(histogram.bucket[1:]) == np.histogram(wide, 7)[0].tolist()
    assert (histogram.sum, histogram.sum_squares) == pytest.approx((wide.sum(), wide @ wide))


def test_a_video_is_an_animated_gif(writer, logged):
    video = torch.arange(5).view(1, 5, 1, 1, 1).expand(3, 5, 1, 4, 6) * 50
    writer.add_video("tag", video.to(torch.uint8), fps=10)
    gif = Image.open(io.BytesIO(*logged()))
    gif.seek(4)
    assert (gif.format, gif.n_frames, gif.size, gif.info["duration"]) == ("GIF", 5, (24, 4), 100)
    assert gif.convert("L").getpixel((0, 0)) == 200


def test_pixels_that_are_not_finite_are_mended(writer, logged, caplog):
    writer.add_image("tag", torch.tensor([[math.nan, math.inf, 0.5]]), dataformats="HW")
    assert np.asarray(Image.open(io.BytesIO(*logged())))[0, :, 0].tolist() == [0, 255, 127]
    assert len(caplog.messages) == 1


def test_hparams_of_any_type(run, writer):
    given = {
        "i": np.int64(3),
        "f": np.float32(0.5),
        "t": torch.tensor(2.0),
        "l": [1, 2],
        "d": {"a": 1},
        "n": None,
    }
    writer.add_hparams(given, {"m": np.float32(1)}, {"i": [np.int64(3), 4]}, run_name="s")
    writer.close()
    values = [v for e in streams.events(streams.stream(run / "s")) for v in e.summary.value]
    [start] = [v.metadata.plugin_data.content for v in values if v.tag.endswith("start_info")]
    hparams = plugin_data_pb2.HParamsPluginData.FromString(start).session_start_info.hparams
    found = {name: value.string_value or value.number_value for name, value in hparams.items()}
    assert found == {"i": 3, "f": 0.5, "t": 2, "l": "[1, 2]", "d": "{'a': 1}"}


@pytest.mark.parametrize("make", [torch.zeros, lambda *shape: np.zeros(shape, np.float32)])
def test_data_is_copied_before_the_call_returns(writer, logged, make):
    busy, data = threading.Event(), make(1, 2, 4)
    writer._outlet.open().add(PendingMedia.of("", 0, 0, Media(0, lambda *_: busy.wait() and b"")))
    writer.add_audio("tag", data)
    writer.add_image("image", data)
    writer.add_histogram("histogram", data)
    writer.add_scalar("scalar", data[0, 0, :1])
    data += 1
    busy.set()
    assert samples(*logged()) == [[0, 0]] * 4
    assert not np.asarray(Image.open(io.BytesIO(*logged("image")))).any()
    assert (logged("histogram")[0].max, logged("scalar")) == (0, [0])


def test_a_histogram_leaves_the_callers_values_in_their_order(writer):
    values = np.array([3.0, 1.0, 2.0])
    writer.add_histogram("tag", values)
    writer.flush()
    assert values.tolist() == [3, 1, 2]


MISTAKES = [
    lambda w: w.add_scalar("oops", torch.zeros(2), 1),
    lambda w: w.add_scalar("oops", None, 1),
    lambda w: w.add_scalar("oops", "high", 1),
    lambda w: w.add_scalar("oops", torch.tensor(1j), 1),
    lambda w: w.add_scalar("oops", 1.0, 2**70),
    lambda w: w.add_scalar("oops", 1.0, "first"),
    lambda w: w.add_scalar("oops", 1.0, 1, reduce="median"),
    lambda w: w.add_scalar("oops", 1.0, 1, weight=-1.0),
    lambda w: w.add_scalar(["oops"], 1.0, 1),
    lambda w: w.add_scalars("oops", {"a": [1, 2]}),
    lambda w: w.add_scalars("oops", [1]),
    lambda w: w.add_audio("oops", torch.zeros(3, 100)),
    lambda w: w.add_audio("oops", torch.zeros(100), sample_rate=0),
    lambda w: w.add_audio("oops", "clip.wav"),
    lambda w: w.add_image("oops", torch.zeros(8, 8)),
    lambda w: w.add_image("oops", torch.zeros(8, 8, 3)),
    lambda w: w.add_image("oops", torch.zeros(3, 8, 8), dataformats="XYZ"),
    lambda w: w.add_image_with_boxes("oops", torch.zeros(3, 8, 8), torch.zeros(3)),
    lambda w: w.add_video("oops", torch.zeros(3, 8, 8)),
    lambda w: w.add_figure("oops", 3),
    lambda w: w.add_histogram("oops", torch.zeros(3), bins="many"),
    lambda w: w.add_histogram_raw("oops", 0, 1, 1, 1, 1, [1, 2], [1]),
    lambda w: w.add_text("oops", 3),
    lambda w: w.add_tensor("oops", [3]),
    lambda w: w.add_mesh("oops", torch.zeros(3, 3)),
    lambda w: w.add_pr_curve("oops", torch.zeros(3), torch.zeros(4)),
    lambda w: w.add_embedding(torch.zeros(3), tag="oops"),
    lambda w: w.add_embedding(torch.zeros(3, 2), ["a"], tag="oops"),
    lambda w: w.add_hparams([], {}, run_name="oops"),
    lambda w: w.add_hparams({}, {"oops": None}),
    lambda w: w.timer("oops", "first"),
]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_raises_at_the_call_and_names_the_tag(writer, logged, mistake):
    writer.add_scalar("tag", 1.0, 1)
    with pytest.raises((TypeError, ValueError), match="oops"):
        mistake(writer)
    writer.add_scalar("tag", 2.0, 2)
    assert logged() == [1, 2]


@pytest.mark.parametrize(
    "options",
    [
        {"rank": -1},
        {"rank": 2, "world_size": 2},
        {"rank": "0"},
        {"audio_format": "mp3"},
        {"purge_step": "x"},
    ],
)
def test_a_wrong_argument_raises_in_the_constructor(run, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tbmux.SummaryWriter(run, **options)


def test_an_item_over_the_record_limit_is_dropped_and_counted(
    run, writer, logged, monkeypatch, caplog
):
    monkeypatch.setattr(frames, "MAX_PAYLOAD", 2**12)
    writer.add_audio("long", torch.zeros(2**12))
    writer.add_scalar("tag", 1)
    assert (logged(), logged("long")) == ([1], [])
    assert "'long' was dropped" in caplog.messages[0]
    assert "dropped 1 items" in tbmux.merge(run)[0].warnings[0]


def test_timers_add_up_nest_and_survive_an_exception(run, writer, logged, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("tbmux._writer.devices.stopwatch.monotonic", lambda: clock[0])
    for step in (1, 1, 2):
        with pytest.raises(KeyError), writer.timer("outer", step), writer.timer("inner", step):  # noqa: PT012
            clock[0] += step
            with writer.timer("last", step):
                clock[0] += 0.25
            raise KeyError
    assert logged("time/outer") == logged("time/inner") == [2.5, 2.25]
    assert logged("time/last") == [0.5, 0.25]
    assert tbmux.merge(run)[0].replaced == 0


def test_a_list_of_tensors_that_need_gradients(run):
    with tbmux.SummaryWriter(run) as writer:
        writer.add_histogram("norms", [torch.tensor(n, requires_grad=True) for n in (1.0, 3.0)], 0)
    [(_, histogram)] = streams.shown(run)["norms"]
    assert (histogram.num, histogram.sum) == (2, 4)
