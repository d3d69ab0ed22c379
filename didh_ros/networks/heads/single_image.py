"""Adapts an RGB model, which expects sRGB-encoded input, to a mosaic's linear light."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.imaging import tone
from didh_ros.networks.estimate import Estimate

# With r = sqrt(light), r + _CURVATURE * r * (1 - r) is within two 8-bit levels of the sRGB curve
# outside the deepest shadows. It and its inverse are cheaper than a power function.
_CURVATURE = 0.14
# A mosaic's cell is summarised from 4 averaged pixels, and an RGB camera's from 16 single ones.
_RANGE_SCALE = 2.0
_MIN_RANGE = 0.004


class Cells(NamedTuple):
    """Per-cell RGB statistics, each N x 3 x H x W."""

    mean: Tensor
    darkest: Tensor
    brightest: Tensor

    @classmethod
    def from_image(cls, image: Tensor, cell: int) -> Cells:
        """Pool an N x 3 x H x W `image` over blocks of `cell` x `cell` pixels."""
        darkest, brightest = -F.max_pool2d(-image, cell), F.max_pool2d(image, cell)
        return cls(F.avg_pool2d(image, cell), darkest, brightest)


class SrgbCells:
    """Linear `Cells` converted to an RGB camera's: white-balanced and sRGB-encoded."""

    def __init__(self, light: Cells) -> None:
        self._linear_mean = light.mean
        self._white_balance = tone.compute_grey_world_gains(
            light.mean, light.mean.amax(1, keepdim=True)
        )
        mean, *extremes = (_encode_srgb(part * self._white_balance) for part in light)
        darkest, brightest = (
            (mean + (extreme - mean) * _RANGE_SCALE).clamp(0, 1) for extreme in extremes
        )
        self.cells = Cells(mean.clamp(max=1), darkest, brightest)

    def to_linear_light(self, estimate: Estimate) -> Estimate:
        """Convert an sRGB `estimate` to the linear map that matches it at the cell extremes."""
        extremes = (self.cells.darkest, self.cells.brightest + _MIN_RANGE)
        low, high = map(_decode_srgb, extremes)
        new_low, new_high = (
            _decode_srgb(estimate.gain * extreme + estimate.offset) for extreme in extremes
        )
        gain = (new_high - new_low) / (high - low)
        offset = (new_low - gain * low) / self._white_balance
        return estimate._replace(gain=gain, offset=offset, seen=self._linear_mean)


def _encode_srgb(light: Tensor) -> Tensor:
    root = light.clamp(0, 1).sqrt()
    return root + _CURVATURE * root * (1 - root)


def _decode_srgb(value: Tensor) -> Tensor:
    root = (
        1 + _CURVATURE - torch.sqrt((1 + _CURVATURE) ** 2 - 4 * _CURVATURE * value.clamp(0, 2))
    ) / (2 * _CURVATURE)
    return root * root
