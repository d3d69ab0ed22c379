"""Estimation of the airlight's degree of linear polarization (DoLP)."""

from __future__ import annotations

import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import ANGLE_SITES

WEAK_DOLP = 0.03
_BLOCK_STRIDE = 16


def estimate_airlight_dolp(mosaic: Array, black: float, white: float) -> float:
    """Return the DoLP of the brightest quartile of unsaturated blocks, which is the airlight.

    `mosaic` is H x W and aligned to the sensor; `black` and `white` are its sample levels. Returns
    0 if every block is saturated.
    """
    angles = np.array(
        [mosaic[row::_BLOCK_STRIDE, column::_BLOCK_STRIDE].ravel() for row, column in ANGLE_SITES],
        np.float32,
    )
    angles = angles[:, angles.max(0) < white] - black
    if not angles.size:
        return 0.0
    brightness = angles.sum(0)
    at_0, at_45, at_90, at_135 = angles[:, brightness >= np.quantile(brightness, 0.75)].mean(1)
    return float(2 * np.hypot(at_0 - at_90, at_45 - at_135) / max(at_0 + at_45 + at_90 + at_135, 1))
