"""Classical baselines, each from a uint8 RGB or grey frame to another."""

from __future__ import annotations

from functools import reduce

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.guided_filter import compute_guided_coefficients

_OMEGA, _MIN_TRANSMISSION = 0.8, 0.25
_DARK_WINDOW = np.ones((5, 5), np.uint8)
_GUIDE_SIDE = 15


def apply_clahe(frame: Array) -> Array:
    """Apply CLAHE to lightness, with a clip limit of 2 and 8x8 tiles."""
    equaliser = cv2.createCLAHE(2.0, (8, 8))
    if frame.ndim == 2:
        return equaliser.apply(frame)
    lab = cv2.cvtColor(frame, cv2.COLOR_RGB2LAB)
    cv2.insertChannel(equaliser.apply(cv2.extractChannel(lab, 0)), lab, 0)
    return cv2.cvtColor(lab, cv2.COLOR_LAB2RGB)


def apply_dark_channel_prior(frame: Array) -> Array:
    """He, Sun and Tang, 2009, estimated at quarter size with the fast guided filter."""
    size = frame.shape[1::-1]
    small = cv2.resize(frame, (max(size[0] // 4, 1), max(size[1] // 4, 1)))
    planes = cv2.split(small)
    darkest = cv2.erode(reduce(cv2.min, planes), _DARK_WINDOW)
    haziest = cv2.threshold(darkest, int(darkest.max()) * 0.98 - 1, 1, cv2.THRESH_BINARY)[1]
    airlight = [max(channel, 1) for channel in cv2.mean(small, haziest)[: len(planes)]]
    relative = (
        cv2.convertScaleAbs(p, alpha=255 / a) for p, a in zip(planes, airlight, strict=True)
    )
    coarse_transmission = 1 - cv2.erode(reduce(cv2.min, relative), _DARK_WINDOW) * np.float32(
        _OMEGA / 255
    )

    guide = _to_grey(small) * np.float32(1 / 255)
    slope, intercept = compute_guided_coefficients(guide, coarse_transmission, _GUIDE_SIDE)
    slope, intercept = cv2.resize(slope, size), cv2.resize(intercept * 255, size)
    cv2.accumulateProduct(slope, _to_grey(frame).astype(np.float32), intercept)
    transmission = cv2.convertScaleAbs(intercept)

    # J = (I - A (1 - t)) / t, with both terms looked up from t.
    levels = np.maximum(np.arange(256) / 255, _MIN_TRANSMISSION)
    veils = [cv2.LUT(transmission, np.rint(a * (1 - levels)).astype(np.uint8)) for a in airlight]
    gain = cv2.LUT(transmission, np.rint(255 * _MIN_TRANSMISSION / levels).astype(np.uint8))
    clear = cv2.merge(veils)
    cv2.subtract(frame, clear, clear)
    return cv2.multiply(
        clear, cv2.merge([gain] * len(planes)), clear, 1 / (255 * _MIN_TRANSMISSION)
    )


def _to_grey(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image


CLASSICAL_METHODS = {"dark channel": apply_dark_channel_prior, "CLAHE": apply_clahe}
AOD_NET, CLOSED_FORM, RGB_MODEL, POLANALYSER = "AOD-Net", "closed form", "RGB model", "polanalyser"
BASELINE_NAMES = (*CLASSICAL_METHODS, AOD_NET, CLOSED_FORM, RGB_MODEL, POLANALYSER)
"""Every method that a benchmark compares with. The last three are for polarization cameras."""
