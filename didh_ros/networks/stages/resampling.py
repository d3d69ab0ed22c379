"""Resampling in forms that TensorRT fuses with their neighbours, as it seldom does a Resize."""

from __future__ import annotations

import torch
from torch import Tensor

ROWS, COLUMNS = 2, 3


def resample_axis(image: Tensor, axis: int, length: int) -> Tensor:
    """Resize a 4-D `image` bilinearly to `length` along `axis`."""
    last = image.shape[axis] - 1
    centres = torch.arange(length, device=image.device).float() + 0.5
    positions = (centres * (last + 1) / length - 0.5).clamp(min=0)
    before = positions.long()
    first, second = (image.index_select(axis, at.clamp(max=last)) for at in (before, before + 1))
    fraction = (positions - before).to(image.dtype)
    return first + (second - first) * fraction.view(-1, *[1] * (COLUMNS - axis))


def resize_bilinear(image: Tensor, height: int, width: int) -> Tensor:
    """Resize N x C x H x W bilinearly to `height` x `width`."""
    return resample_axis(resample_axis(image, ROWS, height), COLUMNS, width)


def compute_block_means(image: Tensor, side: int) -> Tensor:
    """Return the mean of each `side` x `side` block. `side` divides H and W, and may be traced."""
    count, channels, height, width = image.shape
    return image.reshape(count, channels, height // side, side, width // side, side).mean((3, 5))
