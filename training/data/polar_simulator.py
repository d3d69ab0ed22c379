"""Simulates a polarization sensor's output from a clear image, its depth and its classes.

The image formation is that of Zhou et al. Images are H x W x 3 float32, with one pixel for each 4x4
period of the mosaic.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from didh_ros.imaging.arrays import Array
from didh_ros.imaging.sensors import ANGLES, PERIOD, get_site
from training.data.depth import CLASS_COUNT, PAVEMENT_CLASS, ROAD_CLASS, SKY_CLASS
from training.data.synthesis import (
    compute_target_transmission,
    sample_log_uniform,
    sample_smooth_noise,
    sample_tint,
)

_MIN_RECOVERABLE_TRANSMISSION = 0.05
_MIN_SKY_DEPTH = 5.0
_DENSE_FOG_PROBABILITY = 0.1
_GREY_PROBABILITY = 0.12
_NOISE_MARGIN = 64


@dataclass(frozen=True)
class Light:
    """The light at the lens, in units of the sensor's full scale."""

    is_linear: bool
    """If False, sRGB values are treated as radiance, as in the paper, and are not encoded again."""
    radiance: Array
    target: Array
    """The radiance, with the haze kept where the scene is unrecoverable."""
    angle: float
    """The airlight's angle of polarization, in radians."""
    transmission: Array
    transmitted: Array
    a_inf: Array
    p_a: Array
    p_t: Array
    """The part of the transmitted light's polarization that lies along the airlight's."""
    intensity: Array
    s1: Array
    s2: Array
    """Half the Stokes parameters: a polarizer at x passes intensity + s1 cos 2x + s2 sin 2x."""


class Weather(NamedTuple):
    """The randomly sampled parameters. Each is a map, or broadcasts to one."""

    radiance: Array
    optical_depth: Array
    a_inf: Array
    exposure: Array
    p_a: float
    p_t: Array
    t_angle: Array
    """The transmitted light's angle of polarization, relative to the airlight's."""


def estimate_classes(clear: Array, depth: Array) -> Array:
    """Return pseudo-classes by colour quantization, for an image with no class map.

    No region is road. If `depth` is all zero, bright non-red pixels in the upper half are sky.
    """
    red, green, blue = cv2.split((cv2.blur(clear, (9, 9)) * 4).astype(np.int32))
    regions = 4 + (red + 3 * green + 5 * blue) % (CLASS_COUNT - 4)
    is_sky = depth > _MIN_SKY_DEPTH
    if not depth.any():
        is_sky = (blue >= np.maximum(red, 2)) & (np.arange(len(clear)) < len(clear) / 2)[:, None]
    return np.where(is_sky, SKY_CLASS, regions)


def augment_depth(depth: Array, classes: Array, rng: np.random.Generator) -> Array:
    """Perturb `depth` by class, so that the network cannot infer it without polarization."""
    clamped_depth = np.minimum(depth, sample_log_uniform(rng, 1.5, 6))
    depth = np.where(classes == SKY_CLASS, depth, clamped_depth)
    if rng.random() < 0.35:
        return depth
    class_offsets = rng.normal(0, rng.uniform(0, 0.4), CLASS_COUNT).astype(np.float32)
    class_offsets[[SKY_CLASS, ROAD_CLASS, PAVEMENT_CLASS]] = 0
    smooth_offsets = sample_smooth_noise(rng, int(rng.integers(2, 9)), len(depth)) * rng.uniform(
        0, 0.25
    )
    return depth ** rng.uniform(0.7, 1.2) * np.exp(class_offsets[classes] + smooth_offsets)


def simulate_light(
    clear: Array,
    depth: Array,
    classes: Array,
    rng: np.random.Generator,
    is_linear: bool,
    colour: bool = True,
    airlight_dolp: float | None = None,
) -> Light:
    """Return the light at the lens, under randomly sampled weather.

    `depth` is relative, as `training.data.depth` returns it; all zero gives a clear scene.
    `is_linear` selects realistic parameter ranges over the paper's. `airlight_dolp` overrides the
    sampled P_A.
    """
    size = len(clear)
    if not colour or rng.random() < _GREY_PROBABILITY:
        colour, clear = False, cv2.merge([clear @ rng.dirichlet([6, 8, 4]).astype(np.float32)] * 3)
    sample_weather = _sample_realistic_weather if is_linear else _sample_paper_weather
    weather = sample_weather(clear, depth, classes, rng, colour)
    radiance, a_inf = weather.radiance * weather.exposure, weather.a_inf * weather.exposure
    extinction_gains = _sample_channel_gains(rng, 0.03 * colour).tolist()
    transmission = cv2.merge([np.exp(-weather.optical_depth * gain) for gain in extinction_gains])
    transmitted, airlight = radiance * transmission, a_inf * (1 - transmission)
    target_transmission = compute_target_transmission(transmission, _MIN_RECOVERABLE_TRANSMISSION)
    p_a = weather.p_a if airlight_dolp is None else airlight_dolp
    p_a_map = _apply_channel_gains(
        p_a * _sample_gain_field(rng, 0.03, size), _sample_channel_gains(rng, 0.02 * colour)
    )
    p_t, p_t_gains = (
        weather.p_t * _sample_gain_field(rng, 0.05, size),
        _sample_channel_gains(rng, 0.03 * colour),
    )
    p_along, p_across = (
        _apply_channel_gains(p_t * project(2 * weather.t_angle), p_t_gains)
        for project in (np.cos, np.sin)
    )
    along, across = transmitted * p_along + airlight * p_a_map, transmitted * p_across
    doubled_angle = rng.uniform(0, 2 * np.pi)
    cosine, sine = float(np.cos(doubled_angle)), float(np.sin(doubled_angle))
    return Light(
        is_linear=is_linear,
        radiance=radiance,
        angle=doubled_angle / 2,
        target=a_inf + (radiance - a_inf) * target_transmission,
        transmission=transmission[..., 1],
        transmitted=transmitted,
        a_inf=a_inf,
        p_a=p_a_map,
        p_t=p_along,
        intensity=transmitted + airlight,
        s1=cv2.addWeighted(along, cosine, across, -sine, 0),
        s2=cv2.addWeighted(along, sine, across, cosine, 0),
    )


def _sample_paper_weather(
    clear: Array, depth: Array, classes: Array, rng: np.random.Generator, colour: bool
) -> Weather:
    p_t = rng.uniform(0.025, 0.2, CLASS_COUNT).astype(np.float32)
    p_t[SKY_CLASS] = 0
    brightness = rng.uniform(0.85, 0.95) * _sample_gain_field(rng, 0.015, len(clear))
    return Weather(
        radiance=clear,
        optical_depth=depth * sample_log_uniform(rng, 0.4, 1.25),
        a_inf=_apply_channel_gains(brightness, _sample_channel_gains(rng, 0.035 * colour)),
        exposure=np.array(rng.uniform(0.5, 0.85), np.float32),
        p_a=rng.uniform(0.04, 0.4),
        p_t=p_t[classes],
        t_angle=np.zeros((), np.float32),
    )


def _sample_realistic_weather(
    clear: Array, depth: Array, classes: Array, rng: np.random.Generator, colour: bool
) -> Weather:
    """Linear light, inhomogeneous fog, and scenes as weakly polarized as measured ones."""
    size, is_hazy = len(clear), bool(depth.any())
    radiance = cv2.pow(np.maximum(clear, 0), rng.uniform(1.8 if is_hazy else 1.1, 2.4))
    if not is_hazy and rng.random() < 0.7:
        # An undeclared black level or windscreen glare also raises the shadows.
        radiance += rng.uniform(0, 0.1) * (1 - radiance)
    optical_depth = (depth + rng.uniform(0, 0.6) * is_hazy) * sample_log_uniform(rng, 0.25, 2.0)
    if is_hazy and rng.random() < _DENSE_FOG_PROBABILITY:
        optical_depth = optical_depth + rng.uniform(0.7, 2.5)
    if rng.random() < 0.75:
        # Inhomogeneous fog, which only polarization can locate.
        density_noise = sample_smooth_noise(rng, int(rng.integers(3, 12)), size) * rng.uniform(
            0.2, 0.8
        )
        optical_depth = optical_depth * np.exp(density_noise)
    p_t = (rng.lognormal(np.log(0.04), 0.3) * rng.lognormal(0, 0.3, CLASS_COUNT)).astype("f4")
    t_angle = (rng.normal(0, rng.choice([0.2, 1.5]), CLASS_COUNT) + rng.normal()).astype("f4")
    if not is_hazy:
        # Glass and a blue sky are polarized even in clear air.
        p_t *= rng.uniform(1, 4)
        p_t[[SKY_CLASS, int(rng.integers(CLASS_COUNT))]] = rng.uniform(0, 0.6, 2)
    if rng.random() < 0.25:  # a wet road
        p_t[ROAD_CLASS] = rng.uniform(0.25, 0.5)
    angles = t_angle[classes]
    if rng.random() < 0.5:
        angles = (
            sample_smooth_noise(rng, int(rng.integers(3, 14)), size) * rng.uniform(0.3, 2)
            + t_angle[0]
        )
    response = np.ones(3, np.float32)
    if colour and rng.random() < 0.6:
        response[::2] = rng.uniform((0.5, 0.4), 1)
    # Exposing for the road saturates the sky, which then has no colour or DoLP.
    level = sample_log_uniform(rng, 1.15, 2.5) if rng.random() < 0.12 else rng.uniform(0.35, 1.15)
    level = min(level, max(0.6 / (float(radiance.mean()) + 0.3 * is_hazy + 0.01), 1.15))
    brightness = rng.uniform(0.35, 0.95) * _sample_gain_field(rng, 0.05, size)
    return Weather(
        radiance=radiance,
        optical_depth=optical_depth,
        a_inf=_apply_channel_gains(brightness, sample_tint(rng, 0.06 * colour)),
        exposure=level * response,
        p_a=rng.uniform(0, 0.04) if rng.random() < 0.1 else sample_log_uniform(rng, 0.04, 0.45),
        p_t=p_t[classes],
        t_angle=angles,
    )


def simulate_exposure(
    light: Light, rng: np.random.Generator, pixels_averaged: float = 1.0
) -> Array:
    """Return the sensor's output as 16 x H x W, from 0 to 1: one plane per mosaic site.

    A full-size mosaic would cost far more than a training step, so this simulates a downsampled
    one, in which each pixel is the mean of `pixels_averaged` sensor pixels.
    """
    pitch = 1 / PERIOD / pixels_averaged**0.5
    down, right = (
        cv2.Sobel(light.intensity, -1, dx, 1 - dx, ksize=1, scale=pitch / 2) for dx in (0, 1)
    )
    layers = np.array(
        [cv2.split(part) for part in (light.intensity, light.s1, light.s2, down, right)]
    )
    imbalance = 1 + rng.choice([0.0, rng.uniform(0.01, 0.03)])
    mixing = np.zeros((PERIOD**2, *layers.shape[:2]), np.float32)
    for index, (row, column) in enumerate(np.ndindex(PERIOD, PERIOD)):
        angle, colour = get_site(row, column)
        doubled = np.deg2rad(2 * ANGLES[angle])
        weights = np.array([1, np.cos(doubled), np.sin(doubled), row - 1.5, column - 1.5])
        mixing[index, :, colour] = weights * (imbalance if angle % 2 else 1)
    planes = np.tensordot(mixing, layers, 2)
    # The paper's 2% noise is independent of the signal, unlike a sensor's shot noise.
    grey = layers[0, 1].clip(0, 1)
    variance = sample_log_uniform(rng, 0.004, 0.025) ** 2 * (grey + 0.02 if light.is_linear else 1)
    # Detail finer than the mosaic's period aliases into spurious polarization.
    aliasing = (layers[3, 1] ** 2 + layers[4, 1] ** 2) * rng.uniform(0, 4)
    quantisation = 1 / 12 / rng.choice([255, 4095]) ** 2
    spread = np.sqrt((variance + quantisation) / pixels_averaged + aliasing, dtype=np.float32)
    top, left = rng.integers(0, _NOISE_MARGIN, 2)
    planes += (
        _get_noise_table(len(grey))[:, top : top + len(grey), left : left + len(grey)] * spread
    )
    return planes.clip(0, 1, out=planes)


@lru_cache(2)
def _get_noise_table(size: int) -> Array:
    """Slicing this table is much cheaper than generating noise."""
    shape = (PERIOD**2, size + _NOISE_MARGIN, size + _NOISE_MARGIN)
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def _sample_gain_field(rng: np.random.Generator, spread: float, size: int) -> Array:
    return 1 + sample_smooth_noise(rng, 3, size) * rng.uniform(0, spread)


def _sample_channel_gains(rng: np.random.Generator, spread: float) -> Array:
    return 1 + rng.uniform(-spread, spread, 3).astype(np.float32)


def _apply_channel_gains(grey: Array, colour: Array) -> Array:
    return cv2.merge([grey * gain for gain in colour.tolist()])
