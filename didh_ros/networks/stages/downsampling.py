"""From a camera's bytes to a network's input."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.imaging.sensors import PERIOD
from didh_ros.model.heads import MAP_SIZE, POLAR_SMALL, RGB_MAPS, RGB_SMALL, Head
from didh_ros.networks.stages.resampling import compute_block_means, resize_bilinear


def to_light(
    frame: Tensor, black: Tensor, scale: Tensor, is_bytes: bool, dtype: torch.dtype
) -> Tensor:
    """Convert uint8 H x W x channels x bytes to 1 x channels x H x W `dtype`, from 0 to 1."""
    parts = frame.to(dtype)  # TensorRT 10.3 lets nothing but a cast touch uint8
    samples = parts.flatten(2) if is_bytes else parts[..., 0] + 256 * parts[..., -1]
    return ((samples - black.to(dtype)) * scale.to(dtype)).permute(2, 0, 1)[None]


def downsample_frame(light: Tensor, head: Head) -> Tensor:
    """Return the graph's `small` for 1 x channels x H x W `light`, in the frame's channel order."""
    if head.reads_mosaics and head.is_full_size:
        return split_sites(light, head)
    if head.reads_mosaics:
        # Two steps read nearly every pixel: the formulas need the noise averaged away.
        return compute_block_means(
            resize_bilinear(split_sites(light, head), 2 * POLAR_SMALL, 2 * POLAR_SMALL), 2
        )
    if head.is_full_size:
        return light
    return compute_cells(light).view(3, -1, MAP_SIZE, MAP_SIZE)


def to_network_input(small: Tensor, head: Head, bgr: Tensor) -> Tensor:
    """Convert `small` to RGB from grey or BGR, in the shape that the network reads."""
    if head.reads_mosaics:
        return small
    rgb = reorder_channels(small.expand(-1, 3, -1, -1), bgr)
    return rgb if head.is_full_size else rgb.reshape(1, 9, MAP_SIZE, MAP_SIZE)


def split_sites(mosaic: Tensor, head: Head) -> Tensor:
    """Split N x 1 x H x W into 16 planes, one for each site of the mosaic's period."""
    return upsample_sites(F.pixel_unshuffle(mosaic, PERIOD), head)


def upsample_sites(planes: Tensor, head: Head) -> Tensor:
    """Upsample 16 site planes to the mosaic's size for a full-size head, else return them."""
    if head.is_full_size:
        return F.interpolate(planes, scale_factor=float(PERIOD), mode="bilinear")
    return planes


def compute_cells(images: Tensor) -> Tensor:
    """Downsample N x C x H x W bilinearly, as OpenCV and TensorRT both can, then summarize."""
    return summarize_cells(F.interpolate(images, (RGB_SMALL, RGB_SMALL), mode="bilinear").float())


def summarize_cells(small: Tensor) -> Tensor:
    """Return each cell's mean, minimum and maximum: N x C x 256 x 256 to N x 3C x 64 x 64."""
    cell = RGB_MAPS.cell

    def pool_cells(reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
        # Reducing whole rows vectorises, which a pooling layer on three channels does not.
        rows = reduce(small.reshape(small.shape[0], -1, MAP_SIZE, cell, RGB_SMALL), 3)
        columns = rows.transpose(2, 3).reshape(small.shape[0], -1, MAP_SIZE, cell, MAP_SIZE)
        return reduce(columns, 3).transpose(2, 3)

    return torch.cat(
        [pool_cells(torch.mean), pool_cells(torch.amin), pool_cells(torch.amax)], dim=1
    ).contiguous()


def reorder_channels(colours: Tensor, bgr: Tensor) -> Tensor:
    """Swap red and blue in N x 3 x H x W `colours` if the scalar `bgr` is 1."""
    return colours.index_select(1, torch.stack([2 * bgr, torch.ones_like(bgr), 2 - 2 * bgr]).int())
