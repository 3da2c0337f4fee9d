"""What the other tests here assume of a GPU. On CUDA, these check the simulated one's behaviour."""

import time

import pytest
import torch

from tests.support.processes import eventually


def test_a_copy_to_pinned_memory_arrives_in_its_turn_and_only_reading_a_value_waits(on_gpu):
    def program(gpu):
        value, pinned = torch.ones(1, device=gpu.device), torch.zeros(1, pin_memory=True)
        value += 0  # CUDA may wait while it loads a kernel
        gpu.hang()
        pinned.copy_(value, non_blocking=True)
        value += 1
        time.sleep(0.1)
        assert (pinned.item(), gpu.waits()) == (0, 0)
        gpu.resume()
        eventually(lambda: pinned.item() == 1)
        before = gpu.waits()
        assert (value.item(), gpu.waits()) == (2, before + 1)

    on_gpu(program)


def test_after_a_failure_nothing_arrives_and_each_call_raises(on_gpu):
    def program(gpu):
        value, pinned = torch.ones(1, device=gpu.device), torch.zeros(1, pin_memory=True)
        gpu.kernel(0.5)
        gpu.fail()
        pinned.copy_(value, non_blocking=True)
        for call in value.item, lambda: value + 1, torch.accelerator.current_stream().query:
            with pytest.raises(RuntimeError, match="device-side assert"):
                call()
        assert pinned.item() == 0

    on_gpu(program)


def test_a_query_breaks_a_capture(on_gpu):
    def program(gpu):
        event = torch.Event(gpu.device)
        event.record()
        with pytest.raises((AssertionError, RuntimeError), match="captur"), gpu.capture():
            event.query()

    on_gpu(program)


def test_the_allocator_counts_its_memory(on_gpu):
    def program(gpu):
        tensor = torch.ones(2**20, device=gpu.device)
        assert tensor.nbytes <= torch.accelerator.memory_reserved(0) < 8 * tensor.nbytes

    on_gpu(program)
