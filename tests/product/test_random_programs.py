"""Seeded random programs get the same answers from TensorBoard through a stock writer and ours."""

import io
import json
import random

import matplotlib.figure
import numpy as np
import pytest
import soundfile
import tensorboardX
import torch
import torch.utils.tensorboard
from PIL import Image

import tbmux
from tbmux.integrations import tensorboardx
from tests.support.processes import eventually
from tests.support.quick import by_length

PROGRAMS, CALLS = by_length(usual=3, long=8), 50
NAMES = ["a", "train/b", "top 1 (val)", "/größe", "a.b-c"]


class Program:
    """Makes random calls. Steps rise, as documented: a point that is hidden is a difference."""

    def __init__(self, seed, writer, *, is_tensorboardx):
        self.random, self.numpy = random.Random(seed), np.random.default_rng(seed)
        self.writer, self.is_tensorboardx = writer, is_tensorboardx
        self.step, self.time = 0, 1.7e9

    def run(self):
        calls = [getattr(self, name) for name in dir(self) if name.startswith("log_")]
        for _ in range(CALLS):
            self.step += self.random.choice([1, 1, 2, 1000])
            self.time += self.random.random()
            call = self.random.choice([*calls, self.log_scalar, self.log_scalar])
            call(f"{self.random.choice(NAMES)}_{call.__name__}")
            if self.random.random() < 0.03:
                self.writer.flush()
        self.finish()
        self.writer.close()

    def any_step(self):
        return self.random.choice([int, np.int64, float, torch.tensor])(self.step)

    def data(self, *shape, dtypes=("float32", "float64"), scale=1.0):
        values = (self.numpy.random(shape) * scale).astype(self.random.choice(dtypes))
        return torch.from_numpy(values) if self.random.random() < 0.5 else values

    def pixels(self, *shape):
        if self.random.random() < 0.3:
            return self.data(*shape, dtypes=["uint8"], scale=256)
        levels = self.numpy.integers(256, size=shape) / 255  # where rounding matters
        return self.random.choice([levels, levels.astype("float32"), self.data(*shape)])

    def number(self):
        value = self.random.choice([0, -3, self.random.gauss(0, 1), 1e-40, 1e30, np.nan, -np.inf])
        forms = [float, np.float32, np.float64, torch.tensor, lambda x: np.array([x]), bool]
        return self.random.choice(forms)(value)

    def log_scalar(self, tag):
        call = self.writer.add_scalar
        if self.random.random() < 0.6:
            call(tag, self.number(), self.any_step(), self.time)
        elif not self.is_tensorboardx:
            call(f"{tag}_new", self.number(), self.any_step(), self.time, True)
        elif self.random.random() < 0.5:
            call(f"{tag}_named", self.number(), self.any_step(), self.time, "Name", "*About*")
        else:
            with self.writer.use_metadata(global_step=self.step, walltime=self.time):
                call(tag, [self.random.random()])

    def log_scalars(self, tag):
        values = {name: self.number() for name in self.random.sample(["x", "y z", "v/w"], 2)}
        # tensorboardX would take a leading slash for the root of the file system.
        self.writer.add_scalars(tag.lstrip("/"), values, self.step, self.time)

    def log_histogram(self, tag):
        dtypes, scale = ["float32", "float64", "int32"], self.random.choice([-5, 3, 1e6])
        values = self.data(self.random.randint(1, 40), 3, dtypes=dtypes, scale=scale)
        bins = self.random.choice(["tensorflow", "tensorflow", "auto", "sqrt", 7])
        most = self.random.choice([None, 5])
        self.writer.add_histogram(tag, values, self.any_step(), bins, self.time, most)

    def log_histogram_raw(self, tag):
        counts = self.numpy.integers(1, 9, size=3).tolist()
        totals = 0, 3, sum(counts), 9.5, 20
        self.writer.add_histogram_raw(tag, *totals, [1, 2, 3], counts, self.step, self.time)

    def log_image(self, tag):
        sizes = {"C": self.random.choice([1, 3, 4]), "H": 5, "W": 7}
        axes = self.random.choice(["CHW", "HWC", "HW", "WH"])
        image = self.pixels(*(sizes[axis] for axis in axes))
        self.writer.add_image(tag, image, self.any_step(), self.time, axes)

    def log_images(self, tag):
        batch = self.pixels(self.random.randint(1, 11), self.random.choice([1, 3]), 4, 5)
        if self.is_tensorboardx and self.random.random() < 0.5:
            self.writer.add_images(tag, list(batch), self.step, self.time, "CHW")
        else:
            self.writer.add_images(tag, batch, self.step, self.time)

    def log_boxes(self, tag):
        boxes = np.array([[2, 2, 20, 25], [5, 9, 12, 30]])
        labels, rescale = self.random.choice([None, ["a", "b"], "a"]), self.random.choice([1, 2])
        start = tag, self.pixels(3, 32, 32), boxes, self.step, self.time
        if self.is_tensorboardx:
            self.writer.add_image_with_boxes(*start, "CHW", labels, rescale=rescale)
        else:
            self.writer.add_image_with_boxes(*start, rescale, "CHW", labels)

    def log_figure(self, tag):
        figure = matplotlib.figure.Figure(figsize=(0.3, 0.2))
        figure.set_facecolor(self.numpy.random(3))
        self.writer.add_figure(tag, figure, self.step, True, self.time)

    def log_audio(self, tag):
        shape = (50, self.random.choice([1, 2])) if self.is_tensorboardx else (1, 50)
        rate = self.random.choice([8000, 22050])
        self.writer.add_audio(tag, self.data(*shape) * 2 - 1, self.any_step(), rate, self.time)

    def log_text(self, tag):
        text = self.random.choice(["", "**é**", "a\n\nb", "<b>|</b>"])
        self.writer.add_text(tag, text, self.any_step(), self.time)

    def log_pr_curve(self, tag):
        labels, weights = self.data(30) > 0.5, self.random.choice([None, 2.0])
        self.writer.add_pr_curve(tag, labels, self.data(30), self.step, 11, weights, self.time)

    def log_pr_curve_raw(self, tag):
        rows = self.numpy.random((6, 5))
        self.writer.add_pr_curve_raw(tag, *rows, self.step, 5, None, self.time)

    def log_mesh(self, tag):
        colors, config = self.data(1, 3, 3, scale=255), self.random.choice([None, {"a": 1}])
        rest = (colors, np.array([[[0, 1, 2]]])) if len(tag) % 2 else (None, None)
        self.writer.add_mesh(
            f"{tag}{bool(config)}", self.data(1, 3, 3), *rest, config, self.step, self.time
        )

    def finish(self):
        settings = {"lr": self.random.random(), "name": "a b", "on": True, "unset": None}
        if self.is_tensorboardx:
            self.writer.add_hparams({**settings, "act": np.tanh}, {"score": 1}, "session", 3)
        else:
            self.writer.add_hparams(settings, {"score": 1}, None, "session", 3)
        self.writer.add_custom_scalars({"all": {str(self.step): ["Multiline", ["a.*"]]}})
        self.writer.add_graph(torch.nn.Tanh(), torch.ones(2))


def decoded(plugin, content):
    if plugin == "audio":
        samples, rate = soundfile.read(io.BytesIO(content), dtype="int16")
        return rate, samples.ravel().tolist()
    return np.asarray(Image.open(io.BytesIO(content))).tolist()


def answers(server):
    series = server.everything(decoded)
    for (run, plugin, tag), points in series.items():
        if run.endswith("session"):  # add_hparams takes no wall time
            series[run, plugin, tag] = [point[1:] for point in points]
    sessions = {
        group["name"]: (group["hparams"], [metric["value"] for metric in group["metricValues"]])
        for group in server.sessions()
    }
    names = {
        (run, tag): (about["displayName"] or tag, about["description"])
        for run, tags in server.get("scalars/tags").items()
        for tag, about in tags.items()
    }
    layout = server.get("custom_scalars/layout")["category"]
    return series, {
        # The default loader drops the descriptions that tensorboardX writes, and shows ours.
        "names": server.loader == "python" and names,
        "sessions": sessions,
        "charts": sorted(chart["title"] for category in layout for chart in category["chart"]),
        "graphs": server.get("graphs/info"),
    }


def assert_same_points(plugin, ours, theirs, *, sample_error):
    assert [point[:-1] for point in ours] == [point[:-1] for point in theirs]
    for (*_, our), (*_, their) in zip(ours, theirs, strict=True):
        if plugin == "audio":
            (our_rate, our_clip), (rate, clip) = (json.loads(x)["data"] for x in (our, their))
            assert (our_rate, our_clip) == (rate, pytest.approx(clip, abs=sample_error))
        elif plugin == "histograms":
            assert np.ravel(json.loads(our)) == pytest.approx(np.ravel(json.loads(their)))
        else:
            assert our == their


@pytest.mark.parametrize(
    ("stock", "ours"),
    [
        (torch.utils.tensorboard.SummaryWriter, tbmux.SummaryWriter),
        (tensorboardX.SummaryWriter, tensorboardx.SummaryWriter),
    ],
    ids=["torch", "tensorboardX"],
)
def test_tensorboard_answers_alike(stock, ours, tmp_path, serve):
    is_tensorboardx = stock is tensorboardX.SummaryWriter
    for name, kind in (("stock", stock), ("ours", ours)):
        for seed in range(PROGRAMS):
            Program(seed, kind(f"{name}/{seed}"), is_tensorboardx=is_tensorboardx).run()

    def same(stock_server, server):
        (expected, expected_rest), (actual, rest) = answers(stock_server), answers(server)
        assert len(expected_rest["sessions"]) == len(expected_rest["graphs"]) == PROGRAMS
        assert len({plugin for _, plugin, _ in expected}) == 7
        assert actual.keys() == expected.keys()
        for key, points in expected.items():
            assert_same_points(key[1], actual[key], points, sample_error=2 * is_tensorboardx)
        assert rest == expected_rest

    for servers in zip(serve(tmp_path / "stock"), serve(tmp_path / "ours"), strict=True):
        eventually(lambda: same(*servers), 20)
