"""Read the numbers of a `TensorProto`."""

from typing import Any

import numpy as np
from tensorboard.compat.proto import types_pb2

from tbmux._format.arrays import Array

_FIELDS = {types_pb2.DT_FLOAT: ("float_val", "<f4"), types_pb2.DT_DOUBLE: ("double_val", "<f8")}


def tensor_values(tensor: Any) -> Array:
    """Return a tensor of floats, flat and in 64 bits. Raises ValueError for any other."""
    if tensor.dtype not in _FIELDS:
        raise ValueError("the tensor holds no floats")
    field, dtype = _FIELDS[tensor.dtype]
    packed = tensor.tensor_content
    return np.array(np.frombuffer(packed, dtype) if packed else getattr(tensor, field), np.float64)
