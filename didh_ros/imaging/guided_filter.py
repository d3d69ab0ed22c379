"""The guided filter (He, Sun and Tang, 2010). OpenCV provides it only in opencv-contrib."""

from __future__ import annotations

import cv2

from didh_ros.imaging.arrays import Array

_EPSILON = 1e-3


def compute_guided_coefficients(
    guide: Array, values: Array, window_size: int
) -> tuple[Array, Array]:
    """Return (a, b) such that a * `guide` + b approximates `values` with the edges of `guide`.

    All arrays are H x W float32. `window_size` is the side of the box filter, in pixels.
    """
    window = (window_size, window_size)
    guide_mean, mean = cv2.blur(guide, window), cv2.blur(values, window)
    covariance = cv2.blur(guide * values, window) - guide_mean * mean
    slope = covariance / (cv2.blur(guide * guide, window) - guide_mean * guide_mean + _EPSILON)
    return cv2.blur(slope, window), cv2.blur(mean - slope * guide_mean, window)
