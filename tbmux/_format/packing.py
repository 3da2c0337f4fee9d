"""Turn typed state, numpy arrays included, into compressed bytes and back."""

from typing import Any, TypeVar

import lz4.block
import msgspec
import numpy as np

from tbmux._format.arrays import Array

T = TypeVar("T")

_BLOCK = 2**14


def pack(state: object) -> bytes:
    """Encode anything that msgspec can, and arrays of one dimension."""
    return bytes(lz4.block.compress(msgspec.msgpack.encode(state, enc_hook=_pack_array)))


def unpack(data: bytes, kind: type[T]) -> T:
    """Undo `pack`. Raises ValueError unless the data is exactly of that type."""
    try:
        content = lz4.block.decompress(data)
        return msgspec.msgpack.decode(content, type=kind, dec_hook=_unpack_array)
    except (lz4.block.LZ4BlockError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from error


# Arrays are compressed in blocks, so that a large table is never in memory twice.


def _pack_array(array: Array) -> tuple[str, int, list[bytes]]:
    blocks = (array[at : at + _BLOCK].tobytes() for at in range(0, len(array), _BLOCK))
    return array.dtype.str, len(array), list(map(lz4.block.compress, blocks))


def _unpack_array(_: type, packed: Any) -> Array:
    dtype, length, blocks = packed
    array = np.empty(length, dtype)
    for at, block in zip(range(0, length, _BLOCK), blocks, strict=True):
        array[at : at + _BLOCK] = np.frombuffer(lz4.block.decompress(block), dtype)
    return array
