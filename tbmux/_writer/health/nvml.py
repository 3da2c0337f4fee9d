"""Ask NVIDIA's driver about one GPU. Any call here may hang, though without the GIL."""

import contextlib
import ctypes
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from tbmux._writer.process import forks

_IDLE, _ANY_HARDWARE_REASON = 0x1, 0x8
_REASONS = {"power_cap": 0x4, "thermal": 0x20 | 0x40, "power_brake": 0x80, "sync_boost": 0x10}
"""NVML's bits for a clock that is held back. The others say that it is idle, or set that way."""


class Reading(NamedTuple):
    """A GPU at one moment. What the card does not support, or has failed to say, is None."""

    utilization: int | None
    temperature: int | None
    clock: int | None
    ecc_errors: int | None
    throttled: list[str] | None
    is_idle: bool


class Card:
    """A GPU in NVML. Making one raises if there is no NVML, or it does not know that GPU."""

    def __init__(self, number: int) -> None:
        with forks.held_off():
            import pynvml

        self.number, self._nvml = number, pynvml
        pynvml.nvmlInit()
        bare = _uuid_of(number)
        try:
            self.uuid = f"GPU-{bare}"
            self._own = self._board = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
        except pynvml.NVMLError:  # a MIG instance, which shares its board's clock and heat
            self.uuid = f"MIG-{bare}"
            self._own = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
            self._board = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self._own)
        self.name: str | None = _first_of(lambda: pynvml.nvmlDeviceGetName(self._own))

    def read(self) -> Reading:
        """Take a reading. Where NVML has renamed a call, a driver may have either name."""
        nvml, board = self._nvml, self._board
        utilization = _first_of(lambda: nvml.nvmlDeviceGetUtilizationRates(self._own).gpu)
        temperature = _first_of(
            lambda: nvml.nvmlDeviceGetTemperature(board, nvml.NVML_TEMPERATURE_GPU),
            lambda: nvml.nvmlDeviceGetTemperatureV(board, nvml.NVML_TEMPERATURE_GPU),
        )
        clock = _first_of(lambda: nvml.nvmlDeviceGetClockInfo(board, nvml.NVML_CLOCK_SM))
        ecc_errors = _first_of(
            lambda: nvml.nvmlDeviceGetTotalEccErrors(
                board, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
            )
        )
        bits = _first_of(
            lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(board),
            lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(board),
        )
        throttled = None if bits is None else _reasons(bits)
        is_idle = utilization == 0 or bool((bits or 0) & _IDLE)
        return Reading(utilization, temperature, clock, ecc_errors, throttled, is_idle)


def _first_of(*questions: Callable[[], Any]) -> Any:
    """Return the first answer that there is. A count that no note could hold is none."""
    for ask in questions:
        with contextlib.suppress(Exception):
            if isinstance(answer := ask(), str) or 0 <= answer < 2**62:
                return answer
    return None


def _reasons(bits: int) -> list[str]:
    named = [name for name, own in _REASONS.items() if bits & own]
    is_unexplained = bits & _ANY_HARDWARE_REASON and not {"thermal", "power_brake"} & {*named}
    return [*named, "hardware"] if is_unexplained else named


def _uuid_of(number: int) -> uuid.UUID:
    """Ask CUDA which GPU it has given a number. That needs no context, and makes none.

    torch's device properties have a UUID too, but not in its older releases.
    """
    cuda, device, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), (ctypes.c_char * 16)()
    if cuda.cuDeviceGet(ctypes.byref(device), number) or cuda.cuDeviceGetUuid_v2(found, device):
        raise OSError(f"CUDA has no device {number}")
    return uuid.UUID(bytes=found.raw)
