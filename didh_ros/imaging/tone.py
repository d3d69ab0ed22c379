"""White balance and the sRGB curve. `Any` parameters accept arrays and PyTorch tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from didh_ros.imaging.arrays import Array

BALANCE_LIMITS = (0.33, 3.0)
SRGB_KNEE = 0.0031308
SRGB_TOE_SLOPE = 12.92


def encode_srgb_above_knee(light: Any) -> Any:
    """Apply the power segment of the sRGB curve, which is valid for `light` >= `SRGB_KNEE`."""
    return light ** (1 / 2.4) * 1.055 - 0.055


def encode_srgb(light: Array) -> Array:
    """Apply the sRGB curve elementwise to linear `light` in [0, 1]."""
    return np.where(light < SRGB_KNEE, SRGB_TOE_SLOPE * light, encode_srgb_above_knee(light))


def compute_grey_world_gains(colours: Any, max_channel: Any) -> Any:
    """Return N x 3 x 1 x 1 gains relative to green, from N x 3 x H x W linear `colours`.

    `max_channel` is their N x 1 x H x W channel maximum. Bright pixels get little weight, because a
    saturated sky is white under any colour cast.
    """
    headroom = (1 - max_channel) * (1 - max_channel)
    means = (colours * (headroom * headroom + 1e-3)).mean((2, 3))[:, :, None, None] + 1e-6
    return (means[:, 1:2] / means).clip(*BALANCE_LIMITS)
