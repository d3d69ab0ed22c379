"""Real fog with no clear reference: estimating its transmission, and making it denser.

Images are H x W x 3 float32 RGB from 0 to 1.
"""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.model.heads import MAP_SIZE
from training.data.synthesis import apply_coarse_maps, sample_log_uniform, sample_smooth_noise


def estimate_transmission(image: Array) -> Array:
    """Return 64x64 transmission by the dark channel prior (He, Sun and Tang, 2009)."""
    small = _downsample_image(image)
    dark_channel = cv2.erode(
        _compute_channel_min(small / _estimate_airlight(small)), np.ones((3, 3))
    )
    return 1 - _blur_map(np.minimum(dark_channel, 1), 1.5)


def add_airlight(image: Array, rng: np.random.Generator) -> Array:
    """Add more of the image's own airlight, uniformly or in proportion to its haze."""
    small = _downsample_image(image)
    airlight = _estimate_airlight(small)
    if rng.random() < 0.5:
        airlight = (airlight + _estimate_local_airlight(small)) / 2
    optical_depth = np.full(small.shape[:2], sample_log_uniform(rng, 0.2, 1.3), np.float32)
    if rng.random() < 0.6:
        optical_depth *= (
            1.5
            - _blur_map(estimate_transmission(small), 4)
            + sample_smooth_noise(rng, 3, MAP_SIZE) / 8
        )
    elif rng.random() < 0.25:
        optical_depth[:] = rng.uniform(1.3, 3)
    transmission = cv2.merge([np.exp(-optical_depth)] * 3)
    return apply_coarse_maps(image, transmission, airlight * (1 - transmission))


def _estimate_airlight(small: Array) -> Array:
    darkest = cv2.erode(_compute_channel_min(small), np.ones((3, 3)))
    return np.maximum(small[darkest >= np.quantile(darkest[::2, ::2], 0.85)].mean(0), 0.05)


def _estimate_local_airlight(small: Array) -> Array:
    """Return a brightness-weighted local mean, which follows lamp glow and vignetting."""
    weights = cv2.merge([np.square(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) + 0.05)] * 3)
    return _blur_map(small * weights, 5) / _blur_map(weights, 5)


def _downsample_image(image: Array) -> Array:
    return cv2.resize(image, (MAP_SIZE, MAP_SIZE), interpolation=cv2.INTER_AREA)


def _blur_map(values: Array, sigma: float) -> Array:
    return cv2.GaussianBlur(values, (0, 0), sigma)


def _compute_channel_min(image: Array) -> Array:
    return np.minimum.reduce(cv2.split(image))
