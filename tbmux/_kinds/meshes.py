"""Meshes and point clouds. Torch encodes them, and takes shapes that TensorBoard cannot show."""

import contextlib
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from tensorboard.plugins.mesh import plugin_data_pb2

from tbmux._format.arrays import Array
from tbmux._kinds.kind import ItemLike, Kind, Rename


class _Meshes(Kind):
    """A mesh has a tag for each of its parts, such as `bunny_VERTEX` and `bunny_FACE`."""

    def shown_tag(self, tag: str, rename: Rename) -> str:
        name, separator, part = tag.rpartition("_")
        return rename(name) + separator + part

    def shown_value(self, items: Sequence[ItemLike], tag: str, rename: Rename) -> list[bytes]:
        """Also rename the mesh itself, or TensorBoard would put all ranks' parts on one card."""
        plugin = items[0].value.metadata.plugin_data
        with contextlib.suppress(DecodeError):
            mesh = plugin_data_pb2.MeshPluginData.FromString(plugin.content)
            mesh.name = rename(mesh.name)
            plugin.content = mesh.SerializeToString()
        return super().shown_value(items, tag, rename)

    def content(self, item: ItemLike) -> bytes:
        """Compare all parts, so that two meshes with the same faces each keep theirs."""
        return bytes(item.event.summary.SerializeToString())


MESHES = _Meshes("mesh")


def check(*parts: Array | None) -> None:
    """Raise ValueError unless the vertices, colours and faces that are given are batches."""
    for part in parts:
        if part is not None and part.ndim != 3:
            raise ValueError(f"expected shape (B, N, 3), not {part.shape}")
