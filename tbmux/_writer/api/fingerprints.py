"""Sum up weights or a batch in a few bytes, with no collective.

Each tensor's bytes go through CRC-32C, which the CPU computes faster than it copies them, and
which notices any one changed element. The checksums of a part are then hashed together with their
tensors' names, shapes and types.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import google_crc32c
import numpy as np
import torch

from tbmux._format.health import Fingerprint
from tbmux._kinds.fingerprints import SHARD
from tbmux._kinds.media import NoDataError
from tbmux._writer.api import dtensors

_DIGEST_BYTES, _MAX_PARTS, _MAX_NAME = 6, 64, 60
_WRAPPERS = "module", "_orig_mod", "_forward_module"  # of DDP, torch.compile and Fabric

Path = tuple[str, ...]


def _leaves(source: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if isinstance(source, torch.nn.Module):
        for name, parameter in source.named_parameters():
            # FSDP 1 keeps a rank's own slice in a plain tensor, and does not say whose replica.
            if not (hasattr(parameter, "_fsdp_flattened") or hasattr(parameter, "_is_flat_param")):
                yield (
                    (*path, *(part for part in name.split(".") if part not in _WRAPPERS)),
                    parameter,
                )
    elif isinstance(source, Mapping):
        for key in sorted(source, key=str):
            parts = (part for part in str(key).split(".") if part not in _WRAPPERS)
            yield from _leaves(source[key], (*path, *parts))
    elif isinstance(source, Sequence) and not isinstance(source, str | bytes):
        for number, each in enumerate(source):
            yield from _leaves(each, (*path, str(number)))
    elif isinstance(source, Iterator):
        raise TypeError("an iterator would be used up; pass the module, or a list")
    else:
        yield path, source


def _checksum(leaf: Any) -> object:
    if isinstance(leaf, torch.Tensor):
        if leaf.is_meta:
            raise NoDataError("it has a meta tensor, which has no values")
        tensor = leaf.detach()
        tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
        flat = tensor.cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        content = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
        return tuple(leaf.shape), str(leaf.dtype), google_crc32c.value(content)
    if isinstance(leaf, np.ndarray | np.generic):
        data = repr(leaf.tolist()).encode() if leaf.dtype.hasobject else leaf.tobytes()
        return leaf.shape, str(leaf.dtype), google_crc32c.value(data)
    if leaf is None or isinstance(leaf, str | bytes | int | float | os.PathLike):
        return leaf  # a batch often has its samples' names
    raise TypeError(
        f"expected a tensor, a module, or a mapping or sequence of tensors, "
        f"not {type(leaf).__name__}"
    )


def fingerprint(tag: str, source: Any, expect: Literal["same", "different"]) -> Fingerprint:
    """Return a digest for each top-level child, or for batches one for all."""
    if expect not in ("same", "different"):
        raise ValueError(f"expect must be 'same' or 'different', not {expect!r}")
    parts: dict[str, list[object]] = defaultdict(list)
    for path, leaf in _leaves(source, ()):
        name = ""
        if expect == "same":
            child = path[0][:_MAX_NAME] if path else ""
            shard = SHARD + place if (place := dtensors.place_of_shard(leaf)) else ""
            name = child + shard if child + shard in parts or len(parts) < _MAX_PARTS else shard
        parts[name].append((path, _checksum(dtensors.shard(leaf))))
    if not parts:
        raise NoDataError("it has no tensor that can be compared")
    digests = {
        name: hashlib.blake2b(ascii(checksums).encode(), digest_size=_DIGEST_BYTES).hexdigest()
        for name, checksums in parts.items()
    }
    return {"tag": tag, "expect": expect, "parts": digests}
