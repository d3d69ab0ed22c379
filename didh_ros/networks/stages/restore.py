"""From the maps and the full frame to the image."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional as F

from didh_ros.imaging import tone
from didh_ros.model.contract import Resizing
from didh_ros.networks.stages.resampling import (
    ROWS,
    compute_block_means,
    resample_axis,
    resize_bilinear,
)


def apply_maps(image: Tensor, gain: Tensor, offset: Tensor) -> Tensor:
    """Return gain * image + offset for N x C x H x W `image`, with the maps upsampled to it."""
    height, width = image.shape[2:]

    def upsample_map(values: Tensor) -> Tensor:
        wide = F.interpolate(values.to(image.dtype), (values.shape[2], width), mode="bilinear")
        return resample_axis(wide, ROWS, height)

    # Half precision holds a gain near 1 poorly, so the 1 is added at full size.
    return image + (upsample_map(gain - 1) * image + upsample_map(offset))


def resize_image(image: Tensor, resizing: Resizing) -> Tensor:
    """Resize N x C x H x W as `didh_ros.imaging.resizing.resize_image` does."""
    whole_blocks = [side // resizing.block * resizing.block for side in image.shape[2:]]
    means = compute_block_means(F.interpolate(image, whole_blocks, mode="bilinear"), resizing.block)
    return resize_bilinear(means, resizing.height, resizing.width)


def encode_srgb(light: Tensor) -> Tensor:
    """Apply the sRGB curve to linear `light` from 0 to 1."""
    toe = light * tone.SRGB_TOE_SLOPE
    return torch.where(light < tone.SRGB_KNEE, toe, tone.encode_srgb_above_knee(light))
