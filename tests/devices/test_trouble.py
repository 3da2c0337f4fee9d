"""A GPU that hangs, fails, captures a graph or cannot be trusted, and a fork beside one."""

import os
import sys
import threading

import pytest
import torch

import tbmux
from tbmux._writer.core import limits
from tbmux._writer.devices import pinned, transfers
from tests.support import devices, streams
from tests.support.processes import eventually


def impatient_writer(run, gpu, **options):
    limits.DEVICE_SECONDS, limits.EXIT_SECONDS = 0.7, 1.5
    devices.check(gpu)
    return tbmux.SummaryWriter(run, **options), torch.ones((), device=gpu.device)


def test_a_hung_device_holds_up_its_own_tags_and_the_first_flush(on_gpu, run):
    def program(gpu):
        writer, one = impatient_writer(run, gpu)
        with devices.hanging(gpu):
            writer.add_scalar("loss", one, 1)
            writer.add_image("image", one.expand(3, 4, 4), 1)
            for step in range(2, 300):  # at the deadline each, these would outlast the program's
                writer.add_scalar("loss", 2.0, step)
                writer.add_scalar("lr", 0.1, step)
                writer.flush()
            writer.add_image("image", torch.zeros(3, 4, 4), 2)
            writer.add_image("plot", torch.zeros(3, 4, 4), 2)
            writer.close()
            assert set(streams.logged_tags(run)) == {"lr", "plot"}
            assert streams.notes(run, "health")

    [warning] = on_gpu(program).warnings
    assert "has not arrived from its device" in warning
    assert streams.steps(run, "loss") == [*range(1, 300)]
    assert (streams.steps(run, "image"), streams.notes(run, "end")) == ([1, 2], ["closed"])


@pytest.mark.parametrize(("seconds", "kept"), [(2.0, [0, 1, 2]), (20, [0, 2])])
def test_the_exit_waits_longer_than_a_close_and_then_stores_the_rest(on_gpu, run, seconds, kept):
    def program(gpu):
        writer, one = impatient_writer(run, gpu)
        limits.DEVICE_SECONDS, limits.EXIT_SECONDS = 0.3, 4.0
        writer.add_scalar("loss", one, 0)
        gpu.kernel(seconds)  # as in a collective, for a rank that is still evaluating
        writer.add_scalar("loss", one, 1)
        writer.add_scalar("loss", 1.0, 2)
        writer.close()

    said = "\n".join(on_gpu(program).warnings)
    assert streams.steps(run, "loss") == kept
    assert ("the process ended before its device had delivered" in said) == (1 not in kept)


def test_a_failure_costs_the_values_behind_it_and_reaches_the_program(on_gpu, run):
    def program(gpu):
        writer, one = tbmux.SummaryWriter(run), torch.ones((), device=gpu.device)
        limits.DEVICE_SECONDS = 1000  # it must not take the deadline
        writer.add_scalar("loss", one, 0)
        gpu.kernel(0.5)
        gpu.fail()
        for step in range(1, 300):
            writer.add_scalar("loss", one, step)
        with writer.timer("forward", 1):
            writer.add_audio("clip", one.expand(9), 1)
        writer.add_scalar("loss", 2.0, 300)
        writer.flush()
        with writer.timer("forward", 2):  # it would hide the block's own error
            writer.add_scalar("loss", one, 301)

    said = "\n".join(on_gpu(program, status=1).warnings)
    assert "'loss' is lost, because its device has failed: CUDA error: device-side assert" in said
    assert streams.steps(run, "loss") == [0, 300]
    assert streams.notes(run, "dropped")[-1] == 299 + 2
    assert "device-side assert" in streams.notes(run, "error")[-1]["message"]


def test_a_failure_at_the_first_use_is_not_taken_for_a_failed_check(on_gpu, run):
    def program(gpu):
        writer, one = tbmux.SummaryWriter(run), torch.ones((), device=gpu.device)
        gpu.kernel(0.2)
        gpu.fail()
        with pytest.raises(RuntimeError, match="device-side assert"):
            writer.add_scalar("loss", one, 0)

    assert not [line for line in on_gpu(program).warnings if line.startswith("tbmux")]


def test_pinned_memory_is_bounded_and_is_used_again(on_gpu, run):
    def program(gpu):
        writer, one = impatient_writer(run, gpu, auto_merge=False)
        pinned._LARGE_PAGES._most, pinned.CELLS[torch.float32]._most = 8, 512
        clip, most = (one / 2).expand(2**18).contiguous(), 13 * 2**20
        for step in range(600):  # a slow device costs time, and no data
            gpu.kernel(0.3 * (step in (0, 30)))
            writer.add_scalar("x", one, step)
            if step < 30:
                writer.add_audio("slow", clip, step)
        writer.add_audio("larger than all", clip.repeat(9), 0)
        writer.flush()
        with devices.hanging(gpu):
            for step in range(30):
                writer.add_audio("hung", clip, step)
        writer.close()
        assert gpu.pinned_bytes() < most

    assert "the queue is full" in "".join(on_gpu(program, simulated=True).warnings)
    counts = {tag: len(points) for tag, points in streams.logged_values(run).items()}
    assert counts == {"x": 600, "slow": 30, "larger than all": 1, "hung": 8}


def test_nothing_breaks_a_capture_and_nothing_is_captured(on_gpu, run):
    def program(gpu):
        writer, one = impatient_writer(run, gpu)
        logger = tbmux.get_logger(run, "job")

        def another_thread():
            logger.info("a line")
            writer.add_scalar("lr", 0.1, 1)
            writer.flush()

        with writer.timer("before", 1):
            gpu.kernel(0.2)
            writer.add_scalar("loss", one, 1)
        with gpu.capture(), writer.timer("inside", 1):
            writer.add_scalar("captured", one, 1)
            writer.add_histogram("captured", one, 1)
            (thread := threading.Thread(target=another_thread)).start()
            thread.join()
            writer.flush()
            assert "loss" in streams.logged_tags(run)
        writer.close()

    [warning] = [line for line in on_gpu(program).warnings if line.startswith("tbmux")]
    assert "'captured' was not logged: it has no value while a graph is captured" in warning
    assert streams.shown(run).keys() - {"logs/text_summary"} == {
        "loss",
        "lr",
        "time/before",
        "time/inside",
    }


def test_a_forked_child_touches_no_device_and_leaves_the_parents_values(on_gpu, run):
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            with self.writer.timer("load", index):
                return index

    def program(gpu):
        writer, one = impatient_writer(run, gpu)
        Data.writer = writer
        with devices.hanging(gpu):
            writer.add_scalar("loss", one, 1)
            writer.add_image("image", one.expand(3, 4, 4), 1)
            with writer.timer("step", 1):
                if not (pid := os.fork()):
                    writer.add_scalar("child", one, 1)
                    writer.add_scalar("child", 2.0, 2)
                    sys.exit()  # through the timer, and all exit hooks and destructors
            assert os.waitpid(pid, 0)[1] == 0
            forked = {"num_workers": 1, "multiprocessing_context": "fork"}
            assert len([*torch.utils.data.DataLoader(Data(), **forked)]) == 2
            eventually(lambda: "time/load" in streams.logged_tags(run))
        writer.close()

    [warning] = on_gpu(program).warnings
    assert "'child' was not logged: it is on a device of the process that forked" in warning
    scalars = streams.logged_scalars(run)
    assert (scalars["loss"], scalars["child"], len(scalars["image"])) == ([(1, 1)], [(2, 2)], 1)


def wrong_values():
    pinned.Cell.collect = lambda self: 0.0


def no_arrival():
    transfers._CHECK_SECONDS, pinned.Cell.has_arrived = 0.05, lambda self: False


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (wrong_values, "a trial gave wrong values"),
        (no_arrival, "a copy does not arrive by itself"),
        (lambda: delattr(torch, "accelerator"), "that takes torch 2.6"),
        (lambda: setattr(torch.Tensor, "record_stream", None), "not callable"),
        (lambda: os.environ.update(TBMUX_WAIT_FOR_DEVICE="1"), None),
    ],
)
def test_a_device_that_fails_the_check_is_waited_for(on_gpu, run, fault, cause):
    def program(gpu):
        value = torch.arange(70_000.0, device=gpu.device)
        fault()
        with tbmux.SummaryWriter(run) as writer:
            for step in range(3):
                before = gpu.waits()
                writer.add_scalar("x", value[step], step)
                writer.add_histogram("h", value, step)
                assert gpu.waits() >= before + 2

    said = on_gpu(program).warnings
    assert ["waits for its device" in line and cause in line for line in said] == [True] * bool(
        cause
    )
    assert streams.shown(run)["x"] == [(0, 0), (1, 1), (2, 2)]
    assert [histogram.max for _, histogram in streams.shown(run)["h"]] == [69_999] * 3


def test_the_check_waits_once(on_gpu, run):
    def program(gpu):
        one, before = torch.ones((), device=gpu.device), gpu.waits()
        for name in "ab":
            with tbmux.SummaryWriter(run / name) as writer:
                writer.add_scalar("x", one, 0)
        assert gpu.waits() == before + 1

    assert on_gpu(program).warnings == []
