"""The affine output that every network shares, and the call to its generator."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.networks.generator import DEPTH, Generator

_CERTAIN = 20.0


class Estimate(NamedTuple):
    """J = gain * I + offset, as N x 3 x H x W maps."""

    gain: Tensor
    offset: Tensor
    hazy_logit: Tensor
    """One for each image."""
    seen: Tensor
    """The hazy image as the network read it, at the size of the maps."""
    transmission: Tensor | None = None
    """The fraction of the scene's light that reaches the camera, not yet limited to 0 to 1."""

    def compute_added_light(self) -> Tensor:
        """Return the restored image less `seen`, at the size of the maps."""
        return (self.gain - 1) * self.seen + self.offset

    def scale_correction(self, weight: Tensor) -> Estimate:
        """Return the estimate with `weight` of its correction. At 0 it is exactly the identity."""
        return self._replace(gain=1 + (self.gain - 1) * weight, offset=self.offset * weight)


class HazyHead(nn.Conv2d):
    """Classifies the bottleneck as hazy or clear: one logit for each image."""

    def __init__(self, generator: Generator, is_used: bool) -> None:
        super().__init__(generator.bottleneck_width, 1, 1)
        self.is_used = is_used

    def forward(self, bottleneck: Tensor) -> Tensor:
        logit = super().forward(bottleneck).float().mean((1, 2, 3))
        return logit if self.is_used else 0 * logit + _CERTAIN


def run_generator(generator: Generator, features: list[Tensor], any_size: bool) -> list[Tensor]:
    """Return [FP32 output, bottleneck] for concatenated `features`, padded if `any_size`."""
    stacked = torch.cat(features, dim=1).to(generator.head.weight.dtype)
    height, width = stacked.shape[2:]
    if any_size:
        step = 2**DEPTH
        padding = (0, (step - width % step) % step, 0, (step - height % step) % step)
        stacked = F.pad(stacked, padding, mode="replicate")
    output, bottleneck = generator(stacked.contiguous(memory_format=torch.channels_last))
    return [(output[:, :, :height, :width] if any_size else output).float(), bottleneck]
