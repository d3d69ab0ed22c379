"""Fog as a vehicle's camera records it, with the target image for dehazing.

Images are H x W x 3 float32 RGB from 0 to 1. Smooth fields are computed on a coarse grid.
"""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from training.data.depth import GRID
from training.data.synthesis import (
    HazyPair,
    apply_coarse_maps,
    compute_glow,
    compute_target_transmission,
    sample_log_uniform,
    sample_smooth_noise,
    sample_tint,
    sample_vignetting,
)

_MIN_RECOVERABLE_TRANSMISSION = 0.17
_NIGHT_BRIGHTNESS = 0.17
_NIGHT_PROBABILITY, _SANDSTORM_PROBABILITY = 0.12, 0.12
_SAND_COLOUR = np.array([1.2, 0.92, 0.5], np.float32)
_LAMP_COLOURS = np.array([[1, 0.95, 0.85], [1, 0.75, 0.35], [1, 0.12, 0.1], [0.8, 0.9, 1]], "f4")
# The fractions of a colour cast and of a lamp's glow that the target keeps.
_CAST_KEPT, _GLOW_KEPT = 0.3, 0.25
_DAY_BRIGHTNESS = 0.47


def add_fog(clear: Array, depth: Array, rng: np.random.Generator) -> HazyPair:
    """Simulate fog over `clear`. `depth` is relative, as `training.data.depth` returns it."""
    size = clear.shape[1::-1]
    thumbnail = cv2.resize(clear, (GRID, GRID))
    brightness = float(thumbnail.mean())
    is_night = rng.random() < (0.8 if brightness < _NIGHT_BRIGHTNESS else _NIGHT_PROBABILITY)
    transmission = _sample_transmission(cv2.resize(depth, (GRID, GRID)), rng)
    level = rng.uniform(0.12, 0.42) if is_night else rng.uniform(0.45, 0.97)
    airlight = level * _sample_airlight_shading(rng)[..., None] * np.ones(3, np.float32)
    # Under fog the light is diffuse, so the scene is darker than the sky and has duller colours.
    scene_exposure = min(level * rng.uniform(0.55, 1.15), 1.0)
    if brightness < _NIGHT_BRIGHTNESS:
        scene_exposure = rng.uniform(0.7, 1.0)
    saturation = rng.uniform(0.5, 1.0)
    mixing = saturation * np.eye(3) + (1 - saturation) * np.array([0.3, 0.59, 0.11])
    scene = cv2.transform(clear, mixing * scene_exposure)
    thumbnail = thumbnail * np.float32(scene_exposure)
    glow = np.zeros_like(airlight)
    if is_night:
        scattered = compute_glow(thumbnail, rng.uniform(1.5, 5)) * rng.uniform(0.5, 3)
        glow += cv2.resize(scattered, (GRID, GRID))
    lamps = None
    if rng.random() < (0.85 if is_night else 0.25):
        lamps, lamp_glow = _sample_lamps(size, rng)
        glow += lamp_glow * (1.0 if is_night else 0.6)
    cast = _sample_cast(is_night, rng)

    # Forward scattering blurs the transmitted light.
    blurred = scene
    if rng.random() < 0.5:
        scattered_scene = cv2.blur(scene, (int(rng.choice([3, 3, 5])),) * 2)
        blur_weight = rng.uniform(0.2, 0.8)
        blurred = cv2.addWeighted(scattered_scene, blur_weight, scene, 1 - blur_weight, 0)
    gain, offset = _compose_veil(transmission, airlight, glow, cast)
    hazy = apply_coarse_maps(blurred, gain, offset)

    # Removing the veil removes light, so the target is re-exposed. Its airlight is not scaled.
    hazy_brightness = float((thumbnail * gain + offset).mean())
    expected_brightness = min(hazy_brightness, _DAY_BRIGHTNESS)
    remaining = compute_target_transmission(transmission, _MIN_RECOVERABLE_TRANSMISSION)
    gain, offset = _compose_veil(remaining, airlight, glow * _GLOW_KEPT, cast**_CAST_KEPT)
    scene_light = float((thumbnail * gain).mean()) + 0.01
    exposure = (expected_brightness - float(offset.mean())) / scene_light
    max_exposure = max(min(1.15 / scene_exposure, 2.4), 1.8 if is_night else 1.0)
    target = apply_coarse_maps(scene, gain * np.float32(np.clip(exposure, 1, max_exposure)), offset)
    if lamps is not None:
        hazy, target = cv2.add(hazy, lamps), cv2.add(target, lamps)
    return HazyPair(np.minimum(hazy, 1), np.minimum(target, 1), transmission)


def _sample_transmission(depth: Array, rng: np.random.Generator) -> Array:
    optical_depth = depth * sample_log_uniform(rng, 0.5, 4.5) + rng.uniform(0.03, 0.45)
    if rng.random() < 0.35:  # On a road, fog often starts beyond the nearest objects.
        fog_depth = np.maximum(depth - np.quantile(depth[::8, ::8], 0.1), 0)
        optical_depth = fog_depth * sample_log_uniform(rng, 1.2, 7.0) + rng.uniform(0, 0.12)
    elif rng.random() < 0.25:  # Through a telephoto lens, optical depth is nearly uniform.
        optical_depth = np.minimum(optical_depth, 2) * 0.4 + rng.uniform(0.2, 1.2)
    if rng.random() < 0.35:
        density_noise = sample_smooth_noise(rng, int(rng.integers(2, 7)), GRID)
        optical_depth = optical_depth * np.exp(density_noise * rng.uniform(0.1, 0.35))
    return np.exp(-optical_depth).astype(np.float32)


def _sample_airlight_shading(rng: np.random.Generator) -> Array:
    """Fog is darker toward the ground, and toward the corners of the lens."""
    rows = np.linspace(0, 1, GRID, dtype=np.float32)[:, None]
    shading = 1 - rows ** rng.uniform(1, 2.5) * rng.uniform(-0.05, 0.45)
    shading = shading * (1 + sample_smooth_noise(rng, 3, GRID) * rng.uniform(0, 0.05))
    if rng.random() < 0.35:
        shading = shading * np.sqrt(sample_vignetting(GRID, rng))
    return shading.astype(np.float32)


def _sample_cast(is_night: bool, rng: np.random.Generator) -> Array:
    if rng.random() < _SANDSTORM_PROBABILITY:
        cast = (_SAND_COLOUR * sample_tint(rng, 0.1)) ** np.float32(rng.uniform(0.3, 1.6))
        return cast / np.float32(cast.mean())
    return sample_tint(rng, 0.18 if is_night else 0.1 if rng.random() < 0.25 else 0.025)


def _sample_lamps(size: tuple[int, int], rng: np.random.Generator) -> tuple[Array, Array]:
    """Return (saturated lamps at `size`, their glow on the grid). Most are a vehicle's pair."""
    lamps = np.zeros((*size[::-1], 3), np.uint8)
    glow = np.zeros((GRID, GRID, 3), np.float32)
    coordinates = (np.arange(GRID, dtype=np.float32) + 0.5) / GRID
    aspect = rng.uniform(1, 1.8)
    for _ in range(rng.integers(1, 6)):
        x, y = rng.uniform((0.05, 0.2), (0.95, 0.8)).tolist()
        radius, colour = sample_log_uniform(rng, 0.003, 0.014), _LAMP_COLOURS[rng.integers(4)]
        spread, intensity = radius * rng.uniform(1.5, 5), rng.uniform(0.5, 2.2)
        for centre_x in (x, x + radius * rng.uniform(3.5, 8))[: 1 + (rng.random() < 0.7)]:
            centre = (int(centre_x * size[0]), int(y * size[1]))
            axes = (round(radius * size[0]), round(radius * aspect * size[1]))
            cv2.ellipse(lamps, centre, axes, 0, 0, 360, (255 * colour**0.5).tolist(), -1)
            distances = np.add.outer(
                ((coordinates - y) / aspect) ** 2, (coordinates - centre_x) ** 2
            )
            glow += (intensity / (1 + distances / spread**2))[..., None] * colour
    return cv2.blur(lamps, (3, 3)) * np.float32(1 / 255), glow


def _compose_veil(
    transmission: Array, airlight: Array, glow: Array, cast: Array
) -> tuple[Array, Array]:
    """Return the gain and offset of I = J t + A (1 - t) in tinted light, with `glow` over it."""
    transmission, glow_transmission = transmission[..., None], np.exp(-glow)
    gain = transmission * cast * glow_transmission
    offset = np.minimum(airlight * cast, 1) * (1 - transmission) * glow_transmission + (
        1 - glow_transmission
    )
    return gain.astype(np.float32), offset.astype(np.float32)
