"""Samples for a polarization camera: a simulated mosaic, its target, and the true physics."""

from __future__ import annotations

import cv2
import numpy as np

from didh_ros.imaging import tone
from didh_ros.imaging.arrays import Array
from training.data import polar_simulator, scenes, synthesis
from training.data.augmentation import View
from training.data.datasets import Scene
from training.data.rgb_samples import resize_to_maps

_NOISE_AMPLITUDE = 0.012


def simulate_layers(
    scene: Scene | None,
    is_hazy: bool,
    clear: Array,
    view: View,
    is_linear: bool,
    colour: bool,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Return a sample's layers by name, each H x W x channels.

    `clear` is `scene` through `view`. With `is_linear`, the target is sRGB-encoded, like the
    deployed output. `colour` is whether the sensor has colour filters.
    """
    depth, classes = np.zeros_like(clear[..., 0]), scenes.load_classes(scene) if scene else None
    if scene and is_hazy:
        depth = view(scenes.get_relative_depth(scene, rng))
    classes = polar_simulator.estimate_classes(clear, depth) if classes is None else view(classes)
    depth = polar_simulator.augment_depth(depth, classes, rng).astype(np.float32)
    # A downsampled mosaic averages pixels, so its texture is softer than a point-sampled image's.
    clear = cv2.GaussianBlur(clear, (3, 3), rng.uniform(0.35, 0.65))
    light = polar_simulator.simulate_light(clear, depth, classes, rng, is_linear, colour)
    sites = polar_simulator.simulate_exposure(
        light, rng, synthesis.sample_log_uniform(rng, 1.5, 20)
    )
    # The maps are applied to noisy full-size pixels, so the loss must include amplified noise.
    noise = (rng.random(clear.shape, dtype=np.float32) - 0.5) * (_NOISE_AMPLITUDE * is_hazy)
    target = light.target.clip(0, 1)
    return {
        "hazy": (light.intensity + noise).clip(0, 1),
        "target": tone.encode_srgb(target) if is_linear else target,
        "sites": sites.transpose(1, 2, 0),
        "transmission": resize_to_maps(light.transmission)[..., None],
        "p_a": light.p_a,
        "p_t": light.p_t,
        "transmitted": light.transmitted,
        "a_inf": light.a_inf,
    }
