"""Sum up weights or a batch in a few bytes, with no collective.

A large tensor is first folded where it is, on a GPU or not: its bytes are laid out as a square of
64-bit integers, and give way to the sums of the rows and of the columns. That takes no memory to
speak of, and any changed or moved element changes a sum. What is left goes through CRC-32C, and
the checksums of a part are hashed together with their tensors' names, shapes and types.
"""

import contextlib
import functools
import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import google_crc32c
import numpy as np
import torch

from tbmux._format.arrays import Array
from tbmux._format.health import Fingerprint
from tbmux._kinds.fingerprints import SHARD
from tbmux._kinds.media import NoDataError
from tbmux._writer.api import dtensors
from tbmux._writer.devices.transfers import Transfer, bytes_of

_DIGEST_BYTES, _MAX_PARTS, _MAX_NAME = 6, 64, 60
_FOLDED_BYTES = 2**13
_WRAPPERS = "module", "_orig_mod", "_forward_module"  # of DDP, torch.compile and Fabric

Path = tuple[str, ...]
Expect = Literal["same", "different"]
Parts = dict[str, list[tuple[object, int | None]]]
"""For each leaf of a part: what is known of it at once, and which tensor it is, if it is one."""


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


def _folded(tensor: torch.Tensor) -> torch.Tensor:
    data = bytes_of(tensor)
    while len(data) > _FOLDED_BYTES:
        if data.storage_offset() % 8:
            data = data.clone()
        # Not quite square, or a square tensor with equal sums in all rows would leave no trace.
        width = math.isqrt(len(data) // 8) + 2 | 1
        end = len(data) - len(data) % (8 * width)
        words = data[:end].view(torch.int64).view(-1, width)
        data = torch.cat([bytes_of(words.sum(0)), bytes_of(words.sum(1)), data[end:]])
    return data


def _content(leaf: torch.Tensor) -> torch.Tensor:
    """Return a tensor's folded bytes: on its device, if that need not be waited for."""
    if leaf.is_meta:
        raise NoDataError("it has a meta tensor, which has no values")
    tensor = leaf.detach()
    tensor = tensor if tensor.layout == torch.strided else tensor.to_dense()
    if Transfer.can_bring(tensor):
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            return _folded(tensor)
    return _folded(tensor.cpu())


def _checksum(leaf: Any) -> object:
    if isinstance(leaf, np.ndarray | np.generic):
        data = repr(leaf.tolist()).encode() if leaf.dtype.hasobject else leaf.tobytes()
        return leaf.shape, str(leaf.dtype), google_crc32c.value(data)
    if leaf is None or isinstance(leaf, str | bytes | int | float | os.PathLike):
        return leaf  # a batch often has its samples' names
    raise TypeError(
        f"expected a tensor, a module, or a mapping or sequence of tensors, "
        f"not {type(leaf).__name__}"
    )


def _checksums(contents: list[torch.Tensor], transfer: Transfer) -> Callable[[], list[int]]:
    """Bring the contents to the host, in one piece from each device."""
    places: dict[torch.device, list[int]] = defaultdict(list)
    for at, content in enumerate(contents):
        places[content.device].append(at)
    on_host: dict[int, Array] = {}
    for ats in places.values():
        pieces = [contents[at] for at in ats]
        joined = transfer.bring(torch.cat(pieces)).numpy()
        ends = np.cumsum(list(map(len, pieces)))
        on_host.update(zip(ats, np.split(joined, ends[:-1]), strict=True))
    return lambda: [google_crc32c.value(on_host[at]) for at in sorted(on_host)]


def _digest(
    tag: str,
    expect: Expect,
    parts: Parts,
    checksums: Callable[[], list[int]],
) -> Fingerprint:
    sums, digests = checksums(), {}
    for name, leaves in parts.items():
        text = ascii([(about, at is not None and sums[at]) for about, at in leaves])
        digests[name] = hashlib.blake2b(text.encode(), digest_size=_DIGEST_BYTES).hexdigest()
    return {"tag": tag, "expect": expect, "parts": digests}


def fingerprint(
    tag: str, source: Any, expect: Expect, transfer: Transfer
) -> Callable[[], Fingerprint]:
    """Return what gives the digests, once the transfer is complete.

    There is one for each top-level child, or for batches one for all.
    """
    if expect not in ("same", "different"):
        raise ValueError(f"expect must be 'same' or 'different', not {expect!r}")
    contents: list[torch.Tensor] = []
    parts: Parts = defaultdict(list)
    for path, leaf in _leaves(source, ()):
        name = ""
        if expect == "same":
            child = path[0][:_MAX_NAME] if path else ""
            shard = SHARD + place if (place := dtensors.place_of_shard(leaf)) else ""
            name = child + shard if child + shard in parts or len(parts) < _MAX_PARTS else shard
        if isinstance(own := dtensors.shard(leaf), torch.Tensor):
            parts[name].append(((path, tuple(own.shape), str(own.dtype)), len(contents)))
            contents.append(_content(own))
        else:
            parts[name].append(((path, _checksum(own)), None))
    if not parts:
        raise NoDataError("it has no tensor that can be compared")
    return functools.partial(_digest, tag, expect, parts, _checksums(contents, transfer))
