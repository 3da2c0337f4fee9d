"""A GPU's tensor is logged as the CPU's is, and no call waits for it."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import tbmux
from tbmux._writer.devices import tallies
from tests.support import devices, streams
from tests.support.processes import eventually


class Tensors:
    """Makes a call's tensors on a device, and overwrites them as soon as it has returned."""

    def __init__(self, writer, device):
        self._writer, self._device = writer, device

    def __getattr__(self, method):
        def call(*args, **kwargs):
            made = []
            args, kwargs = self._moved([args, kwargs], made)
            getattr(self._writer, method)(*args, **kwargs)
            for tensor in made:
                tensor.detach().fill_(1)

        return call

    def _moved(self, value, made):
        if isinstance(value, torch.Tensor):
            moved = value.detach().to(self._device, non_blocking=True, copy=True)
            made.append(moved.requires_grad_(value.requires_grad))
            return moved
        if isinstance(value, dict):
            return {key: self._moved(each, made) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._moved(each, made) for each in value]
        return value


def on_both(on_gpu, log, make_writer=tbmux.SummaryWriter):
    """Log to the runs `cpu` and `gpu`. The GPU does nothing until all calls have returned."""

    def program(gpu):
        with make_writer("cpu") as writer:
            torch.manual_seed(0)
            log(Tensors(writer, "cpu"))
        with make_writer("gpu") as writer, devices.hanging(gpu):
            torch.manual_seed(0)
            log(Tensors(writer, gpu.device))

    said = on_gpu(program).warnings
    assert sorted(said[: len(said) // 2]) == sorted(said[len(said) // 2 :])
    return streams.logged_values("cpu"), streams.logged_values("gpu"), said[len(said) // 2 :]


def log_media(log, step):
    log.add_image("image", torch.rand(3, 8, 6, requires_grad=True), step)
    log.add_image("image/wide", torch.rand(8, 6).double(), step, dataformats="HW")
    log.add_image("image/turned", torch.rand(6, 8, 3).bfloat16().permute(2, 1, 0), step)
    log.add_image("image/large", torch.randint(256, (3, 700, 600), dtype=torch.uint8), step)
    log.add_images("grid", [torch.rand(1, 4, 5) for _ in range(11)], step)
    log.add_image_with_boxes("boxes", torch.rand(3, 32, 32), torch.tensor([[2, 2, 20, 25]]), step)
    log.add_image_with_boxes("no boxes", torch.rand(3, 32, 32), torch.empty(0, 4), step)
    log.add_video("video", torch.rand(2, 4, 3, 8, 8), step)
    log.add_audio("clip", torch.rand(1, 30_000) * 2 - 1, step)
    log.add_audio("clip/stereo", torch.randint(9999, (2, 800), dtype=torch.int16), step)
    log.add_audio("clip/host", np.linspace(-1, 1, 99), step)
    log.add_histogram("few", torch.randn(1000).half(), step)
    log.add_histogram("rule", torch.randn(70_000), step, bins="auto")
    totals = torch.tensor([0.0, 3, 6, 9, 20]).unbind()
    log.add_histogram_raw("raw", *totals, torch.arange(1, 4), torch.arange(1, 4), step)
    log.add_pr_curve("pr", torch.rand(50) > 0.5, torch.rand(50), step, weights=torch.rand(50))
    log.add_pr_curve_raw("pr raw", *torch.rand(6, 5), step, num_thresholds=5)
    log.add_mesh("mesh", torch.rand(1, 3, 3), faces=torch.tensor([[[0, 1, 2]]]), global_step=step)
    log.add_tensor("tensor", torch.rand(2, 2).bfloat16(), step)
    log.add_embedding(torch.rand(5, 3), torch.arange(5), torch.rand(5, 3, 4, 4), step)
    log.add_text("text", "words", step)
    log.add_scalars("split", {"train": torch.rand(()), "val": 0.5}, step, weight=torch.tensor(3))


@pytest.mark.parametrize("dialect", ["torch", "tensorboardX"])
def test_every_kind_of_data_is_as_from_the_cpu(on_gpu, dialect):
    def make_writer(run):
        from tbmux.integrations import tensorboardx

        return (tbmux if dialect == "torch" else tensorboardx).SummaryWriter(run)

    def log(log):
        for step in 1, torch.tensor(2), 3:
            log_media(log, step)
        name = {"run_name" if dialect == "torch" else "name": "session"}
        log.add_hparams({"lr": 0.1}, {"score": torch.rand(())}, **name)

    cpu, gpu, said = on_both(on_gpu, log, make_writer)
    assert (gpu, said) == (cpu, [])
    assert len(cpu) > 25
    assert [step for step, _ in gpu["clip/host"]] == [1, 2, 3]


def test_scalars_of_every_type_with_their_weights_and_steps(on_gpu):
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    integers = torch.bool, torch.uint8, torch.int16, torch.int32, torch.int64

    def log(log):
        for step, number in enumerate([0.1, -0.0, 77, math.nan, math.inf]):
            for dtype in floats + integers * math.isfinite(number):
                log.add_scalar(str(dtype), torch.tensor(number).to(dtype), step)
            log.add_scalar("grad", torch.tensor(float(number), requires_grad=True), step)
            log.add_scalar("shaped", torch.tensor([[number]]), step)
            log.add_scalar("mixed", torch.tensor(number) if step % 2 else float(number), step)
            log.add_scalar("exact", torch.tensor(number).double() / 3, step, double_precision=True)
            log.add_scalar("summed", torch.tensor(number), step, reduce="sum", weight=2)
            log.add_scalar("stepped", 0.5, torch.tensor(step * 10))
            for part in 1, 3:
                value, weight = torch.tensor(step + part), torch.tensor(float(part))
                log.add_scalar("weighted", value, step, weight=weight, accumulate=True)

    cpu, gpu, said = on_both(on_gpu, log)
    assert (repr(sorted(gpu.items())), said) == (repr(sorted(cpu.items())), [])
    tables = [tbmux.read_scalars(run, reduced=True) for run in ("cpu", "gpu")]
    columns = [table[["tag", "step", "value"]].sort_values(["tag", "step"]) for table in tables]
    assert repr(columns[0].to_numpy().tolist()) == repr(columns[1].to_numpy().tolist())
    assert streams.shown("gpu")["weighted"] == [(step, step + 2.5) for step in range(5)]


def test_a_large_histogram_is_counted_on_the_device_as_on_the_host(on_gpu):
    def log(log):
        tallies._CHUNK = 30_000
        normal, odd = torch.randn(350, 200), torch.randn(70_000)
        odd[:6] = torch.tensor([math.nan, math.inf, -math.inf, 3e38, -1e25, 0])
        tensors = {
            "normal": normal.t(),
            "odd": odd,
            "wide": odd.double() * 1e100,
            "bfloat": normal.bfloat16(),
            "integers": torch.randint(31, (70_000,)),
            "flags": normal > 1,
            "constant": torch.full((70_000,), 0.25),
            "huge constant": torch.full((70_000,), 1e30),
            "nothing": torch.full((70_000,), math.nan),
        }
        for name, tensor in tensors.items():
            for step, bins in enumerate(["tensorflow", 30, 7, [-1, 0, 0.25, 1], [0, math.inf]]):
                log.add_histogram(name, tensor, step, bins)
            log.add_histogram(name, tensor, 9, max_bins=100)

    cpu, gpu, said = on_both(on_gpu, log)
    assert (gpu.keys(), len(gpu)) == (cpu.keys(), 8)
    for tag in cpu:
        for (step, expected), (its_step, value) in zip(cpu[tag], gpu[tag], strict=True):
            for field in "sum", "sum_squares":  # they are added up in another order
                assert getattr(value.histo, field) == pytest.approx(getattr(expected.histo, field))
                value.histo.ClearField(field), expected.histo.ClearField(field)
            assert (its_step, value) == (step, expected)
    assert any("'nothing' has values that are NaN" in line for line in said)


def test_fingerprints_are_the_same_as_on_the_cpu(on_gpu):
    def log(log):
        sizes = 0, 1, 5000, 100_003
        weights = {f"layer{size}.weight": torch.randn(size).bfloat16() for size in sizes}
        log.add_fingerprint("weights", weights)
        log.add_fingerprint("weights", {**weights, "flags": torch.rand(9, 9999).t() > 0.5})
        log.add_fingerprint("batch", [torch.arange(9), "name", np.ones(2)], expect="different")

    on_both(on_gpu, log)
    assert streams.notes("gpu", "fingerprint") == streams.notes("cpu", "fingerprint")
    assert len(streams.notes("gpu", "fingerprint")) == 3


def test_large_reductions_leave_the_tensor_on_the_device_unless_it_is_out_of_memory(on_gpu, run):
    def program(gpu):
        weights = torch.randn(2**20).to(gpu.device)
        with tbmux.SummaryWriter(run) as writer:
            writer.add_histogram("h", weights, 0)
            writer.add_fingerprint("f", weights, 0)
            assert gpu.copied_bytes() < weights.nbytes / 100

            def fail(*_, **__):
                raise torch.OutOfMemoryError

            sum_of = torch.Tensor.sum
            torch.Tensor.sort = fail
            torch.Tensor.sum = lambda self, *args: sum_of(self, *args) if self.is_cpu else fail()
            writer.add_histogram("h", weights, 1)
            writer.add_fingerprint("f", weights, 1)
            assert gpu.copied_bytes() > 2 * weights.nbytes

    assert on_gpu(program, simulated=True).warnings == []
    (_, first), (_, second) = streams.shown(run)["h"]
    assert (first.bucket, first.num) == (second.bucket, 2**20)
    first, second = streams.notes(run, "fingerprint")
    assert first == second


def test_a_value_arrives_with_no_further_call_and_no_call_to_the_device(on_gpu, run):
    def program(gpu):
        writer, loss = tbmux.SummaryWriter(run), torch.tensor(0.5, device=gpu.device)
        with torch.inference_mode(), torch.device(gpu.device):  # as in a validation
            writer.add_scalar("loss", loss, 0)
            writer.add_image("image", loss.expand(3, 9, 9), 0)
        with devices.hanging(gpu):
            writer.add_scalar("loss", loss + 1, 1)
            writer.add_image("image", loss.expand(3, 9, 9), 1)
        eventually(lambda: sorted(streams.logged_tags(run)) == ["image"] * 2 + ["loss"] * 2)
        writer.close()
        assert gpu.foreign_calls() == 0

    assert on_gpu(program, simulated=True).warnings == []
    assert streams.shown(run)["loss"] == [(0, 0.5), (1, 1.5)]


def test_a_mistake_raises_at_the_call_and_one_in_the_values_costs_its_point(on_gpu, run):
    def program(gpu):
        ones = torch.ones(5, 5, 5, device=gpu.device)
        with tbmux.SummaryWriter(run) as writer, devices.hanging(gpu):
            for method in "scalar", "image", "audio", "video", "embedding":
                with pytest.raises(ValueError, match=f"add_{method}.*shape"):
                    getattr(writer, f"add_{method}")(*["x", ones][method == "embedding" :])
            with pytest.raises(ValueError, match="same shape"):
                writer.add_pr_curve("x", ones[0], ones[0, 0])
            for step, weight in enumerate([1, -1, 1]):
                writer.add_scalar("x", 1.0, step, weight=ones[0, 0, 0] * weight)

    assert "'x' is lost, because weight must not be negative" in on_gpu(program).warnings[0]
    assert streams.steps(run, "x") == [0, 2]


def test_a_number_that_looks_like_an_empty_cell_is_stored_at_the_flush(on_gpu, run):
    def program(gpu):
        blank = torch.tensor(0x7FA5_C3D2, dtype=torch.int32).view(torch.float32).to(gpu.device)
        with tbmux.SummaryWriter(run) as writer:
            for step in range(3):
                writer.add_scalar("x", blank, step)

    assert on_gpu(program).warnings == []
    assert [math.isnan(value) for _, value in streams.shown(run)["x"]] == [True] * 3


def test_tensorboardx_exports_what_a_gpu_has_delivered(on_gpu, run):
    def program(gpu):
        from tbmux.integrations.tensorboardx import SummaryWriter

        half, step = torch.tensor(0.5, device=gpu.device), torch.tensor(7, device=gpu.device)
        for name, writes in ("on", True), ("off", False):
            with SummaryWriter(run, write_to_disk=writes) as writer:
                gpu.kernel(0.2)
                writer.add_scalars("a", {"b": half}, step, walltime=1.0)
                writer.export_scalars_to_json(name)

    on_gpu(program)
    for name in "on", "off":
        assert json.loads(Path(name).read_text()) == {f"{run}/a/b": [[1.0, 7, 0.5]]}


def test_a_tracker_gets_the_value_in_the_call(on_gpu, run):
    def program(gpu):
        heard = []
        torch.utils.tensorboard.FileWriter.add_event = lambda _, event, *rest: heard.append(event)
        with tbmux.SummaryWriter(run) as writer:
            gpu.kernel(0.2)
            writer.add_scalar("x", torch.full((), 0.5, device=gpu.device), 1)
            writer.add_histogram("h", torch.full((70_000,), 2.0, device=gpu.device), 1)
            first, second = (event.summary.value[0] for event in heard)
            assert (first.simple_value, second.histo.sum) == (0.5, 140_000)

    assert on_gpu(program).warnings == []
    assert streams.shown(run)["x"] == [(1, 0.5)]


def test_scalars_with_options_take_no_more_room_than_plain_ones(on_gpu, run):
    def program(gpu):
        one = torch.ones(1, device=gpu.device)
        with tbmux.SummaryWriter(run) as writer, devices.hanging(gpu):
            for step in range(1100):
                writer.add_scalar("x", one, step, weight=one, reduce="sum")
        assert gpu.pinned_bytes() < 5 * 2**20

    assert on_gpu(program, simulated=True).warnings == []
    assert streams.shown(run)["x"] == [(step, 1) for step in range(1100)]


def test_a_scalar_can_be_logged_inside_a_function_transform(on_gpu, run):
    def program(gpu):
        def loss(weights):
            writer.add_scalar("loss", (total := weights.sum()).detach(), next(steps))
            return total

        with tbmux.SummaryWriter(run) as writer:
            weights, steps = torch.ones(3, device=gpu.device), iter(range(3))
            torch.func.grad(loss)(weights), loss(weights), torch.func.grad(loss)(weights)

    assert on_gpu(program).warnings == []
    assert streams.shown(run)["loss"] == [(0, 3), (1, 3), (2, 3)]
