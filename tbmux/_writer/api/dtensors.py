"""Take from a DTensor, as FSDP2 and tensor parallelism make them, what needs no collective.

A collective in a logging call would hang the job whenever only some ranks make that call. These
functions go by a DTensor's methods, so that `torch.distributed.tensor` need not be imported.
"""

from typing import Any


def whole(value: Any) -> Any:
    """Return a replicated DTensor as a plain tensor. Anything but a DTensor stays as it is."""
    local = shard(value)
    if local is not value and _splits(value):
        raise ValueError(
            f"this DTensor is sharded ({_describe(value)}), so this rank has only a part of it. "
            "Call .full_tensor() on every rank and log the result, or log this rank's .to_local()"
        )
    return local


def shard(value: Any) -> Any:
    """Return this rank's elements of a DTensor. Anything but a DTensor stays as it is."""
    if not (hasattr(value, "placements") and hasattr(value, "to_local")):
        return value
    if any(placement.is_partial() for placement in _splits(value)):
        raise ValueError(
            f"this DTensor is a partial result ({_describe(value)}), whose value only a collective "
            "can give. Call .full_tensor() on every rank, and log the result"
        )
    local = value.detach().to_local()
    return local.wait() if hasattr(local, "wait") else local  # the user's own collective


def place_of_shard(value: Any) -> str:
    """Name this rank's shard of a DTensor as its replicas do. For anything whole, return ""."""
    if not (hasattr(value, "placements") and hasattr(value, "to_local")):
        return ""
    mesh = value.device_mesh
    if (coordinates := mesh.get_coordinate()) is None:
        return "none"  # this rank is not in the mesh
    axes = zip(value.placements, mesh.shape, coordinates, strict=True)
    return ",".join(str(at) for how, size, at in axes if size > 1 and not how.is_replicate())


def _splits(value: Any) -> list[Any]:
    """Return the placements under which the ranks differ. A mesh's axis of one rank has none."""
    return [
        placement
        for placement, size in zip(value.placements, value.device_mesh.shape, strict=True)
        if size > 1 and not placement.is_replicate()
    ]


def _describe(value: Any) -> str:
    return ", ".join(map(repr, value.placements))
