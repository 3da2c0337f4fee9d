"""How an embedding is kept in a rank file. A stock writer's side files would not travel with it."""

from typing import Any, NamedTuple

import numpy as np
from tensorboard.compat.proto import summary_pb2, types_pb2

from tbmux._format.arrays import Array
from tbmux._format.events import EMBEDDING_PLUGIN

_DTYPES = {types_pb2.DT_FLOAT: "<f4", types_pb2.DT_DOUBLE: "<f8"}


class Embedding(NamedTuple):
    """The content of the projector's three files."""

    vectors: Array
    labels: bytes = b""
    sprite: bytes = b""
    thumbnail: tuple[int, ...] = ()
    """The width and height of one image in the sprite."""

    def to_value(self, tag: str) -> Any:
        """Return a `Summary.Value` of a plugin that TensorBoard does not have, and so ignores."""
        value = summary_pb2.Summary.Value(tag=tag)
        value.metadata.plugin_data.plugin_name = EMBEDDING_PLUGIN
        tensor = value.tensor
        tensor.dtype = types_pb2.DT_DOUBLE if self.vectors.dtype == "f8" else types_pb2.DT_FLOAT
        for size in self.vectors.shape:
            tensor.tensor_shape.dim.add(size=size)
        tensor.tensor_content = self.vectors.astype(_DTYPES[tensor.dtype], copy=False).tobytes()
        tensor.string_val.extend([self.labels, self.sprite])
        tensor.int_val.extend(self.thumbnail)
        return value

    @classmethod
    def from_value(cls, value: Any) -> "Embedding":
        """Undo `to_value`. Raises ValueError if the value is malformed."""
        tensor = value.tensor
        count, width = (dim.size for dim in tensor.tensor_shape.dim)
        vectors = np.frombuffer(tensor.tensor_content, _DTYPES.get(tensor.dtype, "<f4"))
        labels, sprite = tensor.string_val
        return cls(vectors.reshape(count, width), labels, sprite, tuple(tensor.int_val))
