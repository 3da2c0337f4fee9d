"""Turn typed state, numpy arrays included, into compressed bytes and back."""

from typing import Any, TypeVar

import lz4.block
import msgspec
import numpy as np

from tbmux._format.arrays import Array

T = TypeVar("T")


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


# Each array is compressed on its own, so that a large table is never in memory several times.


def _pack_array(array: Array) -> tuple[str, bytes]:
    return array.dtype.str, lz4.block.compress(np.ascontiguousarray(array))


def _unpack_array(_: type, packed: Any) -> Array:
    dtype, data = packed
    return np.frombuffer(lz4.block.decompress(data, return_bytearray=True), dtype)
