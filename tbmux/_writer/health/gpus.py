"""Find the GPU that this process uses, and its memory, without starting or disturbing a device.

The current device is of no help: each thread has its own, and many programs never set it. But
torch's allocator knows where it holds memory. Its counters are on the host, so reading them makes
no context, and is safe while another thread captures a CUDA graph.
"""

import contextlib
import sys
from typing import Any, NamedTuple


class Device(NamedTuple):
    """A GPU, or any other accelerator."""

    type: str
    """As in "cuda", which is also ROCm's."""
    number: int
    """Its index in torch. That counts only the visible devices, so it is not NVML's."""
    memory_bytes: int | None
    """What the allocator has reserved there. What is allocated of that swings within each step."""


def device_in_use() -> Device | None:
    """Return the device on which this process holds the most memory, or None. It never raises.

    Any thread may ask. But torch keeps the GIL while it waits for the allocator's lock, so do not
    ask while another thread may be hanging in an allocation.
    """
    torch: Any = sys.modules.get("torch")
    with contextlib.suppress(Exception):  # torch may be half imported, or a device keep no counts
        if not (kind := started_type()):
            return None
        numbers = range(getattr(torch, kind).device_count())
        if kind == "cuda" and torch.cuda.get_allocator_backend() != "native":
            # Other allocators ask the device for their counts, or have none. A context tells too.
            [number] = filter(torch._C._cuda_hasPrimaryContext, numbers)  # noqa: SLF001
            return Device(kind, number, None)
        module = torch.accelerator if _has_counts_for_all(torch) else getattr(torch, kind)
        try:
            sizes = [module.memory_reserved(number) for number in numbers]
        except RuntimeError:  # it keeps no counts, but a single device leaves no doubt
            return Device(kind, 0, None) if len(numbers) == 1 else None
        if most := max(sizes):
            return Device(kind, sizes.index(most), most)
    return None


def is_nvidias(device: Device) -> bool:
    """Tell whether NVML may know a device."""
    return device.type == "cuda" and not sys.modules["torch"].version.hip


def _has_counts_for_all(torch: Any) -> bool:
    return hasattr(getattr(torch, "accelerator", None), "memory_reserved")


def started_type() -> str | None:
    """Return the type of device that this process has started. What a parent did does not count."""
    torch: Any = sys.modules.get("torch")
    with contextlib.suppress(Exception):
        kind = "cuda"
        if _has_counts_for_all(torch):  # an older `accelerator` may ask the driver for the type
            kind = getattr(torch.accelerator.current_accelerator(), "type", kind)
        return kind if getattr(torch, kind).is_initialized() else None
    return None
