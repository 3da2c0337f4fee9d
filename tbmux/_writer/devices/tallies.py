"""Count a large tensor's histogram on its device, so that only the counts go to the host."""

import math

import numpy as np
import torch

from tbmux._kinds import histograms
from tbmux._kinds.histograms import Bins, Tally
from tbmux._writer.devices.transfers import Transfer

_FEW = 2**16
"""Up to this many values, a copy is cheaper than the twenty kernels that count them."""
_CHUNK = 2**22
"""Sorting this many takes about 150 MB of the device's memory, for a moment."""


def tally(values: torch.Tensor, bins: Bins, transfer: Transfer) -> Tally | None:
    """Begin to count. Return None if the host should do it, or has to: numpy's rules need it."""
    if isinstance(bins, str) or values.layout != torch.strided or values.is_complex():
        return None
    if values.numel() <= _FEW or not transfer.can_bring(values):
        return None
    dtype = torch.float32 if values.is_floating_point() and values.itemsize <= 4 else torch.float64
    points = histograms.points_to_count_at(bins, torch.finfo(dtype).max)
    try:
        with torch.autocast(values.device.type, enabled=False):
            counted = _count(values.detach(), dtype, points, bins if isinstance(bins, int) else 0)
    except (torch.cuda.OutOfMemoryError, NotImplementedError, TypeError):  # as without float64
        return None
    return Tally(values.numel(), points, transfer.bring(counted).numpy())


def _count(values: torch.Tensor, dtype: torch.dtype, known: np.ndarray, bins: int) -> torch.Tensor:
    """Return the numbers of a `Tally`. No step has a result whose size depends on the values."""
    chunks, inf = values.reshape(-1).split(_CHUNK), math.inf
    lows = [chunk.to(dtype).nan_to_num(inf, inf, inf).min() for chunk in chunks]
    highs = [chunk.to(dtype).nan_to_num(-inf, -inf, -inf).max() for chunk in chunks]
    low, high = torch.stack(lows).min().double(), torch.stack(highs).max().double()
    fixed = torch.from_numpy(known).pin_memory().to(values.device, non_blocking=True)
    even = _even_edges(low, high, bins) if bins else fixed[:0]
    points = torch.cat([fixed, even])
    sums = torch.zeros(2 + len(points), dtype=torch.float64, device=values.device)
    for chunk in chunks:
        ordered = chunk.to(dtype).nan_to_num(inf, inf, inf).sort().values.double()
        below = torch.searchsorted(ordered, points).double()
        finite = ordered.nan_to_num_(posinf=0.0)
        sums += torch.cat([torch.stack([finite.sum(), finite.square_().sum()]), below])
    return torch.cat([torch.stack([low, high]), sums, even])


def _even_edges(low: torch.Tensor, high: torch.Tensor, bins: int) -> torch.Tensor:
    """Work out the edges of `np.histogram(values, bins)` in its own steps, which round alike."""
    ramp = torch.arange(bins + 1, dtype=torch.float64, device=low.device)
    margin = (low == high).double() / 2
    first, last = low - margin, high + margin
    return ramp * ((last - first) / ramp[-1]) + first
