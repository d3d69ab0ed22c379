"""A mosaic's Stokes planes, normalized by its estimated airlight."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.networks.heads import texture

_DARK_OFFSET = 0.02
_SATURATION_LEVEL = 0.9


class StokesFeatures(NamedTuple):
    """Per-cell features. Those after `white` are divided by it, to cancel exposure and cast."""

    seen: Tensor
    airlight_weights: Tensor
    """See `compute_airlight_weights`."""
    unsaturated: Tensor
    """0 where the sensor is saturated."""
    cosine: Tensor
    sine: Tensor
    """Of twice the airlight's angle."""
    white: Tensor
    i: Tensor
    darkest: Tensor
    pi: Tensor
    crossed: Tensor
    """The polarized light along the airlight's angle, and across it."""
    airlight_p: Tensor

    def compute_features(self) -> list[Tensor]:
        """Return the generator's input features: 18 channels in all."""
        i, pi, airlight_p = self.i, self.pi, self.airlight_p
        p = pi / (i + _DARK_OFFSET)
        crossed = self.crossed.mean(1, keepdim=True) / (i.mean(1, keepdim=True) + _DARK_OFFSET)
        return [
            i * 2 - 1,
            torch.log(self.darkest + _DARK_OFFSET) * 0.7 + 0.7,
            torch.log((i - self.darkest).mean(1, keepdim=True).abs() + 0.004) * 0.5 + 2,
            (p * 6).clamp(-4, 4),
            ((airlight_p - p) / (airlight_p.abs() + 0.04) * 2).clamp(-4, 4),
            ((airlight_p * i - pi) / (airlight_p.abs() + 0.04) * 4).clamp(-4, 4),
            (crossed * 10).abs().clamp(max=4),
            (airlight_p.mean(1, keepdim=True) * 6).expand_as(self.airlight_weights),
        ]

    def compute_texture_moments(self, stokes: Tensor, cell: int) -> Tensor:
        """Return `texture.compute_moments` of the `stokes` planes, along the airlight's angle."""
        i, s1, s2 = ((part / self.white).mean(1, keepdim=True) for part in stokes.split(3, dim=1))
        return texture.compute_moments(i, s1 * self.cosine + s2 * self.sine, cell)


def compute_airlight_weights(seen: Tensor, darkest: Tensor) -> Tensor:
    """Return N x 1 x H x W weights with a mean of 1, highest where the dark channel is."""
    relative_darkest = (darkest / (seen.mean((2, 3), keepdim=True) + 1e-3)).amin(1, keepdim=True)
    airlight_weights = relative_darkest.square().square() + 1e-4
    return airlight_weights / airlight_weights.mean((2, 3), keepdim=True)


def compute_unsaturated_fraction(seen: Tensor) -> Tensor:
    """Return N x 1 x H x W: 1 below `_SATURATION_LEVEL`, falling to 0 at full scale."""
    return ((1 - seen.amax(1, keepdim=True)) / (1 - _SATURATION_LEVEL)).clamp(0, 1)


def extract_stokes_features(stokes: Tensor, cell: int, one_colour: bool) -> StokesFeatures:
    """Pool `stokes` over blocks of `cell` pixels, and normalize it by the airlight.

    `stokes` is N x 9 x H x W: the RGB of intensity, S1 / 2 and S2 / 2. With `one_colour`, saturated
    cells are excluded from the airlight's colour.
    """
    seen, s1, s2 = F.avg_pool2d(stokes, cell).split(3, dim=1)
    darkest = -F.max_pool2d(-stokes[:, :3], cell)
    airlight_weights, unsaturated = (
        compute_airlight_weights(seen, darkest),
        compute_unsaturated_fraction(seen),
    )
    white, airlight_s1, airlight_s2 = (
        (part * airlight_weights).mean((2, 3), keepdim=True) for part in (seen, s1, s2)
    )
    if one_colour:
        # A saturated sky is white whatever the airlight's colour.
        colour = (seen * airlight_weights * (unsaturated.square() + 1e-5)).mean(
            (2, 3), keepdim=True
        ) + 1e-9
        white = colour * (white.mean(1, keepdim=True) / colour.mean(1, keepdim=True))
    white = white + 2e-3
    along, across = airlight_s1.mean(1, keepdim=True), airlight_s2.mean(1, keepdim=True)
    magnitude = (along.square() + across.square() + 1e-8).sqrt()
    cosine, sine = along / magnitude, across / magnitude
    return StokesFeatures(
        seen=seen,
        airlight_weights=airlight_weights,
        unsaturated=unsaturated,
        cosine=cosine,
        sine=sine,
        white=white,
        i=seen / white,
        darkest=darkest / white,
        pi=(s1 * cosine + s2 * sine) / white,
        crossed=(s2 * cosine - s1 * sine) / white,
        airlight_p=(airlight_s1 * cosine + airlight_s2 * sine) / white,
    )
