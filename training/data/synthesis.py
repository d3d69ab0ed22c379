"""Building blocks for synthetic haze. Images are H x W x 3 float32 RGB from 0 to 1."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array


class HazyPair(NamedTuple):
    """A hazy image, with its training targets."""

    hazy: Array
    target: Array
    transmission: Array
    """One channel, at any resolution."""


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Return a value between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_smooth_noise(rng: np.random.Generator, cells: int, size: int) -> Array:
    """Return `size` x `size` Gaussian noise, upsampled from a `cells` x `cells` grid."""
    field = rng.standard_normal((cells, cells), dtype=np.float32)
    return cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC)


def apply_scattering_model(clear: Array, transmission: Array, airlight: Array | float) -> Array:
    """Return I = J t + A (1 - t). `transmission` is H x W."""
    return (clear - airlight) * cv2.merge([transmission.astype(np.float32)] * 3) + airlight


def apply_coarse_maps(image: Array, gain: Array, offset: Array) -> Array:
    """Return gain * image + offset, with the three-channel maps upsampled to the image."""
    size = image.shape[1::-1]
    upsampled_offset = cv2.resize(offset.astype(np.float32), size)
    return cv2.accumulateProduct(image, cv2.resize(gain, size), upsampled_offset)


def compute_target_transmission(transmission: Array, min_recoverable: float) -> Array:
    """Return the transmission to leave in a target: about 1 above `min_recoverable`.

    Below it the input holds no scene information, and a clear target would train the network to
    produce dark artifacts in the sky.
    """
    return transmission / np.sqrt(np.sqrt(np.square(np.square(transmission)) + min_recoverable**4))


def add_uniform_haze(clear: Array, optical_depth: Array, rng: np.random.Generator) -> HazyPair:
    """Add RESIDE-style haze: homogeneous and grey, with a random density and airlight."""
    transmission = np.exp(-optical_depth * sample_log_uniform(rng, 0.62, 1.6))
    return HazyPair(
        apply_scattering_model(clear, transmission, rng.uniform(0.7, 1.0)), clear, transmission
    )


def apply_real_veil(clear: Array, real_veil: Array, rng: np.random.Generator) -> HazyPair:
    """Apply `real_veil`, from `depth.fit_veil`, to `clear` with a random density and tint."""
    transmission = real_veil[..., 0] * rng.uniform(0.75, 1.5)
    light = np.diag(sample_tint(rng, 0.04) * rng.uniform(0.88, 1.15))
    hazy = cv2.transform(clear * cv2.merge([transmission] * 3) + real_veil[..., 1:], light)
    return HazyPair(hazy, clear, transmission)


def create_blank_frame(size: int, rng: np.random.Generator) -> Array:
    """Return a featureless frame (a wall, lens cap or whiteout), with shading and grain."""
    level = rng.choice([0.0, 1.0, rng.uniform(0.5, 0.95), rng.random()], p=[0.03, 0.03, 0.5, 0.44])
    colour = level * np.exp(rng.normal(0, rng.choice([0.0, 0.04, 0.3]), 3))
    shading: Array = 1 + sample_smooth_noise(rng, int(rng.integers(2, 4)), size) * rng.choice(
        [0, 0.01, 0.05]
    )
    if rng.random() < 0.5:
        grain = sample_smooth_noise(rng, int(sample_log_uniform(rng, 30, size)), size)
        shading = shading + grain * sample_log_uniform(rng, 0.004, 0.08)
    if rng.random() < 0.75:
        shading = shading * sample_vignetting(size, rng)
    return (shading[..., None] * colour).astype(np.float32)


def sample_vignetting(size: int, rng: np.random.Generator) -> Array:
    """Return a lens's `size` x `size` brightness falloff, from 0 to 1."""
    horizontal, vertical = (
        np.linspace(-1, 1, size, dtype=np.float32) + rng.normal(0, 0.1) for _ in "xy"
    )
    radius_squared = np.add.outer(vertical**2 * rng.uniform(0.3, 1), horizontal**2)
    radius_squared /= radius_squared.max()
    falloff = rng.uniform(0.03, 0.6)
    if rng.random() < 0.5:
        return 1 - falloff * radius_squared ** float(rng.choice([1, 1, 2]))
    return 1 / np.square(1 + falloff * radius_squared)


def sample_tint(rng: np.random.Generator, spread: float) -> Array:
    """Return RGB gains near 1, mostly along the warm-cool axis, with log deviation `spread`."""
    warmth = rng.normal(0, spread)
    return np.exp([warmth, rng.normal(0, spread / 4), -warmth]).astype(np.float32)


def compute_glow(image: Array, spread: float) -> Array:
    """Return the light scattered around the highlights of `image`, at 32x32."""
    bright = cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA) ** 2
    return cv2.GaussianBlur(bright, (0, 0), spread)


def create_cabin_mask(size: int, rng: np.random.Generator) -> Array:
    """Return 1 on a bonnet or dashboard, and sometimes a pillar, roof or mirror; 0 elsewhere."""
    y, x = np.mgrid[:size, :size].astype(np.float32) / size
    edge = rng.uniform(0.5, 0.92) + rng.uniform(0, 0.5) * (x - rng.uniform(0.3, 0.7)) ** 2
    inside = y > edge
    if rng.random() < 0.3:
        inside |= (x if rng.random() < 0.5 else 1 - x) < rng.uniform(0.05, 0.25) - 0.15 * y
    if rng.random() < 0.2:
        inside |= y < rng.uniform(0.03, 0.15)
    if rng.random() < 0.25:
        centre, width, height = rng.uniform((0, 0.15, 0.08), (1, 0.5, 0.3))
        inside |= ((x - centre) / width) ** 2 + (y / height) ** 2 < 1
    return cv2.blur(inside.astype(np.float32), (3, 3))
