"""Meshes and point clouds. Torch encodes them, and takes shapes that TensorBoard cannot show."""

from tbmux._format.arrays import Array


def check(*parts: Array | None) -> None:
    """Raise ValueError unless the vertices, colours and faces that are given are batches."""
    for part in parts:
        if part is not None and part.ndim != 3:
            raise ValueError(f"expected shape (B, N, 3), not {part.shape}")
