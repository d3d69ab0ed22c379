"""Estimates P_T, the degree of polarization of the transmitted light, from fine texture.

Airlight is smooth, so fine texture comes from transmitted light alone. In P I = P_T T + P_A A, the
texture of P I is therefore P_T times the texture of I. A local least-squares fit recovers that
slope, which convolutions on cell averages cannot.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

NEAR, WIDE = 3, 11
"""The sides of the fitting windows, in cells."""
_TEXTURE_SCALE = 0.01
_EDGE_THRESHOLD = 3.0


def compute_moments(i: Tensor, pi: Tensor, cell: int) -> Tensor:
    """Return the two least-squares sums of every cell, N x 2 x H/cell x W/cell.

    `i` and `pi` are N x 1 x H x W. Texture of amplitude `_TEXTURE_SCALE` has a weight of about 1.
    """
    stacked = torch.cat([i, pi], dim=1)
    high_pass = (stacked - F.avg_pool2d(stacked, 3, 1, 1, count_include_pad=False)) / _TEXTURE_SCALE
    # Downweight strong edges: they are often depth discontinuities, where airlight changes too.
    weighted = high_pass[:, :1] / (1 + (high_pass[:, :1] / _EDGE_THRESHOLD).square())
    return F.avg_pool2d(high_pass * weighted, cell)


def sum_window(cells: Tensor, window: int) -> Tensor:
    """Sum `cells` over a `window` x `window` neighbourhood, divided by `window` * `NEAR`."""
    columns = F.avg_pool2d(cells, (window, 1), 1, (window // 2, 0))
    return F.avg_pool2d(columns, (1, window), 1, (0, window // 2)) * (window / NEAR)


def fit_slope(sums: Tensor, prior: Tensor | float) -> Tensor:
    """Return P_T from the `sums` of `compute_moments`, tending to `prior` without texture."""
    return (sums[:, 1:] + prior * 0.5) / (sums[:, :1] + 0.5)
