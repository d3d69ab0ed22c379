"""The two heads on the DIDH generator for RGB cameras. Images are N x 3 x H x W, from 0 to 1."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from didh_ros.networks.config import NetworkConfig
from didh_ros.networks.estimate import Estimate, HazyHead, run_generator
from didh_ros.networks.refiner import Refiner

_MAX_LOG_EXTRA_GAIN = 3.0
FEATURES = 16


def compute_features(
    mean: Tensor, darkest: Tensor, brightest: Tensor, weigh_by_brightness: bool
) -> tuple[list[Tensor], Tensor]:
    """Return (the generator's input features, the frame's mean colour as N x 3 x 1 x 1).

    `mean`, `darkest` and `brightest` are per-cell RGB statistics, N x 3 x 64 x 64. With
    `weigh_by_brightness`, the frame's mean is weighted by cell brightness.
    """
    frame_mean = mean.mean((2, 3), keepdim=True)
    if weigh_by_brightness:
        # Brightness weighting keeps a dark bonnet from biasing the mean.
        weights = mean.mean(1, keepdim=True) + 0.01
        weights = weights / weights.mean((2, 3), keepdim=True)
        frame_mean = (mean * weights).mean((2, 3), keepdim=True)
    # Logarithms expand the ranges that identify haze: a raised black level and low contrast.
    log_darkest = torch.log(darkest + 0.02) * 0.5 + 0.7
    features = [
        mean * 2 - 1,
        (mean - frame_mean) * 4,
        brightest * 2 - 1,
        log_darkest,
        torch.log(brightest - darkest + 0.006) * 0.5 + 1.5,
        log_darkest.amin(1, keepdim=True),
    ]
    return features, frame_mean


class MapNetwork(nn.Module):
    """Estimates gain and offset from the mean, darkest and brightest RGB of each cell."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.has_transmission = config.transmission
        self.generator = config.generator(FEATURES, outputs=10 + config.transmission)
        self.hazy = HazyHead(self.generator, config.haze_gate)
        self.refiner = Refiner(config.refiner_widths) if config.refiner_widths else None

    def forward(self, cells: Tensor) -> Estimate:
        """Estimate the maps from N x 9 x 64 x 64 cell statistics. `refiner` is not run."""
        mean, darkest, brightest = cells.split(3, dim=1)
        features, frame_mean = compute_features(mean, darkest, brightest, self.has_transmission)
        return self.estimate(features, frame_mean, seen=mean)

    def estimate(self, features: list[Tensor], frame_mean: Tensor, seen: Tensor) -> Estimate:
        """Estimate the maps from the results of `compute_features`. `seen` is the cell mean."""
        raw, bottleneck = run_generator(self.generator, features, any_size=False)
        density, tint, airlight, correction = raw[:, :10].split([1, 3, 3, 3], dim=1)
        # gain >= 1, so contrast within a cell never decreases.
        extra_gain = torch.exp((density + 0.25 * tint - 1).clamp(max=_MAX_LOG_EXTRA_GAIN))
        offset = 0.25 * correction - extra_gain * (frame_mean + 0.15 + 0.25 * airlight)
        transmission = 0.6 - 0.25 * raw[:, 10:] if self.has_transmission else None
        return Estimate(1 + extra_gain, offset, self.hazy(bottleneck), seen, transmission)


class FullSizeNetwork(nn.Module):
    """The paper's head: generates the full-size image, expressed as a per-pixel offset."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.is_residual = config.residual
        self.generator = config.generator(inputs=3, outputs=3)
        self.hazy = HazyHead(self.generator, config.haze_gate)

    def forward(self, image: Tensor) -> Estimate:
        generated, bottleneck = run_generator(self.generator, [image], any_size=True)
        offset = generated if self.is_residual else generated - image
        return Estimate(torch.ones_like(offset), offset, self.hazy(bottleneck), image)
