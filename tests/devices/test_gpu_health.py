"""What a rank records of its GPU. The real nvidia-ml-py talks to a stand-in for the driver."""

import json
import os
import sys
import textwrap
from types import SimpleNamespace

import pytest
import torch

import tbmux
from tbmux._writer.health import gpu_watch, gpus, nvml
from tbmux._writer.health.sampler import Sampler
from tests.support import nvidia, streams
from tests.support.processes import cli, eventually, python

START = """
import os, sys, threading, time, tbmux
from tbmux._writer.core import heartbeat
from tbmux._writer.health import gpu_watch, sampler
from tests.support import nvidia

heartbeat.HEALTH_SECONDS = gpu_watch._MIN_PAUSE_SECONDS = gpu_watch._MAX_PAUSE_SECONDS = 0.01
sampler._STANDING_SECONDS = 1000
driver, reserved = nvidia.Driver(), [10**9, 0]
sys.modules["torch"] = nvidia.torch_with(reserved)
log = tbmux.get_logger("run")

def machine():
    return (sampler.sampler_of(os.getpid()).health(idle=0) or {}).get("machine", {})

def gpu(key):
    return machine().get("gpu", {}).get(key)

def until(condition):
    log.info("waiting")
    deadline = time.monotonic() + 45
    while not condition():
        assert time.monotonic() < deadline, machine()
        time.sleep(0.01)

def watchers():
    return [thread.name for thread in threading.enumerate()].count("tbmux-gpu")
"""
NOTHING = dict.fromkeys(
    ["utilization_percent", "temperature_celsius", "clock_mhz", "throttled", "ecc_errors"]
)


def machine_of(run):
    return json.loads(cli("status", run, "--json").stdout)["ranks"][0]["machine"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """`job(source)` runs a quiet program beside the driver, and returns its last `machine`."""
    if not (environment := nvidia.build(tmp_path_factory.mktemp("driver"))):
        pytest.skip("the stand-in for NVIDIA's driver takes Linux and a C compiler")

    def run(source):
        assert python(START + textwrap.dedent(source), env=environment).stderr == ""
        return machine_of("run")

    return run


def test_the_gpu_is_found_by_its_uuid_and_followed_when_the_rank_moves(job):
    machine = job("""
        reserved[:] = 0, 0
        until(machine)
        assert (machine()["gpu_memory_bytes"], "pynvml" in sys.modules) == (None, False)
        reserved[:] = 2**21, 0
        until(lambda: gpu("name") == "Card 1")
        driver.reasons, reserved[1] = 0x40 | 0x8, 10**9
        until(lambda: gpu("clock_mhz") == 1400)
    """)
    assert machine["gpu_memory_bytes"] == 10**9
    assert machine["gpu"] == {
        "name": "Card 0",
        "uuid": "GPU-00000000-0000-0000-0000-000000000000",
        "utilization_percent": 90,
        "temperature_celsius": 60,
        "clock_mhz": 1400,
        "throttled": ["thermal"],
        "ecc_errors": 0,
    }


def test_a_mig_instance_has_its_boards_figures_and_each_missing_one_is_null(job):
    machine = job("driver.visible, driver.has_ecc = 3, 0\nuntil(lambda: gpu('clock_mhz'))")
    assert machine["gpu"] == NOTHING | {
        "name": "Card 3",
        "uuid": "MIG-03030303-0303-0303-0303-030303030303",
        "temperature_celsius": 62,
        "clock_mhz": 1402,
        "throttled": [],
    }


def test_errors_and_a_hang_leave_no_old_figures_and_hold_nothing_up(job):
    machine = job("""
        gpu_watch._WINDOW_SECONDS = 0.2
        until(lambda: gpu("clock_mhz"))
        driver.failure = 15  # the GPU has fallen off the bus
        until(lambda: not gpu("clock_mhz"))
        driver.failure = 0
        until(lambda: gpu("clock_mhz"))
        driver.hangs = 1
        time.sleep(0.3)
        from pathlib import Path
        [file] = Path("run").rglob("*.tbmux")
        notes = file.read_bytes().count(b'"health"')
        until(lambda: file.read_bytes().count(b'"health"') > notes)
        assert watchers() == 1
        if not (child := os.fork()):
            calls, _ = driver.calls, log.info("from a child")
            time.sleep(0.3)
            os._exit(driver.calls - calls + watchers())
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert machine["gpu_memory_bytes"] == 10**9
    assert machine["gpu"] == {**machine["gpu"], **NOTHING, "name": "Card 1"}


def test_an_nvml_that_does_not_start_is_left_alone_after_a_few_tries(job):
    machine = job("""
        driver.init_failure = 9
        until(lambda: machine() and driver.calls == 3)
        for _ in range(20):
            time.sleep(0.01)
            machine()
        assert driver.calls == 3
    """)
    assert (machine["gpu_memory_bytes"], machine["gpu"]) == (10**9, None)


def test_rocm_has_memory_only(job):
    machine = job("""
        sys.modules["torch"] = nvidia.torch_with([0, 5], hip="6.2")
        until(machine)
        time.sleep(0.1)
        assert (watchers(), "pynvml" in sys.modules) == (0, False)
    """)
    assert (machine["gpu_memory_bytes"], machine["gpu"]) == (5, None)


@pytest.mark.parametrize(
    ("module", "found"),
    [
        (nvidia.torch_with([2, 0, 70]), ("cuda", 2, 70)),
        (nvidia.torch_with([0, 0]), None),
        (nvidia.torch_with([70], is_started=False), None),
        (nvidia.torch_with([0, 70], backend="cudaMallocAsync"), ("cuda", 1, None)),
        (nvidia.torch_with([2, 70], backend="cudaMallocAsync"), None),
        (SimpleNamespace(), None),
        (None, None),
    ],
)
def test_the_device_in_use(monkeypatch, module, found):
    monkeypatch.setitem(sys.modules, "torch", module)
    assert gpus.device_in_use() == found


def test_a_device_that_keeps_no_counts_has_no_figures(monkeypatch):
    def refuse(_):
        raise RuntimeError("Allocator for sim is not a DeviceAllocator.")

    module = nvidia.torch_with([70])
    module.cuda.memory_reserved = refuse
    monkeypatch.setitem(sys.modules, "torch", module)
    assert Sampler()._machine(idle=0)["gpu_memory_bytes"] is None


def test_the_allocator_is_not_asked_while_the_rank_stands_still(monkeypatch):
    reserved, sampler = [70], Sampler()
    monkeypatch.setitem(sys.modules, "torch", nvidia.torch_with(reserved))

    def memory(idle, still):
        monkeypatch.setattr(sampler, "still", lambda: still)
        return sampler._machine(idle)["gpu_memory_bytes"]

    assert memory(60, 60) == 70
    reserved[0] = 80
    assert (memory(60, 60), memory(0, 60)) == (70, 80)
    reserved[0] = 0
    assert memory(60, 0) == 0


@pytest.mark.parametrize(
    ("readings", "utilization", "throttled"),
    [
        ([(100, 0x4), (100, 0), (0, 0x1), (40, 0)], 60, ["power_cap"]),
        ([(100, 0x4), *[(100, 0)] * 9], 100, []),
        ([(0, 0x4 | 0x20), (0, 0x1)], 0, []),
        ([(100, 0x2 | 0x100)], 100, []),
        ([(100, 0x8 | 0x20 | 0x80)], 100, ["power_brake", "thermal"]),
        ([(100, 0x8)], 100, ["hardware"]),
    ],
)
def test_only_what_often_slows_a_busy_gpu_is_throttling(readings, utilization, throttled):
    def read(busy, bits):
        card = nvml.Card.__new__(nvml.Card)
        card._own = card._board = None
        card._nvml = SimpleNamespace(
            nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=busy),
            nvmlDeviceGetCurrentClocksEventReasons=lambda _: bits,
        )
        return card.read()

    gpu = gpu_watch._summary(SimpleNamespace(name="", uuid=""), [read(*own) for own in readings])
    assert (gpu["utilization_percent"], gpu["throttled"]) == (utilization, throttled)


def test_memory_comes_from_torchs_allocator_even_during_a_capture(run, on_gpu):
    def program(gpu):
        held = torch.empty(2**25, dtype=torch.uint8, device=gpu.device)
        with tbmux.SummaryWriter(run) as writer, gpu.capture():
            writer.add_scalar("loss", 1.0, 0)
            eventually(
                lambda: b'"health"' in b"".join(p.read_bytes() for p in run.rglob("*.tbmux"))
            )
        if not (child := os.fork()):
            os._exit(gpus.device_in_use() is not None)
        return held.numel(), gpu.waits(), os.waitpid(child, 0)[1]

    (size, waits, child_status), warnings = on_gpu(program)
    assert (waits, child_status, warnings) == (0, 0, [])
    assert size <= machine_of(run)["gpu_memory_bytes"] < 2 * size
    assert [*streams.shown(run)] == ["loss"]
