"""A timer has the longer of the host's time and the device's. The bounds here are wide."""

import threading
import time

import torch

import tbmux
from tests.support import devices, streams
from tests.support.processes import eventually


def test_a_timer_has_its_blocks_work_and_not_the_backlog(on_gpu, run):
    def program(gpu):
        weights = torch.ones(9, device=gpu.device)
        with tbmux.SummaryWriter(run) as writer, devices.hanging(gpu):
            gpu.kernel(1.0)
            with writer.timer("outer", 1):
                for _ in range(2):
                    with writer.timer("device", 1):
                        gpu.kernel(0.1)
                with writer.timer("host", 1):
                    time.sleep(0.3)
        return len(weights)

    assert on_gpu(program).warnings == []
    seconds = {tag: points[-1][1] for tag, points in streams.shown(run).items()}
    assert 0.19 < seconds["time/device"] < 1
    assert 0.3 < seconds["time/host"] <= seconds["time/outer"] < 1


def test_a_timer_arrives_at_the_next_call_of_any_kind(on_gpu, run):
    def program(gpu):
        writer, weights = tbmux.SummaryWriter(run), torch.ones(9, device=gpu.device)
        for step in range(3):
            with writer.timer("epoch", step):
                gpu.kernel(0.05)
            torch.accelerator.synchronize()
            time.sleep(0.01)
            writer.add_scalar("lr", 0.1, step)
            eventually(lambda: streams.logged_tags(run).count("time/epoch") == step + 1, 10)
        assert gpu.foreign_calls() == 0
        return len(weights)

    assert on_gpu(program, simulated=True).warnings == []
    assert [seconds > 0.049 for _, seconds in streams.shown(run)["time/epoch"]] == [True] * 3


def test_a_timer_leaves_alone_a_device_that_holds_nothing(on_gpu, run):
    def program(gpu):
        gpu.hang()
        with tbmux.SummaryWriter(run) as writer, writer.timer("load", 1):
            pass
        assert streams.logged_tags(run) == ["time/load"]

    assert on_gpu(program, simulated=True).warnings == []


def test_without_events_a_timer_has_the_hosts_time_and_says_so_once(on_gpu, run):
    def program(gpu):
        weights = torch.ones(9, device=gpu.device)
        with tbmux.SummaryWriter(run) as writer:
            del torch.Event
            for step in range(2):
                with writer.timer("forward", step):
                    time.sleep(0.01)
        return len(weights)

    [warning] = on_gpu(program).warnings
    assert "timers count the host's time alone" in warning
    assert [seconds >= 0.01 for _, seconds in streams.shown(run)["time/forward"]] == [True] * 2


def test_only_the_thread_that_trains_times_the_device(on_gpu, run):
    def in_a_thread(work):
        (thread := threading.Thread(target=work)).start()
        thread.join()

    def program(gpu):
        def time_a_kernel(writer, name):
            with writer.timer(name, 1):
                gpu.kernel(1.0)

        def train():  # as under Ray Train
            with tbmux.SummaryWriter(run) as writer:
                in_a_thread(lambda: time_a_kernel(writer, "prefetch"))
                time_a_kernel(writer, "forward")

        weights = torch.ones(9, device=gpu.device)
        in_a_thread(train)
        return len(weights)

    assert on_gpu(program).warnings == []
    shown = streams.shown(run)
    assert shown["time/prefetch"][0][1] < 0.9 < shown["time/forward"][0][1]
