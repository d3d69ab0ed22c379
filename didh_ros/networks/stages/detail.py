"""The `balanced` preset's detail filter: a 3x3 blur, plus the luma less its local mean.

It removes much of the noise that the gain amplified, and raises the contrast of small objects.
"""

from __future__ import annotations

import math
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.model.contract import DETAIL_GAIN, DETAIL_HEADROOM_FRACTION
from didh_ros.networks.stages.downsampling import reorder_channels
from didh_ros.networks.stages.resampling import COLUMNS, ROWS, resize_bilinear


def compute_detail_residual(small: Tensor, bgr: Tensor) -> Tensor:
    """Return the filtered image less `small`, which is N x channels x H x W from 0 to 1."""
    red, green, blue = reorder_channels(small.expand(-1, 3, -1, -1), bgr).split(1, dim=1)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    height, width = small.shape[2:]
    half = resize_bilinear(luma, (height + 1) // 2, (width + 1) // 2)
    local_mean = resize_bilinear(_blur_planes(half, 5), height, width)
    filtered = (_blur_planes(small, 3) + DETAIL_GAIN * (luma - local_mean)).clamp(min=0)
    return torch.minimum(filtered - small, (1 - small) * DETAIL_HEADROOM_FRACTION)


def _blur_planes(planes: Tensor, side: int) -> Tensor:
    """Apply a binomial kernel as sums of slices. Pooling would pad the few channels to a vector."""
    planes = F.pad(planes, [side // 2] * 4, mode="replicate")
    for axis in (ROWS, COLUMNS):
        length = planes.shape[axis] - (side - 1)
        taps = (math.comb(side - 1, index) / 2 ** (side - 1) for index in range(side))
        terms = (tap * planes.narrow(axis, index, length) for index, tap in enumerate(taps))
        planes = reduce(torch.add, terms)
    return planes
