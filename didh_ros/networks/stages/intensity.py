"""The mean of a mosaic's four angles. `didh_ros.imaging.intensity` is its faster form on a CPU."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from didh_ros.imaging import debayer
from didh_ros.imaging.intensity import SHARPENING
from didh_ros.imaging.sensors import PERIOD
from didh_ros.imaging.tone import BALANCE_LIMITS
from didh_ros.networks.stages.resampling import compute_block_means

_TENT = (0.25, 0.5, 0.25)


class MonoIntensity(nn.Module):
    def forward(self, mosaic: Tensor, is_coarse: bool) -> Tensor:
        if is_coarse:
            return compute_block_means(mosaic, 2)
        # Sums of shifted views fuse into the kernel that restores, which a convolution does not.
        padded = F.pad(mosaic, (1, 1, 1, 1), mode="reflect")  # mirroring keeps a mosaic's phase
        rows = (padded[:, :, :-2] + padded[:, :, 2:]) * _TENT[0] + padded[:, :, 1:-1] * _TENT[1]
        return (rows[..., :-2] + rows[..., 2:]) * _TENT[0] + rows[..., 1:-1] * _TENT[1]


class ColourIntensity(nn.Module):
    """RGB at half of the mosaic's size, or at a quarter. See `didh_ros.imaging.debayer`."""

    to_centre: Tensor
    colour_of_site: Tensor

    def __init__(self) -> None:
        super().__init__()
        taps = torch.tensor(debayer.TO_CENTRE)
        kernels = [torch.outer(taps[row], taps[column]) for row, column in debayer.SITES]
        self.register_buffer("to_centre", torch.stack(kernels)[:, None])
        self.register_buffer("colour_of_site", torch.tensor(debayer.COLOUR_OF_SITE))

    def forward(self, mosaic: Tensor, is_coarse: bool) -> Tensor:
        sites = F.pixel_unshuffle(compute_block_means(mosaic, 2), PERIOD // 2)
        means = sites.float().mean((2, 3), keepdim=True) + 1e-6
        green = (means[:, 1:2] + means[:, 2:3]) / 2
        balance = green / torch.cat([means[:, :1], green, means[:, 3:]], dim=1)
        balance = balance.clamp(*BALANCE_LIMITS).to(sites.dtype)
        sites = sites * balance.index_select(1, self.colour_of_site)
        colours = self._compute_quad_colours(sites)
        at_sites = colours.index_select(1, self.colour_of_site)
        if is_coarse:
            detail = (sites - at_sites).mean(1, keepdim=True) * debayer.QUAD_SHARPENING
            return (colours + detail) / balance
        detail = (sites - _filter_planes(at_sites, self.to_centre.flip(0))) * SHARPENING
        smooth_image = F.interpolate(colours, scale_factor=2.0, mode="bilinear")
        return (smooth_image + F.pixel_shuffle(detail, 2)) / balance

    def _compute_quad_colours(self, sites: Tensor) -> Tensor:
        red, green, other_green, blue = _filter_planes(sites, self.to_centre).split(1, dim=1)
        window = debayer.MEAN_COLOUR_WINDOW
        padded_tint = F.pad(red - blue, (window // 2,) * 4, mode="replicate")
        tint, max_fringe = (
            red - blue - F.avg_pool2d(padded_tint, window, 1),
            (green - other_green).abs(),
        )
        fringe = torch.maximum(torch.minimum(tint, max_fringe), -max_fringe) / 2
        return torch.cat([red - fringe, (green + other_green) / 2, blue + fringe], dim=1)


def _filter_planes(planes: Tensor, kernels: Tensor) -> Tensor:
    return F.conv2d(
        F.pad(planes, (1, 1, 1, 1), mode="replicate"), kernels, groups=len(debayer.SITES)
    )
